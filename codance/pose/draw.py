"""Skeletons as OpenPose draws them, placed to a fraction of a pixel."""

import cv2
import numpy as np

from codance.pose.keypoints import LIMBS, Poses
from codance.pose.style import DrawingStyle

# OpenPose's table is the hue circle in steps of 20 degrees.
_HUES = np.arange(18)[:, None]
COLOURS = np.clip(np.abs((_HUES + np.array([0, 12, 6])) % 18 - 9) - 3, 0, 3) * 85
LIMB_BRIGHTNESS = 0.6
SUBPIXEL_BITS = 4
_CIRCLE = np.exp(2j * np.pi * np.arange(24) / 24)


def draw_poses(poses: Poses, style: DrawingStyle) -> np.ndarray:
    """uint8, time x height x width x 3, on black."""
    video = np.zeros((len(poses), *poses.size, 3), np.uint8)
    radius = max(style.min_radius, style.radius * min(poses.size) / 512)
    colours = COLOURS if style.channels == "rgb" else COLOURS[:, ::-1]
    points = poses.joints[..., 0] + 1j * poses.joints[..., 1]
    start, end = (points[..., list(joints), None] for joints in zip(*LIMBS, strict=True))
    along, across = (end - start) / 2, 1j * radius * np.exp(1j * np.angle(end - start))
    limbs = start + along * (1 + _CIRCLE.real) + across * _CIRCLE.imag
    joints = points[..., None] + radius * _CIRCLE
    # Limbs under joints, and each in OpenPose's order.
    inks = [*(colours[: len(LIMBS)] * LIMB_BRIGHTNESS).tolist(), *colours.tolist()]
    outlines = subpixel_points(np.concatenate([limbs, joints], axis=2))
    shown = np.concatenate([poses.visible_limbs, poses.visible], axis=2)
    for frame, part, track in np.argwhere(shown.swapaxes(1, 2)).tolist():
        cv2.fillConvexPoly(video[frame], outlines[frame, track, part], inks[part], cv2.LINE_AA, SUBPIXEL_BITS)
    return video


def subpixel_points(points: np.ndarray) -> np.ndarray:
    """From x + iy to OpenCV's fixed point, which puts whole numbers at the centres of pixels."""
    return ((np.stack([points.real, points.imag], axis=-1) - 0.5) * 2**SUBPIXEL_BITS).round().astype(np.int32)
