"""Reading an uploaded dance, for either tab. Its poses are found once, and kept as a keypoint file."""

from pathlib import Path

from pydantic import Field

from codance.core.errors import CodanceError
from codance.core.progress import track
from codance.core.schema import Schema
from codance.media.sound import check_sound, has_sound_track
from codance.media.timing import Excerpt
from codance.media.video import is_video, stream_video, video_seconds, write_video
from codance.pose.dwpose import DWPose
from codance.pose.files import read_poses, write_poses
from codance.pose.motion import read_motion
from codance.pose.preview import preview_poses
from codance.ui.files import Files
from codance.ui.jobs import Result

PREVIEW_SIDE = 640


class DanceRequest(Schema):
    """An uploaded dance, by its id, and the part of it to use."""

    file: str
    rate: float | None = Field(None, ge=1, le=1000)
    """For keypoints that record none."""
    start: float | None = Field(None, ge=0)
    duration: float | None = Field(None, gt=0)
    fps: float | None = Field(16, ge=1, le=120)
    """The rate of the model that it is for, or None for the dance's own."""


class ReadDance(Schema):
    """What the page hands back of `read_dance`'s result."""

    keypoints: str
    """The id of the chosen part's keypoints."""
    sound: str | None = None
    """The id of the upload, if it has sound that can be used."""


def measure_dance(request: DanceRequest, files: Files) -> Result:
    """Return the whole dance's length in seconds, which is None if it needs a rate and has been given none."""
    path = files[request.file]
    if is_video(path):
        return {"seconds": video_seconds(path), "needs_rate": False}
    poses = read_poses(path)
    rate = poses.fps or request.rate
    return {"seconds": len(poses) / rate if rate else None, "frames": len(poses), "needs_rate": not poses.fps}


def read_dance(request: DanceRequest, files: Files, estimator: DWPose) -> Result:
    """Find the poses of the chosen part. Returns a `ReadDance`'s fields, the dancers, and a video that numbers them."""
    path, excerpt = files[request.file], Excerpt(request.start or 0, request.duration)
    estimator.try_again()
    poses = read_motion(path, estimator, request.fps, default_fps=request.rate, excerpt=excerpt, needs_rate=True)
    assert poses.fps
    if not poses.dancers:
        raise CodanceError(f"{path}: nobody is in this part of it")
    keypoints, keypoints_file = files.new(f"{path.stem}.json")
    write_poses(keypoints_file, poses)

    _, preview = files.new("dancers.mp4")
    video = (frame for _, frame in stream_video(path, poses.fps, excerpt.start)) if is_video(path) else None
    frames = track(preview_poses(poses, video, PREVIEW_SIDE), "Drawing the dancers", len(poses))
    write_video(preview, frames, poses.fps, generated=False, preset="veryfast")

    has_sound, remark = _check_sound(path, excerpt)
    return {
        "keypoints": keypoints,
        "sound": request.file if has_sound else None,
        "remark": remark,
        "seconds": len(poses) / poses.fps,
        "dancers": poses.dancers,
        "lead": poses.lead().ids[0] + 1,
        "preview": files.url(preview),
    }


def _check_sound(dance: Path, excerpt: Excerpt) -> tuple[bool, str]:
    """Whether the dance has sound that can be carried over, and what to say if it has some that cannot."""
    if not (is_video(dance) and has_sound_track(dance)):
        return False, ""
    try:
        check_sound(dance, required=True, seconds=excerpt.duration, start=excerpt.start)
    except CodanceError as error:
        return False, f"The result will be silent, as {str(error).removeprefix(f'{dance}: ')}."
    return True, ""
