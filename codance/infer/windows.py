"""Motion that is longer than the model's window: overlapping windows, whose velocities are averaged at each step.

A window reads its first latent as one frame and the rest as four each, and the VAE codes the two kinds differently.
So every window after the first starts on a latent of its own, which is appended to the video's and denoised with them.
A VAE with a time stride of 1 has only one kind, and needs none. On VACE, a last latent is the reference picture's,
which all windows see before their own. All latents here are [1, C, T, H, W].
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from codance.pose.keypoints import Poses
from codance.wan.backbone import Geometry

MAX_OVERLAP = 4  # latent frames


@dataclass(frozen=True)
class Window:
    """A run of latent frames that the model sees at once."""

    start: int  # in the video's latent frames
    latents: tuple[int, ...]  # its indices along T in the sampler's latents
    leading: tuple[int, ...] = ()  # likewise, of the latents that the DiT sees before those

    @property
    def has_own_first(self) -> bool:
        """Whether its first latent is an appended one, and not the video's."""
        return self.latents[0] != self.start


def plan_windows(length: int, window: int, time_stride: int, leading_frames: int = 0) -> list[Window]:
    """Cover `length` latent frames with windows of `window`. The last is moved back to end on the last frame."""
    window = min(max(window, 2), length)
    has_own_first = time_stride > 1
    overlap = 1 + min(MAX_OVERLAP, window // 2) if has_own_first else 1
    windows = []
    for number, start in enumerate([*range(0, length - window, max(1, window - overlap)), length - window]):
        first = length + number - 1 if number and has_own_first else start
        windows.append(Window(start, (first, *range(start + 1, start + window))))
    end = length + sum(each.has_own_first for each in windows)
    return [replace(each, leading=tuple(range(end, end + leading_frames))) for each in windows]


def with_first_latents(noise: Tensor, windows: list[Window]) -> Tensor:
    """Append each later window's own first latent, which starts as the video's noise at that place."""
    return torch.cat([noise, noise[:, :, [window.start for window in windows if window.has_own_first]]], dim=2)


def window_poses(poses: Poses, window: Window, geometry: Geometry) -> Poses:
    """A window's frames of a video's `poses`. The video's last frame is repeated to fill its last latent."""
    frames = window.start * geometry.time_stride + np.arange(geometry.frames(len(window.latents)))
    return poses[np.minimum(frames, len(poses) - 1)]


def blend(latents: Tensor, windows: list[Window], velocity: Callable[[Window, Tensor], Tensor]) -> Tensor:
    """The velocity of all `latents`: at each latent frame, the mean of `velocity` over the windows that hold it."""
    total, count = torch.zeros_like(latents), torch.zeros_like(latents[:, :1, :, :1, :1])
    for window in windows:
        places = [*window.leading, *window.latents]
        total[:, :, places] += velocity(window, latents[:, :, places])
        count[:, :, places] += 1
    return total / count


def decode_windows(
    latents: Tensor, windows: list[Window], decode: Callable[[Tensor], Tensor], stride: int
) -> Iterator[Tensor]:
    """Yield the video in pieces [1, 3, frames, height, width], each as soon as no later window reaches it.

    Each window is decoded alone, so that the VAE sees no longer a video than in training, and fades into the next.
    `stride` is the VAE's in time.
    """
    span = 1 + (len(windows[0].latents) - 1) * stride
    fade = torch.arange(1.0, span + 1).minimum(torch.arange(span, 0, -1))[:, None, None]
    total, weights = torch.zeros(()), torch.zeros(())
    for window, following in pairwise([*windows, None]):
        assert window
        total, weights = total + decode(latents[:, :, list(window.latents)]).cpu() * fade, weights + fade
        done = (following.start - window.start) * stride if following else span
        yield total[:, :, :done] / weights[:done]
        # Slide the sums along, to start on the next window's first frame.
        total, weights = (pad(each, (0, 0, 0, 0, -done, done)) for each in (total, weights))
