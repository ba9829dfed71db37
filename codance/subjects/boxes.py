"""Boxes around subjects, as (left, top, right, bottom) in pixels."""

import numpy as np

from codance.pose.keypoints import BODY, Poses
from codance.subjects.places import Box

# Added to a box's sides, as shares of its longer side. Below, there is room for a foot that points down.
SKELETON_MARGINS = np.array([-0.08, -0.14, 0.08, 0.125])


def skeleton_boxes(poses: Poses, frame: int) -> list[Box]:
    """Box each track that is present in a frame, with a margin for the hair, hands and feet past the joints."""
    pose = poses[[frame]]
    height, width = poses.size
    boxes = []
    for track in np.flatnonzero(pose.present[0]):
        points = pose.joints[0, track, :BODY][pose.visible[0, track, :BODY], :2]
        longer_side = np.ptp(points, axis=0).max()
        corners = np.concatenate([points.min(0), points.max(0)]) + longer_side * SKELETON_MARGINS
        boxes.append(tuple(corners.clip(0, (width, height, width, height)).tolist()))
    return boxes
