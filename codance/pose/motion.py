"""Reading a dance from a video, a picture or keypoints, at the frame rate that is needed."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path

import cv2
import numpy as np

from codance.core.errors import CodanceError
from codance.core.progress import track
from codance.media.canvas import Size
from codance.media.pictures import PICTURE_SUFFIXES, read_picture
from codance.media.timing import WHOLE, Excerpt, StartsTooLate, at_rate, full_rate, timed_by
from codance.media.video import count_frames, frame_times, is_video, stream_video
from codance.pose.companion import companion_times, companion_video
from codance.pose.detections import Frame
from codance.pose.dwpose import DWPose
from codance.pose.files import gather_tracks, poses_from_array, read_poses
from codance.pose.keypoints import MissingFrameRate, Poses
from codance.pose.numbering import ClipFrames
from codance.pose.track import steadied

logger = logging.getLogger(__name__)

Motion = Poses | str | Path | np.ndarray
STILL_FPS = 25  # for a single frame that needs a rate and has none


def read_motion(
    motion: Motion,
    estimator: DWPose,
    fps: float | None = None,
    given_fps: float | None = None,
    frames: int | None = None,
    canvas: Size | None = None,
    default_fps: float | None = None,
    sound: Path | None = None,
    excerpt: Excerpt = WHOLE,
    needs_rate: bool = False,
) -> Poses:
    """Read the first `frames` of an `excerpt` of a dance at `fps`.

    By default that is all of it, at its own rate, which may be unknown. An excerpt that runs past the end is cut short.
    The other options are for keypoints. `canvas` is their size if they record none. Their rate is the first there is
    of: `given_fps`, their own, that of the video they go with (one beside them, or else `sound`), and `default_fps`.
    With none of these, more than one frame is refused if there is an `fps` to take it to, or with `needs_rate`.
    Where a video gives the rate, each entry has the time of its own frame.
    """
    if isinstance(motion, np.ndarray):
        motion = poses_from_array(motion, canvas)
    if not isinstance(motion, Poses | str | Path):
        raise CodanceError(f"motion is the path of a video or of keypoints, or an array, not a {type(motion).__name__}")
    path = None if isinstance(motion, Poses) else Path(motion)
    name = path or "the motion"
    if path and is_video(path):
        fps = fps or full_rate(frame_times(path))
        with _naming(name):
            poses = estimate_video(path, estimator, fps, _fewest(frames, excerpt.frames(fps)), excerpt.start)
    else:
        sound = Path(sound) if sound else None
        poses = motion if isinstance(motion, Poses) else _read_file(Path(motion), estimator, canvas, sound)
        rate = given_fps or poses.fps
        times = companion_times(path, sound) if not rate and len(poses) > 1 else None
        if times is not None:
            rate = full_rate(times)
            fps = fps or rate
        poses = poses.with_fps(rate or default_fps)
        if (fps or needs_rate) and not poses.fps and len(poses) > 1:
            raise MissingFrameRate(
                f"{name}: has no frame rate; give it with --motion-fps (`motion_fps` in Python, a manifest or a "
                "scene), or put the video that the keypoints came from beside them, under the same name"
            )
        if needs_rate:
            fps = fps or poses.fps or STILL_FPS
        if fps:
            with _naming(name):
                poses = _resampled(poses, times, fps, excerpt.start)[: excerpt.frames(fps)]
    poses = poses.first(frames)

    empty = int((~poses.present.any(1)).sum())
    if empty > len(poses) / 2:
        logger.warning("%s: nobody is in %d of its %d frames, so they have no skeleton", name, empty, len(poses))
    return poses


def estimate_video(path: Path, estimator: DWPose, fps: float, frames: int | None = None, start: float = 0) -> Poses:
    """Find and follow the people in `frames` of a video, taken at `fps` from `start` seconds on."""
    check_shows_a_dancer(path)
    pictures = (frame for _, frame in islice(stream_video(path, fps, start), frames))
    first = next(pictures)  # so that a start past the end is refused before DWPose is fetched
    estimator.load()
    poses = estimate(
        track(chain([first], pictures), "Finding poses", frames, leave=False, unit="frame"), estimator, fps
    )
    _check_somebody(poses, path)
    return poses


def check_shows_a_dancer(video: Path) -> None:
    """Refuse a video of a drawn skeleton, in which DWPose would find nobody or nonsense."""
    if _is_drawn_skeleton([frame for _, frame in islice(stream_video(video, 1), 5)]):
        raise CodanceError(
            f"{video}: shows a drawn skeleton, not a dancer; give the video or keypoints it was made from"
        )


def estimate(pictures: Iterable[np.ndarray], estimator: Callable[[np.ndarray], np.ndarray], fps: float | None) -> Poses:
    """Find and follow the people in RGB pictures [H, W, 3]. With a rate, their joints are also smoothed."""
    frames = []
    for picture in pictures:
        frames.append(Frame.of(estimator(picture)))
    poses = gather_tracks(frames, Size.of(picture), fps, "DWPose")
    return steadied(poses) if fps else poses


def _resampled(poses: Poses, times: np.ndarray | None, fps: float, start: float) -> Poses:
    """From `start` seconds on at `fps`. The entries are at a video's `frame_times`, or else at their own rate."""
    if times is None:
        return poses.resampled(fps, start)
    return poses[list(at_rate(timed_by(times, len(poses)), fps, start))].with_fps(fps)


def _fewest(*counts: int | None) -> int | None:
    return min(filter(None, counts), default=None)


@contextlib.contextmanager
def _naming(dance: object) -> Iterator[None]:
    try:
        yield
    except StartsTooLate as error:
        raise StartsTooLate(f"{dance}: {error}") from error


def _read_file(path: Path, estimator: DWPose, canvas: Size | None, sound: Path | None) -> Poses:
    """The poses in a picture, or in a file or folder of keypoints."""
    if path.suffix.lower() in PICTURE_SUFFIXES:
        poses = estimate([read_picture(path)], estimator, None)
        _check_somebody(poses, path)
        return poses
    video = companion_video(path, sound)
    if video is None:
        return read_poses(path, canvas)
    return read_poses(path, canvas, clip=cache(lambda: ClipFrames(count_frames(video))))


def _check_somebody(poses: Poses, path: Path) -> None:
    if not poses.present.any():
        raise CodanceError(f"{path}: DWPose found nobody in it")


def _is_drawn_skeleton(pictures: list[np.ndarray]) -> bool:
    """Whether the pictures show nothing but thin, strongly coloured strokes on black."""
    video = np.stack(pictures)
    brightest, darkest = video.max(-1), video.min(-1)
    lit = brightest > 24
    if not 0 < lit.mean() < 0.15:
        return False
    thickness = max(5, min(video.shape[1:3]) // 20)
    brush = np.ones((thickness, thickness), np.uint8)
    is_thin = not any(cv2.erode(frame.astype(np.uint8), brush).any() for frame in lit)
    is_saturated = darkest < brightest // 4
    return bool(is_thin and is_saturated[lit].mean() > 0.6)
