"""One rule that fits pictures, masks and points to a canvas, so that they stay registered.

Coordinates are continuous: the top-left pixel covers 0 to 1 on both axes.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

SLACK = 1.0  # canvas pixels that rounding may take from a box that is to be kept


class Size(NamedTuple):
    """The height and width of a picture, in pixels."""

    height: int
    width: int

    @classmethod
    def of(cls, picture: np.ndarray) -> Self:
        """The size of an array of shape [H, W, ...]."""
        return cls(*picture.shape[:2])

    @property
    def area(self) -> int:
        """In pixels."""
        return self.height * self.width

    def within(self, longest: int) -> "Size":
        """This size, or the same shape scaled down until no side is over `longest`."""
        scale = min(1, longest / max(self))
        return Size(*(max(1, round(side * scale)) for side in self))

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
    """How a source is laid on a canvas: scaled evenly until it covers it, with the overhang cropped from both sides.

    With `keep`, the crop moves to hold that box. If no crop can, the source is scaled down further and its edges are
    repeated to fill the canvas. With `zoom` too, the box is enlarged until it meets the canvas's edges.
    """

    source: Size
    canvas: Size
    keep: tuple[float, float, float, float] | None = None  # (left, top, right, bottom), in the source's pixels
    zoom: bool = False
    placement: tuple[float, float, float] | None = None  # the scale and the offset's (x, y), where `then` has set them

    def then(self, other: "Fit") -> "Fit":
        """This fit followed by `other`, whose source is this one's canvas."""
        x, y = np.array(self.offset) * other.scale + other.offset
        return Fit(self.source, other.canvas, placement=(self.scale * other.scale, float(x), float(y)))

    @property
    def scale(self) -> float:
        """Canvas pixels per source pixel."""
        if self.placement:
            return self.placement[0]
        covering = max(self.canvas.height / self.source.height, self.canvas.width / self.source.width)
        if self.keep is None:
            return covering
        left, top, right, bottom = self.keep
        width, height = right - left, bottom - top
        fits = covering * width <= self.canvas.width + SLACK and covering * height <= self.canvas.height + SLACK
        if fits and not self.zoom:
            return covering
        return min(self.canvas.width / width, self.canvas.height / height)

    @property
    def offset(self) -> tuple[float, float]:
        """Where the source's top-left corner lands on the canvas, as (x, y)."""
        if self.placement:
            return self.placement[1:]
        x, y = centring_offset(self.source, self.scale, self.canvas)
        if self.keep is None:
            return x, y
        left, top, right, bottom = (self.scale * edge for edge in self.keep)
        return _holding(x, left, right, self.canvas.width), _holding(y, top, bottom, self.canvas.height)

    def picture(self, picture: np.ndarray) -> np.ndarray:
        """A uint8 picture [H, W, 3] of the source's shape, on the canvas. It may be a resized copy of the source."""
        return self._resize(picture, Image.Resampling.LANCZOS)

    def mask(self, labels: np.ndarray) -> np.ndarray:
        """Labels [H, W] of the source's shape, on the canvas. They may be a resized copy of the source."""
        return self._resize(labels, Image.Resampling.NEAREST)

    def covered(self) -> np.ndarray:
        """Which pixels of the canvas the source covers, as bool [H, W]. The others repeat its edges."""
        x, y = self.offset
        rows, columns = np.ogrid[: self.canvas.height, : self.canvas.width]
        is_within_rows = (rows >= round(y)) & (rows < round(y + self.source.height * self.scale))
        return is_within_rows & (columns >= round(x)) & (columns < round(x + self.source.width * self.scale))

    def _resize(self, pixels: np.ndarray, resample: Image.Resampling) -> np.ndarray:
        source, canvas, offset = np.array(self.source[::-1]), np.array(self.canvas[::-1]), np.array(self.offset)
        # The part of the canvas that the source covers, and the part of `pixels` that lands there.
        start = offset.round().clip(0, canvas - 1).astype(int)
        end = (offset + source * self.scale).round().clip(start + 1, canvas).astype(int)
        box = ((np.stack([start, end]) - offset) / self.scale).clip(0, source) * (pixels.shape[1::-1] / source)
        box = np.minimum(box, pixels.shape[1::-1])
        resized = np.array(Image.fromarray(pixels).resize((end - start).tolist(), resample, box.ravel().tolist()))
        margins = [(start[1], canvas[1] - end[1]), (start[0], canvas[0] - end[0]), (0, 0)]
        return np.pad(resized, margins[: resized.ndim], "edge")


@dataclass(frozen=True)
class Crop:
    """A frame that is scaled, and then cut to a window which lies within it. So no pixel is ever made up."""

    source: Size
    scaled: Size  # of the whole frame
    left: int  # with `top`, the window's corner in the scaled frame
    top: int
    size: Size  # of the window

    @classmethod
    def whole(cls, source: Size, scaled: Size | None = None) -> Self:
        """All of a frame, at its own size or at `scaled`."""
        return cls(source, scaled or source, 0, 0, scaled or source)

    @property
    def window(self) -> tuple[slice, slice]:
        """The window's rows and columns in the scaled frame."""
        return slice(self.top, self.top + self.size.height), slice(self.left, self.left + self.size.width)

    def picture(self, picture: np.ndarray) -> np.ndarray:
        """The window of a uint8 picture [H, W, 3] of the source's shape, at any size."""
        return Fit(Size.of(picture), self.scaled).picture(picture)[self.window]

    def mask(self, labels: np.ndarray) -> np.ndarray:
        """The window of labels [H, W] of the source's shape, at any size."""
        return Fit(Size.of(labels), self.scaled).mask(labels)[self.window]


def centring_offset(source: Size, scale: float, canvas: Size) -> tuple[float, float]:
    """Where the top-left corner of the scaled source is, as (x, y), when it is centred on the canvas."""
    return (canvas.width - source.width * scale) / 2, (canvas.height - source.height * scale) / 2


def _holding(centred: float, low: float, high: float, side: int) -> float:
    """Along one axis, the offset at which `low` to `high` is on a canvas of this `side`, preferring the centred one."""
    if centred >= 0 or (low + centred >= -SLACK and high + centred <= side + SLACK):
        return centred
    return min(0.0, max(2 * centred, (side - low - high) / 2))
