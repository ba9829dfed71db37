"""Skeletons as VACE was trained to read them, pixel for pixel as its `pose_body` task draws them."""

import math

import cv2
import numpy as np

from codance.media.canvas import Size
from codance.pose.draw import COLOURS, LIMB_BRIGHTNESS
from codance.pose.keypoints import BODY, LIMBS, MIN_CONFIDENCE, Poses

SHORT_SIDE, SIDE_MULTIPLE = 1024, 64  # of the canvas that it draws on, in pixels
RADIUS = 4


def draw_vace_poses(poses: Poses) -> np.ndarray:
    """Draw every frame's bodies on black, with red and blue swapped: uint8 [T, H, W, 3]."""
    scale = SHORT_SIDE / min(poses.size)
    canvas = Size(*(round(side * scale / SIDE_MULTIPLE) * SIDE_MULTIPLE for side in poses.size))
    interpolation = cv2.INTER_LANCZOS4 if poses.size.area > canvas.area else cv2.INTER_AREA
    skeletons = poses.skeletons
    points = skeletons.joints[:, :BODY, :2].astype(float) / poses.size[::-1] * canvas[::-1]
    visible = skeletons.joints[:, :BODY, 2] >= MIN_CONFIDENCE
    video = np.zeros((len(poses), *poses.size, 3), np.uint8)
    for frame in np.unique(skeletons.frames):
        rows = skeletons.frames == frame
        drawing = _draw_frame(canvas, points[rows], visible[rows])
        video[frame] = cv2.resize(drawing, poses.size[::-1], interpolation=interpolation)
    return video


def _draw_frame(canvas: Size, points: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """points: [people, 18, 2]; visible: [people, 18]. Places, lengths and angles are all cut to whole numbers."""
    picture, colours = np.zeros((*canvas, 3), np.uint8), COLOURS[:, ::-1]
    for (parent, child), colour in zip(LIMBS, (colours * LIMB_BRIGHTNESS).astype(int).tolist(), strict=False):
        for start, end in points[visible[:, parent] & visible[:, child]][:, [parent, child]]:
            (x, y), (dx, dy) = (start + end) / 2, start - end
            axes, degrees = (int(math.hypot(dx, dy) / 2), RADIUS), int(math.degrees(math.atan2(dy, dx)))
            cv2.fillConvexPoly(picture, cv2.ellipse2Poly((int(x), int(y)), axes, degrees, 0, 360, 1), colour)
    for joint, colour in enumerate(colours.tolist()):
        for x, y in points[visible[:, joint], joint]:
            cv2.circle(picture, (int(x), int(y)), RADIUS, colour, cv2.FILLED)
    return picture
