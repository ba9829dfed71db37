"""Motion that is longer than the model's window: overlapping windows, whose velocities are averaged at each step.

A window reads its first latent as one frame and the rest as four each, and the VAE codes the two kinds differently.
So every window after the first starts on a latent of its own, which is denoised with the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

MAX_OVERLAP = 4


@dataclass(frozen=True)
class Window:
    start: int  # in the video's latent frames
    latents: tuple[int, ...]  # in the sampler's, where the windows' own follow the video's


def plan_windows(length: int, window: int) -> list[Window]:
    """The last is moved back to end on the last frame."""
    window = min(max(window, 2), length)
    stride = max(1, window - 1 - min(MAX_OVERLAP, window // 2))
    starts = [*range(0, length - window, stride), length - window]
    return [
        Window(start, (length + number - 1 if number else 0, *range(start + 1, start + window)))
        for number, start in enumerate(starts)
    ]


def with_first_latents(noise: Tensor, windows: list[Window]) -> Tensor:
    return torch.cat([noise, noise[:, :, [window.start for window in windows[1:]]]], dim=2)


def blend(latents: Tensor, windows: list[Window], velocity: Callable[[Window, Tensor], Tensor]) -> Tensor:
    total, count = torch.zeros_like(latents), torch.zeros_like(latents[:, :1, :, :1, :1])
    for window in windows:
        places = list(window.latents)
        total[:, :, places] += velocity(window, latents[:, :, places])
        count[:, :, places] += 1
    return total / count


def decode_windows(latents: Tensor, windows: list[Window], decode: Callable[[Tensor], Tensor], stride: int) -> Tensor:
    """Each window alone, so that the VAE sees no longer a video than in training, fading from one to the next."""
    span = 1 + (len(windows[0].latents) - 1) * stride
    fade = torch.arange(1, span + 1).minimum(torch.arange(span, 0, -1))[:, None, None]
    weights = torch.zeros(windows[-1].start * stride + span, 1, 1)
    video = torch.empty(0)
    for window in windows:
        part, frames = decode(latents[:, :, list(window.latents)]).cpu(), window.start * stride + torch.arange(span)
        if not window.start:
            video = part.new_zeros(*part.shape[:2], len(weights), *part.shape[3:])
        video[:, :, frames] += part * fade
        weights[frames] += fade
    return video.div_(weights)
