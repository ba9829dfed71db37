"""Puppets on their picture: from subjects, their joints and their tracks to frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from codance.media.canvas import Size
from codance.puppet.armature import Armature
from codance.puppet.dancer import Dancer
from codance.puppet.fill import fill
from codance.puppet.geometry import grown
from codance.puppet.layers import peel
from codance.puppet.matting import fringe
from codance.puppet.mesh import Mesh
from codance.puppet.parts import Parts, facing_us
from codance.puppet.posing import Animation, pose
from codance.puppet.room import Room
from codance.puppet.skinning import Skin, lower_share

BODY_CELLS = 36  # of its mesh, along a subject's longer side
LIMB_CELL = 0.6  # of a limb's radius
FRAMES_AT_ONCE = 16  # that are skinned together


@dataclass(frozen=True)
class Puppet:
    """One subject, cut into parts and posed for every frame."""

    parts: Parts
    armature: Armature
    animation: Animation

    @classmethod
    def of(
        cls, picture: np.ndarray, labels: np.ndarray, number: int, joints: np.ndarray, dancer: Dancer, as_given: bool
    ) -> Self:
        """Make subject `number` of `labels` [H, W], whose `joints` [14] are x + iy, follow `dancer`. See `pose`."""
        joints = facing_us(joints)
        parts = Parts.cut(picture, labels, number, joints)
        armature = Armature.of(parts, joints)
        room = Room.around(parts, Size.of(picture))
        return cls(parts, armature, pose(armature, dancer, room, as_given))

    @property
    def joints(self) -> np.ndarray:
        """Where its joints are drawn, as x + iy in the picture: [T, 14]."""
        return self.animation.joints(self.armature) + self.parts.window.corner

    @property
    def floor(self) -> float:
        """The height in the picture at which it stands. Of two subjects, the one that stands lower is in front."""
        return max(limb.joints[2].imag for limb in self.armature.limbs[2:]) + self.parts.window.top

    def meshes(self, background: np.ndarray) -> list[tuple[Mesh, Skin]]:
        """Its layers from back to front, lifted off the `background` that is filled in behind it."""
        parts, armature = self.parts, self.armature
        body_cell = max(3, round(parts.size / BODY_CELLS))
        meshes = []
        for colours, alpha, limb in peel(parts.window.of(background), parts, armature):
            if limb is None:
                if mesh := Mesh.over(colours, alpha, body_cell):
                    meshes.append((mesh, Skin.of_body(armature, parts, mesh.points)))
                continue
            # A limb's two halves are drawn one after the other, so that either may fold over the other.
            cell = int(np.clip(LIMB_CELL * limb.radius, max(3, body_cell / 2), body_cell))
            rows, columns = np.nonzero(alpha)
            lower = np.ones_like(alpha)
            lower[rows, columns] = lower_share(limb, columns + 0.5 + 1j * (rows + 0.5))
            for bone, opacity in enumerate((grown(lower < 0.62, 2), ((lower - 0.38) / 0.24).clip(0, 1))):
                if mesh := Mesh.over(colours, alpha * opacity, cell):
                    meshes.append((mesh, Skin.of_limb(armature, parts, limb, bone, mesh.points)))
        return meshes


def empty_stage(picture: np.ndarray, puppets: Sequence[Puppet], is_real: np.ndarray | None = None) -> np.ndarray:
    """The picture [H, W, 3] with the puppets painted out.

    `is_real` [H, W] marks a rectangle of it, beyond which it only repeats that rectangle's edges. So does the result.
    """
    hole = np.zeros(picture.shape[:2], bool)
    for puppet in puppets:
        puppet.parts.window.mark(hole, grown(puppet.parts.labels > 0, fringe(puppet.parts.size)))
    left, top, width, height = cv2.boundingRect((np.ones_like(hole) if is_real is None else is_real).view(np.uint8))
    real = np.s_[top : top + height, left : left + width]
    # A mask misses wisps of hair and the glow of an edge, and the fill must not repeat those.
    source = ~grown(hole[real], max(fringe(puppet.parts.size) for puppet in puppets))
    margins = ((top, len(picture) - top - height), (left, picture.shape[1] - left - width), (0, 0))
    return np.pad(fill(picture[real], hole[real], source), margins, "edge")


def draw_frames(background: np.ndarray, puppets: Sequence[Puppet]) -> Iterator[np.ndarray]:
    """Yield each frame of the puppets on their `background`. All are uint8 [H, W, 3]."""
    puppets = sorted(puppets, key=lambda puppet: puppet.floor)
    layers = [(puppet, *layer) for puppet in puppets for layer in puppet.meshes(background)]
    backdrop = cv2.cvtColor(background, cv2.COLOR_RGB2RGBA)
    for start in range(0, len(puppets[0].animation), FRAMES_AT_ONCE):
        frames = slice(start, start + FRAMES_AT_ONCE)
        posed = [skin.posed(puppet.animation[frames]) + puppet.parts.window.corner for puppet, _, skin in layers]
        for points in zip(*posed, strict=True):
            frame = backdrop.copy()
            for (_, mesh, _), own in zip(layers, points, strict=True):
                mesh.draw(frame, own)
            yield cv2.cvtColor(frame, cv2.COLOR_RGBA2RGB)
