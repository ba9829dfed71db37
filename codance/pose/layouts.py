"""Converting other projects' joint orders to ours."""

from dataclasses import dataclass

import numpy as np

from codance.pose.keypoints import BODY, FEET, HANDS, MAX_SIDE, NECK, WHOLE_BODY

COCO_JOINTS = [0, 15, 14, 17, 16, 5, 2, 6, 3, 7, 4, 11, 8, 12, 9, 13, 10]  # where each of its 17 is among ours
COCO_SHOULDERS = (5, 6)


@dataclass(frozen=True)
class Layout:
    """Where another project keeps the joints that we use."""

    body: tuple[int, ...] | None = None  # the index of each of our 18; None if it starts with COCO's 17
    toes: tuple[tuple[int, int], ...] = ()  # the (big, small) toes of the left foot and of the right
    has_hands: bool = False  # as its last 42 joints, left before right


# A layout is known by its number of joints.
LAYOUTS = {
    17: Layout(),  # COCO
    18: Layout(body=tuple(range(BODY))),  # OpenPose
    25: Layout(body=(*range(8), *range(9, 19)), toes=((19, 20), (22, 23))),  # OpenPose's BODY_25
    26: Layout(toes=((20, 22), (21, 23))),  # Halpe
    133: Layout(toes=((17, 18), (20, 21)), has_hands=True),  # COCO-WholeBody
    134: Layout(body=tuple(range(BODY)), toes=((18, 19), (21, 22)), has_hands=True),  # DWPose, with OpenPose's body
    136: Layout(toes=((20, 22), (21, 23)), has_hands=True),  # Halpe's whole body
}
KNOWN_LAYOUTS = "17, 18, 25, 26, 133, 134 or 136 joints"


def from_layout(points: np.ndarray) -> np.ndarray:
    """Convert (x, y, confidence) [..., J, 3] in one of `LAYOUTS` to our whole body, float32 [..., 62, 3]."""
    layout = LAYOUTS[points.shape[-2]]
    points = known_only(points)
    ours = np.zeros((*points.shape[:-2], WHOLE_BODY, 3), np.float32)
    if layout.body is None:
        ours[..., COCO_JOINTS, :] = points[..., : len(COCO_JOINTS), :]
        ours[..., NECK, :] = _midpoint(points, COCO_SHOULDERS)
    else:
        ours[..., :BODY, :] = points[..., layout.body, :]
    for foot, toes in zip(FEET, layout.toes, strict=False):
        ours[..., foot, :] = _midpoint(points, toes)
    if layout.has_hands:
        ours[..., HANDS.ravel(), :] = points[..., -HANDS.size :, :]
    return ours


def known_only(points: np.ndarray) -> np.ndarray:
    """Zero the missing joints of points [..., 3], and cap confidence at 1.

    Exporters mark a missing joint with null, NaN, (0, 0) or (-1, -1), not always with confidence 0.
    """
    is_marker = (points[..., :2] == 0).all(-1) | (points[..., :2] == -1).all(-1)
    is_known = (np.abs(points) < MAX_SIDE).all(-1) & ~is_marker & (points[..., 2] > 0)
    return np.where(is_known[..., None], np.minimum(points, (np.inf, np.inf, 1)), 0)


def _midpoint(points: np.ndarray, joints: tuple[int, int]) -> np.ndarray:
    """The point halfway between two joints, with the lower of their confidences."""
    pair = points[..., joints, :]
    return known_only(np.concatenate([pair[..., :2].mean(-2), pair[..., 2:].min(-2)], axis=-1))
