"""Points and masks in the plane. A point is a complex number, x + iy, and the top-left pixel covers 0 to 1."""

import cv2
import numpy as np


def pixel_centres(mask: np.ndarray) -> np.ndarray:
    """The points [N] of the pixels that are set in a mask [H, W]."""
    rows, columns = np.nonzero(mask)
    return (columns + 0.5) + 1j * (rows + 0.5)


def sample(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The values of an image [H, W] at `points`. One that is outside takes the nearest pixel's."""
    rows = np.floor(points.imag).astype(int).clip(0, image.shape[0] - 1)
    columns = np.floor(points.real).astype(int).clip(0, image.shape[1] - 1)
    return image[rows, columns]


def along(points: np.ndarray, start: complex, end: complex) -> np.ndarray:
    """How far each point is along a segment, from 0 to 1."""
    return ((points - start) / (end - start + 1e-9)).real.clip(0, 1)


def nearest_on(points: np.ndarray, start: complex, end: complex) -> np.ndarray:
    """The point of a segment that is nearest to each of `points`."""
    return start + along(points, start, end) * (end - start)


def trace(joints: np.ndarray, count: int = 40) -> np.ndarray:
    """So many evenly spaced points on the line through `joints`."""
    distances = np.append(0, np.abs(np.diff(joints)).cumsum())
    return np.interp(np.linspace(0, distances[-1], count), distances, joints)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors of length 1 in the same directions."""
    return np.exp(1j * np.angle(vectors))


def smoothstep(values: np.ndarray) -> np.ndarray:
    """0 up to 0, 1 from 1 on, and a smooth S between."""
    values = np.clip(values, 0, 1)
    return values * values * (3 - 2 * values)


def depth(mask: np.ndarray) -> np.ndarray:
    """How far each pixel of a mask [H, W] is from the nearest that is not set, as float32. It is 0 outside."""
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


def grown(mask: np.ndarray, pixels: float) -> np.ndarray:
    """A mask [H, W] with all that is within so many pixels of it."""
    return depth(~mask) <= pixels


def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    """An image or mask after a Gaussian blur, as float32."""
    return cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma)


def spread(image: np.ndarray, source: np.ndarray) -> np.ndarray:
    """An image [H, W, ...] in which each pixel has the value of the nearest in the mask `source`, if there is any."""
    if not source.any():
        return image
    outside = (~source).astype(np.uint8)
    nearest = cv2.distanceTransformWithLabels(outside, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)[1]
    return image[source].take(nearest - 1, axis=0)
