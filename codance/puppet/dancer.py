"""A track as a puppet needs it: every bone in every frame, free of gaps and jitter, and facing the camera.

Points and bones are complex numbers, x + iy, in pixels.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter

from codance.pose.body import anchor_path, limb_sizes
from codance.pose.drift import apparent_size
from codance.pose.keypoints import ANKLES, HIPS, NECK, Poses
from codance.pose.rigger import RIG_JOINTS
from codance.puppet.geometry import smoothstep

# The bones, each from one joint to another. The last joint is the point between the hips.
SPINE, HEAD, SHOULDERS, PELVIS = range(4)
LIMB_BONES = np.array([[4, 5], [6, 7], [8, 9], [10, 11]])  # the right and left arm, and then the legs
STARTS = [RIG_JOINTS, NECK, 2, 8, 2, 3, 5, 6, 8, 9, 11, 12]
ENDS = [NECK, 0, 5, 11, 3, 4, 6, 7, 9, 10, 12, 13]
OTHER_SIDE = [0, 1, 2, 3, 6, 7, 4, 5, 10, 11, 8, 9]

JITTER_SECONDS = 0.04  # the standard deviation of the smoothing
GLITCH_SECONDS, GLITCH = 0.14, 0.5  # a bone that leaves its median over so long by so much of its length is misread
TURN_SECONDS = 0.12  # the smoothing of a turn from front to back


def bones_of(joints: np.ndarray) -> np.ndarray:
    """The bones [..., 12] between `joints` [..., 14]."""
    joints = np.concatenate([joints, joints[..., HIPS].mean(axis=-1, keepdims=True)], axis=-1)
    return joints[..., ENDS] - joints[..., STARTS]


def smoothed(values: np.ndarray, sigma: float) -> np.ndarray:
    """`values` [T, ...] without their jitter. Smoothing the remainder too keeps a swing's reach, and the ends stay."""
    margin = round(6 * sigma) + 1
    padded = np.pad(values, [(margin, margin)] + [(0, 0)] * (values.ndim - 1), "reflect", reflect_type="odd")
    once = gaussian_filter1d(padded, sigma, axis=0)
    return (2 * once - gaussian_filter1d(once, sigma, axis=0))[margin:-margin]


@dataclass(frozen=True)
class Dancer:
    """T frames of one dancer."""

    bones: np.ndarray  # [T, 12]. One that never shows is NaN.
    shows_at_first: np.ndarray  # [12], bool: the bones that the first frame has
    hips: np.ndarray  # [T], the path of the point between them
    ankles: np.ndarray  # [T, 2], NaN if they never show
    nearness: np.ndarray  # [T]: how large the dancer looks, against the first frame
    fps: float

    @classmethod
    def of(cls, track: Poses, frames: int, fps: float) -> Self:
        """So many frames at `fps` of one track, which are interpolated if it has another rate."""
        own_fps = track.fps or fps
        points, visible = track.points[:, 0, :RIG_JOINTS].astype(complex), track.visible[:, 0, :RIG_JOINTS]
        nearness = apparent_size(limb_sizes(track), own_fps)
        hips = anchor_path(points, visible, "hips", nearness)
        points = np.where(visible, points, np.nan)
        if np.isnan(hips).all():
            hips = points[:, NECK]

        bones = np.stack([_bridged_bone(each, own_fps) for each in bones_of(points).T], axis=1)
        paths = np.stack([_bridged(each) for each in (hips, *points[:, ANKLES].T)], axis=1)
        bones, paths[:, 1:] = _facing_us(bones, paths[:, 1:], own_fps)
        values = np.column_stack([smoothed(np.hstack([bones, paths]), JITTER_SECONDS * own_fps), nearness])
        times = np.arange(frames) * own_fps / fps
        values = np.stack([np.interp(times, np.arange(len(values)), each) for each in values.T], axis=1)
        shows_at_first = np.isfinite(bones_of(points[0]))
        return cls(
            values[:, :-4], shows_at_first, values[:, -4], values[:, -3:-1], values[:, -1].real / nearness[0], fps
        )


def _bridged(values: np.ndarray) -> np.ndarray:
    """`values` [T] with any NaN interpolated, unless all are."""
    known = np.flatnonzero(np.isfinite(values))
    return np.interp(np.arange(len(values)), known, values[known]) if len(known) else values


def _bridged_bone(bone: np.ndarray, fps: float) -> np.ndarray:
    """A bone [T] that turns evenly through the frames where it is hidden or misread."""
    bridged = _bridged(bone)
    if np.isnan(bridged).any():
        return bone
    window = int(GLITCH_SECONDS * fps) | 1
    real, imaginary = (median_filter(each, window, mode="nearest") for each in (bridged.real, bridged.imag))
    is_known = np.isfinite(bone) & (np.abs(bridged - real - 1j * imaginary) <= GLITCH * np.abs(bridged).max())
    angles = np.full(len(bone), np.nan)
    angles[is_known] = np.unwrap(np.angle(bone[is_known]))
    return _bridged(np.where(is_known, np.abs(bone), np.nan)) * np.exp(1j * _bridged(angles))


def _facing_us(bones: np.ndarray, ankles: np.ndarray, fps: float) -> tuple[np.ndarray, np.ndarray]:
    """Swap left and right while the dancer's back is turned, as a puppet's arms would otherwise cross its body."""
    across = bones[:, SHOULDERS].real
    if np.isnan(across).any() or across.min() >= 0:
        return bones, ankles
    is_turned = across < -0.1 * np.abs(bones[:, SHOULDERS]).max()
    turned = smoothstep(2 * gaussian_filter1d(is_turned.astype(float), TURN_SECONDS * fps) - 0.5)[:, None]
    swapped = bones[:, OTHER_SIDE]
    swapped[:, [SHOULDERS, PELVIS]] *= -1
    swapped = np.where(np.isnan(swapped), bones, swapped)
    return bones + turned * (swapped - bones), ankles + turned * (ankles[:, ::-1] - ankles)
