"""Motion that is longer than the model's window: overlapping windows, whose velocities are averaged at each step."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

MAX_OVERLAP = 4


@dataclass(frozen=True)
class Window:
    """In latent frames."""

    start: int
    stop: int
    private: int  # leading latents left out of the average: a window reads its first as one frame, not four


def plan_windows(length: int, window: int) -> list[Window]:
    """The last is moved back to end on the last frame."""
    if length <= window:
        return [Window(0, length, 0)]
    overlap = min(MAX_OVERLAP, window // 2)
    starts = [*range(0, length - window, window - overlap), length - window]
    return [Window(start, start + window, (overlap + 1) // 2 if start else 0) for start in starts]


def blend(latents: Tensor, windows: list[Window], velocity: Callable[[Window, Tensor], Tensor]) -> Tensor:
    total, count = torch.zeros_like(latents), torch.zeros_like(latents[:, :1, :, :1, :1])
    for window in windows:
        shared = slice(window.start + window.private, window.stop)
        total[:, :, shared] += velocity(window, latents[:, :, window.start : window.stop])[:, :, window.private :]
        count[:, :, shared] += 1
    return total / count
