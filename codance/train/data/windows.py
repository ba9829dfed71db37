"""How a dataset's clips are divided into training windows, for one backbone and frame size."""

import math
from dataclasses import dataclass

from codance.core.errors import CodanceError
from codance.data.dataset import Clip, ClipRecord, Dataset, Task
from codance.media.canvas import Size, choose_canvas
from codance.train.data.config import DataConfig
from codance.wan.backbone import Geometry


@dataclass(frozen=True)
class ClipWindows:
    """A prepared clip and its windows. A window is a run of consecutive frames that makes one training sample."""

    clip: Clip
    footage: str  # a fingerprint of the source video, which copies of a clip have in common
    references: int  # how many reference pictures it has; 0 in a text clip, where a window's first frame serves
    size: Size  # of a frame in training, in pixels
    frames: int  # in each window
    starts: tuple[int, ...]  # each window's first frame
    camera_moves: bool = False  # as `prepare` measured it

    @property
    def frames_used(self) -> int:
        """How many of the clip's frames are in some window."""
        return min(self.starts[-1] + self.frames, len(self.starts) * self.frames)

    @property
    def task(self) -> Task:
        """Whether the clip trains animation, with poses and masks, or text-to-video."""
        return "animation" if self.references else "text"


@dataclass(frozen=True)
class WindowedDataset:
    """A dataset, as one run divides it."""

    dataset: Dataset
    records: dict[Clip, ClipRecord]  # of all its clips
    clips: list[ClipWindows]  # those that are long enough
    too_short: list[str]  # a message for each of the others


def dataset_windows(dataset: Dataset, config: DataConfig, geometry: Geometry) -> WindowedDataset:
    """Divide every clip that is long enough into windows."""
    if geometry.frames(geometry.latent_frames(config.frames)) != config.frames:
        raise CodanceError(f"data.frames={config.frames} is not 1 more than a multiple of {geometry.time_stride}")
    needed = min(config.min_frames, config.frames)
    usable, too_short = [], []
    records = {clip: clip.record() for clip in dataset.clips()}
    for clip, record in records.items():
        if record.frames < needed:
            too_short.append(f"{clip.folder}: {record.frames} frames at {dataset.record.fps:g} fps, of {needed} needed")
        else:
            usable.append(clip_windows(clip, record, config, geometry))
    if not usable:
        raise CodanceError(f"no clip is as long as data.min_frames; for one, {too_short[0]}")
    return WindowedDataset(dataset, records, usable, too_short)


def clip_windows(clip: Clip, record: ClipRecord, config: DataConfig, geometry: Geometry) -> ClipWindows:
    """Divide one clip into windows. They keep its aspect ratio, and are shortened if the clip is shorter."""
    encodable_frames = record.frames - (record.frames - 1) % geometry.time_stride  # the VAE takes 4n + 1
    frames = min(config.frames, encodable_frames)
    size = choose_canvas(record.size, config.height * config.width, geometry.size_multiple)
    starts = _window_starts(record.frames, frames, config.min_leftover) if frames == config.frames else (0,)
    return ClipWindows(clip, record.footage_fingerprint, record.references, size, frames, starts, record.camera_moves)


def _window_starts(clip_frames: int, window_frames: int, min_leftover: float) -> tuple[int, ...]:
    """Spread windows evenly from end to end of a clip."""
    count = math.ceil(clip_frames / window_frames - min_leftover)
    last_start = clip_frames - window_frames
    return tuple(round(index * last_start / max(1, count - 1)) for index in range(count))
