"""A source at the dataset's frame rate, with its keypoints kept in step.

A *tick* is a frame at that rate. Each shows the source's frame that is nearest in time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Self

import numpy as np

from codance.core.errors import CodanceError, ModelUnavailable
from codance.data.dataset import Task
from codance.data.prepare.sources import Source
from codance.media.canvas import Size
from codance.media.decode import decode_pictures
from codance.media.frames import TimedFrame
from codance.media.pictures import list_pictures
from codance.media.timing import at_rate
from codance.media.video import decode_video
from codance.pose.dwpose import DWPose
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses
from codance.pose.numbering import ClipFrames


@dataclass(frozen=True)
class Settings:
    """How `prepare` and `cases` convert every clip."""

    task: Task
    fps: float  # of the clips that are written
    folder_fps: float  # of sources that are folders of frames
    min_frames: int
    max_short_side: int  # in pixels
    references: int  # reference frames with masks, for each clip
    clean: bool = True  # whether `prepare` splits, crops and drops footage


@dataclass(frozen=True)
class Footage:
    """A source whose frames have been counted and timed, and whose keypoints have been read."""

    source: Source
    size: Size
    fps: float  # of the ticks
    starts: np.ndarray  # [N + 1]: when each of the source's frames starts and the last one ends, in seconds
    numbers: np.ndarray  # [ticks]: the source's frame for each tick
    poses: Poses | None  # the given keypoints, for each tick or only the first ones; for the text task, as they are

    @classmethod
    def read(cls, source: Source, settings: Settings, watch: Callable[[TimedFrame], None] | None = None) -> Self:
        """Go through the source once, showing each frame to `watch`. Keypoints that do not fit it are refused."""
        if len(source.poses) > 1:
            raise CodanceError(f"several keypoint files match: {', '.join(file.name for file in source.poses)}")
        size, starts = Size(0, 0), list[float]()
        for frame in _decode(source):
            if not starts:
                size = frame.size
            if watch:
                _check_size(frame, len(starts), size)
                watch(frame)
            starts.append(frame.start)
        times = np.array([*starts, frame.start + frame.duration])

        poses = None
        if source.poses:
            poses = read_poses(source.poses[0], size, clip=cache(lambda: _clip_frames(source, len(starts))))
            _check_placed_on(poses, size)
        if source.footage.is_dir():
            times = times / _folder_fps(source, len(starts), poses, settings)
        timed = zip(times[:-1].tolist(), np.diff(times).tolist(), range(len(starts)), strict=True)
        numbers = np.array(list(at_rate(timed, settings.fps)))
        if poses is not None and settings.task == "animation":
            poses = _on_ticks(poses, numbers, len(starts), settings.fps)
        return cls(source, size, settings.fps, times, numbers, poses)

    @property
    def frame_count(self) -> int:
        """The number of frames at the source's own rate."""
        return len(self.starts) - 1

    def frames(self, ticks: np.ndarray | range) -> Iterator[TimedFrame]:
        """Decode the source, and yield the frame of each of `ticks`, which ascend."""
        frames = enumerate(_decode(self.source))
        for wanted, repeats in groupby(self.numbers[ticks].tolist()):
            frame = next(frame for number, frame in frames if number == wanted)
            _check_size(frame, wanted, self.size)
            yield from (frame for _ in repeats)


def check_length(frames: int, settings: Settings) -> None:
    """Refuse a clip with fewer frames than the settings ask for."""
    if frames < settings.min_frames:
        raise CodanceError(f"too short: {frames} frames at {settings.fps:g} fps, of {settings.min_frames} needed")


def load_estimator(estimator: DWPose | None, source: Source) -> DWPose:
    """Load DWPose. If it is not at hand, only this clip is left out, since the others may have keypoints."""
    missing = f"no keypoints: no {source.stem}.json, {source.stem}.*.json or {source.stem}/"
    if estimator is None:
        raise CodanceError(f"{missing} in --poses")
    try:
        estimator.load()
    except ModelUnavailable as error:
        raise CodanceError(f"{missing} beside it, and {error}") from error
    return estimator


def _decode(source: Source) -> Iterator[TimedFrame]:
    """The frames of a video, or of a folder of pictures at one a second."""
    if not source.footage.is_dir():
        return decode_video(source.footage)
    files = list_pictures(source.footage)
    if not files:
        raise CodanceError(f"{source.footage}: holds no pictures")
    return decode_pictures(files, fps=1)


def _check_size(frame: TimedFrame, number: int, first: Size) -> None:
    if frame.size != first:
        raise CodanceError(f"frame {number} is {frame.size}, but the first is {first}")


def _folder_fps(source: Source, frame_count: int, poses: Poses | None, settings: Settings) -> float:
    """The rate of a folder of frames: that of its keypoints, if they have an entry for each frame."""
    if poses is not None and poses.fps and (source.is_case or len(poses) == frame_count):
        return poses.fps
    return settings.folder_fps


def _on_ticks(poses: Poses, numbers: np.ndarray, frame_count: int, fps: float) -> Poses:
    """Keypoints for the first ticks, as far as they last. Without a rate, they have an entry for each source frame.

    Those that outlast their clip are refused, since their rate must be wrong.
    """
    if poses.fps:
        on_ticks = poses.resampled(fps)
        pose_frames, clip_frames = len(on_ticks), len(numbers)
    else:
        on_ticks = poses[numbers[numbers < len(poses)]].with_fps(fps)
        pose_frames, clip_frames = len(poses), frame_count
    if pose_frames > 1.05 * clip_frames + 1:
        raise CodanceError(
            f"the keypoints last {pose_frames} frames but the clip only {clip_frames}; is their `fps` right?"
        )
    on_ticks = on_ticks[: len(numbers)]
    if not on_ticks.present.any():
        raise CodanceError("nobody is in the frames that the video and the keypoints share")
    return on_ticks


def _clip_frames(source: Source, frame_count: int) -> ClipFrames:
    pictures = list_pictures(source.footage) if source.footage.is_dir() else []
    return ClipFrames(frame_count, [picture.stem for picture in pictures])


def _check_placed_on(poses: Poses, size: Size) -> None:
    """Refuse keypoints that were found on frames of another shape or size than the clip's."""
    if not poses.size.has_shape_of(size):
        raise CodanceError(f"the keypoints are for a {poses.size} frame, but the clip is {size}")
    points = poses.visible_points()
    outside = ((points < 0) | (points > poses.size[::-1])).any(1).mean()
    if outside > 0.5:
        raise CodanceError(f"{outside:.0%} of the joints are outside the {poses.size} frame; give their canvas size")
