"""Finding the clips that repeat or overlap others, even at another size, rate or quality, or with other bars.

A few moments of each clip, its *probes*, are looked for in every frame of the others. Where one is found, the frames
that the two clips would then share are compared, by the rules of `likeness.py`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from codance.data.dataset import Clip
from codance.data.prepare import likeness
from codance.data.prepare.likeness import LAG

PARTS = 3  # of a clip, each with a probe, in the search for copies
MIN_PROBE_CORRELATION = 0.7
MAX_PROBE_DISTANCE = 3 * likeness.MAX_SKELETON_DISTANCE  # lenient, as one frame's skeleton may be wrong
MAX_CORRELATIONS = 2**22  # held in memory at once

MIN_SHARED = 0.9  # of a clip's frames, for it to be a copy
MIN_OVERLAP = 9  # frames
# Of two clips' changes, over all the frames that they share. A copy is deleted, so it needs more than an overlap.
MIN_COPY_CORRELATION, MIN_OVERLAP_CORRELATION = 0.85, 0.7


@dataclass(frozen=True)
class _Loaded:
    """A clip, whose files are read when they are first needed."""

    clip: Clip

    @cached_property
    def thumbnails(self) -> np.ndarray:
        """float32 [T, pixels]."""
        return likeness.read_thumbnails(self.clip)

    @cached_property
    def skeletons(self) -> np.ndarray:
        """Complex [T, P, joints]."""
        return likeness.read_skeletons(self.clip, len(self.thumbnails))


class _Match(NamedTuple):
    """A clip's first frame may be the other's frame `offset`, which can be negative."""

    own: _Loaded
    other: _Loaded
    offset: int

    @property
    def shared(self) -> tuple[slice, slice]:
        """The frames that they would have in common, in the clip and in the other."""
        start, end = max(0, -self.offset), min(len(self.own.thumbnails), len(self.other.thumbnails) - self.offset)
        return slice(start, end), slice(start + self.offset, end + self.offset)

    def moves_alike(self, min_frames: float, min_correlation: float) -> bool:
        """Whether they share so many frames, and those are the same on the whole."""
        own, other = self.shared
        if own.stop - own.start < min_frames:
            return False
        return likeness.move_alike(self.own.thumbnails[own], self.other.thumbnails[other], min_correlation)

    def is_contained(self) -> bool:
        """Whether nearly all of the clip moves as the other does."""
        return self.moves_alike(MIN_SHARED * len(self.own.thumbnails), MIN_COPY_CORRELATION)

    def has_same_dancers(self) -> bool:
        """Whether no part of the shared frames differs, and nor do their skeletons."""
        own, other = self.shared
        if likeness.differ_somewhere(self.own.thumbnails[own], self.other.thumbnails[other]):
            return False
        return likeness.dance_alike(self.own.skeletons[own], self.other.skeletons[other])


def find_copies(clips: Sequence[Clip], originals: Sequence[Clip]) -> dict[Clip, Clip]:
    """Return each of `clips` that is contained in one of the `originals`, with the first such one that is no copy.

    A clip may be in both. Once it has been found to be a copy, it is no longer an original.
    """
    copies: dict[Clip, Clip] = {}
    for match in _search(clips, originals, _parts):
        clip, original = match.own.clip, match.other.clip
        if clip not in copies and original not in copies and match.is_contained() and match.has_same_dancers():
            copies[clip] = original
    for clip in reversed(copies):  # an original may have turned out to be a copy later
        copies[clip] = copies.get(copies[clip], copies[clip])
    return copies


def find_overlaps(clips: Sequence[Clip], others: Sequence[Clip]) -> set[tuple[Clip, Clip]]:
    """Return the pairs of one of `clips` and one of `others` that have frames in common. A clip may be in both."""
    in_both = set(clips)
    only_others = [clip for clip in others if clip not in in_both]
    found = {(match.own.clip, match.other.clip) for match in _overlapping(clips, others)}
    return found | {(match.other.clip, match.own.clip) for match in _overlapping(only_others, clips)}


def find_lookalikes(clips: Sequence[Clip], originals: Sequence[Clip]) -> set[Clip]:
    """Return those of `clips` that move as a part of an original does, whoever dances. Stored runs' splits need it."""
    return {match.own.clip for match in _search(clips, originals, _parts, np.inf) if match.is_contained()}


def _overlapping(clips: Sequence[Clip], others: Sequence[Clip]) -> Iterator[_Match]:
    for match in _search(clips, others, _ends_and_whole):
        if match.moves_alike(MIN_OVERLAP, MIN_OVERLAP_CORRELATION) and match.has_same_dancers():
            yield match


def _parts(frames: np.ndarray) -> list[np.ndarray]:
    return np.array_split(frames, PARTS)


def _ends_and_whole(frames: np.ndarray) -> list[np.ndarray]:
    """Whatever two clips share, it holds an end of one of them."""
    return [frames[: MIN_OVERLAP - LAG], frames[LAG - MIN_OVERLAP :], frames]


def _search(
    clips: Sequence[Clip],
    others: Sequence[Clip],
    spans: Callable[[np.ndarray], list[np.ndarray]],
    max_distance: float = MAX_PROBE_DISTANCE,
) -> Iterator[_Match]:
    """Yield where the probes of `clips` are found, in the order of `others`.

    A probe is the liveliest moment in one of a clip's `spans`. Its skeleton must be within `max_distance` too, so that
    a thousand clips with one backdrop are not all read for each other.
    """
    load = lru_cache(8)(_Loaded)
    probes: list[tuple[Clip, int]] = []
    vectors = []
    for clip in clips if others else []:
        changes = likeness.changes(load(clip).thumbnails)
        liveliness = np.linalg.norm(changes, axis=1)
        frames = [int(span[liveliness[span].argmax()]) for span in spans(np.arange(len(changes))) if len(span)]
        probes += [(clip, frame) for frame in frames]
        vectors.append(likeness.unit(changes[frames]))
    if not probes:
        return
    matrix = np.concatenate(vectors)  # [probes, pixels]

    @cache
    def lead(index: int) -> np.ndarray:
        clip, frame = probes[index]
        return load(clip).skeletons[frame, 0].copy()

    for other in map(_Loaded, others):
        best, places = _best_places(matrix, likeness.unit(likeness.changes(other.thumbnails)))
        is_found = best > MIN_PROBE_CORRELATION
        found = [index for index in np.flatnonzero(is_found).tolist() if probes[index][0] != other.clip]
        if not found:
            continue
        distances = likeness.skeleton_distances(np.array(list(map(lead, found))), other.skeletons[places[found]])
        near = np.array(found)[~(distances > max_distance)]  # NaN, for no skeleton, passes
        for clip, offset in dict.fromkeys((probes[index][0], int(places[index]) - probes[index][1]) for index in near):
            yield _Match(load(clip), other, offset)


def _best_places(probes: np.ndarray, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of `probes` [N, pixels], its highest correlation with any of `changes` [T, pixels], and that frame."""
    best, places = np.zeros(len(probes)), np.zeros(len(probes), int)
    step = max(1, MAX_CORRELATIONS // max(1, len(changes)))
    for start in range(0, len(probes) if len(changes) else 0, step):
        correlations = probes[start : start + step] @ changes.T
        chosen = correlations.argmax(axis=1)
        best[start : start + step], places[start : start + step] = correlations[np.arange(len(chosen)), chosen], chosen
    return best, places
