"""Dances that any body can perform.

Points are complex numbers, x + iy with y pointing down, so one multiplication turns and foreshortens a limb.
Dancers keep their feet around one spot. A skeleton that stands elsewhere cannot say how far one has strayed from it, so
a video in which they travelled would have no one right answer.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from codance.core.errors import CodanceError
from codance.pose.keypoints import ANKLES, CHILDREN, LIMBS, MIN_CONFIDENCE, PARENTS, STANDING, Poses

REST_LIMBS = STANDING[CHILDREN] - STANDING[PARENTS]  # [17], complex, in body heights

# Indices into `LIMBS`. A forearm comes just after its upper arm, and a shin just after its thigh.
SHOULDERS, TORSO, HEAD = [0, 1], [6, 9], [12, 13, 14, 15, 16]
ARMS = [2, 3, 4, 5]  # the right upper arm and forearm, and then the left
LEGS = [7, 8, 10, 11]  # the right thigh and shin, and then the left
MAX_STRETCH = 1.2  # of a limb in a real dance, relative to its length at rest

# For each action: how far the feet lift, in body heights, and the two angles that each limb swings between, in radians.
ACTIONS: dict[str, tuple[float, dict[int, tuple[float, float]]]] = {
    "waving": (0, {2: (1.9, 2.1), 3: (2.3, 3.5)}),
    "flapping": (0, {2: (0.6, 2.0), 3: (0.3, 2.4), 4: (-0.6, -2.0), 5: (-0.3, -2.4)}),
    "kicking": (0, {10: (0, -1.1), 11: (0.3, -1.3), 2: (0.3, 1.0), 3: (0.3, 1.2)}),
    "jumping": (0.14, {7: (0, 0.35), 8: (0, 0.35), 10: (0, -0.35), 11: (0, -0.35)}),
    "squatting": (0, {7: (0, 0.85), 8: (0, -0.85), 10: (0, -0.85), 11: (0, 0.85)}),
}


@dataclass(frozen=True)
class Dance:
    """A motion of T frames that is independent of the body: each limb's rotation and foreshortening from rest."""

    turns: np.ndarray  # [T, 17], complex: the factor that takes each limb from rest to its pose
    lift: np.ndarray | float = 0  # [T, 1]: how far the feet are off the ground, in body heights
    verb: str = "dancing"  # what a prompt calls it

    def __len__(self) -> int:
        return len(self.turns)

    def performed_by(self, limbs: np.ndarray) -> np.ndarray:
        """Pose a body whose limbs at rest are `limbs` [17].

        Returns its joints [T, 18], complex, in body heights from the spot between its ankles when it stands.
        """
        joints = np.zeros((len(self), len(STANDING)), complex)
        for limb, (parent, child) in enumerate(LIMBS):
            joints[:, child] = joints[:, parent] + limbs[limb] * self.turns[:, limb]
        return joints - joints[:, ANKLES].mean(1, keepdims=True) - 1j * self.lift

    @classmethod
    def random(cls, rng: np.random.Generator, frames: int, fps: float) -> Self:
        """Invent a dance in which every limb swings smoothly, at a pace of its own."""
        seconds = np.arange(frames) / fps

        def swing(low: float, high: float, skew: float = 1) -> np.ndarray:
            """Two sine waves, [T], over a random part of the range. A `skew` above 1 keeps them nearer to `low`."""
            hertz = rng.uniform(0.25, 1.1, (2, 1))
            phase = rng.random((2, 1))
            wave = np.sin(2 * np.pi * (hertz * seconds + phase)).mean(0) / 2 + 0.5  # from 0 to 1
            extent = rng.uniform(0.4, 1)
            start = rng.uniform(0, 1 - extent)
            return low + (high - low) * (start + extent * wave) ** skew

        angles = np.zeros((frames, len(LIMBS)))  # from rest, in radians
        lengths = np.ones((frames, len(LIMBS)))  # relative to rest
        angles[:, SHOULDERS + TORSO] = swing(-0.3, 0.3)[:, None]
        angles[:, HEAD] = swing(-0.4, 0.4)[:, None]
        lengths[:, SHOULDERS] = swing(1.05, 0.5, skew=3)[:, None]
        sway = swing(-0.35, 0.35)
        for outwards, (upper_arm, forearm), (thigh, shin) in ((1, ARMS[:2], LEGS[:2]), (-1, ARMS[2:], LEGS[2:])):
            angles[:, upper_arm] = outwards * swing(-0.5, 3.1, skew=1.4)
            angles[:, forearm] = angles[:, upper_arm] + swing(-2.6, 2.6)
            angles[:, thigh] = outwards * swing(-0.15, 1.0, skew=1.4) + sway
            angles[:, shin] = angles[:, thigh] - outwards * swing(-0.4, 1.1, skew=1.4)
            # A limb that points at the camera looks shorter.
            for limb, shortest in ((upper_arm, 0.5), (forearm, 0.3), (thigh, 0.6), (shin, 0.6)):
                lengths[:, limb] = swing(1.05, shortest, skew=3)
        return cls(lengths * np.exp(1j * angles))

    @classmethod
    def other_action(cls, rng: np.random.Generator, frames: int, fps: float) -> Self:
        """Draw one of `ACTIONS`, at a random pace. A caption alone describes it, so it suits text-to-video clips."""
        name = str(rng.choice(list(ACTIONS)))
        hertz = rng.uniform(0.8, 1.6)
        phase = rng.random()
        beat = np.sin(2 * np.pi * (hertz * np.arange(frames) / fps + phase)) / 2 + 0.5  # [T], from 0 to 1
        lift, swings = ACTIONS[name]
        angles = np.zeros((frames, len(LIMBS)))
        for limb, (start, end) in swings.items():
            angles[:, limb] = start + (end - start) * beat
        return cls(np.exp(1j * angles), lift * beat[:, None], name)

    @classmethod
    def from_poses(cls, poses: Poses) -> Self:
        """Take the dance of the track with the most visible joints.

        Gaps are interpolated, and a limb that never shows stays at rest.
        """
        dancer = poses.track(_most_visible_track(poses))
        limbs, visible = dancer.limbs[:, 0], dancer.visible_limbs[:, 0]  # [T, 17]
        torso_lengths = np.abs(limbs[:, TORSO][visible[:, TORSO]])
        if not torso_lengths.any():
            raise CodanceError("the motion never shows a neck together with a hip, so its size is unknown")
        height = np.median(torso_lengths[torso_lengths > 0]) / abs(REST_LIMBS[TORSO[0]])  # in pixels

        measured = limbs / height / REST_LIMBS
        turns = np.stack([_fill_gaps(measured[:, limb], visible[:, limb]) for limb in range(len(LIMBS))], axis=1)
        turns[:, HEAD] = turns[:, HEAD[:1]]  # the head turns as one
        return cls(turns / np.maximum(1, np.abs(turns) / MAX_STRETCH))


def _most_visible_track(poses: Poses) -> int:
    """The index of the track with the most visible joints, found without building the dense arrays."""
    skeletons = poses.skeletons
    visible_joints = (skeletons.joints[..., 2] >= MIN_CONFIDENCE).sum(1)
    return int(np.bincount(skeletons.tracks, visible_joints, skeletons.track_count).argmax())


def _fill_gaps(turns: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """Interpolate one limb's turns [T] over the frames in which it is not `visible` [T]."""
    if not visible.any():
        return np.ones(len(turns), complex)
    frames = np.arange(len(turns))
    return np.interp(frames, frames[visible], turns[visible])
