"""Random figures made of strokes: people, children, chunky cartoons, mascots and shapeless things.

Points are complex numbers, x + iy with y pointing down. The neck is at the origin, and a person of standard proportions
is 1 tall. Every value is a tensor of shape [B], one for each figure.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

TRUNK, SHOULDER, UPPER_ARM, FOREARM, THIGH, SHIN, NOSE, HIP = 0.31, 0.10, 0.17, 0.16, 0.24, 0.23, 0.10, 0.06


class Stroke(NamedTuple):
    """A line whose radius changes evenly along it. A radius of 0 draws nothing."""

    start: Tensor
    end: Tensor
    start_radius: Tensor
    end_radius: Tensor
    has_flat_ends: Tensor


@dataclass(frozen=True)
class Figures:
    """A batch of figures, with what the network is to say of them."""

    strokes: list[Stroke]
    landmarks: Tensor  # [B, 3], complex: neck, hips and feet
    sizes: Tensor  # [B, 5]: trunk, shoulders, arms, legs and head, each over its standard length


class Dice:
    """Random draws of shape [B]."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.count, self.device = count, device

    def between(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(self.count, device=self.device)

    def chance(self, probability: float) -> Tensor:
        return self.between(0, 1) < probability

    def sign(self) -> Tensor:
        return torch.where(self.chance(0.5), 1.0, -1.0)


def down(angle: Tensor) -> Tensor:
    """The unit vector that is `angle` radians from straight down, towards the right."""
    return torch.complex(angle.sin(), angle.cos())


def random_figures(dice: Dice) -> Figures:
    """Draw proportions, build and pose for each figure."""
    between, chance = dice.between, dice.chance
    is_shapeless = chance(0.06)
    is_cartoon = chance(0.4) & ~is_shapeless
    is_person = ~is_cartoon & ~is_shapeless
    is_dancing = (chance(0.3) | (is_cartoon & chance(0.7))) & ~is_shapeless
    is_seated = chance(0.2) & is_person & ~is_dancing
    is_cross_legged = chance(0.25) & is_seated
    is_mascot = chance(0.13) & is_cartoon  # one large body, such as a cup, on short and thin limbs
    never, zero = chance(0), between(0, 0)

    def by_build(person: tuple[float, float], cartoon: tuple[float, float]) -> Tensor:
        return torch.where(is_cartoon, between(*cartoon), between(*person))

    def by_energy(calm: tuple[float, float], dancing: tuple[float, float]) -> Tensor:
        return torch.where(is_dancing, between(*dancing), between(*calm))

    def foreshortened(shortest: float) -> Tensor:
        return 1 - (1 - shortest) * between(0, 1) ** 4 * ~is_shapeless

    childlike = between(0, 1.1) * (chance(0.17) & is_person & ~is_seated | chance(0.16) & is_cartoon & ~is_mascot)
    shoulders = torch.where(is_mascot, between(1.3, 1.7), between(0.88, 1.15) + 0.1 * childlike)
    arms = between(0.9, 1.1) * (1 - 0.22 * childlike)
    legs = torch.where(is_mascot, between(0.35, 0.75), by_build((0.9, 1.22), (0.88, 1.1)) * (1 - 0.35 * childlike))
    head = between(0.95, 1.12) * (1 + 0.5 * childlike)
    facing = torch.where(chance(0.2) & is_person, between(0.05, 0.8), foreshortened(0.5))  # 0 is side-on

    # The trunk and the head.
    spine = down(by_energy((-0.07, 0.07), (-0.3, 0.3)) * ~is_shapeless)
    right, neck, hips = -1j * spine, 0 * spine, TRUNK * spine
    up = -down(by_energy((-0.15, 0.15), (-0.35, 0.35)))
    chest = torch.lerp(between(0.05, 0.09), by_build((0.07, 0.115), (0.1, 0.175)), facing.clamp(min=is_cartoon.float()))
    chest = torch.where(is_mascot, between(0.16, 0.27), chest)
    belly = chest * by_build((0.72, 1.12), (0.85, 1.05))
    is_boxy, is_headless = chance(0.35), is_cartoon & chance(0.25) | is_mascot
    top = torch.where(is_boxy, between(-0.06, 0), chest - by_build((0.015, 0.04), (0.02, 0.07)))
    top = torch.where(is_headless, chest * ~is_boxy - between(0.17, 0.21) - is_mascot * between(0, 0.15), top)
    bottom = torch.where(is_boxy, between(0.32, 0.38), between(0.23, 0.3) - 0.12 * is_mascot)
    skull = by_build((0.038, 0.058), (0.07, 0.118)) * (1 + childlike) * ~is_headless
    face = NOSE * head * by_build((1.05, 1.25), (0.95, 1.1)) * up
    oval = by_build((0.005, 0.025), (0, 0.004)) * head * torch.where(chance(0.25) & is_cartoon, 12j, 1) * up
    throat = skull * between(0.4, 0.7) * is_person
    hair = skull * (chance(0.3) & is_person)
    ear = by_build((0.015, 0.04), (0.025, 0.05)) * (chance(0.08) | is_cartoon & chance(0.3)) * ~is_headless
    has_long_ears = chance(0.4) & (childlike > 0) & ~is_headless
    ear = torch.where(has_long_ears, between(0.03, 0.07), ear)
    ear_length = torch.where(has_long_ears, between(1.6, 3), between(0.8, 1.2))
    ear_tip = skull * up * ear_length * torch.exp(1j * between(0.2, 0.9) / ear_length.clamp(min=1))
    skirt = belly * (chance(0.25) & (is_person | (childlike > 0)) & ~is_seated)
    strokes = [
        Stroke(top * spine, bottom * spine, chest, belly, is_boxy),
        Stroke(face + oval, face - oval, skull, skull, never),
        Stroke(neck, face, throat, throat, never),
        Stroke(face, between(-0.05, 0.08) * spine + between(-0.04, 0.04), hair, hair * between(0.9, 1.6), never),
        Stroke(face, face + ear_tip, ear, ear, never),
        Stroke(face, face + up * (ear_tip / up).conj(), ear, ear, never),
        Stroke(0.75 * hips, hips + 1j * legs * between(0.1, 0.46), skirt, skirt * between(1.1, 2.2), ~never),
    ]

    # The limbs.
    girth = between(0, 1)
    arm = torch.where(is_cartoon & ~is_mascot, 0.04 + 0.026 * girth, 0.02 + 0.018 * girth) * (1 + 0.2 * childlike)
    leg = torch.where(is_cartoon & ~is_mascot, 1.11 * arm, 0.033 + 0.024 * girth) * (1 + 0.1 * childlike)
    taper, extremity = (
        by_build((0.55, 0.95), (0.95, 1)),
        between(0, 1) * ((is_person | is_mascot) & chance(0.75) | chance(0.1)),
    )
    collarbone = SHOULDER * shoulders * facing * right
    strokes.append(Stroke(collarbone, -collarbone, arm, arm, never))
    sway, seat, turned = by_energy((-0.04, 0.04), (-0.3, 0.3)), between(0.1, 0.6), dice.sign() * (1 - facing)
    ankles = []
    for side in (1, -1):
        shoulder = side * collarbone
        upper_angle = side * torch.where(is_dancing, 3.4 * between(0, 1) ** 1.6 - 0.4, between(-0.05, 0.45))
        bend = torch.where(is_dancing | chance(0.25), between(-2.4, 2.4), between(-0.25, 0.25))
        elbow = shoulder + UPPER_ARM * arms * foreshortened(0.55) * down(upper_angle)
        hand = elbow + (FOREARM + 0.07 * extremity) * arms * foreshortened(0.35) * down(upper_angle + bend)

        hip = hips + side * HIP * between(0.8, 1.05) * facing * right
        thigh_angle = side * torch.where(is_dancing, between(0, 1) ** 1.6 - 0.12, between(-0.1, 0.18)) + sway
        shin_angle = thigh_angle - side * by_energy((-0.06, 0.1), (-0.3, 0.9))
        thigh = by_energy((1, 1), (0.9, 1)) * foreshortened(0.8) * down(thigh_angle)
        thigh = torch.where(is_seated, seat * down(side * between(0, 1.3)) + 0.9 * turned, thigh)
        shin = foreshortened(0.8) * down(torch.where(is_seated, between(-0.25, 0.25), shin_angle))
        thigh = torch.where(is_cross_legged, between(0.6, 1) * down(side * between(1.3, 1.7)), thigh)
        shin = torch.where(is_cross_legged, between(0.6, 1) * down(-side * between(1.2, 1.6)), shin)
        knee = hip + THIGH * legs * thigh
        ankle = knee + SHIN * legs * shin
        toe = ankle + extremity * torch.complex(0.07 * turned + side * between(-0.01, 0.04), between(0.01, 0.06))
        ankles.append(ankle)
        calf = leg * (1 + taper) / 2
        strokes += [
            Stroke(shoulder, elbow, arm, arm * (1 + taper) / 2, never),
            Stroke(elbow, hand, arm * (1 + taper) / 2, arm * taper, never),
            Stroke(hip, knee, leg, calf, never),
            Stroke(knee, ankle, calf, leg * taper**2, never),
            Stroke(ankle, toe, leg * taper**2, leg * taper**2, never),
        ]
    feet = torch.complex((ankles[0].real + ankles[1].real) / 2, torch.maximum(ankles[0].imag, ankles[1].imag))

    # A shapeless thing, or a box that a user painted, is as tall as a person who stands in it.
    width, is_box = between(0.12, 0.6), chance(0.5)
    inset = width.clamp(max=0.5) * ~is_box
    shape = Stroke(torch.complex(zero, inset - 0.19), torch.complex(zero, 0.83 - inset), width, width, is_box)
    is_shown = [~is_shapeless] * len(strokes) + [is_shapeless]
    strokes = [
        stroke._replace(start_radius=stroke.start_radius * shown, end_radius=stroke.end_radius * shown)
        for stroke, shown in zip([*strokes, shape], is_shown, strict=True)
    ]
    sizes = torch.stack([zero + 1, shoulders, arms, legs, head], dim=1)
    return Figures(strokes, torch.stack([neck, hips, feet], dim=1), sizes)


def signed_distance(strokes: list[Stroke], points: Tensor) -> Tensor:
    """From each point to its figure's outline, negative inside. points: [B, H, W], complex. Returns [B, H, W]."""
    start, end, start_radius, end_radius, has_flat_ends = (
        torch.stack(values, dim=1)[..., None] for values in zip(*strokes, strict=True)
    )
    line = end - start + 1e-6
    direction, flat_points = line / line.abs(), points.flatten(1)[:, None]
    x, y, start_x, start_y, cos, sin = (
        part.contiguous() for pair in (flat_points, start, direction) for part in (pair.real, pair.imag)
    )
    distance = _nearest_stroke(x, y, start_x, start_y, cos, sin, line.abs(), start_radius, end_radius, has_flat_ends)
    return distance.view(points.shape)


@torch.compile(dynamic=False)  # which fuses it into one pass, but cannot take complex numbers
def _nearest_stroke(
    x: Tensor,
    y: Tensor,
    start_x: Tensor,
    start_y: Tensor,
    cos: Tensor,
    sin: Tensor,
    length: Tensor,
    start_radius: Tensor,
    end_radius: Tensor,
    has_flat_ends: Tensor,
) -> Tensor:
    """x and y are [B, 1, points], and the rest [B, strokes, 1]. Returns [B, points]."""
    along = (x - start_x) * cos + (y - start_y) * sin
    across = ((y - start_y) * cos - (x - start_x) * sin).abs()
    radius = start_radius + (end_radius - start_radius) * (along / length).clamp(0, 1)
    overshoot = torch.maximum(-along, along - length)
    round_ends = (overshoot.clamp(min=0).square() + across.square()).sqrt() - radius
    distance = torch.where(has_flat_ends, torch.maximum(overshoot, across - radius), round_ends)
    return distance.masked_fill(start_radius == 0, torch.inf).amin(dim=1)
