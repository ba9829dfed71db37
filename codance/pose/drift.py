"""Taking the slow drift out of a dance: across the stage, and towards or away from the camera.

A subject has its own place and size in its picture, and a dancer who wanders must not carry it off. Drift is what is
left of the dancer's path after smoothing over a second or two, so jumps, crouches and steps are not part of it.
"""

import numpy as np
from scipy.ndimage import correlate1d

from codance.pose.body import PART_LIMBS

# The standard deviations of the smoothing. No move of a dance changes the dancer's size, so that is followed closely.
PATH_SECONDS, SIZE_SECONDS = 1.0, 0.4
SIZE_LEASH = 0.03  # the most that the size may drift by, as a natural logarithm


def trend(values: np.ndarray, sigma: float) -> np.ndarray:
    """The slow part of `values` [T], which may be complex and has NaN where it is unknown. `sigma` is in frames.

    A line is fitted around each frame. Unlike a moving average, that follows a steady walk to both ends of the clip.
    """
    is_known = np.isfinite(values)
    offsets = np.arange(-round(3 * sigma), round(3 * sigma) + 1) / sigma

    def moment(of: np.ndarray, power: int) -> np.ndarray:
        return correlate1d(of, np.exp(-(offsets**2) / 2) * offsets**power, mode="constant")

    total, first, second = (moment(is_known.astype(float), power) for power in range(3))
    level, slope = (moment(np.where(is_known, values, 0), power) for power in range(2))
    second = second + 1e-3 * total  # so that a lone frame gets a level line
    frames = np.flatnonzero(is_known)
    fitted = (second * level - first * slope)[frames] / (total * second - first**2)[frames]
    return np.interp(np.arange(len(values)), frames, fitted)


def apparent_size(sizes: np.ndarray, fps: float) -> np.ndarray:
    """How large the dancer looks in each frame, as [T], against their usual size. sizes: [T, 17], 0 where hidden.

    The trunk tells, unless it is hidden or bowed towards the camera. Then the other limbs look larger, and their median
    is taken.
    """
    sizes = np.ma.masked_equal(sizes, 0)
    relative = sizes / np.ma.median(sizes, axis=0)
    trunk = relative[:, PART_LIMBS["trunk"]].mean(axis=1).filled(0)
    # Limbs are often foreshortened, so each is compared with its length when it is not.
    limbs = sizes[:, PART_LIMBS["shoulders"] + PART_LIMBS["arms"] + PART_LIMBS["legs"]]
    against_trunk = limbs / np.ma.masked_equal(trunk, 0)[:, None] if trunk.any() else limbs
    full = [np.quantile(each.compressed(), 0.8) if each.count() else np.nan for each in against_trunk.T]
    by_limbs = np.ma.median(np.ma.masked_invalid(limbs / np.array(full)), axis=1).filled(0)
    size = np.maximum(trunk, by_limbs)
    if not size.any():
        return np.ones(len(sizes))
    return np.exp(trend(np.log(np.where(size > 0, size, np.nan)), SIZE_SECONDS * fps))


def without_drift(points: np.ndarray, anchor: np.ndarray, size: np.ndarray, fps: float, leash: complex) -> np.ndarray:
    """The dance in body heights, on the spot where it starts.

    Args:
        points: [T, J], as x + iy in pixels.
        anchor: [T], the point whose path is the dancer's, with NaN where it is hidden.
        size: [T], the dancer's apparent height in pixels.
        fps: The frame rate.
        leash: How far the dancer may still drift sideways (real part) and up or down (imaginary part), in body heights.
            Drift that is well within it is kept as it is.

    Returns:
        [T, J], as x + iy.
    """
    path = trend(anchor, PATH_SECONDS * fps)
    drift = np.cumsum(np.diff(path, prepend=path[0]) / size)
    kept_drift = _leashed(drift.real, leash.real) + 1j * _leashed(drift.imag, leash.imag)
    kept_growth = np.exp(_leashed(np.log(size / size[0]), SIZE_LEASH))
    return (points - path[:, None]) * (kept_growth / size)[:, None] + kept_drift[:, None]


def _leashed(values: np.ndarray, limit: float) -> np.ndarray:
    return limit * np.tanh(values / limit)
