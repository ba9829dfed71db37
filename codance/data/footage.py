"""A source clip at one rate and size, with its poses on it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

from codance.core.errors import CodanceError, ModelUnavailable
from codance.data.dataset import CRF, Task
from codance.data.sources import Source
from codance.media.canvas import Fit, Size
from codance.media.pictures import list_pictures, read_picture
from codance.media.timing import at_rate, evenly_timed
from codance.media.video import stream_video, write_video
from codance.pose.dwpose import DWPose
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses
from codance.pose.motion import estimate_video
from codance.pose.numbering import ClipFrames


@dataclass(frozen=True)
class Settings:
    task: Task
    fps: float
    folder_fps: float
    min_frames: int
    max_short_side: int
    references: int


def check_length(frames: int, settings: Settings) -> None:
    if frames < settings.min_frames:
        raise CodanceError(f"too short: {frames} frames at {settings.fps:g} fps, of {settings.min_frames} needed")


def write_footage(
    source: Source, video: Path, settings: Settings, estimator: DWPose | None, limit: int | None = None
) -> tuple[Poses | None, Fit, list[int]]:
    """Returns the poses on the new video, the fit that took them there, and which source frames it is made of."""
    if len(source.poses) > 1:
        raise CodanceError(f"several keypoint files match: {', '.join(file.name for file in source.poses)}")
    estimator = _loaded(estimator, source) if settings.task == "animation" and not source.poses else None
    size = Size.of(next(_frames(source, settings.fps, settings.folder_fps))[1])
    poses = read_poses(source.poses[0], size, clip=lambda: _clip_frames(source)) if source.poses else None
    folder_fps = settings.folder_fps
    if poses is not None:
        _check_placed_on(poses, size)
        if poses.fps and source.footage.is_dir() and (source.is_case or len(poses) == source.frame_count):
            folder_fps = poses.fps
    frames = _frames(source, settings.fps, folder_fps)
    # Keypoints may cover only the start of a clip. Without a rate of their own, they have an entry for each frame.
    if poses is not None and settings.task == "animation":
        if poses.fps:
            frames = islice(frames, len(poses.resampled(settings.fps)))
        else:
            frames = takewhile(lambda frame: frame[0] < len(poses), frames)

    scale = min(1, settings.max_short_side / min(size))
    fit = Fit(size, Size(*(max(2, math.floor(side * scale / 2 + 1e-6) * 2) for side in size)))
    numbers = []

    def fitted() -> Iterator[np.ndarray]:
        for number, frame in islice(frames, limit):
            if Size.of(frame) != size:
                raise CodanceError(f"frame {number} is {Size.of(frame)}, but the first is {size}")
            numbers.append(number)
            yield fit.picture(frame)

    write_video(video, fitted(), settings.fps, CRF, generated=False)
    check_length(len(numbers), settings)
    if estimator:
        return estimate_video(video, estimator, settings.fps), fit, numbers
    if poses is None or settings.task == "text":
        return poses, fit, numbers
    given, length = (
        (len(poses.resampled(settings.fps)), len(numbers)) if poses.fps else (len(poses), source.frame_count)
    )
    if len(numbers) != limit and given > 1.05 * length + 1:
        raise CodanceError(f"the keypoints last {given} frames but the clip only {length}; is their `fps` right?")
    on_video = poses.resampled(settings.fps)[: len(numbers)] if poses.fps else poses[numbers].with_fps(settings.fps)
    if not on_video.present.any():
        raise CodanceError("nobody is in the frames that the video and the keypoints share")
    return on_video.fitted(fit), fit, numbers


def _clip_frames(source: Source) -> ClipFrames:
    pictures = list_pictures(source.footage) if source.footage.is_dir() else []
    return ClipFrames(source.frame_count, [picture.stem for picture in pictures])


def _loaded(estimator: DWPose | None, source: Source) -> DWPose:
    """Its absence is this clip's fault, since the others may have keypoints."""
    missing = f"no keypoints: no {source.stem}.json, {source.stem}.*.json or {source.stem}/"
    if estimator is None:
        raise CodanceError(f"{missing} in --poses")
    try:
        estimator.load()
    except ModelUnavailable as error:
        raise CodanceError(f"{missing} beside it, and {error}") from error
    return estimator


def _check_placed_on(poses: Poses, size: Size) -> None:
    if not poses.size.has_shape_of(size):
        raise CodanceError(f"the keypoints are for a {poses.size} frame, but the clip is {size}")
    points = poses.visible_points()
    if (outside := ((points < 0) | (points > poses.size[::-1])).any(1).mean()) > 0.5:
        raise CodanceError(f"{outside:.0%} of the joints are outside the {poses.size} frame; give their canvas size")


def _frames(source: Source, fps: float, folder_fps: float) -> Iterator[tuple[int, np.ndarray]]:
    if not source.footage.is_dir():
        return stream_video(source.footage, fps)
    if not (files := list_pictures(source.footage)):
        raise CodanceError(f"{source.footage}: holds no pictures")
    return ((number, read_picture(file)) for number, file in at_rate(evenly_timed(enumerate(files), folder_fps), fps))
