"""Which clips a run trains on and which it holds out, and how often each window is drawn."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Self

from codance.core.errors import CodanceError
from codance.data.dataset import Clip
from codance.data.held_out import (
    CHOICE_FILE,
    Links,
    first_fraction,
    held_out_footage,
    is_chosen,
    recorded_links,
    with_linked,
)
from codance.data.prepare.duplicates import find_lookalikes, find_overlaps
from codance.train.data.config import DataConfig
from codance.train.data.windows import ClipWindows, WindowedDataset

Weights = dict[ClipWindows, float]
"""For each clip, how likely each of its windows is to be drawn. Only the ratios within one task matter."""


@dataclass(frozen=True)
class Mixture:
    """A run's clips, from all of its datasets."""

    animation: Weights
    text: Weights
    held_out: list[ClipWindows]
    is_chosen: bool  # whether `held-out.txt` or an overlap had a say in those, so that the clips alone do not

    @classmethod
    def of(cls, animation: Sequence[WindowedDataset], text: Sequence[WindowedDataset], config: DataConfig) -> Self:
        """Hold out whole source videos, and weigh the rest. A video that one dataset holds out is held out of all."""
        footage: set[str] = set()
        links: Links = set()
        for each in animation:
            own = recorded_links(each.dataset, each.records.values())
            links |= own
            footage |= held_out_footage(each.dataset, each.records, config.held_out)
            if not is_chosen(each.dataset):  # some of those may be too short for this run
                footage |= first_fraction((each.records[windows.clip] for windows in each.clips), config.held_out, own)
        has_overlaps = bool(links)
        if len(animation) > 1 and all(each.dataset.record.overlaps is None for each in animation):
            footage |= _lookalikes_of(footage, _comparable(animation))
        elif len(animation) > 1:
            footage, own_choice = _with_overlapping(footage, links, _comparable(animation)), footage
            has_overlaps |= footage != own_choice
        training = [[clip for clip in each.clips if clip.footage not in footage] for each in animation]
        for each, clips in zip(animation, training, strict=True):
            if not clips:
                advice = f"name fewer in its {CHOICE_FILE}, or give data.held_out=0"
                raise CodanceError(f"{each.dataset.folder}: every clip that is long enough is held out; {advice}")
        return cls(
            animation=_weigh(training, config.animation_weights, config.max_video_weight),
            text=_weigh([each.clips for each in text], config.text_weights, config.max_video_weight),
            held_out=[clip for each in animation for clip in each.clips if clip.footage in footage],
            is_chosen=has_overlaps or any(is_chosen(each.dataset) for each in animation),
        )


def total_weight(weights: Weights) -> float:
    """The sum over all the windows."""
    return sum(weight * len(clip.starts) for clip, weight in weights.items())


def _comparable(datasets: Sequence[WindowedDataset]) -> dict[Clip, str]:
    """The clips that have thumbnails, each with its video's fingerprint."""
    clips = [clip for each in datasets for clip in each.clips]
    return {each.clip: each.footage for each in clips if each.clip.thumbnails.exists()}


def _with_overlapping(footage: set[str], links: Links, footage_of: dict[Clip, str]) -> set[str]:
    """These videos, and all that any chain of overlaps leads to. `prepare` finds overlaps only within a dataset."""
    footage, searched = with_linked(footage, links), set[str]()
    while footage != searched:
        held_out = [clip for clip, own in footage_of.items() if own in footage and own not in searched]
        others = [clip for clip, own in footage_of.items() if own not in footage]
        found = {footage_of[other] for _, other in find_overlaps(held_out, others)}
        footage, searched = with_linked(footage | found, links), footage
    return footage


def _lookalikes_of(footage: set[str], footage_of: dict[Clip, str]) -> set[str]:
    """The videos that look like a part of one of these. Runs on datasets of format 1 must resume with this split."""
    held_out = [clip for clip, own in footage_of.items() if own in footage]
    others = [clip for clip, own in footage_of.items() if own not in footage]
    return {footage_of[clip] for clip in find_lookalikes(others, held_out)}


def _weigh(datasets: list[list[ClipWindows]], given: Sequence[float] | None, max_video: float | None) -> Weights:
    weights: Weights = defaultdict(float)
    for number, clips in enumerate(datasets):
        own = _limit_long_videos(clips, max_video)
        scale = 1 if given is None else given[number] / total_weight(own)
        for clip, weight in own.items():
            weights[clip] += scale * weight
    return dict(weights)


def _limit_long_videos(clips: list[ClipWindows], max_video: float | None) -> Weights:
    """Every window weighs 1, unless its source video has over `max_video` times as many as the median one."""
    if max_video is None:
        return dict.fromkeys(clips, 1.0)
    windows = Counter[str]()
    for clip in clips:
        windows[clip.footage] += len(clip.starts)
    limit = max_video * median_low(windows.values())
    return {clip: min(1.0, limit / windows[clip.footage]) for clip in clips}
