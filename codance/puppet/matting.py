"""Lifting a thing off what is behind it, with soft edges and no halo."""

import numpy as np

from codance.puppet.geometry import depth, smoothstep, spread

# In levels of 255.
DISTINCT = 30  # colours that differ by less say little about how much of each a pixel holds
UNSEEN = 8  # a pixel beside the thing that differs from what is behind by less holds nothing of it


def fringe(size: float) -> float:
    """How many pixels a mask's edge may be off by, for a subject of this size."""
    return max(2.5, size / 200)


def lift(picture: np.ndarray, behind: np.ndarray, mask: np.ndarray, band: float) -> tuple[np.ndarray, np.ndarray]:
    """Matte the thing in `mask` [H, W] off what is `behind` it, both uint8 [H, W, 3]. Returns its colours and alpha.

    Within `band` pixels of the mask's edge, each pixel is taken as a mix of the thing's nearest colour and what is
    behind. So no halo of the old background travels with the thing, and none of the thing stays.
    """
    distance = np.where(mask, depth(mask) - 0.5, 0.5 - depth(~mask))
    is_mixed = np.abs(distance) < band
    distance = distance[is_mixed]
    seen, back = picture[is_mixed].astype(np.float32), behind[is_mixed].astype(np.float32)
    is_core = mask & ~is_mixed
    front = spread(picture, is_core if is_core.any() else mask)[is_mixed].astype(np.float32)

    difference, contrast = seen - back, front - back
    prior = smoothstep(0.5 + distance / 2)
    estimate = ((difference * contrast).sum(-1) + DISTINCT**2 * prior) / ((contrast**2).sum(-1) + DISTINCT**2)
    # A thin line has a colour of its own, and needs at least the alpha that keeps that colour in range.
    least = ((np.abs(difference) - UNSEEN) / np.where(difference > 0, 255 - back, back).clip(min=DISTINCT)).max(-1)
    share = np.maximum(estimate * smoothstep(1 + distance / band), least)
    share = np.maximum(share, smoothstep(0.3 + distance / band)).clip(0, 1)

    colours, alpha = picture.copy(), mask.astype(np.float32)
    colours[is_mixed] = (back + difference / share.clip(min=1e-3)[:, None]).clip(0, 255).round()
    alpha[is_mixed] = share
    return colours, alpha
