"""A plain figure with known joints, which stands, sits or turns, and dances for it."""

from dataclasses import dataclass

import cv2
import numpy as np

from codance.media.canvas import Size
from codance.pose.keypoints import CHILDREN, PARENTS, STANDING, Poses

FPS = 16
ARMS, LEGS, FACE = [3, 4, 6, 7], [9, 10, 12, 13], [0, 14, 15, 16, 17]


def as_poses(points, size, fps=FPS):
    """From [T, 18] points as x + iy. Those off the canvas are absent, as they would be for a detector."""
    points = np.atleast_2d(points)
    is_seen = (points.real >= 0) & (points.real <= size.width) & (points.imag >= 0) & (points.imag <= size.height)
    joints = np.stack([points.real, points.imag, is_seen], axis=-1)
    return Poses(joints[:, None].astype(np.float32), size, (0,), fps)


@dataclass(frozen=True)
class Mannequin:
    height: float
    feet: complex
    legs: float = 1
    arms: float = 1
    head: float = 1
    facing: float = 1  # how much of the shoulders' width shows
    thighs: float = 1  # how much of their length shows

    def upright(self):
        """The joints [18] as they are with nothing foreshortened, from the feet."""
        joints = STANDING.copy()
        joints[FACE] *= self.head
        joints[ARMS] = joints[[2, 2, 5, 5]] + (joints[ARMS] - joints[[2, 2, 5, 5]]) * self.arms
        joints[ARMS] += np.array([-0.025, -0.045, 0.025, 0.045])
        joints[LEGS] = joints[LEGS].real + 1j * (0.31 + (joints[LEGS].imag - 0.31) * self.legs)
        return (joints - 1j * joints[10].imag) * self.height

    def joints(self):
        joints = self.upright()
        drop = (1 - self.thighs) * (joints[9] - joints[8]).imag
        joints[np.setdiff1d(range(18), LEGS)] += 1j * drop
        joints[LEGS] += 0.2 * drop * np.array([-1, -1, 1, 1])
        return self.feet + joints.real * self.facing + 1j * joints.imag

    def mask(self, size):
        mask, joints = np.zeros(size, np.uint8), self.joints()

        def pixel(point):
            return round(point.real), round(point.imag)

        for chain, width in (([2, 3, 4], 0.055), ([5, 6, 7], 0.055), ([8, 9, 10], 0.075), ([11, 12, 13], 0.075)):
            cv2.polylines(mask, [np.array([pixel(p) for p in joints[chain]])], False, 1, round(width * self.height))
        cv2.line(mask, pixel(joints[1]), pixel(joints[0]), 1, round(0.05 * self.height))
        reach = self.height * complex(max(0.07, 0.1 * self.facing), 0.025)
        cv2.rectangle(mask, pixel(joints[1] - reach), pixel(joints[[8, 11]].mean() + reach), 1, -1)
        axes = [round(each * self.height * self.head) for each in (0.05, 0.07)]
        cv2.ellipse(mask, pixel(joints[0] - 0.01j * self.height), axes, 0, 0, 360, 1, -1)
        return mask


def dance(seconds=3, path=lambda t: 0 * t, growth=lambda t: 1 + 0 * t, size=Size(900, 1200)):  # noqa: B008
    """A dancer 300 pixels tall who swings both arms up and out. `path` is in body heights, as x + iy."""
    time = np.arange(round(seconds * FPS))[:, None] / FPS
    joints = np.repeat(Mannequin(1, 0).upright()[None], len(time), axis=0)
    swing = np.exp(1j * (0.4 + 1.1 * np.sin(3 * time) ** 2) * np.array([1, 1, -1, -1]))
    joints[:, ARMS] = joints[:, [2, 2, 5, 5]] + (joints[:, ARMS] - joints[:, [2, 2, 5, 5]]) * swing
    return as_poses(300 + 800j + 300 * (joints * growth(time) + path(time)), size)


def lengths(points):
    """Of each limb, as [..., 17]."""
    return np.abs(points[..., CHILDREN] - points[..., PARENTS])
