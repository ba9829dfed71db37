"""Carrying one dancer's track over to a subject: to its place and size, and where its pose is known, to its limbs."""

from dataclasses import replace

import cv2
import numpy as np

from codance.core.errors import CodanceError
from codance.media.canvas import Size
from codance.pose.keypoints import (
    ANKLES,
    BODY,
    CHILDREN,
    FEET,
    HANDS,
    HIPS,
    LIMBS,
    MIRRORED,
    NECK,
    PARENTS,
    STANDING,
    WRISTS,
    Poses,
)

OTHER_SIDE = [list(CHILDREN).index(MIRRORED[child]) for child in CHILDREN]  # of each limb
TRUNK = [list(CHILDREN).index(hip) for hip in HIPS]
CROWN, SOLES = -0.19, 0.84  # on the scale of `STANDING`
THICKNESS = 0.22  # of a trunk, on that scale
LEG_SHARE = 0.25  # of a subject's height, in which both feet are
MAX_STRETCH = 1.6  # of a limb against the whole body; further off, it only points at the camera


def onto_mask(track: Poses, mask: np.ndarray) -> Poses:
    """As tall as the subject, and standing where it stands."""
    points, seen = track.points[:, 0, :BODY], track.visible[:, 0, :BODY]
    rows, columns = np.nonzero(mask)
    depth = cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    # The head is over the trunk, which is the thickest part, whatever the arms do.
    trunk = np.nonzero(depth >= 0.8 * depth.max())[1].mean()
    top = rows[np.abs(columns - trunk) <= max(1, 0.5 * depth.max())].min(initial=rows.max())
    height = (rows.max() + 1 - top) / (SOLES - CROWN)
    is_cut_off = mask[-1].sum() > 1.5 * depth.max()
    if is_cut_off:
        height = max(height, 0.8 * 2 * depth.max() / THICKNESS)
    anchor = _anchor(track, np.full(BODY, True), [HIPS, [NECK]] if is_cut_off else [ANKLES, HIPS, [NECK]])
    scale = height / _height(track)
    # It stands between its feet, on the lower one.
    base = columns[rows >= rows.max() - LEG_SHARE * (rows.max() - top)] if anchor == ANKLES else columns
    place = (base.min() + base.max() + 1) / 2 + 1j * (top + height * (STANDING[anchor].imag.mean() - CROWN))
    shown = points[seen[:, anchor].all(1)][:, anchor]
    offset = place - scale * complex(np.median(shown.real.mean(1)), np.median(shown.imag.max(1)))
    return track.moved(scale, (offset.real, offset.imag), Size.of(mask))


def onto_pose(track: Poses, pose: Poses) -> Poses:
    """Each limb keeps the dancer's direction and foreshortening, at the length it has in `pose`'s one frame."""
    theirs, ours = _lengths(track), _lengths(pose)
    both = (theirs > 0) & (ours > 0)
    scale = ours[TRUNK].sum() / theirs[TRUNK].sum() if both[TRUNK].all() else _height(pose) / _height(track)
    scales = np.where(both, ours / np.maximum(theirs, 1e-6), scale).clip(scale / MAX_STRETCH, scale * MAX_STRETCH)

    points, seen = scale * track.points[:, 0], track.visible[:, 0]
    growth, shifts = track.limbs[:, 0] * track.visible_limbs[:, 0] * (scales - scale), np.zeros_like(points)
    for limb, (parent, child) in enumerate(LIMBS):
        shifts[:, child] = shifts[:, parent] + growth[:, limb]
    if points.shape[1] > BODY:
        shifts[:, FEET], shifts[:, HANDS] = shifts[:, ANKLES[::-1]], shifts[:, WRISTS[::-1], None]
    # Longer legs raise the body, and do not sink the feet.
    anchor = _anchor(track, pose.visible[0, 0], [ANKLES, HIPS, [NECK]])
    points += shifts - shifts[:, anchor].mean(1, keepdims=True)
    points += pose.points[0, 0, anchor].mean() - _place(points, seen, anchor)
    joints = np.stack([points.real, points.imag, track.joints[:, 0, :, 2]], axis=-1) * seen[..., None]
    return replace(track, joints=joints[:, None].astype(np.float32), size=pose.size)


def _anchor(track: Poses, available: np.ndarray, choices: list[list[int]]) -> list[int]:
    """The first of these sets of joints that the dancer mostly shows, or else the joint that it shows most."""
    seen = track.visible[track.present[:, 0], 0, :BODY] & available[:BODY]
    if not seen.any():
        raise CodanceError("the dancer and the subject's pose have no joint in common")
    return next((joints for joints in choices if seen[:, joints].all(1).mean() > 0.5), [int(seen.sum(0).argmax())])


def _place(points: np.ndarray, seen: np.ndarray, anchor: list[int]) -> complex:
    places = points[seen[:, anchor].all(1)][:, anchor].mean(1)
    return complex(np.median(places.real), np.median(places.imag))


def _lengths(track: Poses) -> np.ndarray:
    """Of each limb when it faces the camera, the same on both sides; 0 if it never shows."""
    lengths, seen = np.abs(track.limbs[:, 0]).T, track.visible_limbs[:, 0].T
    longest = np.array(
        [np.quantile(each[shown], 0.9) if shown.any() else 0 for each, shown in zip(lengths, seen, strict=True)]
    )
    return np.maximum(longest, longest[OTHER_SIDE])


def _height(track: Poses) -> float:
    """On the scale of `STANDING`: by the trunk and legs, or else by whichever limbs show."""
    lengths, usual = _lengths(track), np.abs(STANDING[CHILDREN] - STANDING[PARENTS])
    upright = (lengths > 0) & (STANDING[CHILDREN].imag >= STANDING[HIPS[0]].imag) & ~np.isin(CHILDREN, WRISTS)
    chosen = upright if upright.any() else lengths > 0
    if not chosen.any():
        raise CodanceError("a skeleton shows no limb, so its size is unknown")
    return lengths[chosen].sum() / usual[chosen].sum()
