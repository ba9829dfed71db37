"""Wan's flow matching: noisy = (1 - sigma) data + sigma noise, and the model predicts noise - data."""

from collections.abc import Callable
from functools import cache

import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from einops import rearrange, reduce
from torch import Tensor

TIMESTEPS = 1000


class EvenEulerScheduler(FlowMatchEulerDiscreteScheduler):
    """Spaced as Wan's own code and DiffSynth space it. diffusers' spends its last step next to zero."""

    def set_timesteps(self, num_inference_steps: int, device: torch.device | None = None) -> None:
        super().set_timesteps(sigmas=torch.linspace(1, 0, num_inference_steps + 1)[:-1].tolist(), device=device)


def shifted(sigmas: Tensor, shift: float) -> Tensor:
    return shift * sigmas / (1 + (shift - 1) * sigmas)


def flow_loss(velocity: Callable[[Tensor, Tensor], Tensor], latents: Tensor, noise: Tensor, sigmas: Tensor) -> Tensor:
    """For each sample. Timesteps stay in float32: bfloat16 cannot tell 987 from 988."""
    noisy = torch.lerp(latents, noise, rearrange(sigmas, "b -> b 1 1 1 1"))
    error = velocity(noisy, TIMESTEPS * sigmas) - (noise - latents)
    return reduce(error.square(), "b c t h w -> b", "mean")


def bell_weights(sigmas: Tensor, shift: float) -> Tensor:
    """UniAnimate-DiT's loss weight: highest at sigma 0.5, zero at both ends, and 1 on average."""
    return _bell(sigmas) / _mean_bell(shift)


def _bell(sigmas: Tensor) -> Tensor:
    return torch.exp(-2 * (sigmas - 0.5) ** 2) - torch.e**-0.5


@cache
def _mean_bell(shift: float) -> float:
    return _bell(shifted((torch.arange(TIMESTEPS) + 0.5) / TIMESTEPS, shift)).mean().item()
