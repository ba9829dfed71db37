"""Other projects' joints, in our order."""

import numpy as np

from codance.pose.keypoints import BODY, FEET, HANDS, MAX_SIDE, NECK, WHOLE_BODY

COCO_JOINTS = [0, 15, 14, 17, 16, 5, 2, 6, 3, 7, 4, 11, 8, 12, 9, 13, 10]  # where each of its 17 is among ours
# By their number of joints: COCO, OpenPose, its BODY_25, COCO-WholeBody, and DWPose's with OpenPose's body.
LAYOUTS = (17, 18, 25, 133, 134)
KNOWN_LAYOUTS = "17, 18, 25, 133 or 134 joints"


def from_layout(points: np.ndarray) -> np.ndarray:
    """From ... x joint x (x, y, confidence) in one of `LAYOUTS`, to our whole body."""
    points, count = known_only(points), points.shape[-2]
    ours = np.zeros((*points.shape[:-2], WHOLE_BODY, 3), np.float32)
    if count in (17, 133):
        ours[..., COCO_JOINTS, :] = points[..., :17, :]
        ours[..., NECK, :] = _middle(points, 5, 6)
    else:
        ours[..., :BODY, :] = points[..., [*range(8), *range(9, 19)] if count == 25 else range(BODY), :]
    if first_toe := {25: 19, 133: 17, 134: 18}.get(count):
        for foot, toe in zip(FEET, (first_toe, first_toe + 3), strict=True):
            ours[..., foot, :] = _middle(points, toe, toe + 1)
    if count >= 133:
        ours[..., HANDS.ravel(), :] = points[..., -HANDS.size :, :]
    return ours


def known_only(points: np.ndarray) -> np.ndarray:
    """Exporters mark a missing joint with null, NaN, (0, 0) or (-1, -1), not always with confidence 0."""
    is_marker = (points[..., :2] == 0).all(-1) | (points[..., :2] == -1).all(-1)
    is_known = (np.abs(points) < MAX_SIDE).all(-1) & ~is_marker & (points[..., 2] > 0)
    return np.where(is_known[..., None], np.minimum(points, (np.inf, np.inf, 1)), 0)


def _middle(points: np.ndarray, one: int, other: int) -> np.ndarray:
    pair = points[..., [one, other], :]
    return known_only(np.concatenate([pair[..., :2].mean(-2), pair[..., 2:].min(-2)], axis=-1))
