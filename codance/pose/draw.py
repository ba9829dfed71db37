"""Skeletons as OpenPose draws them, placed to a fraction of a pixel."""

import colorsys
from dataclasses import replace

import cv2
import numpy as np

from codance.media.canvas import Size
from codance.pose.keypoints import ANKLES, BODY, FEET, HANDS, LIMBS, Poses
from codance.pose.style import DrawingStyle

# OpenPose's table is the hue circle in steps of 20 degrees.
_HUES = np.arange(18)[:, None]
COLOURS = np.clip(np.abs((_HUES + np.array([0, 12, 6])) % 18 - 9) - 3, 0, 3) * 85
FOOT_COLOURS, KNUCKLE_COLOUR = [(170, 255, 255), (255, 255, 0)], (0, 0, 255)
FOOT_LIMBS = tuple(zip(ANKLES[::-1], FEET, strict=True))
FINGER_BONES = [(0 if joint % 4 == 1 else joint - 1, joint) for joint in range(1, 21)]
LIMB_BRIGHTNESS = 0.6
SUBPIXEL_BITS = 4
_CIRCLE = np.exp(2j * np.pi * np.arange(24) / 24)


def draw_poses(poses: Poses, style: DrawingStyle) -> np.ndarray:
    """uint8, time x height x width x 3, on black."""
    if style.canvas:
        return _draw_elsewhere(poses, style, style.canvas)
    video = np.zeros((len(poses), *poses.size, 3), np.uint8)
    radius = max(style.min_radius, style.radius * min(poses.size) / 512)
    has_extremities = style.extremities and poses.joints.shape[2] > BODY
    bones, colours = (LIMBS + FOOT_LIMBS, np.vstack([COLOURS, FOOT_COLOURS])) if has_extremities else (LIMBS, COLOURS)
    points, visible = poses.points[..., : len(colours)], poses.visible[..., : len(colours)]
    start, end = (points[..., list(joints), None] for joints in zip(*bones, strict=True))
    along, across = (end - start) / 2, 1j * radius * np.exp(1j * np.angle(end - start))
    limbs = start + along * (1 + _CIRCLE.real) + across * _CIRCLE.imag
    joints = points[..., None] + radius * _CIRCLE
    # Limbs under joints, and each in OpenPose's order.
    inks = [*(colours[: len(bones)] * LIMB_BRIGHTNESS).tolist(), *colours.tolist()]
    outlines = subpixel_points(np.concatenate([limbs, joints], axis=2))
    shown = np.concatenate([visible[..., bones].all(-1), visible], axis=2)
    for frame, part, track in np.argwhere(shown.swapaxes(1, 2)).tolist():
        cv2.fillConvexPoly(video[frame], outlines[frame, track, part], inks[part], cv2.LINE_AA, SUBPIXEL_BITS)
    if has_extremities:
        hands, seen = subpixel_points(poses.points[..., HANDS]), poses.visible[..., HANDS]
        for frame, side, track in np.argwhere(np.swapaxes(seen.any(-1), 1, 2)):
            _draw_hand(video[frame], hands[frame, track, side], seen[frame, track, side], radius)
    return video if style.channels == "rgb" else np.ascontiguousarray(video[..., ::-1])


def subpixel_points(points: np.ndarray) -> np.ndarray:
    """From x + iy to OpenCV's fixed point, which puts whole numbers at the centres of pixels."""
    return ((np.stack([points.real, points.imag], axis=-1) - 0.5) * 2**SUBPIXEL_BITS).round().astype(np.int32)


def _draw_hand(picture: np.ndarray, points: np.ndarray, seen: np.ndarray, radius: float) -> None:
    for number, bone in enumerate(map(list, FINGER_BONES)):
        if seen[bone].all():
            ink = [255 * value for value in colorsys.hsv_to_rgb(number / len(FINGER_BONES), 1, 1)]
            cv2.line(picture, *points[bone].tolist(), ink, max(1, round(radius / 2)), cv2.LINE_8, SUBPIXEL_BITS)
    for point in points[seen].tolist():
        cv2.circle(picture, point, round(radius * 2**SUBPIXEL_BITS), KNUCKLE_COLOUR, -1, cv2.LINE_8, SUBPIXEL_BITS)


def _draw_elsewhere(poses: Poses, style: DrawingStyle, sides: tuple[int, int]) -> np.ndarray:
    canvas = Size(*sorted(sides, reverse=poses.size.height >= poses.size.width))
    stretch = (canvas.width / poses.size.width, canvas.height / poses.size.height, 1)
    stretched = replace(poses, joints=poses.joints * stretch, size=canvas)
    plain = style.model_copy(update={"canvas": None})
    frames = (draw_poses(stretched[[number]], plain)[0] for number in range(len(poses)))
    return np.stack([cv2.resize(frame, poses.size[::-1], interpolation=cv2.INTER_AREA) for frame in frames])
