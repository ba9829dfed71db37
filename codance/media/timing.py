"""One rule that takes video, folders of frames and keypoints to another frame rate."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import TypeVar

from codance.core.errors import CodanceError

T = TypeVar("T")

MAX_FRAMES = 200_000
CLOCK_ERROR = 1e-3  # seconds; WebM keeps time in milliseconds


def evenly_timed(frames: Iterable[T], fps: float) -> Iterator[tuple[float, float, T]]:
    """Yield (start, duration, frame), in seconds, for frames at a constant rate."""
    return ((index / fps, 1 / fps, frame) for index, frame in enumerate(frames))


def at_rate(timed: Iterable[tuple[float, float, T]], fps: float) -> Iterator[T]:
    """Resample (start, duration, frame), in seconds, to `fps` by yielding the nearest frame at each tick.

    The duration is kept. A frame that is held for long stays until half a tick before the next one starts.
    """
    yielded = 0
    for current, following in pairwise(chain(timed, [None])):
        assert current is not None
        start, duration, frame = current
        if following is None:
            due = max(1, round((start + duration) * fps))
        else:
            handover = following[0] - min(following[0] - start, 1 / fps) / 2
            due = int((handover + CLOCK_ERROR) * fps) + 1
        if due > MAX_FRAMES:
            raise CodanceError(f"longer than the limit of {MAX_FRAMES:,} frames at {fps:g} fps")
        yield from [frame] * (due - yielded)
        yielded = max(yielded, due)
