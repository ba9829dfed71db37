"""The rigger: a character's joints, true size and body parts, from its picture and its mask.

`train/rigger/` has the small network, and trains it on procedurally drawn figures. It takes every character to face
the camera, so the right arm is the one on the picture's left. Points are complex numbers, x + iy, in pixels.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from typing import Self

import cv2
import numpy as np
import onnxruntime
from PIL import Image

from codance.core.hub import SHIPPED
from codance.media.canvas import Size
from codance.pose.body import PART_LIMBS, Body, anchor_tracks
from codance.pose.keypoints import BODY, LIMBS, MIRRORED, NECK, Poses

WEIGHTS = SHIPPED / "rigger.onnx"
RIG_JOINTS = 14  # OpenPose's, without the eyes and ears
CROP_SIDE = 128  # pixels
CROP_MARGIN = 1.08  # the crop's side over the longer side of the mask's bounding box
MIN_PIECE = 0.03  # of a subject's largest piece: smaller ones do not widen its bounding box
DIMMEST = 0.4  # the mean brightness that a darker subject is raised to
BELOW_MASK = 0.02  # of a body's height: an anchor that is further below its mask is hidden or cut off


class BodyPart(IntEnum):
    """What a pixel of a character belongs to. Skirts, wings and tails are trunk, and hair and hats are head."""

    TRUNK = 1
    HEAD = 2
    RIGHT_ARM = 3
    LEFT_ARM = 4
    RIGHT_LEG = 5
    LEFT_LEG = 6


ARMS, LEGS = (BodyPart.RIGHT_ARM, BodyPart.LEFT_ARM), (BodyPart.RIGHT_LEG, BodyPart.LEFT_LEG)
MIRRORED_PARTS = [0, 1, 3, 2, 5, 4]  # as indices from 0


@dataclass(frozen=True)
class Rig:
    """Where a subject's joints are in its picture, and how large it is."""

    joints: np.ndarray  # [14]; those that are hidden or cut off are estimates
    body: Body

    def pose(self, size: Size) -> Poses:
        """The joints as one frame of keypoints on a picture of `size`. Those outside it are absent."""
        x, y = self.joints.real, self.joints.imag
        is_inside = (x >= 0) & (x <= size.width) & (y >= 0) & (y <= size.height)
        joints = np.zeros((1, 1, BODY, 3), np.float32)
        joints[0, 0, :RIG_JOINTS] = np.stack([x, y, np.ones(RIG_JOINTS)], axis=1) * is_inside[:, None]
        return Poses(joints, size, (0,))

    def corrected(self, pose: Poses) -> Self:
        """The rig of a subject whose `pose` is known. A joint that it lacks keeps its place beside its parent."""
        known, is_known = pose.points[0, 0], pose.visible[0, 0]
        joints = np.where(is_known[:RIG_JOINTS], known[:RIG_JOINTS], self.joints)
        if not is_known[NECK] and is_known[[2, 5]].all():
            joints[NECK] = known[[2, 5]].mean()
        for parent, child in LIMBS[: RIG_JOINTS - 1]:
            if not is_known[child]:
                joints[child] = joints[parent] + self.joints[child] - self.joints[parent]
        return replace(self, joints=joints, body=Body.from_pose(pose))


@dataclass(frozen=True)
class Cutout:
    """One subject as the network sees it: a square around its mask."""

    pixels: np.ndarray  # float32 [6, 128, 128]: its colours, its mask, the other subjects, and outside the picture
    centre: complex
    side: float
    bottom: float  # of its mask

    @classmethod
    def of(cls, picture: np.ndarray, labels: np.ndarray, number: int) -> Self:
        """Crop subject `number` of `labels` [H, W] out of a picture [H, W, 3] of the same size."""
        pieces = cv2.connectedComponentsWithStats((labels == number).astype(np.uint8))[2][1:]
        pieces = pieces[pieces[:, cv2.CC_STAT_AREA] >= MIN_PIECE * pieces[:, cv2.CC_STAT_AREA].max()]
        low, high = pieces[:, :2].min(axis=0), (pieces[:, :2] + pieces[:, 2:4]).max(axis=0)
        centre, side = (low + high) / 2, CROP_MARGIN * float((high - low).max())

        outside, fine_side = 255, 6 * CROP_SIDE
        square = ((fine_side, fine_side), Image.Transform.EXTENT, (*(centre - side / 2), *(centre + side / 2)))
        fine = np.array(Image.fromarray(labels).transform(*square, fillcolor=outside))
        colours = np.array(Image.fromarray(picture).transform(*square)).transpose(2, 0, 1)
        masks = [fine == number, (fine > 0) & (fine != number) & (fine != outside), fine == outside]
        colours = _brightened(colours, masks[0])
        channels = [*(colours * masks[0]), *(mask * np.uint8(255) for mask in masks)]
        pixels = [cv2.resize(each, (CROP_SIDE, CROP_SIDE), interpolation=cv2.INTER_AREA) for each in channels]
        return cls(np.stack(pixels).astype(np.float32) / 255, complex(*centre), side, float(high[1]))

    def rig(self) -> Rig:
        """Find the joints, and measure the body as it would be with nothing hidden or pointing at the camera."""
        found, log_sizes, _ = self._run(np.zeros(RIG_JOINTS, complex))
        found = found[..., 0] + 1j * found[..., 1]
        joints = self.centre + self.side * (found[0] + _mirrored(found[1])) / 2
        joints[NECK] = joints[[2, 5]].mean()
        sizes = dict(zip(PART_LIMBS, (self.side * np.exp(log_sizes.mean(axis=0))).tolist(), strict=True))
        places = anchor_tracks(joints[None], np.ones((1, RIG_JOINTS), bool))
        lowest = self.bottom + BELOW_MASK * sizes["trunk"]
        shown = ["neck", *(name for name in ("hips", "feet") if places[name][0].imag <= lowest)]
        return Rig(joints, Body(sizes, {name: complex(places[name][0]) for name in shown}))

    def parts(self, joints: np.ndarray) -> np.ndarray:
        """Find the body parts that go with `joints` [14], as probabilities over the square: float32 [64, 64, 7].

        The channels are each `BodyPart`, and then whether the body is there, seen or behind an arm.
        """
        logits = self._run((joints - self.centre) / self.side)[2]
        logits = (logits[0] + logits[1, [*MIRRORED_PARTS, -1], :, ::-1]) / 2
        odds = np.exp(logits[:-1] - logits[:-1].max(axis=0))
        return np.dstack([*(odds / odds.sum(axis=0)), (1 + np.tanh(logits[-1] / 2)) / 2])

    def _run(self, joints: np.ndarray) -> list[np.ndarray]:
        """The network's joints, log sizes and parts, for the square and then for its mirror image."""
        given = np.stack([joints, _mirrored(joints)])
        inputs = {
            "crops": np.stack([self.pixels, self.pixels[..., ::-1]]),
            "given_joints": np.stack([given.real, given.imag], axis=-1).astype(np.float32),
        }
        return _network().run(["joints", "log_sizes", "parts"], inputs)


def _brightened(colours: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`colours` [3, H, W], with a gamma that brings out the detail of a dark subject in `mask` [H, W]."""
    brightness = colours[:, mask].mean() / 255 if mask.any() else 0
    if not 0 < brightness < DIMMEST:
        return colours
    gamma = np.log(DIMMEST) / np.log(brightness)
    return (255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8)[colours]


def _mirrored(joints: np.ndarray) -> np.ndarray:
    return -joints[MIRRORED[:RIG_JOINTS]].conj()


@cache
def _network() -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # it is small, and a pool of threads would not survive a data loader's fork
    return onnxruntime.InferenceSession(WEIGHTS, options, providers=["CPUExecutionProvider"])
