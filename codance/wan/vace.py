"""VACE's control input: what to follow, what to keep, and the reference picture.

F counts frames and T latent frames. [H, W] is in pixels and [h, w] on the latent grid, which has C channels.

A *control* is [2C + 1, T, h, w]: the latents of what is kept, those of what is to be followed, and a mask that is 1
where the video is to be generated. Whatever one of the two videos leaves out is mid-grey.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from einops import repeat
from torch import Tensor
from torch.nn.functional import interpolate, pad

from codance.wan.vae import Reference, VideoVAE


def whole_frame_control(reference: Reference, skeletons: Tensor | None) -> Tensor:
    """The control that generates everything: after the latents [C, T, h, w] of drawn skeletons, or after nothing."""
    grey = reference.latents[:, 1:]
    return torch.cat([grey, grey if skeletons is None else skeletons, torch.ones_like(grey[:1])])


def masked_control(vae: VideoVAE, picture: np.ndarray, skeletons: np.ndarray | None, region: np.ndarray) -> Tensor:
    """The control that generates only `region`, bool [T, h, w], and holds `picture` [H, W, 3] everywhere else.

    skeletons: uint8 [F, H, W, 3], or None to follow nothing.
    """
    cells = repeat(region, "t h w -> (t n) h w", n=vae.time_stride)[vae.time_stride - 1 :]  # [F, h, w]
    cell = len(picture) // region.shape[1]
    is_generated = repeat(cells, "f h w -> f (h i) (w j)", i=cell, j=cell)
    still = np.broadcast_to(picture, (len(cells), *picture.shape))
    kept = vae.encode_part(still, ~is_generated)
    if skeletons is None:
        followed = vae.encode_part(still, np.zeros_like(is_generated))
    else:
        followed = vae.encode_part(skeletons, is_generated)
    # VACE takes one frame's mask for each latent frame, at even intervals.
    mask = interpolate(torch.from_numpy(cells)[None, None].float(), region.shape, mode="nearest-exact")[0]
    return torch.cat([kept, followed, mask])


def dit_control(control: Tensor, reference: Tensor, channels: int) -> Tensor:
    """What the DiT takes, as [B, `channels`, 1 + T, h, w].

    The picture's latents `reference` [B, C, 1, h, w] lead `control` [B, 2C + 1, T, h, w], as a frame that is all kept.
    The mask has a channel for each pixel of a latent cell, and here those all agree.
    """
    latents, mask = control[:, :-1], control[:, -1]
    masks = repeat(mask, "b t h w -> b c t h w", c=channels - latents.shape[1])
    leading = pad(reference, (0, 0, 0, 0, 0, 0, 0, channels - reference.shape[1]))
    return torch.cat([leading, torch.cat([latents, masks], dim=1)], dim=2)


def with_leading_frame(features: Tensor) -> Tensor:
    """The video's `features` [B, D, T, ...] after a frame of zeros, which is the picture's."""
    return pad(features, (0, 0, 0, 0, 1, 0))


def with_leading_tokens(kept: Tensor, latents: Tensor, patch: Sequence[int]) -> Tensor:
    """The indices [B, K] of the video's `kept` tokens, after all the picture's. latents: [B, C, 1 + T, h, w]."""
    per_frame = latents.shape[3:].numel() // math.prod(patch)
    leading = torch.arange(per_frame, device=kept.device).expand(len(kept), -1)
    return torch.cat([leading, kept + per_frame], dim=1)
