"""Pose Unbind and Feature Unbind, which teach that where a skeleton stands says nothing of who dances."""

import numpy as np
import torch
from torch import Tensor, nn

from codance.model.config import UnbindConfig
from codance.pose.keypoints import Poses

# Where a clip's pose features go, as (down, right) in latent cells: first the features themselves, then each copy.
Shifts = list[tuple[int, int]]
IN_PLACE: Shifts = [(0, 0)]


class PoseUnbind(nn.Module):
    """Makes both of a clip's draws: it moves the skeleton, and says where `unbind_features` is to put its features."""

    def __init__(self, config: UnbindConfig, cell: int) -> None:
        super().__init__()
        self.config, self.cell = config, cell

    def forward(self, poses: Poses, rng: np.random.Generator | None) -> tuple[Poses, Shifts]:
        if not (self.training and (self.config.pose or self.config.features) and poses.visible.any()):
            return poses, IN_PLACE
        assert rng is not None, "training draws from the sample's own generator"
        is_group = poses.head_count > 1
        # Among different dances, only its place says whose a skeleton is.
        if rng.random() >= self.config.probability or (is_group and not poses.in_unison):
            return poses, IN_PLACE
        if is_group and rng.random() < self.config.one_for_all:
            shown = poses.visible.sum((0, 2))
            poses = poses.track(int(rng.choice(np.flatnonzero(shown == shown.max()))))
        if self.config.pose:
            poses = misplace(poses, rng, self.config.min_scale, self.config.max_scale)
        return poses, self._draw_shifts(poses, rng) if self.config.features else IN_PLACE

    def _draw_shifts(self, poses: Poses, rng: np.random.Generator) -> Shifts:
        low, high = poses.bounds()
        room_before, room_after = (np.maximum(room // self.cell, 0) for room in (low, poses.size[::-1] - high))
        count = 1 + rng.integers(self.config.max_copies + 1)
        return [(int(y), int(x)) for x, y in rng.integers(-room_before, room_after + 1, (count, 2))]


def misplace(poses: Poses, rng: np.random.Generator, min_scale: float, max_scale: float) -> Poses:
    """At a random place and scale, in view throughout."""
    (low, high), canvas = poses.bounds(), np.array(poses.size[::-1])
    largest = min(max_scale, *(canvas / np.maximum(high - low, 1)))
    scale = np.exp(rng.uniform(*np.log([min(min_scale, largest), largest])))
    corner = rng.random(2) * (canvas - (high - low) * scale)
    return poses.moved(scale, corner - low * scale)


def unbind_features(features: Tensor, empty: Tensor, shifts: list[Shifts]) -> Tensor:
    """`empty` is the encoder's answer to a black video, which is not zero. Only what a skeleton adds to it moves."""
    moved = [
        torch.stack([nn.functional.pad(trace, (right, -right, down, -down)) for down, right in places]).sum(0)
        for trace, places in zip(features.float() - empty, shifts, strict=True)
    ]
    return empty + torch.stack(moved)
