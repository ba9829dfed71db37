"""Finding clips that another clip already holds, even at another size, rate or quality, or with other bars.

Two takes in one studio look almost the same, so clips are compared by what moves in them and not by what they show.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from codance.data.dataset import Clip

THUMBNAIL_SIDE = 16
LAG = 4  # frames over which a change is taken
PROBES = 3  # moments of a clip that are looked for in the others
MIN_PROBE_CORRELATION = 0.7
MIN_CORRELATION = 0.85  # of two copies' changes, over all the frames that they share
MAX_LEVEL_DIFFERENCE = 12  # of 255, between two copies' thumbnails on average
MIN_SHARED = 0.9  # of a clip's frames, for it to be dropped


class _Probe(NamedTuple):
    clip: Clip
    frame: int


def find_copies(clips: Sequence[Clip], originals: Sequence[Clip]) -> dict[Clip, Clip]:
    """Return each of `clips` that is contained in one of the `originals`, with the first such one.

    A clip may be in both. Once it has been found to be a copy, it is no longer an original.
    """
    probes, vectors = _probes(clips)
    copies: dict[Clip, Clip] = {}
    for original in originals if probes else []:
        thumbnails = _read(original)
        if original in copies or len(thumbnails) <= LAG:
            continue
        correlations = vectors @ _unit(_changes(thumbnails)).T  # [probes, frames]
        for index in np.flatnonzero(correlations.max(axis=1) > MIN_PROBE_CORRELATION):
            clip, frame = probes[index]
            offset = int(correlations[index].argmax()) - frame
            if clip != original and clip not in copies and _is_contained(_read(clip), thumbnails, offset):
                copies[clip] = original
    return copies


def _probes(clips: Sequence[Clip]) -> tuple[list[_Probe], np.ndarray]:
    """The liveliest moment in each part of each clip, and its change as a unit vector, [probes, pixels]."""
    probes, vectors = [], []
    for clip in clips:
        changes = _changes(_read(clip))
        liveliness = np.linalg.norm(changes, axis=1)
        for part in filter(len, np.array_split(np.arange(len(changes)), PROBES)):
            frame = int(part[liveliness[part].argmax()])
            probes.append(_Probe(clip, frame))
            vectors.append(_unit(changes[frame]))
    return probes, np.array(vectors)


def _is_contained(clip: np.ndarray, original: np.ndarray, offset: int) -> bool:
    """Whether a clip's thumbnails [T, pixels] are the original's from frame `offset` on, which may be negative."""
    start, end = max(0, -offset), min(len(clip), len(original) - offset)
    if end - start < MIN_SHARED * len(clip):
        return False
    own, other = clip[start:end], original[start + offset : end + offset]
    correlation = _unit(_changes(own).ravel()) @ _unit(_changes(other).ravel())
    return bool(correlation > MIN_CORRELATION and np.abs(own - other).mean() < MAX_LEVEL_DIFFERENCE)


def _read(clip: Clip) -> np.ndarray:
    """A clip's thumbnails, as float32 [T, pixels]."""
    return np.load(clip.thumbnails, allow_pickle=False).reshape(-1, THUMBNAIL_SIDE**2).astype(np.float32)


def _changes(thumbnails: np.ndarray) -> np.ndarray:
    return thumbnails[LAG:] - thumbnails[:-LAG]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)
