"""Which of a dataset's clips are held out: never trained on, so that they can measure what training has done."""

import difflib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from statistics import median_low

from codance.core.errors import CodanceError
from codance.core.files import folded, read_text
from codance.data.dataset import Clip, ClipRecord, Dataset

CHOICE_FILE = "held-out.txt"
DEFAULT_FRACTION = 0.05
LONG_VIDEO = 3  # times the median length

Links = set[tuple[str, str]]
"""Pairs of source videos that have frames in common, by their fingerprints."""


def held_out_footage(
    dataset: Dataset, records: Mapping[Clip, ClipRecord], fraction: float = DEFAULT_FRACTION
) -> set[str]:
    """Return the fingerprints of the source videos that are held out, so that all of a video's clips go together.

    They are those that the dataset's `held-out.txt` names, or else the first `fraction` of them, with all that overlap
    those. A fraction of 0 holds out nothing. `records` has those of all the dataset's clips.
    """
    if fraction == 0:
        return set()
    links = recorded_links(dataset, records.values())
    if is_chosen(dataset):
        return with_linked(_named_footage(dataset, records), links)
    return first_fraction(records.values(), fraction, links)


def held_out_clips(dataset: Dataset) -> list[Clip]:
    """List the clips that a run with the default `data.held_out` never trains on."""
    records = {clip: clip.record() for clip in dataset.clips()}
    footage = held_out_footage(dataset, records)
    return [clip for clip, record in records.items() if record.footage_fingerprint in footage]


def is_chosen(dataset: Dataset) -> bool:
    """Whether the user has named the clips to hold out."""
    return (dataset.folder / CHOICE_FILE).exists()


def recorded_links(dataset: Dataset, records: Iterable[ClipRecord]) -> Links:
    """Return the overlaps that `prepare` found among these clips."""
    footage = {record.files_fingerprint: record.footage_fingerprint for record in records}
    pairs = ((own, other) for own, others in (dataset.record.overlaps or {}).items() for other in others)
    links = {(footage[own], footage[other]) for own, other in pairs if own in footage and other in footage}
    return {(own, other) for own, other in links if own != other}


def with_linked(footage: set[str], links: Links) -> set[str]:
    """Return these videos, and all that any chain of overlaps leads to."""
    families = _families(links)
    chosen = {families[video] for video in footage if video in families}
    return footage | {video for video, family in families.items() if family in chosen}


def first_fraction(records: Iterable[ClipRecord], fraction: float, links: Links) -> set[str]:
    """The fingerprints of `fraction` of these clips' videos, rounded up, but never of all. Linked ones count as one.

    They are taken in the fingerprints' order and with no seed, so that runs can be compared. Long videos come last,
    since one may be most of the footage. Stored runs rely on clips of format 1 all counting as short.
    """
    families, frames = _families(links), Counter[str]()
    for record in records:
        family = families.get(record.footage_fingerprint, record.footage_fingerprint)
        frames[family] += record.frames if record.format_version > 1 else 0
    long = LONG_VIDEO * median_low([count for count in frames.values() if count] or [0])
    ordered = sorted(frames, key=lambda footage: (frames[footage] > long, footage))
    return with_linked(set(ordered[: min(math.ceil(fraction * len(ordered)), len(ordered) - 1)]), links)


def _families(links: Links) -> dict[str, str]:
    """For each linked video, the first fingerprint among all that chains of links lead to."""
    neighbours = defaultdict(list)
    for own, other in links:
        neighbours[own].append(other)
        neighbours[other].append(own)
    families: dict[str, str] = {}
    for first in sorted(neighbours):
        waiting = [first]
        while waiting:
            video = waiting.pop()
            if video not in families:
                families[video] = first
                waiting += neighbours[video]
    return families


def _named_footage(dataset: Dataset, records: Mapping[Clip, ClipRecord]) -> set[str]:
    """Each line names a clip, or its source video with or without the suffix and the path."""
    footage_by_name: dict[str, set[str]] = {}
    for clip, record in records.items():
        source = PurePath(record.source)
        for name in (clip.folder.name, source.name, source.stem, record.source):
            footage_by_name.setdefault(folded(name), set()).add(record.footage_fingerprint)

    file, footage = dataset.folder / CHOICE_FILE, set()
    for number, line in enumerate(read_text(file).splitlines(), 1):
        name = folded(line.strip().strip('"').replace("\\", "/").removesuffix("/"))
        if name not in footage_by_name and not name.startswith("#"):
            name = name.rpartition("/")[2]
        if name in footage_by_name:
            footage |= footage_by_name[name]
        elif name and not name.startswith("#"):
            hint = "".join(f"; did you mean '{each}'?" for each in difflib.get_close_matches(name, footage_by_name, 1))
            raise CodanceError(f"{file}, line {number}: no clip or video is called '{line.strip()}'{hint}")
    return footage
