"""Posing a puppet: its own bones, turned and foreshortened as a dancer's are, and standing on its own floor.

Points are complex numbers, x + iy, in the pixels of the puppet's window. A bone's *turn* is the complex factor that
takes it from rest to its pose, so it holds both an angle and a stretch.
"""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from codance.pose.keypoints import NECK
from codance.pose.rigger import RIG_JOINTS
from codance.puppet.armature import CHAINS, Armature, Limb
from codance.puppet.dancer import HEAD, LIMB_BONES, PELVIS, SHOULDERS, SPINE, Dancer, bones_of
from codance.puppet.feet import plant_feet
from codance.puppet.geometry import smoothstep, unit
from codance.puppet.room import Room

SAME_ANGLE = 0.02  # radians, within which a dance's first frame is the picture's own pose
MAX_ASKEW = 0.6  # radians. A subject that leans further is lying down, and gets up.
FULL_LENGTH = 0.85  # the quantile of a bone's lengths at which it is taken to lie flat to the camera
HEAD_SHARE = 0.55  # of the nose's swing about the neck. The rest is the head turning, which a puppet's cannot.
MAX_HEAD_TILT, MAX_ROCKING = 0.25, 0.2  # radians
MAX_TIPPING = 0.06  # of its size: how much higher one edge of a wide base may be than the other
POINTING = 0.65  # of its length: a bone that is shorter points at the camera
FLIP_SECONDS = 0.09  # the smoothing of such a bone's direction
MAX_RISE = 0.05  # of its size, for a subject that is cut off, since what comes into view is made up


class Limits(NamedTuple):
    """How far a puppet may be deformed. Ranges are against its sizes at rest, and angles are in radians."""

    limb: tuple[float, float]
    spine: tuple[float, float]
    width: tuple[float, float]
    lean: float
    twist: float  # of the shoulders and the hips
    squattest: float  # of a limb's radius: a bone that is foreshortened further crumples
    swing: float  # a factor on each leg's own limit
    nod: float  # how far the head may shift on the neck, in the length from the neck to the nose


ANOTHERS_DANCE = Limits(
    limb=(0.45, 1.05), spine=(0.85, 1.05), width=(0.8, 1.05), lean=0.9, twist=0.3, squattest=2.2, swing=1, nod=1e-6
)
# A subject's own keypoints say exactly where it is, and the picture may show any bone foreshortened.
OWN_DANCE = Limits(
    limb=(0.3, 2), spine=(0.65, 1.4), width=(0.7, 1.4), lean=np.inf, twist=0.7, squattest=0, swing=np.inf, nod=0.5
)


@dataclass(frozen=True)
class Animation:
    """A puppet's pose in T frames. Indexing takes frames."""

    hips: np.ndarray  # [T], the point between them
    body: np.ndarray  # [T], the turn of the whole body, whose stretch is the puppet's scale
    spine: np.ndarray  # [T], the trunk's stretch along the spine
    across: np.ndarray  # [T, 2], the turn of the line of the hips and of the shoulders, within the body
    head: np.ndarray  # [T], its turn
    nod: np.ndarray  # [T], its shift on the neck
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

    def on_head(self, armature: Armature, points: np.ndarray) -> np.ndarray:
        """Where `points` [N] of the head at rest are in each frame, as [T, N]."""
        pivot = self.on_trunk(armature, np.array([armature.head_pivot])) + self.nod[:, None]
        return pivot + (points - armature.head_pivot) * self.head[:, None]

    def limb_joints(self, armature: Armature) -> np.ndarray:
        """The three joints of each limb in each frame, as [T, 4, 3]."""
        rest = np.stack([limb.joints for limb in armature.limbs])
        roots = self.on_trunk(armature, rest[:, 0])[..., None]
        return np.concatenate([roots, roots + (np.diff(rest) * self.limbs).cumsum(axis=-1)], axis=-1)

    def joints(self, armature: Armature) -> np.ndarray:
        """The puppet's joints in each frame, as [T, 14]."""
        joints = np.zeros((len(self), RIG_JOINTS), complex)
        joints[:, list(CHAINS.values())] = self.limb_joints(armature)
        joints[:, [NECK]] = self.on_trunk(armature, armature.joints[[NECK]])
        joints[:, :1] = self.on_head(armature, armature.joints[:1])
        return joints


def pose(armature: Armature, dancer: Dancer, room: Room, as_given: bool) -> Animation:
    """Have a puppet follow a dancer whose track starts on it.

    With `as_given`, the track is the subject's own, so the puppet goes wherever that does, and grows as it comes
    nearer. Otherwise it keeps its size, and its feet are planted on the floor.
    """
    scale = dancer.nearness if as_given else np.ones(len(dancer.hips))
    turns, starts_at_rest = _turns(armature, dancer, scale, as_given)
    is_own = as_given and starts_at_rest
    limits = OWN_DANCE if is_own else ANOTHERS_DANCE
    lean = _limited_angle(np.angle(turns[:, SPINE]), limits.lean)
    if not (armature.has_legs or armature.is_cut_off or is_own):  # it rocks on its base instead
        sway = np.nan_to_num(np.angle(1j * (dancer.hips - dancer.ankles.mean(axis=1))))
        lean = _limited((lean + sway - sway[0]) / 2, min(MAX_ROCKING, MAX_TIPPING * armature.size / armature.base))
    body = np.exp(1j * lean)

    suppleness = 1 if is_own and armature.has_head else armature.suppleness
    lines = turns[:, [PELVIS, SHOULDERS]] / unit(turns[:, [SPINE]])
    twists = _limited(np.arctan2(lines.imag, lines.real.clip(min=limits.width[0])), limits.twist)
    nose = armature.joints[0] - armature.joints[NECK]
    head, nod = body, np.zeros_like(body)
    if armature.has_head:
        head = body * np.exp(1j * _limited(HEAD_SHARE * np.sin(np.angle(turns[:, HEAD] / body)), MAX_HEAD_TILT))
        nod = turns[:, HEAD] - head
    limbs = zip(armature.limbs, LIMB_BONES, strict=True)
    limb_turns = np.stack([_limb(limb, turns[:, bones], body, limits, dancer.fps) for limb, bones in limbs], axis=1)
    animation = Animation(
        hips=armature.hips + np.nan_to_num(dancer.hips - dancer.hips[0]),
        body=body * scale,
        spine=1 + suppleness * (np.abs(turns[:, SPINE]).clip(*limits.spine) - 1),
        across=1 + suppleness * (np.abs(lines).clip(*limits.width) * np.exp(1j * twists) - 1),
        head=head * scale,
        nod=nose * scale * unit(nod) * _limited(np.abs(nod), limits.nod),
        limbs=limb_turns * scale[:, None, None],
        feet=np.angle(limb_turns[:, 2:, 1]) / 2,
    )
    if armature.is_cut_off:
        drop = animation.hips.imag - armature.hips.imag
        drop = np.maximum(drop, _limited(drop, MAX_RISE * armature.size))
        return replace(animation, hips=animation.hips.real + 1j * (armature.hips.imag + drop))
    if as_given:
        return animation
    animation = _on_the_floor(armature, animation, dancer, room)
    return animation if starts_at_rest else _with_arms_in_view(armature, animation, room, dancer.fps)


def _with_arms_in_view(armature: Armature, animation: Animation, room: Room, fps: float) -> Animation:
    joints, turns = animation.limb_joints(armature), animation.limbs.copy()
    for index, arm in enumerate(armature.limbs[:2]):
        if arm.is_layer:
            turns[:, index] *= room.arm_share(joints[:, index], np.abs(turns[:, index]).min(axis=1), fps)[:, None]
    return replace(animation, limbs=turns)


def _on_the_floor(armature: Armature, animation: Animation, dancer: Dancer, room: Room) -> Animation:
    """Move the body, and turn and stretch each leg about its hip, until the feet are where they should be."""
    hips, _, ankles = animation.limb_joints(armature)[:, 2:].transpose(2, 0, 1)
    shift, planted, freedom = plant_feet(armature, ankles, dancer, room)
    reach = (planted - hips - shift[:, None] + 1e-6) / (ankles - hips + 1e-6)
    turns = np.concatenate([animation.limbs[:, :2], animation.limbs[:, 2:] * reach[..., None]], axis=1)
    return replace(animation, hips=animation.hips + shift, limbs=turns, feet=freedom * np.angle(turns[:, 2:, 1]))


def _turns(armature: Armature, dancer: Dancer, scale: np.ndarray, as_given: bool) -> tuple[np.ndarray, bool]:
    """The turn [T, 12] that the dancer asks of each bone, and whether the dance starts in the picture's pose.

    A bone that the dancer never shows stays at rest.
    """
    rest, bones = bones_of(armature.joints) + 1e-6, dancer.bones / scale[:, None]
    is_shown = np.isfinite(bones[0]) & (np.abs(bones).max(axis=0) > 0)
    bones = np.where(is_shown, bones, rest)
    starts_at_rest = np.abs(np.angle(bones[0] * rest.conj()))[dancer.shows_at_first].max(initial=0) < SAME_ANGLE
    if starts_at_rest and as_given:
        return bones / rest, True
    if not starts_at_rest:  # then a subject that is drawn a little askew stays so when the dancer is upright
        trunk = [SPINE, HEAD, SHOULDERS, PELVIS]
        upright = np.array([-1j, -1j, 1, 1])
        is_askew = is_shown[trunk] & (np.abs(np.angle(rest[trunk] / upright)) < MAX_ASKEW)
        rest[trunk] = np.where(is_askew, upright, rest[trunk])
    lengths = np.abs(bones) / (np.quantile(np.abs(bones), FULL_LENGTH, axis=0) + 1e-6)
    return unit(bones * rest.conj()) * lengths, bool(starts_at_rest)


def _limb(limb: Limb, turns: np.ndarray, body: np.ndarray, limits: Limits, fps: float) -> np.ndarray:
    """The turns [T, 2] that a limb can make of those that are asked of it. `body` [T] is the trunk's."""
    if limb.swing == 0:
        return np.stack([body, body], axis=1)
    bones = np.diff(limb.joints)
    in_one_piece = (turns @ bones / (bones.sum() + 1e-6))[:, None]
    turns = turns + limb.stiffness * (in_one_piece - turns)
    lengths, angles = np.abs(turns), np.unwrap(np.angle(turns), axis=0)
    # A bone that points at the camera may flip in one frame. A puppet's cannot get that short, so it swings round.
    pointing = gaussian_filter1d(1 - smoothstep(lengths / POINTING), FLIP_SECONDS * fps / 2, axis=0)
    slow = gaussian_filter1d(angles, FLIP_SECONDS * fps, axis=0, mode="nearest")
    angles += (2 * pointing).clip(max=1) * (slow - angles)
    squat = (limits.squattest * limb.radius / (np.abs(np.diff(limb.joints)) + 1e-6)).clip(max=1)
    lengths = lengths.clip(np.maximum(limits.limb[0], squat), limits.limb[1])
    if not limb.is_layer:
        return body[:, None] * np.exp(1j * limb.swing * np.sin(angles - np.angle(body)[:, None]))
    swing = limb.swing * limits.swing
    return (1 + min(1, 0.3 + swing) * (lengths - 1)) * np.exp(1j * _limited_angle(angles, swing))


def _limited_angle(angles: np.ndarray, limit: float) -> np.ndarray:
    """`_limited` for angles. Near half a turn it eases back to 0, so that passing through there is no jump."""
    if np.isinf(limit):
        return angles
    angles = np.angle(np.exp(1j * angles))
    return _limited(angles, limit) * smoothstep((np.pi - np.abs(angles)) / (np.pi / 4))


def _limited(values: np.ndarray, limit: float) -> np.ndarray:
    """`values` as they are up to half of `limit` either way, and from there on easing towards it."""
    half = limit / 2
    kept = values.clip(-half, half)
    return kept + half * np.tanh((values - kept) / half)
