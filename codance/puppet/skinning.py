"""Skinning: where each point of a layer goes when its puppet is posed. Points are complex numbers, x + iy.

The trunk carries everything. The head and each limb then take their share of a point, by linear blend skinning. Within
a limb, a joint turns each point by a share of its angle instead, which keeps an elbow round however far it bends.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from codance.pose.rigger import LEGS, BodyPart
from codance.puppet.armature import Armature, Limb
from codance.puppet.geometry import along, depth, grown, pixel_centres, sample, smoothstep, unit
from codance.puppet.parts import Parts
from codance.puppet.posing import Animation

NECK_BLEND, STUCK_BLEND = 0.05, 0.1  # of a subject's size: how far the head and a stuck arm draw the trunk along
FAN = 0.55  # the share of the angle between two bones over which points pass from one to the other
FAN_REACH = 2.5  # of a limb's radius: beyond this from the joint, each half soon moves by itself
SEAM_REACH, ARMPIT_BLEND = 1.7, 2.2  # of an arm's radius: how far its seam runs from the shoulder, and pulls on it
CROTCH_BLEND = 1.5  # of a leg's radius: how far from the trunk its inner side is drawn along by the other leg
HIP_BLEND = 1.5  # of a leg's radius: the length over which it passes from the trunk to the thigh


@dataclass(frozen=True)
class LimbSkin:
    """How N points follow one limb."""

    index: int  # in the armature's limbs
    share: np.ndarray  # [N], against the trunk's
    anchors: np.ndarray  # [N]. A skirt's points do not swing about the leg, but move as these do, which are on it.
    stretched: np.ndarray  # [2, N]: how much of each bone's change in length moves them
    bent: np.ndarray  # [2, N]: their share of the angle at the middle joint, and at the end

    @classmethod
    def of(
        cls, armature: Armature, index: int, anchors: np.ndarray, share: np.ndarray, bone: int | None = None
    ) -> Self:
        """Bind `anchors` to a limb. Those of the layer of one `bone`, 0 or 1, follow only that far from the joint."""
        limb = armature.limbs[index]
        root, middle, end = limb.joints
        lower = lower_share(limb, anchors)
        if bone is not None:
            lower += smoothstep(np.abs(anchors - middle) / limb.radius - FAN_REACH) * (bone - lower)
        beyond_end = ((anchors - end) / unit(end - middle)).real / limb.radius
        foot = smoothstep(0.75 + beyond_end / 1.5) * lower * (limb.part in LEGS)
        upper_way, lower_way = along(anchors, root, middle), along(anchors, middle, end)
        stretched = np.stack([upper_way + lower * (1 - upper_way), lower * (lower_way + foot * (1 - lower_way))])
        return cls(index, share, anchors, stretched, np.stack([lower, foot]))

    def posed(self, armature: Armature, animation: Animation) -> np.ndarray:
        """Where the anchors are in each of the animation's frames, as [T, N]."""
        limb, scale = armature.limbs[self.index], np.abs(animation.body)[:, None]
        turns, bones = animation.limbs[:, self.index], np.diff(limb.joints)
        growth = (np.abs(turns) / scale - 1) * bones  # [T, 2]
        points = self.anchors + growth @ self.stretched
        middle, end = np.split(limb.joints[1:] + growth.cumsum(axis=1), 2, axis=1)

        if limb.part in LEGS:
            ankle = animation.feet[:, [self.index - 2]] - np.angle(turns[:, 1:])
            points = end + (points - end) * np.exp(1j * ankle * self.bent[1])
        posed = bones * turns
        bend = np.angle(posed[:, 1:] * posed[:, :1].conj()) - np.angle(bones[1] * bones[0].conj())
        points = middle + (points - middle) * np.exp(1j * bend * self.bent[0])
        return animation.on_trunk(armature, limb.joints[:1]) + (points - limb.joints[0]) * unit(turns[:, :1]) * scale


@dataclass(frozen=True)
class Skin:
    """How N points of one layer follow a puppet's bones."""

    armature: Armature
    points: np.ndarray  # [N], at rest
    head: np.ndarray  # [N], its share
    limbs: list[LimbSkin]

    @classmethod
    def of_limb(cls, armature: Armature, parts: Parts, limb: Limb, bone: int, points: np.ndarray) -> Self:
        """Bind the points of the layer of one of a limb's bones. Where a leg meets the body, it moves as that does."""
        index, no_head = [each.part for each in armature.limbs].index(limb.part), np.zeros(len(points))
        if limb.part not in LEGS:
            return cls(
                armature,
                points,
                no_head,
                [LimbSkin.of(armature, index, points, _off_shoulder(limb, parts, points), bone)],
            )
        from_trunk = sample(depth(parts.labels != BodyPart.TRUNK), points) / (CROTCH_BLEND * limb.radius)
        own = smoothstep(from_trunk) if limb.is_seamless and armature.has_head else 1
        leftwards = _leftwards(armature, points)
        leftwards += own * (int(limb.part == BodyPart.LEFT_LEG) - leftwards)
        legs = zip((2, 3), armature.limbs[2:], (1 - leftwards, leftwards), strict=True)
        limbs = [
            LimbSkin.of(armature, at, points, side * _below_hip(armature, leg, points), bone) for at, leg, side in legs
        ]
        return cls(armature, points, no_head, [each for each in limbs if each.share.any()])

    @classmethod
    def of_body(cls, armature: Armature, parts: Parts, points: np.ndarray) -> Self:
        """Bind the points of the body's layer: the trunk, the head, any skirt, and any arm that is not free."""

        def near(part: BodyPart, blend: float) -> np.ndarray:
            return 1 - smoothstep(sample(depth(parts.labels != part), points) / (blend * armature.size) - 0.2)

        head = near(BodyPart.HEAD, NECK_BLEND) * armature.has_head
        limbs, free = [], 1 - head
        for index, arm in enumerate(armature.limbs[:2]):
            if arm.swing > 0 and not arm.is_layer:
                limbs.append(LimbSkin.of(armature, index, points, free * near(arm.part, STUCK_BLEND)))
                free = free - limbs[-1].share
        if armature.has_legs and armature.has_head:
            leftwards = _leftwards(armature, points)
            for index, leg, side in zip((2, 3), armature.limbs[2:], (1 - leftwards, leftwards), strict=True):
                axis = _nearest_on_limb(leg, points)
                anchors = axis + (points - axis) / np.maximum(1, np.abs(points - axis) / (1.5 * leg.radius))
                limbs.append(LimbSkin.of(armature, index, anchors, free * side * _below_hip(armature, leg, points)))
        return cls(armature, points, head, limbs)

    def posed(self, animation: Animation) -> np.ndarray:
        """Where the points are in each of the animation's frames, as [T, N]."""
        armature = self.armature
        on_trunk = animation.on_trunk(armature, self.points)
        posed = on_trunk + self.head * (animation.on_head(armature, self.points) - on_trunk)
        for limb in self.limbs:
            hanging = (self.points - limb.anchors) * np.abs(animation.body)[:, None]
            posed += limb.share * (limb.posed(armature, animation) + hanging - on_trunk)
        return posed


def lower_share(limb: Limb, points: np.ndarray) -> np.ndarray:
    """How much each point belongs to a limb's second bone, and not its first, from 0 to 1.

    That goes by its angle about the middle joint, so each side of the joint opens and closes like a fan.
    """
    root, middle, end = limb.joints
    angles = np.angle((points - middle) * np.conj(root - middle)) % (2 * np.pi)
    opening = np.clip(np.angle((end - middle) * np.conj(root - middle)) % (2 * np.pi), 0.01, 2 * np.pi - 0.01)
    way = np.where(angles < opening, angles / opening, (2 * np.pi - angles) / (2 * np.pi - opening))
    return (0.5 + (way - 0.5) / FAN).clip(0, 1)


def _nearest_on_limb(limb: Limb, points: np.ndarray) -> np.ndarray:
    """A point on a limb's bones that is about level with each of `points`."""
    root, _, end = limb.joints
    return np.interp(along(points, root, end), along(limb.joints, root, end), limb.joints)


def _off_shoulder(arm: Limb, parts: Parts, points: np.ndarray) -> np.ndarray:
    """An arm's share of each point of its layer. It stays sewn to the trunk at the armpit, so that no gap opens."""
    seam = pixel_centres((parts.labels == BodyPart.TRUNK) & grown(parts.labels == arm.part, 1.5))
    offsets = (seam - arm.joints[0]) / unit(arm.joints[1] - arm.joints[0]) / arm.radius
    seam = seam[(np.abs(offsets) < SEAM_REACH) & (offsets.real > -0.5)]
    if not len(seam):
        return np.ones(len(points))
    from_seam = np.abs(points[:, None] - seam).min(axis=1) / (ARMPIT_BLEND * arm.radius)
    is_over_trunk = (sample(parts.labels, points) == BodyPart.TRUNK) & (
        np.abs(points - arm.joints[0]) < SEAM_REACH * arm.radius
    )
    return np.maximum(smoothstep(from_seam) * ~is_over_trunk, smoothstep(2 * lower_share(arm, points)))


def _leftwards(armature: Armature, points: np.ndarray) -> np.ndarray:
    """How much each point goes with the left leg, and not the right, from 0 to 1."""
    right, left = (_nearest_on_limb(leg, points) for leg in armature.limbs[2:])
    width = np.maximum((left - right).real, armature.limbs[2].radius)
    return smoothstep(0.5 + 1.3 * (points - (left + right) / 2).real / width)


def _below_hip(armature: Armature, leg: Limb, points: np.ndarray) -> np.ndarray:
    """A leg's share of each point, against the trunk's."""
    down = unit(unit(leg.joints[1] - leg.joints[0]) - unit(np.array(armature.spine)))
    below = ((points - leg.joints[0]) / down).real / (HIP_BLEND * leg.radius)
    return smoothstep(below + 0.2)
