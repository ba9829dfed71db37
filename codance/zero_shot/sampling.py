"""Rendering frames: DDIM with the fitted embeddings, classifier-free guidance and consistency guidance."""

from collections.abc import Callable

import torch
from torch import Tensor

from codance.pose.keypoints import Poses
from codance.zero_shot.consistency import ConsistencyGuidance
from codance.zero_shot.fitted import FittedScene
from codance.zero_shot.networks import Networks
from codance.zero_shot.settings import ConsistencySettings


def sample_frames(
    networks: Networks,
    fitted: FittedScene,
    poses: Poses,
    settings: ConsistencySettings,
    after_step: Callable[[int, Tensor, Tensor], Tensor],
) -> Tensor:
    """Denoise a frame for each of the B frames of `poses`, all from the same noise. Returns latents, [B, C, h, w].

    `after_step(step, timestep, latents)` returns the latents to go on with.
    """
    device = networks.device
    guidance_scale = fitted.record.settings.guidance_scale
    use_consistency = settings.strength > 0
    consistency = ConsistencyGuidance.of(settings, fitted.reference, poses, device)
    skeletons = networks.encode_skeletons(poses)

    latents = fitted.noise.to(device).repeat(len(poses), 1, 1, 1)
    for step, timestep in enumerate(networks.set_timesteps(fitted.record.settings.steps)):
        embeddings = fitted.embeddings[step].to(device)
        with torch.enable_grad():
            noisy = latents.requires_grad_(use_consistency)
            latents, x0 = networks.guided_step(noisy, timestep, embeddings, skeletons, guidance_scale)
            latents = latents.detach()
            if use_consistency:
                latents = latents - consistency.correction(networks.decode, x0, noisy)
        latents = after_step(step, timestep, latents)
    return latents
