"""Random skeletons of adults, children, chunky cartoons and mascots, standing, seated, side-on or dancing.

Points are complex numbers, x + iy with y pointing down. The neck is at the origin, and a standard adult is 1 tall.
"""

from dataclasses import dataclass

import numpy as np

TRUNK, SHOULDER, UPPER_ARM, FOREARM, THIGH, SHIN, NOSE = 0.31, 0.10, 0.17, 0.16, 0.24, 0.23, 0.10
KINDS = {"adult": 0.36, "child": 0.28, "mascot": 0.16, "robot": 0.09, "drawing": 0.11}  # with their probabilities
ARM_POSES = {"hanging": 0.36, "apart": 0.16, "raised": 0.14, "clasped": 0.1, "akimbo": 0.08, "any": 0.16}


class Dice:
    """Seeded random draws."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def count(self, fewest: int, most: int) -> int:
        return int(self.rng.integers(fewest, most + 1))

    def sign(self) -> int:
        return 1 if self.chance(0.5) else -1

    def pick(self, probabilities: dict[str, float]) -> str:
        return str(self.rng.choice(list(probabilities), p=list(probabilities.values())))


@dataclass(frozen=True)
class Skeleton:
    """A posed skeleton, and the build of the figure that it belongs to."""

    kind: str  # one of `KINDS`
    joints: np.ndarray  # [14], in OpenPose's order
    sizes: np.ndarray  # [5]: trunk, shoulders, arms, legs and head, each over its standard length
    chubbiness: float  # from 0 for an adult to 1 for a plush toy
    head_radius: float
    half_width: float  # of the chest, as it is seen
    turn: float  # from -1 for facing left, through 0 for facing us, to 1


def down(angle: float) -> complex:
    """The unit vector that is `angle` radians from straight down, towards the right."""
    return complex(np.sin(angle), np.cos(angle))


def random_skeleton(dice: Dice, is_mannequin: bool = False) -> Skeleton:
    """Draw proportions and a pose. A mannequin is a person or a young child, and more often seated or side-on."""
    between, chance = dice.between, dice.chance
    kind = dice.pick({"adult": 0.8, "child": 0.2} if is_mannequin else KINDS)
    chubbiness = between(0, 0.12) if kind == "adult" else between(0.15, 0.45 if is_mannequin else 1)
    head_radius = between(0.055, 0.07) + 0.17 * chubbiness * between(0.45, 1.1)
    nose = max(NOSE * between(0.95, 1.35), head_radius * between(0.6, 1.15) + between(0.02, 0.06))
    shoulders = between(0.8, 1.2) + 0.65 * chubbiness * between(0, 1)
    arms = between(0.88, 1.1) * (1 - 0.45 * chubbiness * between(0, 1))
    legs = between(0.88, 1.25) * (1 - 0.62 * chubbiness * between(0.45, 1.1))
    if is_mannequin:
        shoulders, legs = between(0.9, 1.15), between(0.9, 1.15) * (1 - chubbiness * (kind == "child"))
    if kind == "mascot":  # one large body with a face on it, such as a cup or a vegetable
        shoulders, arms, legs = 0.9 * 4.2 ** between(0, 1), between(0.5, 1.5), between(0.18, 0.9)
        head_radius, nose = SHOULDER * shoulders * 0.8, between(0.03, 1) * min(0.3, 0.14 * shoulders)
    if kind == "drawing":
        shoulders, arms, legs = between(0.5, 1.9), between(0.7, 1.35), between(0.45, 1.3)

    is_dancing = chance(0.15)
    is_side_on = kind in ("adult", "child") and chance(0.25 if is_mannequin else 0.1)
    facing = between(0.05, 0.7) if is_side_on else 1 - 0.3 * between(0, 1) ** 3
    turn = dice.sign() * np.sqrt(1 - facing**2) * (1 if is_side_on else 0.6)
    spine = down(between(-0.3, 0.3) if is_dancing else between(-0.07, 0.07))
    right = -1j * spine

    joints = np.zeros(14, complex)
    joints[0] = -nose * spine * np.exp(1j * between(-0.15, 0.15)) + turn * head_radius * between(0, 0.6)
    collarbone = SHOULDER * shoulders * facing * right * np.exp(1j * between(-0.08, 0.08))
    pelvis = SHOULDER * shoulders * facing * (between(0.2, 0.55) if kind == "mascot" else between(0.48, 0.72))
    arm_pose = "any" if is_dancing else dice.pick(ARM_POSES)
    leg_pose = "dancing" if is_dancing else "standing"
    if kind == "adult" and not is_side_on and chance(0.3 if is_mannequin else 0.14):
        leg_pose = "cross-legged" if chance(0.25) else "seated"
    stance, seat = between(-0.07, 0.14) if chance(0.7) else between(0.1, 0.5), between(0.1, 0.6)
    arm_seed = dice.count(0, 2**30)
    for side, arm, leg in ((-1, [2, 3, 4], [8, 9, 10]), (1, [5, 6, 7], [11, 12, 13])):
        # Arms often mirror each other.
        arm_dice = Dice(arm_seed) if chance(0.7) and not is_dancing else dice
        own_pose = arm_pose if chance(0.85) else dice.pick(ARM_POSES)
        upper_arm, forearm = _arm(arm_dice, own_pose, chubbiness, kind == "mascot")
        bones = arms * np.array([0, UPPER_ARM * upper_arm, FOREARM * forearm]) * np.exp(1j * between(-0.06, 0.06))
        joints[arm] = side * collarbone + np.cumsum(side * bones.real + 1j * bones.imag)
        thigh, shin = _leg(dice, leg_pose, stance, seat, side * turn)
        bones = legs * np.array([0, THIGH * thigh, SHIN * shin])
        joints[leg] = TRUNK * spine + side * pelvis * right + np.cumsum(side * bones.real + 1j * bones.imag)

    half_width = max(SHOULDER * shoulders * facing, between(0.055, 0.09) * (1 + chubbiness) * is_side_on)
    sizes = np.array([1, shoulders, arms, legs, max(nose / NOSE, 0.8)])
    return Skeleton(kind, joints, sizes, chubbiness, head_radius, half_width, turn)


def _arm(dice: Dice, pose: str, chubbiness: float, is_mascot: bool) -> tuple[complex, complex]:
    """The upper arm and forearm on the picture's right, each of length 1 unless it is foreshortened."""
    between = dice.between
    upper, forearm = {
        "hanging": (between(0, 0.25 + 0.3 * chubbiness) + 0.3 * is_mascot, between(-0.2, 0.3) + 0.2 * is_mascot),
        "apart": (between(0.4, 1.7), between(-0.3, 0.7)),
        "raised": (between(0.9, 2.5), between(2.2, 3.9)),
        "clasped": (between(-0.05, 0.45), between(-2.5, -0.5)),
        "akimbo": (between(0.15, 1.0), between(-1.2, -0.25)),
        "any": (3.3 * between(0, 1) ** 1.5 - 0.35, between(-2.4, 2.4)),
    }[pose]
    if pose in ("apart", "any"):  # the second angle is the elbow's bend
        forearm += upper
    shortest = 0.4 if pose in ("clasped", "any") else 0.8
    return down(upper) * (1 - 0.25 * between(0, 1) ** 4), down(forearm) * (1 - (1 - shortest) * between(0, 1) ** 3)


def _leg(dice: Dice, pose: str, stance: float, seat: float, turn: float) -> tuple[complex, complex]:
    """The thigh and shin on the picture's right, each of length 1 unless it is foreshortened."""
    between = dice.between
    if pose == "cross-legged":
        return between(0.6, 1) * down(between(1.3, 1.7)), between(0.6, 1) * down(-between(1.2, 1.6))
    if pose == "seated":
        return seat * down(between(0, 1.3)) + 0.7 * turn, down(between(-0.25, 0.25))
    if pose == "dancing":
        thigh = between(0, 1) ** 1.8 - 0.2
        return between(0.85, 1) * down(thigh), between(0.85, 1) * down(thigh - between(-0.3, 0.9))
    thigh = stance + between(-0.06, 0.06)
    return down(thigh), down(thigh - between(-0.08, 0.14))
