"""Whether some frames of two clips show the same footage, by their thumbnails and by their skeletons.

Two takes in one studio look almost the same, so thumbnails are compared by what moves in them. A moving backdrop
outweighs the dancers before it, so those are compared too.
"""

import io

import numpy as np

from codance.core.errors import CodanceError
from codance.data.dataset import Clip
from codance.pose.files import read_poses
from codance.pose.keypoints import MIN_CONFIDENCE

THUMBNAIL_SIDE = 16
LAG = 4  # frames over which a change is taken
MAX_LEVEL_DIFFERENCE = 12  # of 255, between two copies' thumbnails on average
# Of 255, in any one pixel of a typical frame. Poor copies of real clips reach 24, and other dancers start at 58.
MAX_LOCAL_DIFFERENCE = 32

JOINTS = 14  # the body's, without the eyes and ears
# Between two copies' joints on average, as a fraction of the skeleton's size. Being half a frame late gives 0.03.
MAX_SKELETON_DISTANCE = 0.06


def write_thumbnails(clip: Clip, thumbnails: np.ndarray) -> None:
    """Write uint8 [T, side, side]. NumPy's own writing to a file would hide the cause of a failure."""
    content = io.BytesIO()
    np.save(content, thumbnails)
    clip.thumbnails.write_bytes(content.getvalue())


def read_thumbnails(clip: Clip) -> np.ndarray:
    """Read a clip's thumbnails, as float32 [T, pixels]."""
    try:
        return np.load(clip.thumbnails, allow_pickle=False).reshape(-1, THUMBNAIL_SIDE**2).astype(np.float32)
    except (ValueError, EOFError) as error:
        raise CodanceError(f"{clip.thumbnails}: damaged; delete it") from error


def changes(thumbnails: np.ndarray) -> np.ndarray:
    """What moves in thumbnails [T, pixels], as [T - LAG, pixels]."""
    return thumbnails[LAG:] - thumbnails[:-LAG]


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors [..., N] to length 1."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)


def move_alike(own: np.ndarray, other: np.ndarray, min_correlation: float) -> bool:
    """Whether two runs of thumbnails [T, pixels] are the same on the whole."""
    correlation = unit(changes(own).ravel()) @ unit(changes(other).ravel())
    return bool(correlation > min_correlation and np.abs(own - other).mean() < MAX_LEVEL_DIFFERENCE)


def differ_somewhere(own: np.ndarray, other: np.ndarray) -> bool:
    """Whether two runs of thumbnails [T, pixels] differ in any one place, in most of their frames.

    What stays the same throughout, such as a logo, does not count. Nor does being up to a frame early or late.
    """
    own = own - np.median(own - other, axis=0)
    nearby = np.stack([other[:-2], other[1:-1], other[2:]])
    excess = np.maximum(own[1:-1] - nearby.max(axis=0), nearby.min(axis=0) - own[1:-1])
    return bool(np.median(excess.max(axis=1)) > MAX_LOCAL_DIFFERENCE)


def read_skeletons(clip: Clip, frames: int) -> np.ndarray:
    """Read the people in each frame, largest first, as complex [frames, P, JOINTS].

    A joint is x + iy in fractions of the frame, or NaN if it is not visible. All are NaN in a text clip, and in one
    whose keypoints are damaged, which the report says.
    """
    try:
        poses = read_poses(clip.poses)
    except (CodanceError, FileNotFoundError):
        return np.full((frames, 1, JOINTS), np.nan, np.complex64)
    skeletons = poses.skeletons.select(poses.skeletons.frames < frames)
    x, y, confidence = np.moveaxis(skeletons.joints[:, :JOINTS], -1, 0)
    points = np.where(confidence >= MIN_CONFIDENCE, x / poses.size.width + 1j * y / poses.size.height, np.nan)
    order = np.lexsort((-_size(points), skeletons.frames))
    places = np.arange(len(order)) - np.searchsorted(skeletons.frames, skeletons.frames)
    table = np.full((frames, places.max(initial=0) + 1, JOINTS), np.nan, np.complex64)
    table[skeletons.frames, places] = points[order]
    return table


def skeleton_distances(leads: np.ndarray, people: np.ndarray) -> np.ndarray:
    """From each of `leads` [N, JOINTS] to the nearest of its `people` [N, P, JOINTS], in its own size.

    Returns [N], with NaN where there are no joints to compare.
    """
    distances = np.abs(people - leads[:, None])
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.nansum(distances, axis=-1) / np.isfinite(distances).sum(axis=-1)
        return np.fmin.reduce(means, axis=1) / _size(leads)


def dance_alike(own: np.ndarray, other: np.ndarray) -> bool:
    """Whether the largest dancer of `own` is in `other` too, or there is none to compare. Both are [T, P, JOINTS]."""
    distances = skeleton_distances(own[:, 0], other)
    distances = distances[np.isfinite(distances)]
    return len(distances) == 0 or bool(np.median(distances) < MAX_SKELETON_DISTANCE)


def _size(points: np.ndarray) -> np.ndarray:
    """The diagonal of each skeleton's box: from [N, JOINTS] to [N]."""
    x, y = points.real, np.where(np.isnan(points), np.nan, points.imag)
    return np.hypot(*(np.fmax.reduce(each, axis=1) - np.fmin.reduce(each, axis=1) for each in (x, y)))
