"""Drawing skeletons as OpenPose does, placed to a fraction of a pixel."""

import colorsys
from dataclasses import replace

import cv2
import numpy as np

from codance.media.canvas import Size
from codance.pose.keypoints import ANKLES, BODY, FEET, HANDS, LIMBS, MIN_CONFIDENCE, Poses
from codance.pose.style import DrawingStyle

# OpenPose's table is the hue circle in steps of 20 degrees.
_HUES = np.arange(18)[:, None]
COLOURS = np.clip(np.abs((_HUES + np.array([0, 12, 6])) % 18 - 9) - 3, 0, 3) * 85
FOOT_COLOURS = [(170, 255, 255), (255, 255, 0)]
KNUCKLE_COLOUR = (0, 0, 255)
FOOT_LIMBS = tuple(zip(ANKLES[::-1], FEET, strict=True))
FINGER_BONES = [(0 if joint % 4 == 1 else joint - 1, joint) for joint in range(1, 21)]
LIMB_BRIGHTNESS = 0.6
SUBPIXEL_BITS = 4
FRAMES_AT_ONCE = 64  # a skeleton's outlines take about 50 kB while they are worked out
_CIRCLE = np.exp(2j * np.pi * np.arange(24) / 24)  # the corners of a polygon that stands in for one


def draw_poses(poses: Poses, style: DrawingStyle) -> np.ndarray:
    """Draw every frame on black: uint8 [T, H, W, 3]."""
    if style.canvas:
        return _draw_and_resize(poses, style, style.canvas)
    video = np.zeros((len(poses), *poses.size, 3), np.uint8)
    radius = max(style.min_radius, style.radius * min(poses.size) / 512)
    skeletons = poses.skeletons
    points = skeletons.joints[..., 0] + 1j * skeletons.joints[..., 1]
    visible = skeletons.joints[..., 2] >= MIN_CONFIDENCE
    has_extremities = style.extremities and points.shape[1] > BODY
    for first in range(0, len(poses), FRAMES_AT_ONCE):
        rows = slice(*np.searchsorted(skeletons.frames, [first, first + FRAMES_AT_ONCE]))
        _draw_bodies(video, skeletons.frames[rows], points[rows], visible[rows], radius, with_feet=has_extremities)
    if has_extremities:
        hands, seen = subpixel_points(points[:, HANDS]), visible[:, HANDS]
        for side, row in np.argwhere(np.transpose(seen.any(-1))):
            _draw_hand(video[skeletons.frames[row]], hands[row, side], seen[row, side], radius)
    return video if style.channels == "rgb" else np.ascontiguousarray(video[..., ::-1])


def subpixel_points(points: np.ndarray) -> np.ndarray:
    """Convert x + iy [...] to OpenCV's fixed point, int32 [..., 2], which puts whole numbers at pixel centres."""
    return ((np.stack([points.real, points.imag], axis=-1) - 0.5) * 2**SUBPIXEL_BITS).round().astype(np.int32)


def _draw_bodies(
    video: np.ndarray, frames: np.ndarray, points: np.ndarray, visible: np.ndarray, radius: float, with_feet: bool
) -> None:
    """Draw skeletons [N, J] on their `frames` [N] of the video: an ellipse for each limb, and a disc for each joint."""
    limbs = LIMBS + FOOT_LIMBS if with_feet else LIMBS
    colours = np.vstack([COLOURS, FOOT_COLOURS]) if with_feet else COLOURS
    points, visible = points[:, : len(colours)], visible[:, : len(colours)]
    parents, children = np.transpose(limbs)
    start, end = points[:, parents, None], points[:, children, None]
    along, across = (end - start) / 2, 1j * radius * np.exp(1j * np.angle(end - start))
    ellipses = start + along * (1 + _CIRCLE.real) + across * _CIRCLE.imag
    discs = points[..., None] + radius * _CIRCLE

    # Limbs go under joints, each in OpenPose's order, and one part is drawn for everyone before the next.
    inks = [*(colours[: len(limbs)] * LIMB_BRIGHTNESS).tolist(), *colours.tolist()]
    outlines = subpixel_points(np.concatenate([ellipses, discs], axis=1))
    shown = np.concatenate([visible[:, parents] & visible[:, children], visible], axis=1)
    for part, row in np.argwhere(shown.T).tolist():
        cv2.fillConvexPoly(video[frames[row]], outlines[row, part], inks[part], cv2.LINE_AA, SUBPIXEL_BITS)


def _draw_hand(picture: np.ndarray, points: np.ndarray, seen: np.ndarray, radius: float) -> None:
    """Draw one hand from its points [21, 2], in OpenCV's fixed point."""
    for number, bone in enumerate(map(list, FINGER_BONES)):
        if seen[bone].all():
            ink = [255 * value for value in colorsys.hsv_to_rgb(number / len(FINGER_BONES), 1, 1)]
            cv2.line(picture, *points[bone].tolist(), ink, max(1, round(radius / 2)), cv2.LINE_8, SUBPIXEL_BITS)
    for point in points[seen].tolist():
        cv2.circle(picture, point, round(radius * 2**SUBPIXEL_BITS), KNUCKLE_COLOUR, -1, cv2.LINE_8, SUBPIXEL_BITS)


def _draw_and_resize(poses: Poses, style: DrawingStyle, sides: tuple[int, int]) -> np.ndarray:
    """Draw on a canvas with those sides, turned the way the poses' own is, and resize each frame to the poses' size."""
    canvas = Size(*sorted(sides, reverse=poses.size.height >= poses.size.width))
    stretch = (canvas.width / poses.size.width, canvas.height / poses.size.height, 1)
    skeletons = poses.skeletons
    stretched = Poses(replace(skeletons, joints=skeletons.joints * stretch), canvas, poses.ids, poses.fps)
    plain = style.model_copy(update={"canvas": None})
    frames = (draw_poses(stretched[[number]], plain)[0] for number in range(len(poses)))
    return np.stack([cv2.resize(frame, poses.size[::-1], interpolation=cv2.INTER_AREA) for frame in frames])
