"""Stage 2, first half: DDIM inversion, which is pose-aware when ControlNet is given the pictures' own skeletons."""

import torch
from torch import Tensor

from codance.zero_shot.networks import Networks


def ddim_inversion(networks: Networks, latents: Tensor, cond: Tensor, skeletons: Tensor | None) -> Tensor:
    """Run DDIM backwards, without guidance, from clean latents to noise. Call `networks.set_timesteps` first.

    Args:
        networks: The frozen model.
        latents: [B, C, h, w], clean.
        cond: [1, L, D], the prompt's embedding.
        skeletons: [B, E, h, w], embedded, or None to turn ControlNet off.

    Returns:
        The trajectories in the order of sampling, [steps + 1, B, C, h, w]: the noise first, and `latents` last.
    """
    trajectory = [latents]
    for timestep in networks.inverse_scheduler.timesteps:
        prediction = networks.predict(latents, timestep, cond, skeletons)
        latents = networks.inverse_scheduler.step(prediction, timestep, latents).prev_sample
        trajectory.append(latents)
    return torch.stack(trajectory[::-1])
