"""Dances that any body can perform.

Points are complex numbers, x + iy with y pointing down, so one multiplication turns and foreshortens a limb.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from codance.core.errors import CodanceError
from codance.pose.keypoints import LIMBS, Poses

# A person of height 1 who faces us, with the neck at the origin.
STANDING = np.array([
    -0.10j, 0, -0.10, -0.10 + 0.17j, -0.10 + 0.33j, 0.10, 0.10 + 0.17j, 0.10 + 0.33j,
    -0.06 + 0.31j, -0.06 + 0.55j, -0.06 + 0.78j, 0.06 + 0.31j, 0.06 + 0.55j, 0.06 + 0.78j,
    -0.03 - 0.13j, 0.03 - 0.13j, -0.06 - 0.11j, 0.06 - 0.11j,
])  # fmt: skip
PARENTS, CHILDREN = np.array(LIMBS).T
REST_LIMBS = STANDING[CHILDREN] - STANDING[PARENTS]
SHOULDERS, ARMS, TORSO, LEGS, HEAD = [0, 1], [2, 3, 4, 5], [6, 9], [7, 8, 10, 11], [12, 13, 14, 15, 16]


@dataclass(frozen=True)
class Dance:
    neck: np.ndarray  # frame: how far the neck is from where it rests, in body heights
    turns: np.ndarray  # frame x limb: the factor that takes each limb from rest to its pose

    def __len__(self) -> int:
        return len(self.neck)

    def performed_by(self, limbs: np.ndarray) -> np.ndarray:
        """frame x joint, for a body with these limbs at rest."""
        joints = np.repeat(self.neck[:, None], len(STANDING), axis=1)
        for limb, (parent, child) in enumerate(LIMBS):
            joints[:, child] = joints[:, parent] + limbs[limb] * self.turns[:, limb]
        return joints

    @classmethod
    def random(cls, rng: np.random.Generator, frames: int, fps: float) -> Self:
        seconds = np.arange(frames) / fps

        def swing(low: float, high: float) -> np.ndarray:
            hertz, phase = rng.uniform(0.25, 1.1, (2, 1)), rng.random((2, 1))
            wave = np.sin(2 * np.pi * (hertz * seconds + phase)).mean(0)
            return (low + high) / 2 + wave * (high - low) / 2

        angles = np.zeros((frames, len(LIMBS)))
        angles[:, SHOULDERS + TORSO] = swing(-0.25, 0.25)[:, None]
        angles[:, HEAD] = swing(-0.3, 0.3)[:, None]
        for outwards, upper_arm, thigh in ((1, 2, 7), (-1, 4, 10)):
            angles[:, upper_arm] = outwards * swing(-0.6, 2.9)
            angles[:, upper_arm + 1] = angles[:, upper_arm] + swing(-2.0, 2.0)
            angles[:, thigh] = outwards * swing(-0.3, 0.9)
            angles[:, thigh + 1] = angles[:, thigh] - outwards * swing(-0.2, 1.0)
        return cls(swing(-0.12, 0.12) + 1j * swing(-0.03, 0.07), np.exp(1j * angles))

    @classmethod
    def from_poses(cls, poses: Poses) -> Self:
        """The dance of the track seen most. Gaps are bridged, and a limb that never shows stays at rest."""
        track = poses.visible.sum((0, 2)).argmax()
        points = poses.joints[:, track, :, 0] + 1j * poses.joints[:, track, :, 1]
        visible = poses.visible[:, track]
        limbs, seen = points[:, CHILDREN] - points[:, PARENTS], visible[:, CHILDREN] & visible[:, PARENTS]
        torso_lengths = np.abs(limbs[:, TORSO][seen[:, TORSO]])
        if not torso_lengths.any():
            raise CodanceError("the motion never shows a neck together with a hip, so its size is unknown")
        height = np.median(torso_lengths[torso_lengths > 0]) / abs(REST_LIMBS[TORSO[0]])

        def bridged(values: np.ndarray, known: np.ndarray) -> np.ndarray:
            frames = np.arange(len(poses))
            return np.interp(frames, frames[known], values[known]) if known.any() else np.ones(len(poses), complex)

        turns = np.stack(list(map(bridged, (limbs / height / REST_LIMBS).T, seen.T)), axis=1)
        turns[:, HEAD] = turns[:, HEAD[:1]]
        neck = bridged(points[:, 1], visible[:, 1]) / height
        return cls(neck - neck.mean(), turns / np.maximum(1, np.abs(turns) / 1.2))
