"""A puppet's skeleton: where its parts turn, and how far each can. Points are x + iy, in its window's pixels."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from codance.pose.keypoints import HIPS, NECK
from codance.pose.rigger import ARMS, LEGS, BodyPart
from codance.puppet.geometry import depth, grown, pixel_centres, sample, trace, unit
from codance.puppet.parts import Parts

CHAINS = dict(zip((*ARMS, *LEGS), ([2, 3, 4], [5, 6, 7], [8, 9, 10], [11, 12, 13]), strict=True))
MIN_HEAD, MIN_LIMB = 0.02, 0.002  # of a subject's area: a smaller part is not there
MIN_OTHER_LEG = 0.15  # of the larger leg's area: with less, they are only patches of a base or a gown
MIN_CROTCH = 0.5  # of a leg's radius: how much lower the trunk reaches between trousers' legs than at the hips
JOINT_ERROR = 0.03  # of a subject's size: how far a joint may be beside a thin limb
MIN_SHOWN_ARM = 0.6  # of its bones: an arm that shows less of them, or hides its hand, cannot be freed
MAX_DOUBT = 0.16  # nor can one with more doubt: the rigger's, times the share of its edge that would be a cut
MIN_HAND = 0.27  # of a forearm's length
SAME_CLOTH = 25  # levels of 255
STUBBY_ARM = (2, 4.5)  # in its radius: the lengths of an arm whose elbow does not bend, and of one that bends freely
MIN_SHOWN_LEG = 0.8  # a leg that shows less is under a skirt, which it has to carry along
MIN_SHOWN_TROUSERS = 0.65  # unless it is the trousers' own seat that hides it
HIDDEN_KNEE = 0.4  # and one that shows less than this does not bend
STUCK_SWING, CUT_OFF_SWING = 0.14, 0.3  # radians
SWING_PER_SLENDERNESS = 0.17  # radians that a leg may swing for each of its radii that it is long


@dataclass(frozen=True)
class Limb:
    """An arm or a leg at rest."""

    part: BodyPart
    joints: np.ndarray  # [3]: where it turns at its root, in its middle and at its end
    radius: float
    swing: float  # how far it may turn from rest, in radians; infinite if it is free, and 0 if it is not there
    is_layer: bool  # whether it is cut out, and not only bent along with the body
    stiffness: float = 0  # of its middle joint, from 0 if it bends freely to 1
    is_seamless: bool = False  # a leg that is of a piece with the trunk, as in trousers, and not under a hem


@dataclass(frozen=True)
class Armature:
    """The joints of a puppet at rest."""

    joints: np.ndarray  # [14], as they were given. The limbs' own are moved into the middle of their pixels.
    limbs: list[Limb]  # the right and left arm, and then the legs
    base: float  # the width on which it stands
    has_head: bool  # one that turns by itself. A cup with a face is all trunk.
    is_cut_off: bool
    size: float  # the longer side of the subject's bounding box

    @classmethod
    def of(cls, parts: Parts, joints: np.ndarray) -> Self:
        """Fit `joints` [14], in the picture's pixels, to a subject's parts."""
        joints = joints - parts.window.corner
        areas = np.bincount(parts.labels.ravel(), minlength=len(BodyPart) + 1)
        shares, inside = areas / areas[1:].sum(), depth(parts.labels > 0)
        # A mascot's leaves or lid may pass for a head, but its face is not on them.
        is_face_on_head = sample(grown(parts.labels == BodyPart.HEAD, 0.02 * parts.size), joints[:1])[0]
        has_head = bool(shares[BodyPart.HEAD] >= MIN_HEAD and is_face_on_head)
        has_legs = shares[list(LEGS)].min() >= max(MIN_LIMB, MIN_OTHER_LEG * shares[list(LEGS)].max())
        limbs = []
        for part, chain in CHAINS.items():
            if shares[part] < MIN_LIMB or (part in LEGS and not has_legs):
                limbs.append(Limb(part, joints[chain], 1, swing=0, is_layer=False))
            elif part in ARMS:
                limbs.append(_arm(part, joints[chain], parts, inside))
            else:
                limbs.append(_leg(part, joints[chain], parts, inside, is_under_solid=not has_head))
        if not (limbs[0].is_layer and limbs[1].is_layer) and _are_clasped(parts.labels):
            limbs[:2] = [replace(arm, swing=STUCK_SWING, is_layer=False) for arm in limbs[:2]]
        rows = np.flatnonzero(parts.labels.any(axis=1))
        base = int(parts.labels[rows[-1] - len(rows) // 12 :].any(axis=0).sum())
        return cls(joints, limbs, base, has_head, parts.is_cut_off, parts.size)

    @property
    def hips(self) -> complex:
        """The point between the hips."""
        return complex(self.joints[HIPS].mean())

    @property
    def spine(self) -> complex:
        """From the hips to the neck."""
        return complex(self.joints[NECK] - self.hips) or -1j

    @property
    def head_pivot(self) -> complex:
        """Where the head turns, which is about under the chin."""
        return complex(0.65 * self.joints[NECK] + 0.35 * self.joints[0])

    @property
    def has_legs(self) -> bool:
        """Whether it has two that show."""
        return self.limbs[2].swing > 0

    @property
    def stuck_arms(self) -> str:
        """The arms that it has but cannot move freely, in words, such as "left arm". Empty if there is none."""
        sides = [
            side for side, arm in zip(("right", "left"), self.limbs, strict=False) if arm.swing and not arm.is_layer
        ]
        return "arms" if len(sides) == 2 else "".join(f"{side} arm" for side in sides)

    @property
    def suppleness(self) -> float:
        """How much its trunk bends and twists: from 0 for a solid or squat body, to 1 for a person's."""
        if not (self.has_head and (self.has_legs or self.is_cut_off)):
            return 0
        legs = np.abs(np.diff(self.joints[CHAINS[BodyPart.RIGHT_LEG]])).sum()
        return float(np.clip(legs / (abs(self.joints[5] - self.joints[2]) + 1e-6) - 1, 0, 1))


def _arm(part: BodyPart, joints: np.ndarray, parts: Parts, inside: np.ndarray) -> Limb:
    mask = parts.labels == part
    radius = _radius(joints, mask)
    if not _can_be_freed(part, joints, radius, parts):
        return Limb(part, joints, radius, STUCK_SWING, is_layer=False)
    joints = _centred(_rooted(joints, mask, inside, radius), mask, radius)
    stiffness = np.interp(np.abs(np.diff(joints)).sum() / radius, STUBBY_ARM, (1, 0))
    return Limb(part, joints, radius, np.inf, is_layer=True, stiffness=float(stiffness))


def _can_be_freed(arm: BodyPart, joints: np.ndarray, radius: float, parts: Parts) -> bool:
    """Whether an arm shows whole, with its hand, and can be told from the body."""
    mask, forearm = parts.labels == arm, unit(joints[2] - joints[1])
    is_on_arm = sample(grown(mask, max(0.7 * radius, JOINT_ERROR * parts.size)), trace(joints))
    from_body_on = is_on_arm[is_on_arm.argmax() :]  # the first part of a mascot's arm is often behind its body
    if from_body_on.mean() < MIN_SHOWN_ARM or not is_on_arm[-3:].any():
        return False

    rim = grown(mask, 1) & ~mask
    cut = rim & (parts.labels > 0)
    if (1 - parts.certainty[arm]) * cut.sum() > MAX_DOUBT * rim.sum():
        return False

    # A hand in a pocket or in hair: the arm ends on the body at about its wrist, or in one cloth all around.
    # A hand beside a thigh of its own colour has that on one side only.
    past_wrist = ((pixel_centres(rim) - joints[2]) / forearm).real
    end = np.zeros_like(rim)
    end[rim] = past_wrist > min(0, past_wrist.max() - radius)
    on_body = (end & cut).sum() / end.sum()
    ends_at_wrist = on_body > 1 / 3 and past_wrist.max() < max(0.9 * radius, MIN_HAND * abs(joints[2] - joints[1]))
    return not (ends_at_wrist or (on_body > 0.6 and _is_one_cloth(end & cut, mask, radius, parts)))


def _is_one_cloth(cut: np.ndarray, limb: np.ndarray, radius: float, parts: Parts) -> bool:
    """Whether much of a `cut` [H, W] around a `limb` [H, W] has the same colour on both sides."""
    if not cut.any():
        return False
    window = 2 * round(radius / 2) + 3
    means = []
    for side in (limb, (parts.labels > 0) & ~limb):
        sums = cv2.blur(
            (np.dstack([parts.picture, np.ones_like(limb)]) * side[..., None]).astype(np.float32), (window, window)
        )
        means.append(sums[cut, :3] / sums[cut, 3:].clip(min=1e-6))
    return bool((np.abs(means[0] - means[1]).max(axis=1) < SAME_CLOTH).mean() > 0.5)


def _are_clasped(labels: np.ndarray) -> bool:
    """Whether the two arms touch."""
    return bool((grown(labels == BodyPart.RIGHT_ARM, 2) & (labels == BodyPart.LEFT_ARM)).any())


def _leg(part: BodyPart, joints: np.ndarray, parts: Parts, inside: np.ndarray, is_under_solid: bool) -> Limb:
    mask = parts.labels == part
    radius = _radius(joints, mask)
    if is_under_solid:
        joints = _rooted(joints, mask, inside, radius)
    joints = _centred(joints, mask, radius)
    shown = 1 - sample((parts.labels == BodyPart.TRUNK) & ~grown(mask, radius / 4), trace(joints)).mean()
    swing = SWING_PER_SLENDERNESS * np.abs(np.diff(joints)).sum() / radius
    is_seamless = bool(shown > MIN_SHOWN_TROUSERS and _crotch_depth(parts.labels) > MIN_CROTCH * radius)
    if shown < MIN_SHOWN_LEG and not is_seamless:
        swing = min(swing, STUCK_SWING + shown**2)
    if parts.is_cut_off:
        swing = min(swing, CUT_OFF_SWING)
    return Limb(
        part, joints, radius, float(swing), is_layer=True, stiffness=float(shown < HIDDEN_KNEE), is_seamless=is_seamless
    )


def _crotch_depth(labels: np.ndarray) -> float:
    """How much lower the legs meet the trunk on their inner sides than on their outer. At a hem that is about 0."""
    by_trunk, depths = grown(labels == BodyPart.TRUNK, 1.5), []
    for leg, inwards in zip(LEGS, (1, -1), strict=True):
        cut = pixel_centres(by_trunk & (labels == leg))
        if len(cut) >= 3:
            outer, _, inner = np.array_split(cut[np.argsort(inwards * cut.real)], 3)
            depths.append(inner.imag.mean() - outer.imag.mean())
    return min(depths, default=0)


def _radius(joints: np.ndarray, mask: np.ndarray) -> float:
    """Half of a limb's width where it is fairly thick, as at the top of the arm."""
    points, depths = pixel_centres(mask), depth(mask)[mask]
    stations = trace(joints, 12)
    nearest = np.abs(points[:, None] - stations).argmin(axis=1)
    deepest = np.zeros(len(stations))
    np.maximum.at(deepest, nearest, depths)
    return max(1.0, float(np.quantile(deepest[deepest > 0], 0.7)))


def _rooted(joints: np.ndarray, mask: np.ndarray, inside: np.ndarray, radius: float) -> np.ndarray:
    """A limb's three joints, with the first moved to where it leaves the body: into its mask, and well `inside`."""
    is_deep = mask & (inside >= 0.85 * radius)
    points = pixel_centres(is_deep if is_deep.any() else mask)
    rooted = np.array([points[np.abs(points - joints[0]).argmin()], *joints[1:]])
    upper, lower = np.abs(np.diff(rooted))
    if upper < 0.6 * min(lower, abs(joints[1] - joints[0])):  # the middle joint must not be left at the root
        rooted[1] = rooted[[0, 2]].mean()
    return rooted


def _centred(joints: np.ndarray, mask: np.ndarray, radius: float) -> np.ndarray:
    """A limb's three joints, with the first two moved sideways to the middle of its `mask`."""
    reach = max(radius, 4)  # a pen's line is thinner than the rigger's error
    max_shift = 2 * reach - radius
    points, bones, centred = pixel_centres(mask), unit(np.diff(joints)), joints.copy()
    for index, direction in enumerate([bones[0], unit(bones.sum())]):
        offsets = (points - joints[index]) / direction
        ahead = offsets.real - (radius if index == 0 else 0)
        across = offsets.imag[(np.abs(ahead) < radius / 2 + 1) & (np.abs(offsets.imag) < 2.5 * reach)]
        if len(across) > radius**2 / 2:
            centred[index] += 1j * direction * np.clip(across.mean(), -max_shift, max_shift)
    return centred
