"""Dressing a random skeleton: the shapes of its body, face, hair, clothes and whatever it wears or carries.

Points are x + iy, as in `skeletons.py`.
"""

from typing import NamedTuple

import numpy as np
from skeletons import Dice, Skeleton, down

from codance.pose.rigger import ARMS, LEGS, BodyPart

SKIN, TOP, SLEEVE, BOTTOM, SHOE, HAIR, DARK, WHITE, *TRIMS = range(14)  # materials
MATERIALS = 14
CIRCLE = np.exp(2j * np.pi * np.arange(20) / 20)


class Shape(NamedTuple):
    """A polygon of one material. A decal shows only on what is already drawn of its part."""

    outline: np.ndarray  # [N]
    part: BodyPart
    material: int
    is_decal: bool = False


def oval(centre: complex, half_width: float, half_height: float, roundness: float = 1) -> np.ndarray:
    """An ellipse, which becomes a box as `roundness` falls to 0."""
    x, y = (np.sign(each) * np.abs(each) ** roundness for each in (CIRCLE.real, CIRCLE.imag))
    return centre + half_width * x + 1j * half_height * y


def tube(path: list[complex], radii: list[float], round_ends: bool = True) -> np.ndarray:
    """The outline of a straight or gently bent stroke, with a radius at each point of its path."""
    points, widths = np.array(path), np.array(radii)
    along = np.gradient(points) + 1e-9
    along /= np.abs(along)
    cap = np.exp(1j * np.linspace(np.pi / 2, -np.pi / 2, 7))[1:-1] if round_ends else np.zeros(0)
    end, start = points[-1] + widths[-1] * along[-1] * cap, points[0] - widths[0] * along[0] * cap
    return np.concatenate([points + 1j * along * widths, end, (points - 1j * along * widths)[::-1], start])


def unit(vector: complex) -> complex:
    return vector / (abs(vector) + 1e-9)


def mannequin(dice: Dice, skeleton: Skeleton) -> list[Shape]:
    """A figure of plain strokes in one material, as a pictogram is or a mask that a user painted."""
    between, joints, hips = dice.between, skeleton.joints, skeleton.joints[[8, 11]].mean()
    arm, leg, taper = between(0.02, 0.04), between(0.03, 0.055), between(0.7, 1.1)
    chest = max(skeleton.half_width * between(0.8, 1.05), between(0.055, 0.09))
    radius = skeleton.head_radius
    head = oval(joints[0] - 0.01j, radius * between(0.7, 1), radius * between(1, 1.15))
    trunk = tube([-hips * between(0, 0.12), hips * between(1, 1.15)], [chest, chest * between(0.8, 1)], False)
    shapes = [Shape(trunk, BodyPart.TRUNK, TOP), Shape(tube([0j, joints[0]], [0.025] * 2), BodyPart.TRUNK, TOP)]
    shapes.append(Shape(head, BodyPart.HEAD, TOP))
    for part, first, width in zip((*LEGS, *ARMS), (8, 11, 2, 5), (leg, leg, arm, arm), strict=True):
        bones = [tube(list(joints[bone : bone + 2]), [width, width * taper]) for bone in (first, first + 1)]
        limb = [Shape(outline, part, TOP) for outline in bones]
        shapes = limb + shapes if part in LEGS else shapes + limb
    return shapes


class Figure:
    """The `shapes` of one dressed skeleton, from back to front."""

    def __init__(self, dice: Dice, skeleton: Skeleton) -> None:
        self.dice, self.skeleton, self.joints = dice, skeleton, skeleton.joints
        self.shapes: list[Shape] = []
        between, chance, kind = dice.between, dice.chance, skeleton.kind
        self.hips = self.joints[[8, 11]].mean()
        self.is_robot, self.is_mascot = kind == "robot", kind == "mascot"
        self.arm_radius = between(0.021, 0.036) + 0.045 * skeleton.chubbiness * between(0, 1)
        self.leg_radius = between(0.038, 0.058) + 0.045 * skeleton.chubbiness * between(0, 1)
        if kind in ("mascot", "drawing", "robot") and chance(0.2 if self.is_robot else 0.5):  # sticks
            self.arm_radius = between(0.005, 0.03) * (1.5 if self.is_mascot else 1)
            self.leg_radius = self.arm_radius * between(1, 1.5)
        has_legs = not chance({"robot": 0.35, "mascot": 0.06}.get(kind, 0.01))
        arms_are_behind = chance({"mascot": 0.55, "robot": 0.4, "drawing": 0.4}.get(kind, 0.08))
        arm_seed, leg_seed = dice.count(0, 2**30), dice.count(0, 2**30)
        sides = [0, 1] if chance(0.5) else [1, 0]

        self._behind()
        for side in sides if has_legs else []:
            self._leg(Dice(leg_seed), side)
        if arms_are_behind:
            for side in sides:
                self._arm(Dice(arm_seed), side)
        if not has_legs or chance(0.05 if self.is_mascot else 0.42):
            self._skirt(reaches_floor=not has_legs)
        if self.is_mascot:
            self._mascot()
        else:
            self._trunk()
            self._head()
        if not arms_are_behind:
            # A large head hides the shoulders, but not hands that are raised to it.
            head = [shape for shape in self.shapes if shape.part == BodyPart.HEAD]
            for side in sides:
                self._arm(Dice(arm_seed), side)
            if self.joints[[4, 7]].imag.min() > 0.1 and chance(0.7):
                self.shapes += head

    def _add(self, outline: np.ndarray, part: BodyPart, material: int, is_decal: bool = False) -> None:
        self.shapes.append(Shape(outline, part, material, is_decal))

    def _trim(self) -> int:
        return TRIMS[self.dice.count(0, len(TRIMS) - 1)]

    def _behind(self) -> None:
        """Wings, a cape, a tail, a pack or a ring, and long hair."""
        between, chance, skeleton = self.dice.between, self.dice.chance, self.skeleton
        if chance(0.12):
            span, root, lift = between(0.15, 0.45), between(0, 0.15), between(1.2, 2.9)
            feathers, droop, material = self.dice.count(1, 9), between(0.1, 0.35), TOP if chance(0.4) else self._trim()
            is_folded = chance(0.4)  # then it is one tall mass behind each arm
            for side in (-1, 1):
                if is_folded:
                    wing = oval(side * span * 0.45 + 1j * (root - 0.05), span * 0.45, span * 0.9)
                    self._add(wing, BodyPart.TRUNK, material)
                for feather in range(feathers):
                    tip = 1j * root + span * down(side * (lift - droop * feather))
                    width = span * between(0.12, 0.3)
                    path = [1j * root, (1j * root + tip) * 0.6, tip]
                    self._add(tube(path, [width / 2, width, width / 4]), BodyPart.TRUNK, material)
        if chance(0.1):
            hem = self.hips + 1j * between(0, 0.55) * skeleton.sizes[3] + between(-0.1, 0.1)
            widths = [skeleton.half_width, skeleton.half_width * between(1.3, 3)]
            self._add(tube([0j, hem], widths, round_ends=False), BodyPart.TRUNK, self._trim())
        if skeleton.kind != "adult" and chance(0.25):
            middle = self.hips + (skeleton.half_width + between(0, 0.12)) * down(self.dice.sign() * between(0.6, 1.7))
            tip, width = middle + between(0.05, 0.25) * down(between(-3, 3)), between(0.01, 0.08)
            self._add(tube([self.hips, middle, tip], [width / 2, width, width / 2]), BodyPart.TRUNK, SKIN)
        if chance(0.08):
            pack = oval(0.14j + between(-0.08, 0.08), skeleton.half_width * between(1, 1.5), between(0.1, 0.17), 0.4)
            self._add(pack, BodyPart.TRUNK, self._trim())
        if chance(0.04):
            ring = between(-0.15, 0.1) * 1j + between(0.15, 0.4) * np.append(CIRCLE, 1)
            self._add(tube(list(ring), [between(0.006, 0.03)] * len(ring)), BodyPart.TRUNK, self._trim())
        if not (self.is_mascot or self.is_robot) and chance(0.25):
            radius, ends = skeleton.head_radius, between(-0.03, 0.2) * 1j + between(-0.04, 0.04)
            self._add(tube([self.joints[0], ends], [radius * 1.05, radius * between(0.6, 1.4)]), BodyPart.HEAD, HAIR)

    def _limb(
        self, dice: Dice, joints: np.ndarray, radii: list[float], part: BodyPart, cloth: int, cover: float
    ) -> None:
        """Two bones with three radii, of which the share `cover` is clothed."""
        between = dice.between
        bulge, bagginess = between(1, 1.2), 1 + 0.6 * between(0, 1) ** 2
        flare = between(1.3, 2.4) if dice.chance(0.1) else between(0.9, 1.15)
        for bone in (0, 1):
            (start, end), (first, last) = joints[bone : bone + 2], radii[bone : bone + 2]
            path = [start, start + 0.4 * (end - start), end]
            self._add(tube(path, [first, bulge * (0.6 * first + 0.4 * last), last]), part, SKIN)
            if self.is_robot:
                self._add(oval(start, first * 1.15, first * 1.15), part, DARK)
        for bone in (1, 0):
            share = min(2 * cover - bone, 1)
            if share <= 0:
                continue
            (start, end), (first, last) = joints[bone : bone + 2], radii[bone : bone + 2]
            hem, is_last = start + share * (end - start), 2 * cover <= bone + 1
            start_radius = first * (bagginess if bone else (1 + bagginess) / 2)
            hem_radius = (first + share * (last - first)) * bagginess * (flare if is_last else 1)
            middle_radius = bulge * (start_radius + hem_radius) / 2
            self._add(oval(start, start_radius, start_radius), part, cloth)
            sleeve = tube([start, (start + hem) / 2, hem], [start_radius, middle_radius, hem_radius], not is_last)
            self._add(sleeve, part, cloth)
        for _ in range(dice.count(0, 4 if self.is_robot else 2)):  # cuffs, bands and pads
            bone = dice.count(0, 1)
            step = joints[bone + 1] - joints[bone]
            start = joints[bone] + step * (0.85 if dice.chance(0.4) else between(0, 0.9))
            band = tube([start, start + step * between(0.05, 0.4)], [radii[bone] * 2] * 2, round_ends=False)
            self._add(band, part, TRIMS[dice.count(0, 3)], is_decal=True)

    def _arm(self, dice: Dice, side: int) -> None:
        """One arm. Both are drawn with the same `dice`, so that they match."""
        between, chance = dice.between, dice.chance
        joints, part = self.joints[[[2, 3, 4], [5, 6, 7]][side]], (BodyPart.RIGHT_ARM, BodyPart.LEFT_ARM)[side]
        radius, taper = self.arm_radius, between(0.5, 0.75) if self.skeleton.kind == "adult" else between(0.65, 1.15)
        hand = max(radius * taper * between(0.9, 1.4), between(0.012, 0.03 + 0.025 * self.skeleton.chubbiness))
        along = unit(joints[2] - joints[1]) * np.exp(1j * self.dice.between(-0.4, 0.4))
        palm, material = joints[2] + along * hand * between(0.3, 1.5), SKIN if chance(0.8) else TRIMS[0]
        from_hips = joints[2] - self.hips
        is_pocketed = abs(from_hips.real) < self.skeleton.half_width and abs(from_hips.imag) < 0.08 and chance(0.3)
        if is_pocketed:  # or behind the back
            joints[2] -= (joints[2] - joints[1]) * between(0.3, 0.6)
        fingers, spread, length = dice.count(3, 5) * chance(0.6), between(0.2, 1.3), hand * between(1.4, 2.4)
        for angle in np.linspace(-spread, spread, 0 if is_pocketed else fingers):
            self._add(tube([palm, palm + length * along * np.exp(1j * angle)], [hand * 0.28] * 2), part, material)
        cover = (0, between(0.15, 0.5), between(0.7, 1), 1)[dice.count(0, 3)]
        self._limb(dice, joints, [radius, radius * (1 + taper) / 2, radius * taper], part, SLEEVE, cover)
        if is_pocketed:
            pocket = tube([joints[2], joints[2] + along * radius * 1.5], [radius * 1.2] * 2, round_ends=False)
            self._add(pocket, BodyPart.TRUNK, TOP if chance(0.5) else BOTTOM)
            return
        self._add(tube([joints[2] + along * hand / 2, palm], [hand * 0.85, hand]), part, material)
        if chance(0.08):  # a shoulder pad or a puffed sleeve
            self._add(oval(joints[0], radius * between(1.2, 1.8), radius * between(1.1, 1.6)), part, SLEEVE)
        if self.dice.chance(0.05):  # something in the hand
            reach = self.dice.between(0.05, 0.35) * down(self.dice.between(-3.2, 3.2))
            radii = [0.008, self.dice.between(0.005, 0.05)]
            self._add(tube([palm - 0.2 * reach, palm + reach], radii), part, self._trim())

    def _leg(self, dice: Dice, side: int) -> None:
        """One leg. Both are drawn with the same `dice`, so that they match."""
        between, chance = dice.between, dice.chance
        joints, part = self.joints[[[8, 9, 10], [11, 12, 13]][side]], (BodyPart.RIGHT_LEG, BodyPart.LEFT_LEG)[side]
        radius, taper = self.leg_radius, between(0.35, 0.55) if self.skeleton.kind == "adult" else between(0.5, 1.05)
        cover = (0, between(0.15, 0.55), between(0.85, 1), 1)[dice.count(0, 3)]
        self._limb(dice, joints, [radius, radius * (0.4 + 0.6 * taper), radius * taper], part, BOTTOM, cover)
        foot = max(radius * taper * between(0.9, 1.3), between(0.01, 0.035))
        outwards = (2 * side - 1) * between(-0.01, 0.06) * (2 if self.is_mascot else 1) + 0.08 * self.skeleton.turn
        toe, material = joints[2] + complex(outwards, between(0.005, 0.06)), SHOE if chance(0.75) else SKIN
        if chance(0.2):  # a boot
            shaft = joints[2] + (joints[1] - joints[2]) * between(0.3, 0.95)
            self._add(tube([shaft, joints[2]], [radius * between(0.7, 1), foot], round_ends=False), part, material)
        if chance(0.92):
            self._add(tube([joints[2] + 0.01j, toe], [foot, foot * between(0.7, 1.25)]), part, material)

    def _skirt(self, reaches_floor: bool) -> None:
        """A skirt, a gown, a coat's tails, or a base that stands in for legs."""
        between, chance = self.dice.between, self.dice.chance
        drop = self.joints[[10, 13]].mean() - self.hips
        length = between(1, 1.15) if reaches_floor or chance(0.15) else between(0.15, 0.98)
        waist, hem = self.hips * between(0.55, 0.9), self.hips + length * drop + between(-0.03, 0.03)
        top = self.skeleton.half_width * between(0.65, 1)
        legs = np.ptp(self.joints[[9, 10, 12, 13]].real) / 2 * min(length + 0.3, 1) + self.leg_radius
        bottom = max(legs, top * between(1, 1.6 + 1.8 * length * chance(0.6)))
        middle = top + (bottom - top) * between(0.3, 0.9)
        across = np.linspace(1, -1, self.dice.count(5, 12))
        ripples = self.dice.rng.normal(0, between(0, 0.015), len(across))
        edge = hem + bottom * across + 1j * (between(0, 0.06) * (0.5 - across**2) + ripples)
        knees, material = (waist + hem) / 2, TOP if chance(0.55) else self._trim()
        self._add(np.array([waist + top, knees + middle, *edge, knees - middle, waist - top]), BodyPart.TRUNK, material)
        for _ in range(self.dice.count(0, 6)):  # pleats and panels
            place, width = between(-1, 1), between(0.002, 0.03) * between(0, 1)
            pleat = tube([waist + place * top, hem + place * bottom + 0.05j], [width / 2, width * 1.5], False)
            self._add(pleat, BodyPart.TRUNK, self._trim(), is_decal=True)
        for _ in range(self.dice.count(-1, 2 + 2 * self.is_robot)):
            band = oval(hem + (waist - hem) * between(0, 1) ** 2, 2 * bottom, between(0.01, 0.07), 0.2)
            self._add(band, BodyPart.TRUNK, self._trim(), is_decal=True)

    def _trunk(self) -> None:
        between, chance, skeleton = self.dice.between, self.dice.chance, self.skeleton
        hips, chest = self.hips, skeleton.half_width * between(0.8, 1.02)
        right = -1j * unit(hips)
        pelvis = max(abs(self.joints[11] - hips) + self.leg_radius * between(0.8, 1.05), chest * 0.7)
        waist = (chest + pelvis) / 2 * (between(0.65, 1.05) + 0.25 * skeleton.chubbiness * between(0, 1))
        seat = [hips * 0.7 + waist * right, hips * 0.95 + pelvis * right, hips * between(1.1, 1.25)]
        seat += [hips * 0.95 - pelvis * right, hips * 0.7 - waist * right]
        if not any(shape.part == BodyPart.TRUNK and shape.is_decal for shape in self.shapes):
            self._add(np.array(seat), BodyPart.TRUNK, BOTTOM)
        throat = skeleton.head_radius * between(0.2, 0.65)
        self._add(tube([0j, self.joints[0]], [throat * 1.1, throat]), BodyPart.TRUNK, SKIN)
        hem = between(0.7, 1.2)
        if skeleton.kind != "adult" and chance(0.4):
            body = oval(0, max(chest, waist), 0.18, between(0.3, 1)) * right + hips * 0.48
        else:
            heights = np.array([between(-0.2, -0.1), -0.07, 0.25, 0.62, hem])
            widths = np.array([throat, skeleton.half_width, chest, waist, pelvis * 1.05 if hem > 0.85 else waist])
            body = np.concatenate([heights * hips + widths * right, (heights * hips - widths * right)[::-1]])
        self._add(body, BodyPart.TRUNK, TOP)
        if chance(0.15):  # a hood, a scarf or a collar
            collar = oval(self.joints[0] * between(0.2, 0.5), chest * between(0.5, 1.1), between(0.02, 0.06))
            self._add(collar, BodyPart.TRUNK, TOP if chance(0.6) else self._trim())
        self._decorate(hips / 2, chest, 0.16)

    def _decorate(self, centre: complex, half_width: float, half_height: float) -> None:
        """Straps, belts, an open jacket, a neckline, pockets and buttons."""
        between, chance = self.dice.between, self.dice.chance

        def decal(outline: np.ndarray, material: int) -> None:
            self._add(outline, BodyPart.TRUNK, material, is_decal=True)

        top, bottom = centre - 1.3j * half_height, centre + 1j * half_height * between(0.3, 1.1)
        if chance(0.35):
            widths = [half_width * between(0.03, 0.6), half_width * between(0.03, 0.7)]
            decal(tube([top, bottom], widths, round_ends=False), self._trim())
        if chance(0.4):
            decal(oval(top, half_width * between(0.3, 1.3), half_height * between(0.3, 0.9), between(0.8, 1.8)), SKIN)
        if chance(0.35):
            belt = centre + 1j * half_height * between(0.1, 0.9)
            decal(oval(belt, half_width * 1.3, half_height * between(0.04, 0.2), 0.2), self._trim())
        for _ in range(self.dice.count(0, 6)):
            place = centre + complex(half_width * between(-0.9, 0.9), half_height * between(-1, 1))
            size = half_width * between(0.05, 0.35)
            if chance(0.3):
                decal(tube([place, place + 4 * size * down(between(-1.5, 1.5))], [size / 5] * 2), self._trim())
            else:
                decal(oval(place, size, size * between(0.6, 1.4), between(0.2, 1.5)), self._trim())

    def _mascot(self) -> None:
        between, chance, skeleton = self.dice.between, self.dice.chance, self.skeleton
        top = self.joints[0].imag - skeleton.half_width * between(0.5, 1.7)
        bottom = self.hips.imag + between(0, 0.06)
        centre, half_height = complex(self.hips.real / 2, (top + bottom) / 2), (bottom - top) / 2
        body = oval(0, 1, half_height, between(0.2, 1.1))
        body = body.real * (1 + between(-0.5, 0.25) * body.imag / half_height) + 1j * body.imag
        at_shoulders = np.abs(body.real[np.abs(body.imag + centre.imag).argsort()[:2]]).max()
        body = centre + body.real / max(at_shoulders, 0.6) * skeleton.half_width * between(1, 1.15) + 1j * body.imag
        self._sprouts(complex(centre.real, top + 0.05), skeleton.half_width, BodyPart.TRUNK, self.dice.count(0, 4))
        self._add(body, BodyPart.TRUNK, SKIN if chance(0.5) else TOP)
        if chance(0.35):  # a jacket
            hem = between(0.07, 0.16)
            for side in (-1, 1):
                panel = oval(side * skeleton.half_width + 1j * (hem - 0.04), skeleton.half_width * 0.55, hem, 0.4)
                self._add(panel, BodyPart.TRUNK, SLEEVE, is_decal=True)
        if chance(0.5):
            self._decorate(centre, skeleton.half_width, half_height)
        self._face(skeleton.head_radius * between(0.7, 1.2), BodyPart.TRUNK)

    def _sprouts(self, root: complex, size: float, part: BodyPart, count: int) -> None:
        """Leaves, straws, feathers or antennae."""
        between, material = self.dice.between, self._trim()
        for _ in range(count):
            reach = -size * between(0.6, 2) * down(between(-0.9, 0.9))
            start, width = root + size * between(-0.4, 0.4), size * between(0.04, 0.3)
            path = [start, start + 0.65 * reach, start + reach * np.exp(1j * between(-0.3, 0.3))]
            self._add(tube(path, [size * 0.06, width, width * between(0.3, 1)]), part, material)

    def _head(self) -> None:
        between, chance, skeleton = self.dice.between, self.dice.chance, self.skeleton
        radius, is_adult = skeleton.head_radius, skeleton.kind == "adult"
        centre = self.joints[0] - radius * complex(0.4 * skeleton.turn, between(0, 0.35))
        half_width = radius * (between(0.7, 0.9) if is_adult else between(0.85, 1.25 + 0.25 * self.is_robot))
        if chance(0.06 if is_adult else 0.45):  # ears, horns or pigtails
            angle, length, width = between(0.15, 1.5), between(0.9, 1.4), between(0.15, 0.42)
            if chance(0.45):
                angle, length, width = angle * between(0.3, 1), between(1.6, 3.6), between(0.2, 0.55)
            curl, point, material = between(0, 0.5) * angle, between(0.1, 1), SKIN if chance(0.6) else HAIR
            for side in (-1, 1):
                middle = centre - radius * max(1, 0.7 * length) * down(side * angle)
                tip = centre - radius * (length + 0.1) * down(side * (angle + curl))
                radii = [radius * width * 0.5, radius * width, radius * width * point]
                self._add(tube([centre, middle, tip], radii), BodyPart.HEAD, material)
        if chance(0.12):
            self._sprouts(centre - 0.7j * radius, radius, BodyPart.HEAD, self.dice.count(1, 3))
        if chance(0.12):  # spiky hair
            tips = -radius * np.array([between(1.3, 2.6) * down(angle) for angle in np.linspace(-1.7, 1.7, 7)])
            for tip in tips:
                self._add(tube([centre, centre + tip], [radius * 0.6, 0]), BodyPart.HEAD, HAIR)
        has_hair = chance(0.85 if is_adult else 0.5)
        if has_hair:
            hair = oval(centre - 1j * radius * between(0, 0.4), half_width * between(1, 1.35), radius * between(1, 1.3))
            self._add(hair, BodyPart.HEAD, HAIR)
        roundness = between(0.2, 0.8) if self.is_robot else between(0.75, 1.1)
        self._add(oval(centre, half_width, radius, roundness), BodyPart.HEAD, SKIN)
        if chance(0.6 if self.is_robot else 0.12):  # a visor, a screen or a hood's opening
            self._add(
                oval(self.joints[0], half_width * 0.78, radius * 0.65, roundness), BodyPart.HEAD, self._trim(), True
            )
        if has_hair:
            fringe = oval(centre + radius * complex(between(-0.4, 0.4), -1), half_width, radius * between(0.3, 0.8))
            self._add(fringe, BodyPart.HEAD, HAIR, is_decal=True)
        if chance(0.93):
            self._face(radius, BodyPart.HEAD)
        if chance(0.12):  # a hat
            brim, crown, material = centre - 0.7j * radius, radius * between(0.4, 1.8), self._trim()
            widths = [half_width, half_width * between(0, 1.2)]
            self._add(tube([brim, brim - 1j * crown], widths, round_ends=False), BodyPart.HEAD, material)
            self._add(oval(brim, half_width * between(1, 2), radius * between(0.1, 0.3)), BodyPart.HEAD, material)
        elif chance(0.08):  # a headdress or curls
            reach = between(1.2, 2.2)
            for _ in range(self.dice.count(8, 30)):
                place, size = centre - radius * between(1, reach) * down(between(-1.5, 1.5)), between(0.15, 0.45)
                self._add(oval(place, radius * size, radius * size), BodyPart.HEAD, self._trim())

    def _face(self, radius: float, part: BodyPart) -> None:
        between, chance, nose = self.dice.between, self.dice.chance, self.joints[0]
        eye = radius * (between(0.05, 0.11) if self.skeleton.kind == "adult" else between(0.06, 0.24))
        place, tallness = radius * complex(between(0.25, 0.55), -between(0.1, 0.35)), between(0.6, 1.3)
        has_whites, has_brows, has_cheeks = chance(0.5), chance(0.5), chance(0.25)
        for offset in (place, -place.conjugate()):
            if has_whites:
                self._add(oval(nose + offset, eye * 1.45, eye * 1.3 * tallness), part, WHITE, is_decal=True)
            self._add(oval(nose + offset, eye, eye * tallness), part, DARK, is_decal=True)
            if has_brows:
                self._add(oval(nose + offset - 2.2j * eye, eye * 1.5, radius * 0.04), part, DARK, is_decal=True)
            if has_cheeks:
                cheek = oval(nose + 1.4 * offset.real + 0.15j * radius, radius * 0.14, radius * 0.11)
                self._add(cheek, part, TRIMS[1], is_decal=True)
        if chance(0.5):
            self._add(oval(nose, radius * between(0.04, 0.14), radius * 0.07), part, DARK, is_decal=True)
        width, smile = radius * between(0.1, 0.45), radius * between(-0.03, 0.2)
        mouth = nose + 1j * radius * between(0.2, 0.45) + np.array([-width, 1j * smile, width])
        radii = [radius * 0.02, radius * between(0.025, 0.12), radius * 0.02]
        self._add(tube(list(mouth), radii), part, DARK if chance(0.6) else TRIMS[1], is_decal=True)
