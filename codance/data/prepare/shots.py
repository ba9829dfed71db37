"""Finding a video's cuts, frozen stretches and black bars, in one pass over small grey frames.

A frame's *change* is its mean absolute difference from an earlier one, in levels of 255. That is also what FFmpeg's
`scdet` and `freezedetect` measure, but their thresholds are fixed: fast dancing changes a frame ten times as much as
a jump cut does in a quiet room. Here a change is judged against those around it.
"""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from codance.media.canvas import Size
from codance.media.frames import TimedFrame

GREY_SIDE = 640  # pixels along the long side, at which bars are measured
THUMBNAIL = (96, 96)  # at which changes are

NOISE = 16  # levels by which no pixel of a thumbnail changes when a frame is only encoded again
MIN_FROZEN_SECONDS = 1.0

# A cut changes a frame so many times as much as its neighbours change. In the real clips that were tried, dancing
# reaches 2.1. Less will do for a change as large as that between two scenes.
CUT_RATIO, SCENE_CUT_RATIO, SCENE_CHANGE = 2.5, 1.5, 30
QUIET_CHANGE = 0.3  # is added to the neighbours', so that nothing stands out against perfect stillness
MIN_CUT_CONTRAST = 40  # levels by which a cut changes some pixel, as an encoder's keyframe does not
NEIGHBOURS = 4  # frames on each side
MAX_FLASH_FRAMES = 2  # if the picture is back after so many frames, it was no cut

BLACK = 16  # the brightest level of a bar
BAR_SPECKS = 0.02  # the fraction of a bar's line that may be brighter
MIN_LIT = 0.6  # the fraction of the picture between bars that is not black, and of its first line
MAX_BAR_BLUR = 3  # lines between a bar and the first that is mostly picture


@dataclass(frozen=True)
class Shot:
    """The frames between two cuts, by their numbers in the source."""

    frames: range
    bars: np.ndarray  # [4]: on the left, top, right and bottom, as fractions of the frame's width or height


class ShotFinder:
    """Is shown every frame of a video in order, and keeps a few numbers about each."""

    def __init__(self) -> None:
        self._recent = deque[np.ndarray](maxlen=1 + MAX_FLASH_FRAMES)  # thumbnails that differ, the newest first
        self._new: list[int] = []  # the numbers of the frames that do not repeat the one before
        self._changes: list[list[float]] = []  # of each of those, from each recent one
        self._contrasts: list[float] = []  # of each of those, the largest change of any pixel
        self._margins: list[np.ndarray] = []  # of every frame, [2, 4]: see `_dark_margins`
        self._size = Size(1, 1)

    def add(self, frame: TimedFrame) -> None:
        """Measure the next frame."""
        self._size = frame.size.within(GREY_SIDE)
        grey = frame.grey(self._size)
        thumbnail = cv2.resize(grey, THUMBNAIL, interpolation=cv2.INTER_AREA)
        contrast = cv2.norm(thumbnail, self._recent[0], cv2.NORM_INF) if self._recent else 255
        if contrast > NOISE:
            changes = [cv2.norm(thumbnail, earlier, cv2.NORM_L1) / thumbnail.size for earlier in self._recent]
            self._changes.append(changes + [np.inf] * (1 + MAX_FLASH_FRAMES - len(changes)))
            self._contrasts.append(contrast)
            self._new.append(len(self._margins))
            self._recent.appendleft(thumbnail)
        self._margins.append(_dark_margins(grey))

    def shots(self) -> list[Shot]:
        """Divide the frames so far at their cuts."""
        edges = [0, *self._cuts(), len(self._margins)]
        return [Shot(range(start, end), self._bars(start, end)) for start, end in pairwise(edges)]

    def frozen(self, starts: np.ndarray) -> np.ndarray:
        """Whether each frame is in a stretch where the picture does not change, as bool [N].

        starts: [N + 1], the time at which each frame starts and the last one ends, in seconds.
        """
        edges = np.array([*self._new, len(self._margins)])
        is_frozen = np.diff(starts[edges]) >= MIN_FROZEN_SECONDS
        if len(self._new) == 1 and len(self._margins) > 1:
            is_frozen[0] = True  # however short it is
        return np.repeat(is_frozen, np.diff(edges))

    def _cuts(self) -> list[int]:
        """The number of each frame that starts a new shot. Frames that only repeat another are passed over."""
        changes, cuts = np.array(self._changes), []
        for index in range(1, len(changes)):
            before, after = changes[max(1, index - NEIGHBOURS) : index, 0], changes[index + 1 :][:NEIGHBOURS, 0]
            around = np.sort(np.concatenate([before, after]))
            if len(around) < 2 or self._contrasts[index] < MIN_CUT_CONTRAST:
                continue
            usual = around[-2] + QUIET_CHANGE  # the largest may be another cut
            # The least change between any frame before this point and any after it, which a flash does not raise.
            across = min(row[later:].min() for later, row in enumerate(changes[index:][: 1 + MAX_FLASH_FRAMES]))
            threshold = (SCENE_CUT_RATIO if across > SCENE_CHANGE else CUT_RATIO) * usual
            if changes[index, 0] > threshold and across > max(usual, changes[index, 0] / 2):
                cuts.append(self._new[index])
        return cuts

    def _bars(self, start: int, end: int) -> np.ndarray:
        """A bar is black throughout the shot, and ends at a straight edge that stays put, as a black stage does not."""
        black, mostly_black = np.min(self._margins[start:end], axis=0)
        usual = np.median(self._margins[start:end], axis=0)[0]
        sides = np.array([self._size.width, self._size.height] * 2)
        is_bar = (black > 0) & (np.maximum(mostly_black, usual) - black <= MAX_BAR_BLUR) & (mostly_black < sides / 2)
        return np.where(is_bar, mostly_black + 1, 0) / sides  # the next line may be half bar


def _dark_margins(grey: np.ndarray) -> np.ndarray:
    """How many lines in from the left, top, right and bottom are black, and how many are mostly so, as [2, 4]."""
    is_lit = cv2.threshold(grey, BLACK, 1, cv2.THRESH_BINARY)[1]
    columns, rows = (cv2.reduce(is_lit, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() for axis in (0, 1))
    # Lines are measured within the other pair of bars, which take at most half of the frame if there are four.
    height, width = (max(len(lines) / 2, np.count_nonzero(lines)) for lines in (rows, columns))
    columns, rows = columns / height, rows / width
    is_filled = rows.sum() / height > MIN_LIT
    inwards = (columns, rows, columns[::-1], rows[::-1])
    shares = (BAR_SPECKS, MIN_LIT if is_filled else np.inf)
    return np.array([[np.append(lit > share, True).argmax() for lit in inwards] for share in shares])
