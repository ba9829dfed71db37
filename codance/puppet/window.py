"""The part of the plane that holds one subject, in which all of a puppet's images are."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

MARGIN = 0.06  # of a subject's size: the room around it
EXTENSION = 0.35  # where the picture cuts it off, its last pixels are repeated this far, so that no cut comes into view
MIN_CUT = 0.15  # a shorter contact with the picture's edge only touches it


@dataclass(frozen=True)
class Window:
    """A rectangle in a picture's pixels. It may reach beyond the picture."""

    left: int
    top: int
    right: int
    bottom: int
    margin: int  # pixels along each side that hold nothing of the subject

    @classmethod
    def around(cls, mask: np.ndarray, is_cut_below: bool) -> Self:
        """The window of the subject in `mask` [H, W], with room to extend it wherever the picture cuts it off."""
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        size = max(width, height)
        margin = round(MARGIN * size) + 8

        def reach(is_cut: bool) -> int:
            return margin + round(EXTENSION * size) if is_cut else margin

        to_left, up, to_right = (reach(edge.sum() > MIN_CUT * size) for edge in (mask[:, 0], mask[0], mask[:, -1]))
        return cls(left - to_left, top - up, left + width + to_right, top + height + reach(is_cut_below), margin)

    @property
    def corner(self) -> complex:
        """Its top-left corner, in the picture."""
        return complex(self.left, self.top)

    def of(self, image: np.ndarray) -> np.ndarray:
        """This part of an image [H, W, ...], whose edges are repeated as far as it takes."""
        rows = image.take(np.arange(self.top, self.bottom), axis=0, mode="clip")
        return rows.take(np.arange(self.left, self.right), axis=1, mode="clip")

    def subject(self, mask: np.ndarray) -> np.ndarray:
        """This part of the subject's `mask` [H, W], extended as far as the margin."""
        inner = slice(self.margin, -self.margin)
        return np.pad(self.of(mask)[inner, inner], self.margin)

    def outside(self, picture: np.ndarray) -> np.ndarray:
        """Which of its pixels are beyond the edges of `picture` [H, W, ...]."""
        rows, columns = np.ogrid[self.top : self.bottom, self.left : self.right]
        return (rows < 0) | (rows >= picture.shape[0]) | (columns < 0) | (columns >= picture.shape[1])

    def mark(self, mask: np.ndarray, own: np.ndarray) -> None:
        """Set, in the picture's `mask` [H, W], the pixels that are set in a mask of the window."""
        rows, columns = np.nonzero(own)
        rows, columns = rows + self.top, columns + self.left
        is_inside = (rows >= 0) & (rows < len(mask)) & (columns >= 0) & (columns < mask.shape[1])
        mask[rows[is_inside], columns[is_inside]] = True
