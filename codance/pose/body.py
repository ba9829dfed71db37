"""The size, proportions and place of a body, as retargeting needs them.

A *size* is a height in pixels: that of a person of standard proportions who has a part of the measured length. So all
parts of a standard body have the same size, and a toddler's legs have a smaller one than its trunk.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from codance.core.errors import CodanceError
from codance.media.canvas import Size
from codance.pose.keypoints import ANKLES, CHILDREN, HIPS, LIMBS, NECK, PARENTS, STANDING, Poses

# The limbs of each part, as indices into `LIMBS`. The eyes and ears follow the head, but do not measure it.
PART_LIMBS = {"trunk": [6, 9], "shoulders": [0, 1], "arms": [2, 3, 4, 5], "legs": [7, 8, 10, 11], "head": [12]}
PART_OF_LIMB = [next((part for part, own in PART_LIMBS.items() if limb in own), "head") for limb in range(len(LIMBS))]
STANDARD_LENGTHS = np.abs(STANDING[CHILDREN] - STANDING[PARENTS])
# A part that is smaller than this, against the whole body, points at the camera. Children's limbs are not as short.
FORESHORTENED = {"trunk": 0.75, "shoulders": 0.85, "arms": 0.6, "legs": 0.55, "head": 0.7}
MAX_PROPORTION = 1.7
CLIP_QUANTILE = 0.7  # above the median, since foreshortening only ever shortens


@dataclass(frozen=True)
class Body:
    """A subject, in the pixels of some canvas."""

    sizes: dict[str, float]  # of each part in `PART_LIMBS`
    anchors: dict[str, complex]  # those of feet, hips, neck and nose that show, as x + iy
    pose: Poses | None = None  # its one frame of keypoints, if it was measured from them

    @classmethod
    def from_pose(cls, pose: Poses) -> Self:
        """Measure the one track of `pose` in its first frame."""
        pose = pose[:1]
        places = anchor_tracks(pose.points[:, 0], pose.visible[:, 0])
        anchors = {name: complex(place[0]) for name, place in places.items() if np.isfinite(place[0])}
        return cls(measure_parts(limb_sizes(pose)), anchors, pose)

    @classmethod
    def as_drawn(cls, joints: np.ndarray, picture: Size) -> Self:
        """Measure a flat figure, whose limbs are just as long as they look. joints: [14], as x + iy."""
        limbs = slice(len(joints) - 1)
        sizes = np.abs(joints[CHILDREN[limbs]] - joints[PARENTS[limbs]]) / STANDARD_LENGTHS[limbs]
        places = anchor_tracks(joints[None], np.ones((1, len(joints)), bool))
        anchors = {name: complex(place[0]) for name, place in places.items()}
        shown = {name: place for name, place in anchors.items() if place.imag <= picture.height or name == "neck"}
        return cls({part: max(1.0, float(sizes[own].mean())) for part, own in PART_LIMBS.items()}, shown)

    @property
    def height(self) -> float:
        """In pixels, standing upright."""
        return self.sizes["trunk"]

    def moved(self, scale: float, offset: tuple[float, float]) -> Self:
        """The same body after its picture is scaled, and then shifted by (x, y)."""
        return replace(
            self,
            sizes={part: size * scale for part, size in self.sizes.items()},
            anchors={name: place * scale + complex(*offset) for name, place in self.anchors.items()},
            pose=None if self.pose is None else self.pose.moved(scale, offset),
        )


def limb_sizes(track: Poses) -> np.ndarray:
    """The size of each limb of one track in each frame, as [T, 17]. It is 0 where the limb does not show."""
    return np.abs(track.limbs[:, 0]) * track.visible_limbs[:, 0] / STANDARD_LENGTHS


def measure_parts(sizes: np.ndarray) -> dict[str, float]:
    """The true size of each part, from its limbs' apparent `sizes` [T, 17].

    A part's least foreshortened limb speaks for it. One that is hidden or points at the camera takes the body's size.
    """
    seen = {}
    for part, limbs in PART_LIMBS.items():
        longest = sizes[:, limbs].max(axis=1)
        if longest.any():
            seen[part] = float(np.quantile(longest[longest > 0], CLIP_QUANTILE))
    if not seen:
        raise CodanceError("a skeleton shows no limb, so its size is unknown")

    others = [seen[part] for part in ("shoulders", "arms", "legs") if part in seen]
    if "trunk" not in seen:
        whole = max(others or seen.values())
    elif others and seen["trunk"] < FORESHORTENED["trunk"] * np.median(others):
        whole = float(np.median(others))
    else:
        whole = seen["trunk"]
    is_true = {part: seen.get(part, 0) >= FORESHORTENED[part] * whole for part in PART_LIMBS}
    return {part: min(seen[part], MAX_PROPORTION * whole) if is_true[part] else whole for part in PART_LIMBS}


def anchor_tracks(points: np.ndarray, visible: np.ndarray) -> dict[str, np.ndarray]:
    """The places by which a skeleton can be pinned to a subject, from the ground up.

    Args:
        points: [T, J], as x + iy.
        visible: [T, J].

    Returns:
        A [T] array of x + iy for each anchor, which is NaN where it does not show.
    """
    points = np.where(visible, points, complex(np.nan, np.nan))
    hips, ankles = points[:, HIPS].mean(axis=1), points[:, ANKLES]
    feet = ankles.real.mean(axis=1) + 1j * ankles.imag.max(axis=1)  # a body stands on its lower foot
    return {"feet": feet, "hips": hips, "neck": points[:, NECK], "nose": points[:, 0]}


def anchor_path(points: np.ndarray, visible: np.ndarray, name: str, size: np.ndarray) -> np.ndarray:
    """One of the `anchor_tracks`. Where it is hidden, it is put where it usually is beside the nearest that shows.

    size: [T], how large the body looks in each frame.
    """
    tracks = anchor_tracks(points, visible)
    path = tracks.pop(name)
    for other in tracks.values():
        offsets = (path - other) / size
        offsets = offsets[np.isfinite(offsets)]
        if len(offsets):
            usual = complex(np.median(offsets.real), np.median(offsets.imag))
            path = np.where(np.isfinite(path), path, other + usual * size)
    return path
