"""What a drawn dancer looks like, and how it is painted. Points are x + iy, as in `dance.py`."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from codance.data.synthetic.dance import ARMS, LEGS, REST_LIMBS, SHOULDERS, TORSO
from codance.pose.draw import SUBPIXEL_BITS, subpixel_points
from codance.pose.keypoints import HIPS, NECK

COLOURS = {
    "red": (220, 45, 45), "orange": (240, 140, 30), "yellow": (240, 215, 50), "green": (50, 175, 70),
    "cyan": (50, 200, 215), "blue": (50, 85, 220), "purple": (145, 65, 200), "pink": (245, 125, 185),
}  # fmt: skip
SKINS = ((245, 205, 170), (215, 160, 115), (160, 105, 70), (100, 65, 45))
KINDS = {"person": "people", "robot": "robots", "blob": "blobs", "bear": "bears"}  # with their plurals
UNSEEN_KINDS = {"bird": "birds"}  # drawn only on request, and kept out of every shipped model's training

# Indices into `JOINTS`, right before left.
NOSE = 0
EYES, EARS = [14, 15], [16, 17]
ARM_JOINTS = ([2, 3, 4], [5, 6, 7])
LEG_JOINTS = ([8, 9, 10], [11, 12, 13])
TORSO_OUTLINE = [2, 5, 11, 8, 2, 11]  # around the shoulders and hips, and then across

# A line with round ends: its points [N] and width, both in body heights, and its RGB colour [3].
Stroke = tuple[np.ndarray, float, np.ndarray]


@dataclass(frozen=True)
class Figure:
    """The appearance and proportions of one drawn character."""

    kind: str  # one of `KINDS` or `UNSEEN_KINDS`
    colour_name: str  # one of `COLOURS`
    colour: np.ndarray  # [3], RGB from 0 to 255
    skin: np.ndarray  # [3], likewise; only a person shows any
    limbs: np.ndarray  # [17], complex: each limb's vector at rest, in body heights
    girth: float  # the width of a leg, in body heights

    @classmethod
    def random(cls, rng: np.random.Generator, kind: str | None = None) -> Self:
        """Draw a figure of any colour, with slightly varied proportions. By default it is any of `KINDS`."""
        kind = kind or str(rng.choice(list(KINDS)))
        colour_name = str(rng.choice(list(COLOURS)))
        colour = np.clip(COLOURS[colour_name] + rng.uniform(-15, 15, 3), 0, 255)
        limbs = REST_LIMBS.copy()
        for part in (SHOULDERS, ARMS, TORSO, LEGS):
            limbs[part] *= rng.uniform(0.9, 1.05)
        skin = rng.choice(np.array(SKINS))
        return cls(kind, colour_name, colour, skin, limbs, girth=rng.uniform(0.1, 0.13))

    @property
    def names(self) -> tuple[str, str, str]:
        """What a prompt may call the figure: by its colour, by its kind, and by both."""
        return f"{self.colour_name} character", self.kind, f"{self.colour_name} {self.kind}"

    def strokes(self, joints: np.ndarray) -> list[Stroke]:
        """Return the strokes that paint one pose, back to front. joints: [18], complex, in body heights."""
        if self.kind == "bird":
            return self._bird_strokes(joints)
        colour, shade, grey = self.colour, self.colour * 0.6, np.full(3, 150)
        nose, neck, hips = joints[[NOSE]], joints[NECK], joints[HIPS].mean()
        spine = neck + (hips - neck) * np.array([0.25, 0.8])
        if self.kind == "person":
            leg_colour, arm_colour = shade, self.skin
            trunk = [(spine, 0.22, colour), (nose, 0.19, self.skin)]
        elif self.kind == "robot":
            leg_colour = arm_colour = grey
            trunk = [(joints[TORSO_OUTLINE], 0.12, colour), (joints[EARS], 0.15, colour)]
        elif self.kind == "blob":
            leg_colour = arm_colour = shade
            top = nose[0] * 0.3 + neck * 0.7
            trunk = [(np.array([top, spine[1]]), 0.33, colour)]
        else:  # a bear
            leg_colour = arm_colour = colour
            ears = [(nose + 2.9 * (joints[eye] - nose), 0.09, shade) for eye in EYES]
            trunk = [(spine, 0.27, colour), *ears, (nose, 0.22, colour)]
        legs = [(joints[leg], self.girth, leg_colour) for leg in LEG_JOINTS]
        arms = [(joints[arm], self.girth * 0.9, arm_colour) for arm in ARM_JOINTS]
        eyes = [(joints[[eye]], 0.025, np.zeros(3)) for eye in EYES]
        return [*legs, *trunk, *eyes, *arms]

    def _bird_strokes(self, joints: np.ndarray) -> list[Stroke]:
        """A bird has what no other kind has: thin legs with feet, a white belly, a beak, and wings with white tips."""
        orange, white = np.array([250, 150, 20]), np.full(3, 250)
        nose, neck, hips = joints[NOSE], joints[NECK], joints[HIPS].mean()
        strokes: list[Stroke] = []
        for outwards, leg in zip((-1, 1), LEG_JOINTS, strict=True):
            strokes.append((np.append(joints[leg], joints[leg[-1]] + 0.08 * outwards), 0.045, orange))
        strokes.append((neck + (hips - neck) * np.array([0.3, 0.85]), 0.3, self.colour))
        strokes.append((neck + (hips - neck) * np.array([0.5, 0.85]), 0.17, white))
        strokes.append((np.array([nose]), 0.22, self.colour))
        strokes.append((np.array([nose + 0.1 * (neck - nose), nose + 0.35 * (neck - nose)]), 0.055, orange))
        strokes += [(joints[[eye]], 0.025, np.zeros(3)) for eye in EYES]
        for arm in ARM_JOINTS:
            strokes.append((joints[arm[:2]], 0.11, self.colour * 0.6))
            strokes.append((joints[arm[1:]], 0.16, self.colour * 0.6))
            strokes.append((joints[arm[2:]], 0.16, white))
        return strokes


def paint(canvas: np.ndarray, strokes: list[Stroke], origin: complex, height: float, label: int | None = None) -> None:
    """Paint strokes in place, for a figure that stands at `origin` and is `height` tall, both in pixels.

    `canvas` is a uint8 picture [H, W, 3]. With `label` it is a mask [H, W], which gets that value with no antialiasing.
    """
    for points, width, colour in strokes:
        # The last point is repeated, so that a stroke of one point is a dot.
        line = subpixel_points(origin + np.append(points, points[-1]) * height)
        ink = colour.tolist() if label is None else label
        line_type = cv2.LINE_AA if label is None else cv2.LINE_8
        cv2.polylines(canvas, [line], False, ink, max(1, round(width * height)), line_type, SUBPIXEL_BITS)
