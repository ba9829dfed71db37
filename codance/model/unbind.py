"""Pose Unbind and Feature Unbind, which teach that where a skeleton stands says nothing of who dances."""

import numpy as np
import torch
from torch import Tensor, nn

from codance.model.config import UnbindConfig
from codance.model.tokens import IN_PLACE, Shifts
from codance.pose.keypoints import Poses


class PoseUnbind(nn.Module):
    """Makes a clip's random draws for both kinds of unbinding. In eval mode it changes nothing."""

    def __init__(self, config: UnbindConfig, cell: int) -> None:
        """`cell` is the side of a latent cell, in pixels."""
        super().__init__()
        self.config, self.cell = config, cell

    def forward(self, poses: Poses, rng: np.random.Generator | None) -> tuple[Poses, Shifts]:
        """Return the moved skeletons (Pose Unbind), and the shifts for `unbind_features` (Feature Unbind)."""
        config = self.config
        if not (self.training and (config.pose or config.features) and poses.visible.any()):
            return poses, IN_PLACE
        assert rng is not None, "training draws from the sample's own generator"
        is_group = poses.head_count > 1
        # Among different dances, only its place says whose a skeleton is.
        if rng.random() >= config.probability or (is_group and not poses.in_unison):
            return poses, IN_PLACE
        if is_group and rng.random() < config.one_for_all:
            joints_seen = poses.visible.sum(axis=(0, 2))
            poses = poses.track(int(rng.choice(np.flatnonzero(joints_seen == joints_seen.max()))))
        if config.pose:
            poses = misplace(poses, rng, config.min_scale, config.max_scale)
        shifts = self._draw_shifts(poses, rng) if config.features else IN_PLACE
        return poses, shifts

    def _draw_shifts(self, poses: Poses, rng: np.random.Generator) -> Shifts:
        """Each keeps the skeleton in view."""
        low, high = poses.bounds()
        room_before = np.maximum(low // self.cell, 0)
        room_after = np.maximum((poses.size[::-1] - high) // self.cell, 0)
        count = 1 + rng.integers(self.config.max_copies + 1)
        return [(int(y), int(x)) for x, y in rng.integers(-room_before, room_after + 1, (count, 2))]


def misplace(poses: Poses, rng: np.random.Generator, min_scale: float, max_scale: float) -> Poses:
    """Move a whole clip's skeletons to one random place and scale, at which they stay in view throughout."""
    low, high = poses.bounds()
    canvas = np.array(poses.size[::-1])
    largest = min(max_scale, *(canvas / np.maximum(high - low, 1)))
    scale = np.exp(rng.uniform(*np.log([min(min_scale, largest), largest])))
    corner = rng.random(2) * (canvas - (high - low) * scale)
    return poses.moved(scale, corner - low * scale)


def unbind_features(features: Tensor, blank: Tensor, shifts: list[Shifts]) -> Tensor:
    """Shift each sample's pose features, and superimpose its copies. Nothing wraps around.

    Args:
        features: [B, C, T, H, W], on the latent grid.
        blank: [1, C, T, H, W], a black video's features. They are not zero, so only the difference from them moves.
        shifts: For each sample.
    """
    moved = []
    for skeleton, places in zip(features.float() - blank, shifts, strict=True):
        copies = [nn.functional.pad(skeleton, (right, -right, down, -down)) for down, right in places]
        moved.append(torch.stack(copies).sum(dim=0))
    return blank + torch.stack(moved)
