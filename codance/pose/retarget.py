"""Carrying one dancer's track over to a subject.

The skeleton starts on the subject, has the subject's size and proportions, and stays in the picture. Each limb keeps
the dancer's direction and foreshortening. Points are complex numbers, x + iy, with y pointing down.
"""

from dataclasses import replace

import numpy as np

from codance.core.errors import CodanceError
from codance.media.canvas import Size
from codance.pose.body import PART_OF_LIMB, Body, anchor_path, anchor_tracks, limb_sizes, measure_parts
from codance.pose.drift import apparent_size, without_drift
from codance.pose.in_view import keep_body_in_view, keep_head_in_view
from codance.pose.keypoints import ANKLES, BODY, FEET, HANDS, HIPS, LIMBS, WRISTS, Poses

# All in body heights.
SAME_POSE = 0.025  # the root mean square distance between two skeletons that are in one pose
AIRBORNE = 0.08  # above where the feet usually are
ARM_SPAN, LEG_LENGTH, TRUNK_LENGTH = 0.9, 0.47, 0.31
NECK_TO_EYES, HALF_SHOULDERS = 0.11, 0.1
CROPPED_FEET = 0.08
MIN_LEASH, MAX_LEASH = 0.1, 0.3  # how far a subject may drift sideways: the room beside it, within these
FLOOR_LEASH = 0.04  # how far its feet may drift up or down


def retarget(track: Poses, subject: Body, canvas: Size) -> Poses:
    """Give a dancer's one track to `subject`, which is measured in the pixels of `canvas`."""
    fps = track.fps or 1
    points, visible = track.points[:, 0].astype(complex), track.visible[:, 0]
    if not track.present.any():
        raise CodanceError("the dancer is in none of the frames that are used")
    anchor_name = _choose_anchor(points, visible, subject)

    # The dance on the spot, in the dancer's body heights.
    sizes = limb_sizes(track)
    nearness = apparent_size(sizes, fps)
    dancer = measure_parts(sizes / nearness[:, None])
    anchor = anchor_path(points, visible, anchor_name, nearness)
    points = without_drift(points, anchor, dancer["trunk"] * nearness, fps, _leash(subject, anchor_name, canvas))

    # In the subject's pixels.
    start = int(track.present[:, 0].argmax())
    if alignment := _align_with_pose(points[start], visible[start], subject):
        scale, offset = alignment
        points = scale * points + offset
    else:
        scales = {part: subject.sizes[part] / size * dancer["trunk"] for part, size in dancer.items()}
        points = _scale_limbs(points, visible, scales, anchor_name)
        points += subject.anchors[anchor_name] - _starting_place(points, visible, anchor_name, subject.height)

    # A tight crop may take off the feet. That subject is still whole, on a floor just below the picture.
    below = Size(round(canvas.height + CROPPED_FEET * subject.height), canvas.width)
    view = next((each for each in (canvas, below) if _is_whole(subject, each)), None)
    points = keep_body_in_view(points, visible, view, fps) if view else keep_head_in_view(points, visible, canvas, fps)
    joints = np.stack([points.real, points.imag, track.joints[:, 0, :, 2]], axis=-1) * visible[..., None]
    return replace(track, joints=joints[:, None].astype(np.float32), size=canvas)


def _choose_anchor(points: np.ndarray, visible: np.ndarray, subject: Body) -> str:
    """The lowest anchor that the subject has and the dancer mostly shows, or else the one that shows most."""
    shown = {
        name: np.isfinite(track).sum() / visible.any(axis=1).sum()
        for name, track in anchor_tracks(points, visible).items()
        if name in subject.anchors
    }
    if not any(shown.values()):
        raise CodanceError("the dancer and the subject show none of the feet, hips, neck and nose in common")
    return next((name for name, share in shown.items() if share > 0.5), max(shown, key=lambda name: shown[name]))


def _leash(subject: Body, anchor_name: str, canvas: Size) -> complex:
    """How far the subject may drift, as `without_drift` takes it. With the feet hidden, a held crouch is not drift."""
    x = subject.anchors[anchor_name].real
    room = min(x, canvas.width - x) / subject.height - ARM_SPAN / 2
    return complex(np.clip(room, MIN_LEASH, MAX_LEASH), FLOOR_LEASH if anchor_name == "feet" else MAX_LEASH)


def _align_with_pose(first: np.ndarray, visible: np.ndarray, subject: Body) -> tuple[float, complex] | None:
    """If the dance's `first` frame [J] is the subject's own pose, the scale and offset that lay it on the subject.

    Comparing the two directly is surer than measuring each, since whatever is foreshortened is so in both.
    """
    if subject.pose is None:
        return None
    shared = np.flatnonzero(visible[:BODY] & subject.pose.visible[0, 0, :BODY])
    if len(shared) < BODY // 2:
        return None
    source, target = first[shared], subject.pose.points[0, 0, shared]
    source_centred, target_centred = source - source.mean(), target - target.mean()
    scale = np.vdot(source_centred, target_centred).real / np.vdot(source_centred, source_centred).real
    residual = np.sqrt(np.mean(np.abs(scale * source_centred - target_centred) ** 2))
    if scale <= 0 or residual > SAME_POSE * subject.height:
        return None
    return scale, target.mean() - scale * source.mean()


def _scale_limbs(points: np.ndarray, visible: np.ndarray, scales: dict[str, float], anchor_name: str) -> np.ndarray:
    """Scale each part of the body by its own factor, and the path of the anchor by the trunk's. points: [T, J]."""
    frames = np.arange(len(points))
    shifts = np.zeros_like(points)
    for limb, (parent, child) in enumerate(LIMBS):
        shows = visible[:, parent] & visible[:, child]
        # Bridged where the limb is hidden, so that the joints beyond it do not jump.
        vectors = np.interp(frames, frames[shows], (points[:, child] - points[:, parent])[shows]) if shows.any() else 0
        shifts[:, child] = shifts[:, parent] + vectors * (scales[PART_OF_LIMB[limb]] - scales["trunk"])
    if points.shape[1] > BODY:
        shifts[:, FEET], shifts[:, HANDS] = shifts[:, ANKLES[::-1]], shifts[:, WRISTS[::-1], None]
    # Longer legs raise the body, and do not sink the feet.
    pinned = {"feet": ANKLES, "hips": HIPS}.get(anchor_name)
    if pinned:
        shifts -= shifts[:, pinned].mean(axis=1, keepdims=True)
    return scales["trunk"] * points + shifts


def _starting_place(points: np.ndarray, visible: np.ndarray, anchor_name: str, height: float) -> complex:
    """Where the anchor starts. A dancer who starts in mid-air is placed by the floor that they land on."""
    places = anchor_path(points, visible, anchor_name, np.ones(len(points)))
    places = places[np.isfinite(places)]
    floor = np.median(places.imag)
    if anchor_name == "feet" and places[0].imag < floor - AIRBORNE * height:
        return complex(places[0].real, floor)
    return complex(places[0])


def _is_whole(subject: Body, canvas: Size) -> bool:
    """Whether all of the subject is on the canvas, though others may hide some of it."""
    legs, trunk = LEG_LENGTH * subject.sizes["legs"], TRUNK_LENGTH * subject.sizes["trunk"]
    to_feet = {"feet": 0, "hips": legs, "neck": trunk + legs, "nose": subject.height}
    lowest = next(name for name in to_feet if name in subject.anchors)
    places = np.array(list(subject.anchors.values()))
    feet = subject.anchors[lowest].imag + to_feet[lowest]
    neck = subject.anchors.get("neck", complex(0, np.inf))
    top = min(places.imag.min(), neck.imag - NECK_TO_EYES * subject.sizes["head"])
    side_room = min(places.real.min(), canvas.width - places.real.max())
    return bool(feet <= canvas.height and top >= 0 and side_room >= HALF_SHOULDERS * subject.sizes["shoulders"])
