"""Stage 4, consistency guidance: each frame is steered to the reference's background, and its colour at each joint."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from codance.pose.keypoints import BODY, LIMBS, Poses
from codance.zero_shot.compose import ComposedImage
from codance.zero_shot.settings import ConsistencySettings

BODY_WIDTH = 0.3  # of the band around a skeleton that is not background, in its person's height
PAPER_LATENT_SIZE = 4 * 64 * 64  # the number of elements for which `strength` is given
GRADIENT_SCALE = 64  # loss scaling, without which much of the gradient would underflow in float16


@dataclass(frozen=True)
class ConsistencyGuidance:
    """The consistency loss and its gradient, for a batch of B frames. J counts the body joints of all the people."""

    settings: ConsistencySettings
    reference: Tensor  # [3, H, W], from 0 to 1
    is_background: Tensor  # bool, [B, 1, H, W]: in both the frame and the reference
    joint_pixels: Tensor  # int64, [B, J]: where each joint is, as y * W + x
    is_compared: Tensor  # bool, [B, J]: the joint is in view in both the frame and the reference
    joint_colours: Tensor  # [3, J], from 0 to 1: the reference's colour at each of its own joints

    @classmethod
    def of(cls, settings: ConsistencySettings, reference: ComposedImage, poses: Poses, device: torch.device) -> Self:
        """Work out what is compared with `reference` in each frame of `poses`."""
        picture = rearrange(reference.picture / np.float32(255), "h w c -> c h w")
        joint_pixels, in_view = _joint_pixels(poses)
        reference_pixels, in_reference = _joint_pixels(reference.poses)
        reference_people = _skeleton_bands(reference.poses, reference.poses) | (reference.labels != 0)
        is_background = ~_skeleton_bands(poses, reference.poses) & ~reference_people
        return cls(
            settings,
            reference=torch.tensor(picture, device=device),
            is_background=torch.tensor(is_background[:, None], device=device),
            joint_pixels=torch.tensor(joint_pixels, device=device),
            is_compared=torch.tensor(in_view & in_reference, device=device),
            joint_colours=torch.tensor(picture.reshape(3, -1)[:, reference_pixels[0]], device=device),
        )

    def loss(self, picture: Tensor, frame: int) -> Tensor:
        """The weighted sum of squared errors, a scalar, of frame number `frame`. picture: [3, H, W], from 0 to 1."""
        background_loss = ((picture - self.reference) * self.is_background[frame]).square().sum()
        colours = picture.flatten(1)[:, self.joint_pixels[frame]]
        keypoint_loss = ((colours - self.joint_colours) * self.is_compared[frame]).square().sum()
        return self.settings.background_weight * background_loss + self.settings.keypoint_weight * keypoint_loss

    def correction(self, decode: Callable[[Tensor], Tensor], x0: Tensor, latents: Tensor) -> Tensor:
        """What to subtract from the latents after a DDIM step, as [B, C, h, w].

        The paper's is strength / loss times the gradient of the loss, which is strength times that of log(loss).
        That gradient shrinks as the latents grow, so the strength is scaled with their size.

        Args:
            decode: From latents [1, C, h, w] to a picture [1, 3, H, W].
            x0: [B, C, h, w], the clean latents that the step predicted, with their graph back to `latents`.
            latents: [B, C, h, w], the step's noisy input.
        """
        # The decoder's graph is by far the largest, so it is built for one frame at a time.
        x0_gradients = []
        for frame, frame_x0 in enumerate(x0.detach().requires_grad_().split(1)):
            log_loss = (self.loss(decode(frame_x0)[0], frame) + 1e-8).log()
            x0_gradients.append(torch.autograd.grad(log_loss, frame_x0)[0])
        (scaled_gradient,) = torch.autograd.grad(x0, latents, GRADIENT_SCALE * torch.cat(x0_gradients))
        strength = self.settings.strength * latents[0].numel() / PAPER_LATENT_SIZE
        return strength * scaled_gradient / GRADIENT_SCALE


def _joint_pixels(poses: Poses) -> tuple[np.ndarray, np.ndarray]:
    """Each body joint's pixel as y * W + x, or 0 if it is not in view, and whether it is in view. Both are [B, J]."""
    height, width = poses.size
    joints = rearrange(poses.joints[:, :, :BODY], "b person joint value -> b (person joint) value")
    is_visible = rearrange(poses.visible[:, :, :BODY], "b person joint -> b (person joint)")
    x = np.floor(joints[..., 0]).astype(np.int64)
    y = np.floor(joints[..., 1]).astype(np.int64)
    in_view = is_visible & (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return np.where(in_view, y * width + x, 0), in_view


def _skeleton_bands(poses: Poses, reference: Poses) -> np.ndarray:
    """The pixels near any limb, as bool [B, H, W]. A band's width follows its person's height in `reference`."""
    heights = [np.ptp(reference.track(track).bounds(), axis=0).max() for track in range(len(reference.ids))]
    masks = np.zeros((len(poses), *poses.size), np.uint8)
    for frame, track, limb in np.argwhere(poses.visible_limbs):
        start, end = poses.joints[frame, track, list(LIMBS[limb]), :2].astype(int).tolist()
        cv2.line(masks[frame], start, end, color=1, thickness=max(1, round(BODY_WIDTH * heights[track])))
    return masks > 0
