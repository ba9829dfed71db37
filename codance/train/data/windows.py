"""How a dataset's clips are divided into training windows, for one backbone and frame size."""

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

    @property
    def task(self) -> Task:
        """Whether the clip trains animation, with poses and masks, or text-to-video."""
        return "animation" if self.references else "text"


def dataset_windows(dataset: Dataset, config: DataConfig, geometry: Geometry) -> tuple[list[ClipWindows], list[str]]:
    """Return the windows of every clip that is long enough, and a message for each clip that is not."""
    if geometry.frames(geometry.latent_frames(config.frames)) != config.frames:
        raise CodanceError(f"data.frames={config.frames} is not 1 more than a multiple of {geometry.time_stride}")
    needed = min(config.min_frames, config.frames)
    usable, too_short = [], []
    for clip in dataset.clips():
        record = clip.record()
        if record.frames < needed:
            too_short.append(f"{clip.folder}: {record.frames} frames at {dataset.record.fps:g} fps, of {needed} needed")
        else:
            usable.append(clip_windows(clip, record, config, geometry))
    if not usable:
        raise CodanceError(f"no clip is as long as data.min_frames; for one, {too_short[0]}")
    return usable, too_short


def clip_windows(clip: Clip, record: ClipRecord, config: DataConfig, geometry: Geometry) -> ClipWindows:
    """Divide one clip into windows. They keep its aspect ratio, and are shortened if the clip is shorter."""
    encodable_frames = record.frames - (record.frames - 1) % geometry.time_stride  # the VAE takes 4n + 1
    frames = min(config.frames, encodable_frames)
    size = choose_canvas(record.size, config.height * config.width, geometry.size_multiple)
    starts = _window_starts(record.frames, frames)
    return ClipWindows(clip, record.footage_fingerprint, record.references, size, frames, starts)


def _window_starts(clip_frames: int, window_frames: int) -> tuple[int, ...]:
    """Spread windows evenly from end to end of a clip. Their number skips or repeats the fewest frames."""
    count = round(clip_frames / window_frames)
    last_start = clip_frames - window_frames
    return tuple(round(index * last_start / max(1, count - 1)) for index in range(count))
