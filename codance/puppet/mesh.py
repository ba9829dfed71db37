"""A textured mesh, and drawing it. Points are complex numbers, x + iy, in pixels.

Triangles are rasterised on a coarse grid, which gives the place in the texture that each node shows. OpenCV enlarges
that map and samples the texture, so the work in NumPy does not grow with the picture's size.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

NODES_PER_CELL = 2.5  # of the coarse grid, along the side of a mesh's cell
ALPHA_STEP = 64  # of 255: cells that are about equally opaque keep their order of drawing
NOWHERE = -3e7 - 3e7j  # so far outside a texture that any blend with it is outside too


@dataclass(frozen=True)
class Mesh:
    """A grid of triangles over the opaque part of a texture."""

    texture: np.ndarray  # [H, W, 4], uint8, with premultiplied alpha
    corner: complex  # of the texture, among the `points`
    points: np.ndarray  # [N], at rest
    triangles: np.ndarray  # [3, M], indices of points
    step: int  # of the coarse grid, in pixels

    @classmethod
    def over(cls, colours: np.ndarray, alpha: np.ndarray, cell: int) -> Self | None:
        """A mesh with cells of this side over `colours` [H, W, 3] with `alpha` [H, W], unless all is transparent."""
        opacity = cv2.convertScaleAbs(alpha, alpha=255)
        left, top, width, height = cv2.boundingRect(opacity)
        if not width:
            return None
        box = np.s_[top : top + height, left : left + width]
        texture = cv2.cvtColor(np.dstack([colours[box], opacity[box]]), cv2.COLOR_RGBA2mRGBA)
        # A margin of one cell, so that every opaque pixel has nodes of the coarse grid on all sides.
        texture = np.pad(texture, ((cell, cell + -height % cell), (cell, cell + -width % cell), (0, 0)))
        reach = cv2.dilate(texture[..., 3], np.ones((2 * cell - 1,) * 2, np.uint8))
        by_cell = (len(texture) // cell, cell, -1, cell)  # [rows, cell, columns, cell]
        cells = np.argwhere(reach.reshape(by_cell).any(axis=(1, 3)))
        # Where the mesh folds over itself the last triangle wins, so the clearest cells go first, and cut no holes.
        mean_alpha = texture[..., 3].reshape(by_cell).mean(axis=(1, 3))[tuple(cells.T)]
        cells = cells[np.argsort(np.ceil(mean_alpha / ALPHA_STEP), kind="stable")]
        corners = (cells[:, 1] + 1j * cells[:, 0])[:, None] + np.array([0, 1, 1 + 1j, 1j])
        points, quads = np.unique(corners, return_inverse=True)
        quads = quads.reshape(-1, 4).T
        corner = complex(left - cell, top - cell)
        # A cell's two triangles are neighbours in the order of drawing, so that overlapping folds do not interleave.
        triangles = np.stack([quads[[0, 1, 2]], quads[[0, 2, 3]]], axis=-1).reshape(3, -1)
        return cls(texture, corner, corner + cell * points, triangles, max(1, int(cell / NODES_PER_CELL)))

    def draw(self, frame: np.ndarray, posed: np.ndarray) -> None:
        """Lay the texture over `frame`, uint8 [H, W, 4], in place, with its points at `posed` [N]."""
        left, top = max(0, int(posed.real.min())), max(0, int(posed.imag.min()))
        right, bottom = min(frame.shape[1], int(posed.real.max()) + 1), min(len(frame), int(posed.imag.max()) + 1)
        if right <= left or bottom <= top:
            return
        # The grid has a node beyond each side, since enlarging does not extrapolate.
        step = self.step
        columns, rows = -((left - right) // step) + 2, -((top - bottom) // step) + 2
        places = self._rasterise((posed - complex(left, top)) / step + 0.5 + 0.5j, rows, columns)
        places = cv2.resize(places, None, fx=step, fy=step)[step : step + bottom - top, step : step + right - left]
        layer = cv2.remap(self.texture, places, None, cv2.INTER_LINEAR)

        below = frame[top:bottom, left:right]
        clear = cv2.bitwise_not(cv2.extractChannel(layer, 3))
        cv2.add(layer, cv2.multiply(below, cv2.merge([clear] * 4), scale=1 / 255), dst=below)

    def _rasterise(self, posed: np.ndarray, rows: int, columns: int) -> np.ndarray:
        """The texture's (x, y) at each node of a grid, as float32 [rows, columns, 2]; `NOWHERE` where no triangle is.

        `posed` [N] is in the grid's own coordinates, in which the nodes are at whole numbers.
        """
        corners = posed.astype(np.complex64)[self.triangles]  # [3, M]
        sides = corners[1:] - corners[0]
        areas = (sides[0].conj() * sides[1]).imag
        low = [np.ceil(axis.min(axis=0)).clip(min=0).astype(np.int32) for axis in (corners.real, corners.imag)]
        widths = np.floor(corners.real.max(axis=0)).clip(max=columns - 1).astype(np.int32) - low[0] + 1
        heights = np.floor(corners.imag.max(axis=0)).clip(max=rows - 1).astype(np.int32) - low[1] + 1
        counts = widths.clip(min=0) * heights.clip(min=0) * (areas > 1e-3)  # none for one that is folded over

        # Every node in each triangle's bounding box, and its barycentric coordinates there.
        owner = np.repeat(np.arange(len(counts)), counts)
        down, across = np.divmod(np.arange(len(owner)) - (counts.cumsum() - counts)[owner], widths[owner])
        x, y = low[0][owner] + across, low[1][owner] + down
        offsets = (x + 1j * y).astype(np.complex64) - corners[0][owner]
        inverse = sides.conj() / np.maximum(areas, 1e-3)
        second, third = -(offsets * inverse[1][owner]).imag, (offsets * inverse[0][owner]).imag
        inside = np.flatnonzero((np.minimum(second, third) >= -1e-3) & (second + third <= 1 + 1e-3))

        sources = (self.points - self.corner - 0.5 - 0.5j)[self.triangles[:, owner[inside]]]
        places = np.full((rows, columns), NOWHERE, np.complex64)
        places[y[inside], x[inside]] = (
            sources[0] + second[inside] * (sources[1] - sources[0]) + third[inside] * (sources[2] - sources[0])
        )
        return places.view(np.float32).reshape(rows, columns, 2)
