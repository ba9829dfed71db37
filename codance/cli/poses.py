"""`codance poses`: keypoints from a video, a picture or another tool's files."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from codance.cli import options
from codance.core.errors import CodanceError
from codance.core.files import check_output
from codance.core.hub_names import DWPOSE

PREVIEW_FPS = 16  # for keypoints that have no rate


def poses(
    source: Annotated[Path, Argument(help="A video, a picture, or keypoints in any known format.")],
    out: Annotated[Path, Option(help="The .json to write.")],
    preview: Annotated[Path | None, Option(help="An .mp4 of the numbered skeletons.")] = None,
    fps: options.MotionFps = None,
    canvas: Annotated[str | None, Option(metavar="WIDTHxHEIGHT", help="For keypoints that record none.")] = None,
    dwpose: options.Dwpose = DWPOSE,
) -> None:
    """Find and follow the dancers in a video, or convert keypoints."""
    check_output(out, ".json", source)
    if preview:
        check_output(preview, ".mp4", source)
    height_and_width = _parse_canvas(canvas) if canvas else None

    from codance.media.canvas import Size
    from codance.media.video import is_video, stream_video, write_video
    from codance.pose.companion import companion_video, would_be_companion
    from codance.pose.dwpose import DWPose
    from codance.pose.files import write_poses
    from codance.pose.motion import read_motion
    from codance.pose.preview import preview_poses

    companion = companion_video(source)
    if preview and companion:
        check_output(preview, ".mp4", companion)
    estimator = DWPose(dwpose)
    if is_video(source):
        found = read_motion(source, estimator, fps=fps)
    else:
        size = Size(*height_and_width) if height_and_width else None
        found = read_motion(source, estimator, given_fps=fps, canvas=size)

    # Without a rate, the preview's is made up, and must not later be taken for that of the keypoints beside it.
    lacks_rate = not found.fps and len(found) > 1
    if preview and lacks_rate and (would_be_companion(preview, source) or would_be_companion(preview, out)):
        raise CodanceError(f"{source}: has no frame rate; give it with --fps, or name the preview differently")

    write_poses(out, found)
    rate = f"at {found.fps:g} fps" if found.fps else "with no rate"
    echo(f"Wrote {out}. Frames: {len(found)}, {rate}. Dancers: {len(found.dancers)}")
    if preview:
        video = (frame for _, frame in stream_video(source, found.fps)) if is_video(source) else None
        write_video(preview, preview_poses(found, video), found.fps or PREVIEW_FPS, generated=False)


def _parse_canvas(text: str) -> tuple[int, int]:
    """From WIDTHxHEIGHT to (height, width)."""
    sides = re.fullmatch(r"([1-9]\d{0,3})[xX]([1-9]\d{0,3})", text)
    if not sides:
        raise CodanceError(f"--canvas {text}: expected WIDTHxHEIGHT, as in 720x1280")
    return int(sides[2]), int(sides[1])
