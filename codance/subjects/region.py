"""Where anything can move: the subjects' places in the picture, and all that their skeletons reach.

Training and sampling both take their region from `motion_region`. T counts latent frames, and [h, w] is the latent
grid. Points are complex numbers, x + iy.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from einops import reduce
from scipy import ndimage

from codance.pose.body import PART_OF_LIMB, limb_sizes, measure_parts
from codance.pose.keypoints import ANKLES, BODY, HIPS, LIMBS, NECK, STANDING, WRISTS, Poses

# How far from each part's limbs a subject may reach: so many times its bulk, and so many body heights more for hair,
# sleeves, skirts and shadows.
REACH = {"head": (0.8, 0.05), "shoulders": (0.5, 0.04), "arms": (0.3, 0.05), "trunk": (1.0, 0.04), "legs": (0.8, 0.04)}
MIN_BULK = 0.08  # in body heights, for a subject whose mask is mostly hidden
# The length of a hand or foot, as a share of the forearm or shin, by the joint that carries it.
BEYOND_LAST_JOINT = dict.fromkeys(WRISTS, 0.45) | dict.fromkeys(ANKLES, 0.2)
MAX_APPENDAGES = 0.25  # of a subject's area; if a skeleton leaves out more, it does not stand on that subject
MASK_MARGIN = 1.25  # in latent cells, since a VAE codes some of a subject in the cells beside it
SUBCELLS = 2  # along each side of a latent cell, on which limbs are drawn


@dataclass(frozen=True)
class Grid:
    """How a video is divided into latent cells."""

    time_stride: int  # frames in each latent frame after the first
    cell: int  # pixels along each side

    def latent_frame(self, frame: int) -> int:
        """The latent frame that holds a frame. Both count from 0."""
        return math.ceil(frame / self.time_stride)


def motion_region(labels: np.ndarray, poses: Poses, grid: Grid) -> np.ndarray:
    """The latent cells in which the video may differ from its picture, as bool [T, h, w].

    Args:
        labels: [H, W], each subject's number on its pixels. Those are in the region throughout, since what a subject
            uncovers has to be generated.
        poses: A skeleton for each subject, standing on it, on the canvas of `labels`.
        grid: The latents' strides.
    """
    near_mask = cv2.distanceTransform((labels == 0).astype(np.uint8), cv2.DIST_L2, 3) <= MASK_MARGIN * grid.cell
    region = np.repeat(_any_in_blocks(near_mask, grid.cell)[None], grid.latent_frame(len(poses) - 1) + 1, axis=0)
    thickness = _thickness(labels)
    for index in np.flatnonzero(poses.present.any(axis=0)):
        track = poses.track(index)
        height = measure_parts(limb_sizes(track))["trunk"]
        points = _whole_body(track, height)
        bulk = max(_bulk(thickness, points[0]), MIN_BULK * height)
        body = _Drawing(poses, grid)
        for (parent, child), part in zip(LIMBS, PART_OF_LIMB, strict=True):
            start, end = points[:, parent], points[:, child]
            tip = end + BEYOND_LAST_JOINT.get(child, 0) * (end - start)
            share_of_bulk, share_of_height = REACH[part]
            body.add_lines(start, tip, radius=share_of_bulk * bulk + share_of_height * height)
        region |= _with_appendages(body.cells(), points, labels, grid)
    return region


def skeleton_cells(poses: Poses, grid: Grid) -> np.ndarray:
    """The latent cells that the drawn skeletons cross, as bool [T, h, w]."""
    drawing = _Drawing(poses, grid)
    for index in np.flatnonzero(poses.present.any(axis=0)):
        track = poses.track(index)
        points = np.where(track.visible, track.points, np.nan)[:, 0]
        extremities = [(joint, joint) for joint in range(BODY, points.shape[1])]
        for start, end in (*LIMBS, *extremities):
            drawing.add_lines(points[:, start], points[:, end], radius=0)
    return drawing.cells()


def with_rim(region: np.ndarray) -> np.ndarray:
    """A region [T, h, w] and the ring of cells around it, where the result fades into the picture."""
    return ndimage.maximum_filter(region, size=(1, 3, 3))


class _Drawing:
    """Thick lines, each drawn on the latent frame that holds its frame."""

    FRACTION_BITS = 4  # OpenCV takes coordinates in fixed point

    def __init__(self, poses: Poses, grid: Grid) -> None:
        self.grid, self.pixel = grid, grid.cell / SUBCELLS
        height, width = (side // grid.cell * SUBCELLS for side in poses.size)
        self.subcells = np.zeros((grid.latent_frame(len(poses) - 1) + 1, height, width), np.uint8)

    def add_lines(self, starts: np.ndarray, ends: np.ndarray, radius: float) -> None:
        """Draw a line in each frame, from `starts` [F] to `ends` [F], unless one is NaN. All are in pixels."""
        lines = np.stack([starts, ends], axis=1) / self.pixel - (0.5 + 0.5j)
        frames = np.flatnonzero(np.isfinite(lines).all(axis=1))
        fixed = (np.stack([lines.real, lines.imag], axis=-1)[frames] * 2**self.FRACTION_BITS).round().astype(int)
        thickness = int(np.clip(round(2 * radius / self.pixel), 1, 2 * sum(self.subcells.shape[1:])))
        for frame, (start, end) in zip(frames.tolist(), fixed.tolist(), strict=True):
            cv2.line(self.subcells[self.grid.latent_frame(frame)], start, end, 1, thickness, shift=self.FRACTION_BITS)

    def cells(self) -> np.ndarray:
        """The cells that any line touches, as bool [T, h, w]."""
        return _any_in_blocks(self.subcells > 0, SUBCELLS)


def _with_appendages(body: np.ndarray, points: np.ndarray, labels: np.ndarray, grid: Grid) -> np.ndarray:
    """A widened skeleton's cells [T, h, w], and whatever of its subject they leave out at the start, such as long ears.

    Those parts move with the neck. points: [F, 18].
    """
    centre = points[0, [NECK, *HIPS]].mean()
    row, column = np.clip((centre.imag, centre.real), 0, np.array(labels.shape) - 1).astype(int)
    subject = _any_in_blocks(labels == labels[row, column], grid.cell)
    left_out = subject & ~body[0]
    if labels[row, column] == 0 or not 0 < left_out.sum() <= MAX_APPENDAGES * subject.sum():
        return body
    left_out, moves = with_rim(left_out[None])[0], (points[:, NECK] - points[0, NECK]) / grid.cell
    for frame, move in enumerate(moves):
        body[grid.latent_frame(frame)] |= ndimage.shift(left_out, (move.imag, move.real), order=0)
    return body


def _whole_body(track: Poses, height: float) -> np.ndarray:
    """All 18 joints of one track in every frame, as [F, 18], since a part that a detector missed is still there.

    A hidden limb is as it was before and after. One that never shows hangs as a standing person's does.
    """
    points, visible = track.points[:, 0, :BODY].astype(complex), track.visible[:, 0, :BODY]
    frames = np.arange(len(points))

    def bridged(values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
        return np.interp(frames, frames[is_known], values[is_known])

    joint_counts = visible.sum(axis=1)
    neck_by_others = ((points - height * STANDING) * visible).sum(axis=1) / joint_counts.clip(min=1)
    points[:, NECK] = bridged(np.where(visible[:, NECK], points[:, NECK], neck_by_others), joint_counts > 0)
    for parent, child in LIMBS:
        limb = height * (STANDING[child] - STANDING[parent])
        if visible[:, child].any():
            limb = bridged(points[:, child] - points[:, parent], visible[:, child])
        points[:, child] = points[:, parent] + limb
    return points


def _thickness(labels: np.ndarray) -> np.ndarray:
    """For each pixel of a subject, the distance to that subject's outline, as [H, W]."""
    is_inside = (labels > 0) & (cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0)
    return cv2.distanceTransform(np.pad(is_inside, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]


def _bulk(thickness: np.ndarray, skeleton: np.ndarray) -> float:
    """Half the width of a subject's thickest part, in pixels. The subject is what lies under `skeleton` [18].

    It needs no pose of the picture, which training does not have. If the dancer is elsewhere, any subject may be meant.
    """
    left, top, right, bottom = (
        max(0, round(edge))
        for edge in (skeleton.real.min(), skeleton.imag.min(), skeleton.real.max(), skeleton.imag.max())
    )
    return float(thickness[top : bottom + 1, left : right + 1].max(initial=0) or thickness.max())


def _any_in_blocks(pixels: np.ndarray, side: int) -> np.ndarray:
    return reduce(pixels, "... (h i) (w j) -> ... h w", "any", i=side, j=side)
