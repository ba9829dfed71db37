"""Putting frames at the moments that their numbers say, so that frames which a detector left out stay empty."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median, median_low

from codance.media.timing import MAX_FRAMES
from codance.pose.detections import Frame, check_limits

MAX_USUAL_STEP = 3  # between the numbers of a detector that often fails
MAX_STRIDE = 30  # between those of one that was run on every n-th frame
# With no clip to go by, numbers that start later than this, and later than they last, are an excerpt's or a camera's.
MAX_LATE_START = 60
_ALPHAPOSE_NAME = re.compile(r"[1-9][0-9]*\.jpg")  # of a video's frames, which it counts from 0


@dataclass(frozen=True)
class ClipFrames:
    """The frames of the clip that some keypoints were found in."""

    count: int
    names: Sequence[str] = ()  # of its pictures, if it is a folder


# Counting a video's frames decodes it, so it is done only for keypoints that need it.
ClipLookup = Callable[[], ClipFrames]


def numbers_in(names: Sequence[int | str]) -> list[int] | None:
    """The number that tells each name from the others, as in `take2_007.jpg`; None if there is no such number."""
    groups = [re.findall(r"[0-9]{1,18}", str(name)) for name in names]
    if len({len(group) for group in groups}) != 1:
        return None
    varying = [column for column in zip(*groups, strict=True) if len(set(column)) > 1]
    if len(varying) != 1:
        return None
    numbers = [int(digits) for digits in varying[0]]
    return numbers if len(set(numbers)) == len(numbers) else None


def place_by_name(
    frames: Sequence[Frame], names: Sequence[int | str], clip: ClipLookup | None, base: int | None = None
) -> list[Frame]:
    """Place frames by the numbers in their file names or image ids, if those are frame numbers; else keep their order.

    `base` is the number of a clip's first frame, where the format fixes it.
    """
    numbers = numbers_in(names)
    if numbers is None:
        return list(frames)
    if not _are_frame_numbers(sorted(numbers)):
        positions = _among_pictures(numbers, clip()) if clip else None
        return _spread(frames, positions) if positions else list(frames)
    if clip and all(_ALPHAPOSE_NAME.fullmatch(str(name)) for name in names) and max(numbers) < clip().count:
        base = 0
    return place_by_number(frames, numbers, clip, base)


def place_by_number(
    frames: Sequence[Frame], numbers: Sequence[int], clip: ClipLookup | None, base: int | None = None
) -> list[Frame]:
    """Place frames by their distinct frame numbers, with an empty frame for each number that is left out."""
    if len(frames) <= 1 or sorted(numbers) == list(range(len(numbers))):
        return _spread(frames, _ranks(numbers))
    known = clip() if clip else None
    if known is not None:
        if known.count == len(frames):
            return _spread(frames, _ranks(numbers))
        positions = _among_pictures(numbers, known)
        if positions:
            return _spread(frames, positions)
    start = _first_frame_number(min(numbers), max(numbers), known, base)
    return _spread(frames, [number - start for number in numbers])


def _are_frame_numbers(numbers: list[int]) -> bool:
    """Whether sorted numbers count a video's frames. The ids of a data set's pictures are far apart and irregular."""
    steps = [after - before for before, after in pairwise(numbers)]
    if numbers[-1] - numbers[0] >= MAX_FRAMES:
        return False
    if median(steps) <= MAX_USUAL_STEP:
        return True
    is_regular = len(steps) > 1 and len(set(steps)) == 1
    return (is_regular or numbers[0] <= 1) and median_low(steps) <= MAX_STRIDE


def _among_pictures(numbers: Sequence[int], clip: ClipFrames) -> list[int] | None:
    """The position in the clip of the picture that bears each number; None unless every number has one."""
    position_of = {number: position for position, number in enumerate(numbers_in(clip.names) or ())}
    return [position_of[number] for number in numbers] if position_of.keys() >= set(numbers) else None


def _first_frame_number(lowest: int, highest: int, clip: ClipFrames | None, base: int | None) -> int:
    """The number that the clip's first frame has, or would have had if the detector had found anyone in it."""
    is_excerpt = highest > clip.count if clip else lowest > max(MAX_LATE_START, highest - lowest)
    if is_excerpt and lowest > 1:
        return lowest
    if base is not None:
        return min(base, lowest)
    counts_from_one = lowest == 1 or (lowest > 1 and clip is not None and highest == clip.count)
    return 1 if counts_from_one else 0


def _ranks(numbers: Sequence[int]) -> list[int]:
    rank_of = {number: rank for rank, number in enumerate(sorted(numbers))}
    return [rank_of[number] for number in numbers]


def _spread(frames: Sequence[Frame], positions: Sequence[int]) -> list[Frame]:
    length = max(positions, default=-1) + 1
    check_limits(frames=length)
    placed = [Frame()] * length
    for position, frame in zip(positions, frames, strict=True):
        placed[position] = frame
    return placed
