"""One rule that takes video, folders of frames and keypoints to another frame rate."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from codance.core.errors import CodanceError

T = TypeVar("T")

MAX_FRAMES = 200_000
MAX_RATE = 120
STEADY = 0.9  # of the mean interval between frames: if a quarter of them are shorter, the rate varies
CLOCK_ERROR = 1e-3  # seconds; WebM keeps time in milliseconds


class Excerpt(NamedTuple):
    """A part of a dance, in seconds."""

    start: float = 0
    duration: float | None = None  # None is all the rest

    def frames(self, fps: float) -> int | None:
        """How many frames cover its duration."""
        return None if self.duration is None else max(1, math.ceil((self.duration - CLOCK_ERROR) * fps))


WHOLE = Excerpt()


class StartsTooLate(CodanceError):
    """An excerpt starts after the end of what it is to be taken from."""


def evenly_timed(frames: Iterable[T], fps: float) -> Iterator[tuple[float, float, T]]:
    """Yield (start, duration, frame), in seconds, for frames at a constant rate."""
    return ((index / fps, 1 / fps, frame) for index, frame in enumerate(frames))


def rate_of(times: np.ndarray) -> float:
    """The mean rate of N frames, from the seconds at which each starts and the last one ends, [N + 1]."""
    return round((len(times) - 1) / float(times[-1]), 3)


def full_rate(times: np.ndarray) -> float:
    """The rate that drops none of the frames at `times` [N + 1]: their mean rate, unless it varies."""
    mean, intervals = rate_of(times), np.diff(times)
    quick = np.quantile(intervals, 0.25, method="lower")
    if not 0 < quick * mean < STEADY:
        return mean
    return min(MAX_RATE, round(1 / float(intervals[np.abs(intervals / quick - 1) < 0.2].mean()), 3))


def timed_by(times: np.ndarray, count: int) -> Iterator[tuple[float, float, int]]:
    """Yield (start, duration, number) for `count` frames at `times`, [N + 1]. Any after the Nth keep the mean rate."""
    later = times[-1] + np.arange(1, count + 2 - len(times)) / rate_of(times)
    edges = np.concatenate([times, later])[: count + 1].tolist()
    return ((start, end - start, number) for number, (start, end) in enumerate(pairwise(edges)))


def at_rate(timed: Iterable[tuple[float, float, T]], fps: float, origin: float = 0) -> Iterator[T]:
    """Resample (start, duration, frame), in seconds, to `fps` by yielding the nearest frame at each tick.

    The first tick is at `origin`, and the rest of the duration is kept. A frame that is held for long stays until half
    a tick before the next one starts.
    """
    yielded = 0
    for current, following in pairwise(chain(timed, [None])):
        assert current is not None
        start, duration, frame = current
        if following is None:
            if origin >= start + duration > 0:
                raise StartsTooLate(f"lasts only {start + duration:.2f} s, so it cannot start at {origin:g} s")
            due = max(1, round((start + duration - origin) * fps))
        else:
            handover = following[0] - min(following[0] - start, 1 / fps) / 2
            due = math.floor((handover - origin + CLOCK_ERROR) * fps) + 1
        if due > MAX_FRAMES:
            raise CodanceError(f"longer than the limit of {MAX_FRAMES:,} frames at {fps:g} fps")
        yield from [frame] * (due - yielded)
        yielded = max(yielded, due)
