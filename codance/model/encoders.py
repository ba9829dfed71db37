"""The pose shift encoder and the mask encoder. Each ends in zeros, so an untrained model is stock Wan."""

import math
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from einops import rearrange, repeat
from scipy.ndimage import binary_dilation
from torch import Tensor, nn
from torch.nn.functional import conv3d, pad

from codance.distributed.ranks import send
from codance.model.config import ModelConfig
from codance.wan.backbone import Geometry

Conv = TypeVar("Conv", nn.Conv2d, nn.Conv3d)


class PoseEncoder(nn.Module):
    """3D convolutions from drawn skeletons to the latent grid, and a projection from there to the patch tokens."""

    def __init__(self, config: ModelConfig, geometry: Geometry, width: int) -> None:
        super().__init__()
        in_space, in_time = _halvings(geometry.space_stride), _halvings(geometry.time_stride)
        strides = [(1, 2, 2)] * (in_space - in_time) + [(2, 2, 2)] * in_time + [(1, 1, 1)] * config.latent_size_layers
        self.lead_in, self.cell = geometry.time_stride - 1, geometry.space_stride
        # How many latent cells away a pixel can still have an effect.
        self.reach = math.ceil((config.full_size_layers + self.cell - 1) / self.cell) + config.latent_size_layers
        self.layers, channels = _stack(nn.Conv3d, 3, config, strides)
        self.projection = zeroed(nn.Conv3d(channels, width, geometry.patch, geometry.patch))

    def forward(self, skeletons: Tensor, inked: np.ndarray) -> Tensor:
        """`inked` is height x width, true wherever any frame has ink.

        Far from ink and edges, all rows of the result are alike, and so are all columns. So those are computed once.
        """
        places = []
        for axis, has_ink in ((2, inked.any(1)), (3, inked.any(0))):
            # One more than the reach, to end on a cell that sees only black.
            is_kept = binary_dilation(has_ink.reshape(-1, self.cell).any(1), iterations=self.reach + 1, border_value=1)
            skeletons = _select(skeletons, axis, np.flatnonzero(is_kept.repeat(self.cell)))
            places.append(is_kept.cumsum() - 1)
        return _select(_select(self.encode_whole(skeletons), 3, places[0]), 4, places[1])

    def encode_whole(self, skeletons: Tensor) -> Tensor:
        # The VAE gives the first frame a latent of its own, so it is repeated to fill a whole stride.
        lead_in = repeat(skeletons[:, 0], "b h w c -> b t h w c", t=self.lead_in)
        return self.layers(rearrange(torch.cat([lead_in, skeletons], dim=1), "b t h w c -> b c t h w") / 255)


class MaskEncoder(nn.Module):
    """2D convolutions from the subjects' mask to something that can be added to a latent frame."""

    def __init__(self, config: ModelConfig, geometry: Geometry) -> None:
        super().__init__()
        self.layers, channels = _stack(nn.Conv2d, 1, config, [(2, 2)] * _halvings(geometry.space_stride))
        self.projection = zeroed(nn.Conv2d(channels, geometry.latent_channels, 3, padding=1))

    def forward(self, mask: Tensor) -> Tensor:
        features = self.projection(self.layers(rearrange(mask.float(), "b h w -> b 1 h w")))
        return rearrange(features, "b c h w -> b c 1 h w")


class ReferencePoseEncoder(nn.Sequential):
    """UniAnimate-DiT's, from the reference's skeleton to something that is added to Wan's image condition."""

    def __init__(self, geometry: Geometry) -> None:
        strides = [1] * 3 + [2] * _halvings(geometry.space_stride)
        widths = [3, *[16] * (len(strides) - 1), geometry.latent_channels + geometry.time_stride]
        convs = [nn.Conv2d(*channels, 3, stride, 1) for channels, stride in zip(pairwise(widths), strides, strict=True)]
        super().__init__(*[layer for conv in convs for layer in (conv, nn.SiLU())][:-1])

    def forward(self, skeleton: Tensor) -> Tensor:
        return rearrange(super().forward(rearrange(skeleton, "h w c -> c h w") / 255), "c h w -> c 1 h w")


class _FullSizeConv(nn.Conv3d):
    def forward(self, video: Tensor) -> Tensor:
        return self.four_at_a_time(video) if video.is_cuda else super().forward(video)

    def four_at_a_time(self, video: Tensor) -> Tensor:
        """Tensor cores idle on so few channels, so four neighbouring pixels pass as one with four times as many."""
        assert self.bias is not None
        spare = -self.in_channels % 4
        pixels, weight = (
            pad(each.movedim(1, -1), (0, spare)) if spare else each.movedim(1, -1) for each in (video, self.weight)
        )
        shifted = [pad(weight, (0, 0, 3 + n, 6 - n)) for n in range(4)]
        # Reshaped with channels last, or torch would lose track of that layout.
        pixels = rearrange(pixels, "b t h (w n) c -> b t h w (n c)", n=4)
        kernels = rearrange(shifted, "m o t h (w n) c -> (m o) t h w (n c)", n=4)
        packed = conv3d(pixels.movedim(-1, 1), kernels.movedim(-1, 1), self.bias.repeat(4), padding=1)
        return rearrange(packed.movedim(1, -1), "b t h w (n c) -> b t h (w n) c", n=4).movedim(-1, 1)


def zeroed(conv: Conv) -> Conv:
    for parameter in conv.parameters():
        nn.init.zeros_(parameter)
    return conv


def channels_last(model: nn.Module) -> None:
    """The layout in which convolutions are fastest. `Module.to` cannot set it where they are both 2D and 3D."""
    for conv in model.modules():
        if isinstance(conv, nn.Conv2d | nn.Conv3d):
            conv.weight.data = conv.weight.data.movedim(1, -1).contiguous().movedim(-1, 1)


def _stack(kind: type[Conv], inputs: int, config: ModelConfig, strides: list) -> tuple[nn.Sequential, int]:
    """The layers, and the channels that they end with."""
    widths: list[int] = [config.encoder_channels] * (config.full_size_layers + 1)
    for stride in strides[1:]:
        widths.append(widths[-1] * (config.encoder_growth if max(stride) > 1 else 1))
    layers = nn.Sequential()
    for channels, stride in zip(pairwise([inputs, *widths]), [1] * config.full_size_layers + strides, strict=True):
        conv = (_FullSizeConv if kind is nn.Conv3d and stride == 1 else kind)(*channels, 3, stride, padding=1)
        # With PyTorch's default, a thin skeleton has all but faded after six layers.
        nn.init.kaiming_normal_(conv.weight)
        layers.extend([conv, nn.SiLU()])
    return layers, widths[-1]


def _select(values: Tensor, axis: int, places: np.ndarray) -> Tensor:
    """Even if they are all: ZeRO-3 hangs where the backward pass depends on a rank's data."""
    return values.index_select(axis, send(torch.from_numpy(places), values.device))


def _halvings(stride: int) -> int:
    return stride.bit_length() - 1
