"""Dances that any body can perform.

Points are complex numbers, x + iy with y pointing down, so one multiplication turns and foreshortens a limb.
Dancers keep their feet around one spot. A skeleton that stands elsewhere cannot say how far one has strayed from it, so
a video in which they travelled would have no one right answer.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from codance.core.errors import CodanceError
from codance.pose.keypoints import ANKLES, CHILDREN, LIMBS, PARENTS, STANDING, Poses

REST_LIMBS = STANDING[CHILDREN] - STANDING[PARENTS]
SHOULDERS, ARMS, TORSO, LEGS, HEAD = [0, 1], [2, 3, 4, 5], [6, 9], [7, 8, 10, 11], [12, 13, 14, 15, 16]
# How far the feet lift, and the angles that limbs swing between.
ACTIONS: dict[str, tuple[float, dict[int, tuple[float, float]]]] = {
    "waving": (0, {2: (1.9, 2.1), 3: (2.3, 3.5)}),
    "flapping": (0, {2: (0.6, 2.0), 3: (0.3, 2.4), 4: (-0.6, -2.0), 5: (-0.3, -2.4)}),
    "kicking": (0, {10: (0, -1.1), 11: (0.3, -1.3), 2: (0.3, 1.0), 3: (0.3, 1.2)}),
    "jumping": (0.14, {7: (0, 0.35), 8: (0, 0.35), 10: (0, -0.35), 11: (0, -0.35)}),
    "squatting": (0, {7: (0, 0.85), 8: (0, -0.85), 10: (0, -0.85), 11: (0, 0.85)}),
}


@dataclass(frozen=True)
class Dance:
    turns: np.ndarray  # frame x limb: the factor that takes each limb from rest to its pose
    lift: np.ndarray | float = 0  # frame x 1: of the feet, in body heights
    verb: str = "dancing"

    def __len__(self) -> int:
        return len(self.turns)

    def performed_by(self, limbs: np.ndarray) -> np.ndarray:
        """frame x joint, from the spot between the ankles, for a body with these limbs at rest."""
        joints = np.zeros((len(self), len(STANDING)), complex)
        for limb, (parent, child) in enumerate(LIMBS):
            joints[:, child] = joints[:, parent] + limbs[limb] * self.turns[:, limb]
        return joints - joints[:, ANKLES].mean(1, keepdims=True) - 1j * self.lift

    @classmethod
    def random(cls, rng: np.random.Generator, frames: int, fps: float) -> Self:
        seconds = np.arange(frames) / fps

        def swing(low: float, high: float, skew: float = 1) -> np.ndarray:
            """Smooth, over a random part of the range. A skew above 1 keeps it nearer to `low`."""
            hertz, phase = rng.uniform(0.25, 1.1, (2, 1)), rng.random((2, 1))
            wave = np.sin(2 * np.pi * (hertz * seconds + phase)).mean(0) / 2 + 0.5
            reach = rng.uniform(0.4, 1)
            return low + (high - low) * (rng.uniform(0, 1 - reach) + reach * wave) ** skew

        angles, lengths = np.zeros((frames, len(LIMBS))), np.ones((frames, len(LIMBS)))
        angles[:, SHOULDERS + TORSO] = swing(-0.3, 0.3)[:, None]
        angles[:, HEAD] = swing(-0.4, 0.4)[:, None]
        lengths[:, SHOULDERS] = swing(1.05, 0.5, skew=3)[:, None]
        weight_shift = swing(-0.35, 0.35)
        for outwards, upper_arm, thigh in ((1, 2, 7), (-1, 4, 10)):
            angles[:, upper_arm] = outwards * swing(-0.5, 3.1, skew=1.4)
            angles[:, upper_arm + 1] = angles[:, upper_arm] + swing(-2.6, 2.6)
            angles[:, thigh] = outwards * swing(-0.15, 1.0, skew=1.4) + weight_shift
            angles[:, thigh + 1] = angles[:, thigh] - outwards * swing(-0.4, 1.1, skew=1.4)
            # A limb that points at the camera looks shorter.
            for limb, shortest in ((upper_arm, 0.5), (upper_arm + 1, 0.3), (thigh, 0.6), (thigh + 1, 0.6)):
                lengths[:, limb] = swing(1.05, shortest, skew=3)
        return cls(lengths * np.exp(1j * angles))

    @classmethod
    def other_action(cls, rng: np.random.Generator, frames: int, fps: float) -> Self:
        """One that a caption alone describes, for the text-to-video mix."""
        name = str(rng.choice(list(ACTIONS)))
        beat = np.sin(2 * np.pi * (rng.uniform(0.8, 1.6) * np.arange(frames) / fps + rng.random())) / 2 + 0.5
        lift, swings = ACTIONS[name]
        angles = np.zeros((frames, len(LIMBS)))
        for limb, (start, end) in swings.items():
            angles[:, limb] = start + (end - start) * beat
        return cls(np.exp(1j * angles), lift * beat[:, None], name)

    @classmethod
    def from_poses(cls, poses: Poses) -> Self:
        """The dance of the track seen most. Gaps are bridged, and a limb that never shows stays at rest."""
        track = poses.visible.sum((0, 2)).argmax()
        limbs, seen = poses.limbs[:, track], poses.visible_limbs[:, track]
        torso_lengths = np.abs(limbs[:, TORSO][seen[:, TORSO]])
        if not torso_lengths.any():
            raise CodanceError("the motion never shows a neck together with a hip, so its size is unknown")
        height = np.median(torso_lengths[torso_lengths > 0]) / abs(REST_LIMBS[TORSO[0]])

        def bridged(values: np.ndarray, known: np.ndarray) -> np.ndarray:
            frames = np.arange(len(poses))
            return np.interp(frames, frames[known], values[known]) if known.any() else np.ones(len(poses), complex)

        turns = np.stack(list(map(bridged, (limbs / height / REST_LIMBS).T, seen.T)), axis=1)
        turns[:, HEAD] = turns[:, HEAD[:1]]
        return cls(turns / np.maximum(1, np.abs(turns) / 1.2))
