"""How a dataset's clips are cut into windows for one backbone and frame size."""

from dataclasses import dataclass

from codance.core.errors import CodanceError
from codance.data.dataset import Clip, ClipRecord, Dataset, Task
from codance.media.canvas import Size, choose_canvas
from codance.train.data.config import DataConfig
from codance.wan.backbone import Geometry


@dataclass(frozen=True)
class ClipWindows:
    clip: Clip
    footage: str  # a fingerprint of its source
    references: int  # none in a text clip, whose windows each start on their own
    size: Size
    frames: int
    starts: tuple[int, ...]

    @property
    def task(self) -> Task:
        return "animation" if self.references else "text"


def dataset_windows(dataset: Dataset, config: DataConfig, geometry: Geometry) -> tuple[list[ClipWindows], list[str]]:
    """The cuts, and a line for each clip that is too short."""
    if geometry.frames(geometry.latent_frames(config.frames)) != config.frames:
        raise CodanceError(f"data.frames={config.frames} is not 1 more than a multiple of {geometry.time_stride}")
    needed, cuts, too_short = min(config.min_frames, config.frames), [], []
    for clip in dataset.clips():
        if (record := clip.record()).frames < needed:
            too_short.append(f"{clip.folder}: {record.frames} frames at {dataset.record.fps:g} fps, of {needed} needed")
        else:
            cuts.append(clip_windows(clip, record, config, geometry))
    if not cuts:
        raise CodanceError(f"no clip is as long as data.min_frames; for one, {too_short[0]}")
    return cuts, too_short


def clip_windows(clip: Clip, record: ClipRecord, config: DataConfig, geometry: Geometry) -> ClipWindows:
    frames = min(config.frames, record.frames - (record.frames - 1) % geometry.time_stride)
    size = choose_canvas(record.size, config.height * config.width, geometry.size_multiple)
    return ClipWindows(
        clip, record.footage_fingerprint, record.references, size, frames, _starts(record.frames, frames)
    )


def _starts(length: int, window: int) -> tuple[int, ...]:
    """Spread evenly from end to end, as many as leave out or repeat the fewest frames."""
    count = round(length / window)
    return tuple(round(index * (length - window) / max(1, count - 1)) for index in range(count))
