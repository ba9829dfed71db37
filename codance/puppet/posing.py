"""Posing a puppet: its own bones, turned and foreshortened as a dancer's are, and standing on its own floor.

Points are complex numbers, x + iy, in the pixels of the puppet's window. A bone's *turn* is the complex factor that
takes it from rest to its pose, so it holds both an angle and a stretch.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from codance.pose.keypoints import NECK
from codance.pose.rigger import RIG_JOINTS
from codance.puppet.armature import CHAINS, HIDDEN_KNEE, Armature, Limb
from codance.puppet.dancer import HEAD, LIMB_BONES, PELVIS, SHOULDERS, SPINE, Dancer, bones_of
from codance.puppet.feet import Room, plant_feet
from codance.puppet.geometry import smoothstep, unit
from codance.puppet.parts import EXTENSION

SAME_ANGLE = 0.02  # radians, within which a dance's first frame is the picture's own pose
FULL_LENGTH = 0.85  # the quantile of a bone's lengths at which it is taken to lie flat to the camera
MAX_LEAN, MAX_HEAD_TILT, MAX_TWIST, MAX_ROCKING = 0.9, 0.25, 0.3, 0.2  # radians
HEAD_SHARE = 0.55  # of the nose's swing about the neck. The rest is the head turning, which a puppet's cannot.
SHORTEST_LIMB, SHORTEST_SPINE, NARROWEST_TRUNK = 0.45, 0.85, 0.8  # of their sizes at rest
LONGEST = 1.05
LONGEST_FROM_OWN_POSE = 1.5  # since the picture may show a bone foreshortened
FLIP_SECONDS = 0.09  # the smoothing of the direction of a bone that points at the camera


@dataclass(frozen=True)
class Motion:
    """A puppet's pose in T frames. Indexing takes frames."""

    hips: np.ndarray  # [T], the point between them
    body: np.ndarray  # [T], the turn of the whole body, whose stretch is the puppet's scale
    spine: np.ndarray  # [T], the trunk's stretch along the spine
    across: np.ndarray  # [T, 2], the turn of the line of the hips and of the shoulders, within the body
    head: np.ndarray  # [T], its turn
    limbs: np.ndarray  # [T, 4, 2], the turn of each limb's two bones
    feet: np.ndarray  # [T, 2], each foot's angle from rest, in radians

    def __len__(self) -> int:
        return len(self.hips)

    def __getitem__(self, frames: slice) -> Self:
        return type(self)(*(getattr(self, field.name)[frames] for field in fields(self)))

    def on_trunk(self, armature: Armature, points: np.ndarray) -> np.ndarray:
        """Where `points` [N] of the trunk at rest are in each frame, as [T, N]."""
        local = (points - armature.hips) / armature.spine  # up the spine, and across it
        height = local.real.clip(0, 1)
        across = self.across[:, :1] + height * (self.across[:, 1:] - self.across[:, :1])
        posed = local.real + height * (self.spine[:, None] - 1) + 1j * local.imag * across
        return self.hips[:, None] + posed * armature.spine * self.body[:, None]

    def limb_joints(self, armature: Armature) -> np.ndarray:
        """The three joints of each limb in each frame, as [T, 4, 3]."""
        rest = np.stack([limb.joints for limb in armature.limbs])
        roots = self.on_trunk(armature, rest[:, 0])[..., None]
        return np.concatenate([roots, roots + (np.diff(rest) * self.limbs).cumsum(axis=-1)], axis=-1)

    def joints(self, armature: Armature) -> np.ndarray:
        """The puppet's joints in each frame, as [T, 14]."""
        joints = np.zeros((len(self), RIG_JOINTS), complex)
        joints[:, list(CHAINS.values())] = self.limb_joints(armature)
        joints[:, NECK], pivot = self.on_trunk(armature, np.array([armature.joints[NECK], armature.head_pivot])).T
        joints[:, 0] = pivot + (armature.joints[0] - armature.head_pivot) * self.head
        return joints


def pose(armature: Armature, dancer: Dancer, room: Room, as_given: bool) -> Motion:
    """Have a puppet follow a dancer whose track starts on it.

    With `as_given`, the track is the subject's own, so the puppet goes wherever that does, and grows as it comes
    nearer. Otherwise it keeps its size, and its feet are planted on the floor.
    """
    scale = dancer.nearness if as_given else np.ones(len(dancer.hips))
    turns = _turns(armature, dancer, scale, as_given)
    suppleness, lean = armature.suppleness, np.unwrap(np.angle(turns[:, SPINE]))
    is_legless = not (armature.has_legs or armature.is_cut_off)
    if is_legless:  # it rocks on its base instead
        sway = np.nan_to_num(np.angle(1j * (dancer.hips - dancer.ankles.mean(axis=1))))
        lean = _limited((lean + sway - sway[0]) / 2, MAX_ROCKING)
    body = np.exp(1j * (lean if as_given else _limited(lean, MAX_LEAN)))

    lines = turns[:, [PELVIS, SHOULDERS]] / unit(turns[:, [SPINE]])
    widths = np.abs(lines).clip(NARROWEST_TRUNK, LONGEST)
    twists = _limited(np.arctan2(lines.imag, lines.real.clip(min=NARROWEST_TRUNK)), MAX_TWIST)
    across = 1 + suppleness * (widths * np.exp(1j * twists) - 1)
    spine = 1 + suppleness * (np.abs(turns[:, SPINE]).clip(SHORTEST_SPINE, LONGEST) - 1)
    tilt = _limited(HEAD_SHARE * np.sin(np.angle(turns[:, HEAD] / body)), MAX_HEAD_TILT) * armature.has_head

    limbs = [
        _limb(limb, turns[:, bones], body, dancer.fps) for limb, bones in zip(armature.limbs, LIMB_BONES, strict=True)
    ]
    motion = Motion(
        hips=armature.hips + np.nan_to_num(dancer.hips - dancer.hips[0]),
        body=body * scale,
        spine=spine,
        across=across,
        head=body * np.exp(1j * tilt) * scale,
        limbs=np.stack(limbs, axis=1) * scale[:, None, None],
        feet=np.zeros((len(scale), 2)),
    )
    if armature.is_cut_off:
        rise = _limited(motion.hips.imag - armature.hips.imag, EXTENSION / 2 * armature.size)
        return replace(motion, hips=motion.hips.real + 1j * (armature.hips.imag + rise))
    if as_given:
        return replace(motion, feet=np.angle(motion.limbs[:, 2:, 1]) / 2)
    legs = motion.limb_joints(armature)[:, 2:]
    shift, ankles, lifts = plant_feet(armature, legs[..., 2], dancer, room)
    # Each leg turns and stretches about its hip, until its foot is where it should be.
    reach = (ankles - legs[..., 0] - shift[:, None] + 1e-6) / (legs[..., 2] - legs[..., 0] + 1e-6)
    turns = np.concatenate([motion.limbs[:, :2], motion.limbs[:, 2:] * reach[..., None]], axis=1)
    return replace(motion, hips=motion.hips + shift, limbs=turns, feet=lifts * np.angle(turns[:, 2:, 1]))


def _turns(armature: Armature, dancer: Dancer, scale: np.ndarray, as_given: bool) -> np.ndarray:
    """The turn [T, 12] that the dancer asks of each bone. One that never shows stays at rest."""
    rest, bones = bones_of(armature.joints), dancer.bones / scale[:, None]
    is_shown = np.isfinite(bones[0]) & (np.abs(bones).max(axis=0) > 0)
    bones = np.where(is_shown, bones, rest + 1e-6)
    starts_at_rest = np.abs(np.angle(bones[0] * rest.conj())).max() < SAME_ANGLE
    if not starts_at_rest:  # then a subject that is drawn a little askew stays so when the dancer is upright
        upright = np.array([-1j, -1j, 1, 1])
        is_askew = is_shown[: len(upright)] & (np.abs(np.angle(rest[: len(upright)] / upright)) < 0.6)
        rest[: len(upright)] = np.where(is_askew, upright, rest[: len(upright)])
    if starts_at_rest and as_given:
        turns = bones / (bones[0] + 1e-6)
        return unit(turns) * np.abs(turns).clip(max=LONGEST_FROM_OWN_POSE)
    lengths = np.abs(bones) / (np.quantile(np.abs(bones), FULL_LENGTH, axis=0) + 1e-6)
    return unit(bones * rest.conj()) * lengths.clip(max=LONGEST)


def _limb(limb: Limb, turns: np.ndarray, body: np.ndarray, fps: float) -> np.ndarray:
    """The turns [T, 2] that a limb can make of those that are asked of it. `body` [T] is the trunk's."""
    if limb.swing == 0:
        return np.stack([body, body], axis=1)
    if limb.shown < HIDDEN_KNEE:
        bones = np.diff(limb.joints)
        turns = np.repeat((turns @ bones / (bones.sum() + 1e-6))[:, None], 2, axis=1)
    lengths, angles = np.abs(turns), np.unwrap(np.angle(turns), axis=0)
    # A bone that points at the camera may flip in one frame. A puppet's cannot get that short, so it swings round.
    shortness = gaussian_filter1d(1 - smoothstep(lengths / (1.5 * SHORTEST_LIMB)), FLIP_SECONDS * fps / 2, axis=0)
    slow = gaussian_filter1d(angles, FLIP_SECONDS * fps, axis=0, mode="nearest")
    angles += (2 * shortness).clip(max=1) * (slow - angles)
    lengths = lengths.clip(min=SHORTEST_LIMB)
    if np.isinf(limb.swing):
        return lengths * np.exp(1j * angles)
    if not limb.is_layer:
        return body[:, None] * np.exp(1j * limb.swing * np.sin(angles - np.angle(body)[:, None]))
    angles -= 2 * np.pi * np.round(np.median(angles, axis=0) / (2 * np.pi))
    return (1 + min(1, 0.3 + limb.swing) * (lengths - 1)) * np.exp(1j * _limited(angles, limb.swing))


def _limited(values: np.ndarray, limit: float) -> np.ndarray:
    """`values` as they are up to half of `limit` either way, and from there on easing towards it."""
    half = limit / 2
    kept = values.clip(-half, half)
    return kept + half * np.tanh((values - kept) / half)
