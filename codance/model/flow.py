"""Wan's flow matching: noisy = (1 - sigma) data + sigma noise, and the model predicts the velocity, noise - data.

A noise level sigma runs from 0 (clean) to 1 (pure noise). The DiT takes it as a timestep, 1000 sigma.
"""

import torch
from einops import rearrange
from torch import Tensor

TIMESTEPS = 1000


def shift_sigmas(sigmas: Tensor, shift: float) -> Tensor:
    """Move noise levels towards 1, more so for a larger `shift`. A shift of 1 changes nothing."""
    return shift * sigmas / (1 + (shift - 1) * sigmas)


def add_noise(latents: Tensor, noise: Tensor, sigmas: Tensor) -> Tensor:
    """The noisy latents. latents, noise: [B, C, T, H, W]; sigmas: [B]."""
    return torch.lerp(latents, noise, rearrange(sigmas, "b -> b 1 1 1 1"))


def bell_weights(sigmas: Tensor, shift: float) -> Tensor:
    """UniAnimate-DiT's loss weight for each of `sigmas`: highest at 0.5, zero at both ends, and 1 on average."""
    every_sigma = shift_sigmas((torch.arange(TIMESTEPS, device=sigmas.device) + 0.5) / TIMESTEPS, shift)
    return _bell(sigmas) / _bell(every_sigma).mean()


def _bell(sigmas: Tensor) -> Tensor:
    return torch.exp(-2 * (sigmas - 0.5) ** 2) - torch.e**-0.5
