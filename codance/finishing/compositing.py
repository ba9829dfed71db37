"""Blending the generated region into the user's own picture, which stays exactly as it is everywhere else.

[H, W] is the model's canvas in pixels, and [h, w] its latent grid.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from PIL import Image

from codance.media.canvas import Fit, Size
from codance.media.flat_colours import max_channel
from codance.subjects.region import Grid, with_rim

COLOUR_SMOOTHING = 2.0  # in latent cells: the scale on which the result's colours are matched to the picture's
BOX_MARGIN = 4  # in latent cells: the context that decoding a region and matching its colours need
MIN_KNOWN_SHARE = 0.1  # of the cells: with fewer outside the region, their mean error counts for less
# In levels of 255: a generated pixel that differs from the picture by less shows the picture, and by more shows itself.
UNCHANGED, CHANGED = 4, 12
CHANGE_SMOOTHING = 1.5  # in pixels, so that detail which the VAE loses is not taken for a change


@dataclass(frozen=True)
class Background:
    """The picture that a video is blended into, and where the model's canvas lies on it."""

    picture: np.ndarray  # uint8, at the result's size
    scale: float  # a point of `picture` is at scale * (x, y) + offset on the canvas
    offset: tuple[float, float]
    region: np.ndarray  # bool [T, h, w], the cells that are generated
    grid: Grid
    still: np.ndarray  # uint8 [H, W, 3], the picture on the canvas
    labels: np.ndarray  # [H, W], above 0 where it shows a subject, who must not show through once they have moved

    @classmethod
    def of(
        cls, source: np.ndarray, labels: np.ndarray, to_result: Fit, to_canvas: Fit, region: np.ndarray, grid: Grid
    ) -> Self:
        """From the user's picture, its subjects on the canvas, and how it is laid on the result and on the canvas."""
        scale = to_canvas.scale / to_result.scale
        x, y = np.array(to_canvas.offset) - scale * np.array(to_result.offset)
        return cls(to_result.picture(source), scale, (x, y), region, grid, to_canvas.picture(source), labels)

    @property
    def box(self) -> tuple[slice, slice]:
        """The rows and columns of cells around the region at any moment. Only they need to be decoded."""
        left, top, width, height = cv2.boundingRect(self.region.any(axis=0).astype(np.uint8))
        rows = slice(max(0, top - BOX_MARGIN), min(self.region.shape[1], top + height + BOX_MARGIN))
        return rows, slice(max(0, left - BOX_MARGIN), min(self.region.shape[2], left + width + BOX_MARGIN))

    def region_at(self, moment: float) -> np.ndarray:
        """The cells [h, w] that are generated at a moment, in the model's frames. Between two, those of both."""
        around = [self.grid.latent_frame(frame) for frame in (math.floor(moment + 1e-6), math.ceil(moment - 1e-6))]
        return self.region.take(around, axis=0, mode="clip").max(axis=0)

    def on_picture(self, pixels: np.ndarray, resample: Image.Resampling) -> tuple[tuple[slice, slice], np.ndarray]:
        """The rows and columns of `picture` that the canvas covers, and `pixels` [H, W, ...] resized to those."""
        canvas, offset = np.array(pixels.shape[1::-1]), np.array(self.offset)
        corners = (np.stack([(0, 0), canvas]) - offset) / self.scale
        start, end = corners.round().clip(0, self.picture.shape[1::-1]).astype(int)
        box = (np.stack([start, end]) * self.scale + offset).clip(0, canvas)
        resized = Image.fromarray(pixels).resize((end - start).tolist(), resample, box.ravel().tolist())
        return (slice(start[1], end[1]), slice(start[0], end[0])), np.asarray(resized)

    def shown(self, moment: float) -> np.ndarray:
        """That moment's region and its rim in the pixels of `picture`, as bool. No other pixel is ever changed."""
        cells = with_rim(self.region_at(moment)[None])[0]
        window, resized = self.on_picture(_in_pixels(cells, self.grid.cell), Image.Resampling.NEAREST)
        is_shown = np.zeros(Size.of(self.picture), bool)
        is_shown[window] = resized
        return is_shown


def composite(frames: Iterable[np.ndarray], background: Background, step: float = 1) -> Iterator[np.ndarray]:
    """Yield `background.picture` with the region of each generated frame blended in.

    Args:
        frames: uint8 [H, W, 3], as they are decoded.
        background: Where the frames go.
        step: The time from one of them to the next, in the model's frames.
    """
    cell, still = background.grid.cell, background.still.astype(np.float32)
    was_a_subject = _grown((background.labels > 0).astype(np.float32), cell)
    region, in_box = np.zeros(0, bool), np.zeros_like(background.region[0])
    in_box[background.box] = True
    for number, frame in enumerate(frames):
        if not np.array_equal(region, background.region_at(number * step)):
            region = background.region_at(number * step)
            fade, is_shown = _fade(region, cell), background.shown(number * step)

        matched = frame + _colour_error(still - frame, in_box & ~region)
        # Where nothing has changed, even within the region, the picture is sharper than the model's copy of it.
        change = max_channel(np.abs(cv2.GaussianBlur(matched - still, (0, 0), CHANGE_SMOOTHING)))
        has_changed = _grown(((change - UNCHANGED) / (CHANGED - UNCHANGED)).clip(0, 1), cell)
        opacity = fade * np.maximum(has_changed, was_a_subject)

        window, generated = background.on_picture(
            matched.round().clip(0, 255).astype(np.uint8), Image.Resampling.LANCZOS
        )
        opacity = background.on_picture(opacity, Image.Resampling.BILINEAR)[1] * is_shown[window]
        result = background.picture.copy()
        result[window] = cv2.blendLinear(generated, result[window], opacity, 1 - opacity)
        yield result


def _colour_error(error: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """The smooth part of `error` [H, W, 3], taken in the `measured` cells [h, w] and carried on into the others."""
    by_cell = cv2.resize(error, measured.shape[::-1], interpolation=cv2.INTER_AREA)
    is_known = measured.astype(np.float32)

    def smoothed(values: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(values, (0, 0), COLOUR_SMOOTHING)

    mean_error = by_cell[measured].sum(axis=0) / max(float(is_known.sum()), MIN_KNOWN_SHARE * measured.size)
    prior = 0.01  # the weight of the mean error, which takes over far from any known cell
    total = smoothed(by_cell * is_known[..., None]) + prior * mean_error
    return cv2.resize(total / (smoothed(is_known) + prior)[..., None], error.shape[1::-1])


def _fade(region: np.ndarray, cell: int) -> np.ndarray:
    """[H, W]: 1 in the `region` [h, w], and falling to 0 across its rim."""
    distance = cv2.distanceTransform(_in_pixels(~region, cell).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return (1 - distance / cell).clip(0, 1)


def _grown(weights: np.ndarray, cell: int) -> np.ndarray:
    """`weights` [H, W] with a soft margin about a cell wide."""
    side = 2 * (cell // 4) + 1  # odd, and about half a cell
    square = (side, side)
    return cv2.blur(cv2.dilate(weights, np.ones(square, np.uint8), iterations=2), square)


def _in_pixels(cells: np.ndarray, cell: int) -> np.ndarray:
    return cells.repeat(cell, axis=0).repeat(cell, axis=1)
