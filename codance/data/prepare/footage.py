"""Writing a source clip at the dataset's frame rate and size, with its poses kept in step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

from codance.core.errors import CodanceError, ModelUnavailable
from codance.data.dataset import CRF, Task
from codance.data.prepare.sources import Source
from codance.media.canvas import Fit, Size
from codance.media.pictures import list_pictures, read_picture
from codance.media.timing import at_rate, evenly_timed
from codance.media.video import stream_video, write_video
from codance.pose.dwpose import DWPose
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses
from codance.pose.motion import estimate_video
from codance.pose.numbering import ClipFrames

NumberedFrames = Iterator[tuple[int, np.ndarray]]  # each frame's number in its source, and its pixels [H, W, 3]


@dataclass(frozen=True)
class Settings:
    """How `prepare` and `cases` convert every clip."""

    task: Task
    fps: float  # of the clips that are written
    folder_fps: float  # of sources that are folders of frames
    min_frames: int
    max_short_side: int  # in pixels
    references: int  # reference frames with masks, for each clip


def check_length(frames: int, settings: Settings) -> None:
    """Refuse a clip with fewer frames than the settings ask for."""
    if frames < settings.min_frames:
        raise CodanceError(f"too short: {frames} frames at {settings.fps:g} fps, of {settings.min_frames} needed")


def write_footage(
    source: Source, video: Path, settings: Settings, estimator: DWPose | None, limit: int | None = None
) -> tuple[Poses | None, Fit, list[int]]:
    """Write at most `limit` frames of a source to `video`, and read or estimate their poses.

    Returns the poses on the new video, the fit from the source's frames to its own, and each frame's number in the
    source. For the text task, the poses are None or as the source has them.
    """
    if len(source.poses) > 1:
        raise CodanceError(f"several keypoint files match: {', '.join(file.name for file in source.poses)}")
    needs_poses = settings.task == "animation"
    estimator = _load_estimator(estimator, source) if needs_poses and not source.poses else None
    _, first_frame = next(_stream_frames(source, settings.fps, settings.folder_fps))
    size = Size.of(first_frame)
    poses = None
    if source.poses:
        poses = read_poses(source.poses[0], size, clip=lambda: _clip_frames(source))
        _check_placed_on(poses, size)

    frames = _stream_frames(source, settings.fps, _folder_fps(source, poses, settings))
    if poses is not None and needs_poses:
        frames = _while_poses_last(frames, poses, settings.fps)
    fit = Fit(size, _even_size(size, settings.max_short_side))
    numbers = _write_fitted(video, islice(frames, limit), fit, settings.fps)
    check_length(len(numbers), settings)

    if estimator:
        return estimate_video(video, estimator, settings.fps), fit, numbers
    if poses is None or not needs_poses:
        return poses, fit, numbers
    if len(numbers) != limit:
        _check_not_longer(poses, source, len(numbers), settings.fps)
    on_video = poses.resampled(settings.fps)[: len(numbers)] if poses.fps else poses[numbers].with_fps(settings.fps)
    if not on_video.present.any():
        raise CodanceError("nobody is in the frames that the video and the keypoints share")
    return on_video.fitted(fit), fit, numbers


def _folder_fps(source: Source, poses: Poses | None, settings: Settings) -> float:
    """The rate of a folder of frames: that of its keypoints, if they have an entry for each frame."""
    if poses is None or not poses.fps or not source.footage.is_dir():
        return settings.folder_fps
    return poses.fps if source.is_case or len(poses) == source.frame_count else settings.folder_fps


def _while_poses_last(frames: NumberedFrames, poses: Poses, fps: float) -> NumberedFrames:
    """Keypoints may cover only the start of a clip. Without a rate, they have an entry for each source frame."""
    if poses.fps:
        return islice(frames, len(poses.resampled(fps)))
    return takewhile(lambda frame: frame[0] < len(poses), frames)


def _even_size(size: Size, max_short_side: int) -> Size:
    """The size scaled down to `max_short_side` if it is larger, with the even sides that H.264 needs."""
    scale = min(1, max_short_side / min(size))
    return Size(*(max(2, math.floor(side * scale / 2 + 1e-6) * 2) for side in size))


def _write_fitted(video: Path, frames: NumberedFrames, fit: Fit, fps: float) -> list[int]:
    """Write the frames on the canvas of `fit`, and return their numbers in the source."""
    numbers = []

    def fitted() -> Iterator[np.ndarray]:
        for number, frame in frames:
            if Size.of(frame) != fit.source:
                raise CodanceError(f"frame {number} is {Size.of(frame)}, but the first is {fit.source}")
            numbers.append(number)
            yield fit.picture(frame)

    write_video(video, fitted(), fps, CRF, generated=False)
    return numbers


def _check_not_longer(poses: Poses, source: Source, written: int, fps: float) -> None:
    """Refuse keypoints that outlast their clip, of which `written` frames were kept: their rate must be wrong."""
    if poses.fps:
        pose_frames, clip_frames = len(poses.resampled(fps)), written
    else:
        pose_frames, clip_frames = len(poses), source.frame_count
    if pose_frames > 1.05 * clip_frames + 1:
        raise CodanceError(
            f"the keypoints last {pose_frames} frames but the clip only {clip_frames}; is their `fps` right?"
        )


def _clip_frames(source: Source) -> ClipFrames:
    pictures = list_pictures(source.footage) if source.footage.is_dir() else []
    return ClipFrames(source.frame_count, [picture.stem for picture in pictures])


def _load_estimator(estimator: DWPose | None, source: Source) -> DWPose:
    """Load DWPose. If it is not at hand, only this clip is left out, since the others may have keypoints."""
    missing = f"no keypoints: no {source.stem}.json, {source.stem}.*.json or {source.stem}/"
    if estimator is None:
        raise CodanceError(f"{missing} in --poses")
    try:
        estimator.load()
    except ModelUnavailable as error:
        raise CodanceError(f"{missing} beside it, and {error}") from error
    return estimator


def _check_placed_on(poses: Poses, size: Size) -> None:
    """Refuse keypoints that were found on frames of another shape or size than the clip's."""
    if not poses.size.has_shape_of(size):
        raise CodanceError(f"the keypoints are for a {poses.size} frame, but the clip is {size}")
    points = poses.visible_points()
    outside = ((points < 0) | (points > poses.size[::-1])).any(1).mean()
    if outside > 0.5:
        raise CodanceError(f"{outside:.0%} of the joints are outside the {poses.size} frame; give their canvas size")


def _stream_frames(source: Source, fps: float, folder_fps: float) -> NumberedFrames:
    """The frames of a video or a folder of pictures, at `fps`."""
    if not source.footage.is_dir():
        return stream_video(source.footage, fps)
    files = list_pictures(source.footage)
    if not files:
        raise CodanceError(f"{source.footage}: holds no pictures")
    return ((number, read_picture(file)) for number, file in at_rate(evenly_timed(enumerate(files), folder_fps), fps))
