"""Finding a video's cuts, fades, frozen stretches and black bars, in one pass over small grey frames.

A frame's *change* is its mean absolute difference from an earlier one, in levels of 255. That is also what FFmpeg's
`scdet` and `freezedetect` measure, but their thresholds are fixed: fast dancing changes a frame ten times as much as
a jump cut does in a quiet room. Here a change is judged against those around it.
"""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy import ndimage

from codance.media.canvas import Size
from codance.media.frames import TimedFrame

GREY_SIDE = 640  # pixels along the long side, at which bars are measured
THUMBNAIL = (96, 96)  # the size at which changes are measured
USUAL_SPREAD, MIN_SPREAD = 55, 12  # standard deviations of a frame's levels: to scale it to, and the least to scale

NOISE = 16  # levels by which no pixel of a thumbnail changes when a frame is only encoded again
MIN_FROZEN_SECONDS = 1.0
BLANK = 0.1  # a blank frame has less than this fraction of the spread of the video's fuller ones
FADE_GROWTH = 1.02  # the least factor by which the spread grows from one frame of a fade to the next

# A cut changes a frame so many times as much as its neighbours change. In the real clips that were tried, dancing
# reaches 2.1. Less will do for a change as large as that between two scenes.
CUT_RATIO, SCENE_CUT_RATIO, SCENE_CHANGE = 2.5, 1.5, 30
QUIET_CHANGE = 0.3  # is added to the neighbours', so that nothing stands out against perfect stillness
MIN_CUT_PEAK = 40  # levels by which a cut changes some pixel, as an encoder's keyframe does not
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
    """Measures a video a frame at a time. It keeps a few numbers about each, and no pictures but the last three."""

    def __init__(self) -> None:
        self._size = Size(1, 1)
        # Of every frame:
        self._margins: list[np.ndarray] = []  # from `_dark_margins`
        self._spreads: list[float] = []  # the standard deviation of its levels
        # Of each frame that does not merely repeat the one before:
        self._numbers: list[int] = []
        self._changes: list[list[float]] = []  # from each of the last such frames, the nearest first
        self._peaks: list[float] = []  # the largest change of any pixel, from the nearest
        self._last_thumbnail: np.ndarray | None = None
        self._last_normalised = deque[np.ndarray](maxlen=1 + MAX_FLASH_FRAMES)  # the nearest first

    def add(self, frame: TimedFrame) -> None:
        """Measure the next frame."""
        self._size = frame.size.within(GREY_SIDE)
        grey = frame.grey(self._size)
        thumbnail = cv2.resize(grey, THUMBNAIL, interpolation=cv2.INTER_AREA)
        mean, spread = (float(each[0, 0]) for each in cv2.meanStdDev(thumbnail))
        self._margins.append(_dark_margins(grey))
        self._spreads.append(spread)
        if self._last_thumbnail is not None and cv2.norm(thumbnail, self._last_thumbnail, cv2.NORM_INF) <= NOISE:
            return

        # With its brightness and contrast taken out, a frame hardly changes when the stage lights do.
        normalised = (thumbnail - np.float32(mean)) * np.float32(USUAL_SPREAD / max(spread, MIN_SPREAD))
        differences = [np.abs(normalised - earlier) for earlier in self._last_normalised]
        missing = [np.inf] * (1 + MAX_FLASH_FRAMES - len(differences))
        self._numbers.append(len(self._margins) - 1)
        self._changes.append([float(each.mean()) for each in differences] + missing)
        self._peaks.append(float(differences[0].max()) if differences else np.inf)
        self._last_thumbnail = thumbnail
        self._last_normalised.appendleft(normalised)

    def shots(self) -> list[Shot]:
        """Divide the frames so far at their cuts."""
        changes = np.array(self._changes)
        cuts = [self._numbers[index] for index in range(1, len(changes)) if self._is_cut(changes, index)]
        edges = [0, *cuts, len(self._margins)]
        return [Shot(range(start, end), self._bars(start, end)) for start, end in pairwise(edges)]

    def frozen(self, starts: np.ndarray) -> np.ndarray:
        """Whether each frame is in a stretch where the picture does not change, as bool [N].

        starts: [N + 1], the time at which each frame starts and the last one ends, in seconds.
        """
        edges = np.array([*self._numbers, len(self._margins)])
        is_frozen = np.diff(starts[edges]) >= MIN_FROZEN_SECONDS
        if len(self._numbers) == 1 and len(self._margins) > 1:
            is_frozen[0] = True  # however short it is
        return np.repeat(is_frozen, np.diff(edges))

    def faded(self) -> np.ndarray:
        """Whether each frame is blank, or in a fade to or from a blank one, as bool [N]. A flash does not count."""
        spreads = np.array(self._spreads)
        is_faded = spreads < BLANK * np.percentile(spreads, 90)
        for order in (range(len(spreads)), range(len(spreads) - 1, -1, -1)):  # fading in, and then out
            for darker, this, lighter in zip(order, order[1:], order[2:], strict=False):
                is_faded[this] |= is_faded[darker] and spreads[lighter] > FADE_GROWTH * spreads[this]
        return ndimage.binary_opening(is_faded, np.ones(1 + MAX_FLASH_FRAMES))

    def _is_cut(self, changes: np.ndarray, index: int) -> bool:
        """Whether a new shot starts at row `index` of `changes` [frames, 1 + MAX_FLASH_FRAMES]."""
        before = changes[max(1, index - NEIGHBOURS) : index, 0]
        after = changes[index + 1 : index + 1 + NEIGHBOURS, 0]
        around = np.sort(np.concatenate([before, after]))
        if len(around) < 2 or self._peaks[index] < MIN_CUT_PEAK:
            return False
        usual = around[-2] + QUIET_CHANGE  # the largest may be another cut
        change = changes[index, 0]
        # The least change between any frame before this point and any after it. A flash does not raise it.
        following = changes[index : index + 1 + MAX_FLASH_FRAMES]
        lasting = min(row[frames_later:].min() for frames_later, row in enumerate(following))
        is_new_scene = lasting > SCENE_CHANGE
        number = self._numbers[index]
        is_at_an_end = min(number, len(self._margins) - number) <= MAX_FLASH_FRAMES  # no frames show if it is a flash
        if _borders_flash(changes, index, usual) or (is_at_an_end and not is_new_scene):
            return False
        ratio = SCENE_CUT_RATIO if is_new_scene else CUT_RATIO
        return bool(change > ratio * usual and lasting > max(usual, change / 2))

    def _bars(self, start: int, end: int) -> np.ndarray:
        """A bar is black throughout the shot, and ends at a straight edge that stays put, as a black stage does not."""
        black, edge = np.min(self._margins[start:end], axis=0)
        usual_black = np.median(self._margins[start:end], axis=0)[0]
        sides = np.array([self._size.width, self._size.height] * 2)
        is_bar = (black > 0) & (np.maximum(edge, usual_black) - black <= MAX_BAR_BLUR) & (edge < sides / 2)
        return np.where(is_bar, edge + 1, 0) / sides  # the edge's own line may be half bar


def _borders_flash(changes: np.ndarray, index: int, usual: float) -> bool:
    """Whether row `index` of `changes` is the first frame of a flash, or the first after one.

    The frames on either side of a flash are more like each other than like it, and differ only as much as the dance
    has moved on meanwhile, at about `usual` a frame.
    """
    for length in range(1, 1 + MAX_FLASH_FRAMES):
        for first, after in ((index, index + length), (index - length, index)):
            if first < 1 or after >= len(changes):
                continue
            across = changes[after, length]
            if across < min(changes[first, 0], changes[after, 0], SCENE_CUT_RATIO * usual * (length + 1)):
                return True
    return False


def _dark_margins(grey: np.ndarray) -> np.ndarray:
    """In lines from the left, top, right and bottom, as [2, 4]: where the black ends, and where the picture starts."""
    is_lit = cv2.threshold(grey, BLACK, 1, cv2.THRESH_BINARY)[1]
    columns, rows = (cv2.reduce(is_lit, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() for axis in (0, 1))
    # A line's lit fraction is taken within the other pair of bars, which leave at least a fifth of the frame.
    height, width = (max(len(lines) / 5, int(np.count_nonzero(lines))) for lines in (rows, columns))
    has_picture = rows.sum() > MIN_LIT * height * width
    columns, rows = columns / height, rows / width

    margins = []
    for lit in (columns, rows, columns[::-1], rows[::-1]):
        is_picture = lit > MIN_LIT
        edge = int(is_picture.argmax()) if has_picture and is_picture.any() else len(lit)
        black_lines = np.flatnonzero(lit[:edge] <= BAR_SPECKS)  # there may be a watermark among them
        margins.append((black_lines[-1] + 1 if len(black_lines) else 0, edge))
    return np.transpose(margins)
