"""One rule that fits pictures, masks and points to a canvas, so that they stay registered.

Coordinates are continuous: the top-left pixel covers 0 to 1 on both axes.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from PIL import Image


class Size(NamedTuple):
    height: int
    width: int

    @classmethod
    def of(cls, picture: np.ndarray) -> Self:
        return cls(*picture.shape[:2])

    @property
    def area(self) -> int:
        return self.height * self.width

    def has_shape_of(self, other: "Size") -> bool:
        """Whether one could be a resized copy of the other, allowing for rounding."""
        return math.isclose(self.height * other.width, self.width * other.height, rel_tol=0.02)

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


def choose_canvas(source: Size, area: int, multiple: int) -> Size:
    """The canvas nearest to the source's shape and to `area` whose sides are multiples of `multiple`."""
    scale = math.sqrt(area / source.area)

    def neighbours(side: int) -> list[int]:
        return [max(1, to_whole(side * scale / multiple)) * multiple for to_whole in (math.floor, math.ceil)]

    def distance(size: Size) -> float:
        shape_error = math.log(size.height * source.width / (size.width * source.height))
        # Area weighs more, so that 16:9 footage lands on the 832x480 that Wan was trained at.
        return abs(shape_error) + 1.5 * abs(math.log(size.area / area))

    return min((Size(*sides) for sides in itertools.product(*map(neighbours, source))), key=distance)


@dataclass(frozen=True)
class Fit:
    """Scale evenly until the source covers the canvas, then crop the overhang equally from both sides."""

    source: Size
    canvas: Size

    @property
    def scale(self) -> float:
        return max(self.canvas.height / self.source.height, self.canvas.width / self.source.width)

    @property
    def offset(self) -> tuple[float, float]:
        """Where the source's top-left corner lands, as (x, y)."""
        return centring_offset(self.source, self.scale, self.canvas)

    def picture(self, picture: np.ndarray) -> np.ndarray:
        return self._resize(picture, Image.Resampling.LANCZOS)

    def mask(self, labels: np.ndarray) -> np.ndarray:
        return self._resize(labels, Image.Resampling.NEAREST)

    def _resize(self, pixels: np.ndarray, resample: Image.Resampling) -> np.ndarray:
        left, top = (max(0.0, -shift / self.scale) for shift in self.offset)
        box = (left, top, self.source.width - left, self.source.height - top)
        return np.array(Image.fromarray(pixels).resize((self.canvas.width, self.canvas.height), resample, box))


def centring_offset(source: Size, scale: float, canvas: Size) -> tuple[float, float]:
    return (canvas.width - source.width * scale) / 2, (canvas.height - source.height * scale) / 2
