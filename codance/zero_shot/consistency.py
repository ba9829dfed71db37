"""Stage 4: what a frame must share with the reference, which is its background and the colour at each joint."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from codance.pose.keypoints import BODY, LIMBS, Poses
from codance.zero_shot.compose import Still
from codance.zero_shot.settings import ConsistencySettings

BODY_WIDTH = 0.3  # around a skeleton, in its person's heights: what is not background
PAPERS_LATENT = 4 * 64 * 64
GRADIENT_SCALE = 64  # or much of it would vanish in float16


@dataclass(frozen=True)
class Consistency:
    settings: ConsistencySettings
    reference: Tensor  # channel x height x width
    is_background: Tensor  # frame x 1 x height x width
    places: Tensor  # frame x joint, as indices of pixels
    is_compared: Tensor  # frame x joint
    colours: Tensor  # channel x joint

    @classmethod
    def of(cls, settings: ConsistencySettings, still: Still, poses: Poses, device: torch.device) -> Self:
        (places, shown), (own_places, own_shown) = _pixels_at(poses), _pixels_at(still.poses)
        reference = rearrange(still.picture / np.float32(255), "h w c -> c h w")
        is_background = ~_near(poses, still.poses) & ~_near(still.poses, still.poses) & (still.labels == 0)
        arrays = (
            reference,
            is_background[:, None],
            places,
            shown & own_shown,
            reference.reshape(3, -1)[:, own_places[0]],
        )
        return cls(settings, *(torch.tensor(array, device=device) for array in arrays))

    def error(self, picture: Tensor, frame: int) -> Tensor:
        background = ((picture - self.reference) * self.is_background[frame]).square().sum()
        found = picture.flatten(1)[:, self.places[frame]]
        keypoints = ((found - self.colours) * self.is_compared[frame]).square().sum()
        return self.settings.background_weight * background + self.settings.keypoint_weight * keypoints

    def correction(self, decode: Callable[[Tensor], Tensor], clean: Tensor, noisy: Tensor) -> Tensor:
        """The paper's strength / L times the gradient of L, which is that of log L. Its size falls as latents grow."""
        # A frame at a time, since the decoder's graph is by far the largest.
        slopes = [
            torch.autograd.grad((self.error(decode(latent)[0], frame) + 1e-8).log(), latent)[0]
            for frame, latent in enumerate(clean.detach().requires_grad_().split(1))
        ]
        (gradient,) = torch.autograd.grad(clean, noisy, GRADIENT_SCALE * torch.cat(slopes))
        return self.settings.strength * noisy[0].numel() / PAPERS_LATENT * gradient / GRADIENT_SCALE


def _pixels_at(poses: Poses) -> tuple[np.ndarray, np.ndarray]:
    """frame x joint: its pixel's index, and whether it is in view."""
    (height, width), joints = poses.size, poses.joints[:, :, :BODY].reshape(len(poses), -1, 3)
    x, y = np.floor(np.moveaxis(joints[..., :2], -1, 0)).astype(np.int64)
    shown = poses.visible[:, :, :BODY].reshape(len(poses), -1) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return (y * width + x) * shown, shown


def _near(poses: Poses, reference: Poses) -> np.ndarray:
    """frame x height x width"""
    heights = [np.ptp(reference.track(track).bounds(), axis=0).max() for track in range(len(reference.ids))]
    masks = np.zeros((len(poses), *poses.size), np.uint8)
    for frame, track, limb in np.argwhere(poses.visible_limbs):
        ends = poses.joints[frame, track, list(LIMBS[limb]), :2].astype(int).tolist()
        cv2.line(masks[frame], *ends, 1, max(1, round(BODY_WIDTH * heights[track])))
    return masks > 0
