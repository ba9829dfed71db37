"""Which tokens the DiT runs on when the background is kept: those of the region and its rim, and the skeletons'.

T counts latent frames. [h, w] is the latent grid, of which a token covers 2 x 2 cells.
"""

import math

import numpy as np
from einops import reduce, repeat
from scipy import ndimage

from codance.media.canvas import Size
from codance.pose.keypoints import Poses
from codance.subjects.region import Grid, skeleton_cells, with_rim
from codance.wan.backbone import Geometry

Shifts = list[tuple[int, int]]
"""Where Feature Unbind puts pose features, as (down, right) in latent cells: the original, and then each copy."""

IN_PLACE: Shifts = [(0, 0)]
BUDGET_LEVELS = 32  # token counts are rounded up to so many sizes, so that few shapes are ever compiled or tuned


def latent_grid(geometry: Geometry) -> Grid:
    """The strides on which a backbone's regions are drawn."""
    return Grid(geometry.time_stride, geometry.space_stride)


def needed_tokens(region: np.ndarray, poses: Poses, geometry: Geometry, shifts: Shifts = IN_PLACE) -> np.ndarray:
    """The tokens that cannot be dropped, as bool [T, h / 2, w / 2].

    Args:
        region: [T, h, w], from `motion_region`.
        poses: The skeletons that the model is shown. Their tokens carry the pose, even where no subject stands.
        geometry: The backbone's.
        shifts: Where Feature Unbind puts the skeletons' features.
    """
    cells, skeletons = with_rim(region), skeleton_cells(poses, latent_grid(geometry))
    for down, right in shifts:
        cells |= ndimage.shift(skeletons, (0, down, right), order=0)
    time, height, width = geometry.patch
    return reduce(cells, "(t i) (h j) (w k) -> t h w", "any", i=time, j=height, k=width)


def token_budget(needed: int, total: int) -> int:
    """How many of `total` tokens to run, if so many are `needed`."""
    step = math.ceil(total / BUDGET_LEVELS)
    return min(total, math.ceil(needed / step) * step)


def choose_tokens(needed: np.ndarray, budget: int) -> np.ndarray:
    """The indices [budget], in order, of the `needed` tokens [T, h / 2, w / 2] and of the others nearest to them.

    Filling up with real tokens gives a batch's samples one length, with no padding and no attention mask.
    """
    if needed.sum() > budget:
        raise ValueError(f"{needed.sum()} tokens are needed, which is over the budget of {budget}")
    distances = ndimage.distance_transform_edt(~needed)
    return np.sort(np.argsort(distances, axis=None, kind="stable")[:budget])


def kept_cells(kept: np.ndarray, frames: int, size: Size, geometry: Geometry) -> np.ndarray:
    """The latent cells [T, h, w] of the tokens with the indices `kept`. No index at all stands for every token."""
    grid = np.array(geometry.latent_shape(frames, size)[1:]) // geometry.patch
    is_kept = np.full(grid, len(kept) == 0)
    is_kept.flat[kept] = True
    time, height, width = geometry.patch
    return repeat(is_kept, "t h w -> (t i) (h j) (w k)", i=time, j=height, k=width)
