"""What a drawn dancer looks like."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from codance.data.synthetic.dance import ARMS, LEGS, REST_LIMBS, SHOULDERS, TORSO
from codance.pose.draw import SUBPIXEL_BITS, subpixel_points
from codance.pose.keypoints import HIPS

COLOURS = {
    "red": (220, 45, 45), "orange": (240, 140, 30), "yellow": (240, 215, 50), "green": (50, 175, 70),
    "cyan": (50, 200, 215), "blue": (50, 85, 220), "purple": (145, 65, 200), "pink": (245, 125, 185),
}  # fmt: skip
SKINS = ((245, 205, 170), (215, 160, 115), (160, 105, 70), (100, 65, 45))
KINDS = {"person": "people", "robot": "robots", "blob": "blobs", "bear": "bears"}

# A line with round ends: its points, its width in body heights, and its colour.
Stroke = tuple[np.ndarray, float, np.ndarray]


@dataclass(frozen=True)
class Figure:
    kind: str
    colour_name: str
    colour: np.ndarray
    skin: np.ndarray
    limbs: np.ndarray
    girth: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        kind, colour_name = str(rng.choice(list(KINDS))), str(rng.choice(list(COLOURS)))
        colour = np.clip(COLOURS[colour_name] + rng.uniform(-15, 15, 3), 0, 255)
        limbs = REST_LIMBS.copy()
        for part in (SHOULDERS, ARMS, TORSO, LEGS):
            limbs[part] *= rng.uniform(0.9, 1.05)
        return cls(kind, colour_name, colour, rng.choice(np.array(SKINS)), limbs, rng.uniform(0.1, 0.13))

    @property
    def names(self) -> tuple[str, str, str]:
        return f"{self.colour_name} character", self.kind, f"{self.colour_name} {self.kind}"

    def strokes(self, joints: np.ndarray) -> list[Stroke]:
        """Back to front, for one frame's joints in body heights."""
        colour, shade, grey = self.colour, self.colour * 0.6, np.full(3, 150)
        nose, neck, hips = joints[[0]], joints[1], joints[HIPS].mean()
        spine = neck + (hips - neck) * np.array([0.25, 0.8])
        if self.kind == "person":
            limb_colours, trunk = (shade, self.skin), [(spine, 0.22, colour), (nose, 0.19, self.skin)]
        elif self.kind == "robot":
            limb_colours, trunk = (grey, grey), [(joints[[2, 5, 11, 8, 2, 11]], 0.12, colour)]
            trunk.append((joints[[16, 17]], 0.15, colour))
        elif self.kind == "blob":
            limb_colours, trunk = (shade, shade), [(np.array([nose[0] * 0.3 + neck * 0.7, spine[1]]), 0.33, colour)]
        else:
            ears = [(nose + 2.9 * (joints[eye] - nose), 0.09, shade) for eye in (14, 15)]
            limb_colours, trunk = (colour, colour), [(spine, 0.27, colour), *ears, (nose, 0.22, colour)]
        legs = [(joints[leg], self.girth, limb_colours[0]) for leg in ([8, 9, 10], [11, 12, 13])]
        arms = [(joints[arm], self.girth * 0.9, limb_colours[1]) for arm in ([2, 3, 4], [5, 6, 7])]
        eyes = [(joints[[eye]], 0.025, np.zeros(3)) for eye in (14, 15)]
        return [*legs, *trunk, *eyes, *arms]


def paint(canvas: np.ndarray, strokes: list[Stroke], origin: complex, height: float, label: int | None = None) -> None:
    """Paint on a picture, or with `label` on a mask."""
    for points, width, colour in strokes:
        line = subpixel_points(origin + np.append(points, points[-1]) * height)
        ink, edge = (colour.tolist(), cv2.LINE_AA) if label is None else (label, cv2.LINE_8)
        cv2.polylines(canvas, [line], False, ink, max(1, round(width * height)), edge, SUBPIXEL_BITS)
