"""The dark line that an illustrator drew around a subject. A segmenter's mask often leaves some of it out."""

from typing import NamedTuple, Self

import numpy as np

from codance.media.flat_colours import max_channel
from codance.puppet.geometry import depth

LINE_TOLERANCE = 45  # levels of 255 by which an outline's colour varies
MAX_WIDTH = 0.03  # of a subject's size
MIN_SHARE = 0.6  # of the subject's edge, that an outline runs along
MIN_RISE = 0.2  # by which that share is above the share of the same colour well inside and well outside the edge


class Outline(NamedTuple):
    """A line's colour, and how many pixels of its width lie within the mask and beyond it. Both are 0 for no line."""

    colour: np.ndarray  # [3]
    inner: int = 0
    outer: int = 0

    @classmethod
    def find(cls, picture: np.ndarray, mask: np.ndarray, size: float) -> Self:
        """Look for one in rings on both sides of the edge of `mask` [H, W], in a picture [H, W, 3]."""
        reach = int(MAX_WIDTH * size) + 3
        rings = reach + np.where(mask, np.ceil(depth(mask)) - 1, -np.ceil(depth(~mask)).clip(max=2 * reach))
        is_near = (rings >= 0) & (rings < 2 * reach)
        rings, colours = rings[is_near].astype(int), picture[is_near].astype(np.float32)
        counts = np.bincount(rings, minlength=2 * reach)
        brightness = np.bincount(rings, colours.sum(axis=1), 2 * reach) / counts.clip(min=1)
        brightness[(counts == 0) | (np.abs(np.arange(2 * reach) - reach) > reach / 2 + 1)] = np.inf
        darkest = int(brightness.argmin())
        colour = np.median(colours[rings == darkest], axis=0)

        is_line = max_channel(np.abs(colours - colour)) < LINE_TOLERANCE
        shares = np.bincount(rings, is_line, 2 * reach) / counts.clip(min=1)
        if shares[darkest] < max(MIN_SHARE, shares[0] + MIN_RISE / 2, shares[-1] + MIN_RISE):
            return cls(colour)
        outermost = np.flatnonzero(shares[:darkest] < (shares[darkest] + shares[0]) / 2).max() + 1
        innermost = darkest + np.argmax(shares[darkest:] < (shares[darkest] + shares[-1]) / 2)
        outer = max(0, reach - int(outermost))
        return cls(colour, int(innermost - outermost) - outer, outer)

    @property
    def width(self) -> int:
        """In pixels."""
        return self.inner + self.outer

    def matches(self, picture: np.ndarray) -> np.ndarray:
        """Which pixels of a picture [H, W, 3] have the line's colour."""
        return (max_channel(np.abs(picture - self.colour)) < LINE_TOLERANCE) & (self.width > 0)
