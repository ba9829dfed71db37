"""The pose shift encoder and the mask encoder. Each ends in a layer of zeros, so an untrained model is stock Wan.

F counts frames and T latent frames. [H, W] is in pixels and [h, w] on the latent grid.
"""

import math
from itertools import pairwise
from typing import TypeVar

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from codance.model.config import ModelConfig
from codance.wan.backbone import Geometry
from codance.wan.speed.convolutions import PackedConv3d

Conv = TypeVar("Conv", nn.Conv2d, nn.Conv3d)
Layer = TypeVar("Layer", bound=nn.Module)


class PoseEncoder(nn.Module):
    """3D convolutions from drawn skeletons to features on the latent grid.

    `projection` takes those to the DiT's patch embeddings. It is applied separately, after Feature Unbind.
    """

    def __init__(self, config: ModelConfig, geometry: Geometry, width: int) -> None:
        super().__init__()
        in_space, in_time = _halvings(geometry.space_stride), _halvings(geometry.time_stride)
        strides = [(1, 2, 2)] * (in_space - in_time) + [(2, 2, 2)] * in_time + [(1, 1, 1)] * config.latent_size_layers
        self.layers, channels = _conv_stack(PackedConv3d, nn.Conv3d, 3, config, strides)
        self.projection = zero_init(nn.Conv3d(channels, width, geometry.patch, geometry.patch))
        self.time_stride, self.space_stride = geometry.time_stride, geometry.space_stride
        # The radius of the receptive field, in latent cells.
        self.reach = math.ceil((config.full_size_layers - 1) / self.space_stride) + 1 + config.latent_size_layers

    def forward(self, skeletons: Tensor) -> Tensor:
        """From uint8 drawings [B, F, H, W, 3] to features [B, C, T, h, w]."""
        # The VAE gives the first frame a latent of its own, so here it is repeated to fill a whole stride.
        first_frame = repeat(skeletons[:, 0], "b h w c -> b f h w c", f=self.time_stride - 1)
        return self.layers(rearrange(torch.cat([first_frame, skeletons], dim=1), "b f h w c -> b c f h w") / 255)


class MaskEncoder(nn.Module):
    """Spatial rebind: 2D convolutions from the subjects' mask to an offset for every frame of the noisy latents."""

    def __init__(self, config: ModelConfig, geometry: Geometry) -> None:
        super().__init__()
        strides = [(2, 2)] * _halvings(geometry.space_stride)
        self.layers, channels = _conv_stack(nn.Conv2d, nn.Conv2d, 1, config, strides)
        self.projection = zero_init(nn.Conv2d(channels, geometry.latent_channels, 3, padding=1))

    def forward(self, mask: Tensor) -> Tensor:
        """From a boolean mask [B, H, W] to [B, C_latent, 1, h, w]."""
        features = self.projection(self.layers(rearrange(mask.float(), "b h w -> b 1 h w")))
        return rearrange(features, "b c h w -> b c 1 h w")


class ReferencePoseEncoder(nn.Sequential):
    """UniAnimate-DiT's encoder of the reference picture's own skeleton. Only imported adapters have one."""

    def __init__(self, geometry: Geometry) -> None:
        super().__init__()
        strides = [1] * 3 + [2] * _halvings(geometry.space_stride)
        widths = [3, *[16] * (len(strides) - 1), geometry.latent_channels + geometry.time_stride]
        for (inputs, outputs), stride in zip(pairwise(widths), strides, strict=True):
            self.extend([nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.SiLU()])
        del self[-1]

    def forward(self, skeleton: Tensor) -> Tensor:
        """From a uint8 drawing [H, W, 3] to an offset [4 + C_latent, 1, h, w] for Wan's image condition."""
        return rearrange(super().forward(rearrange(skeleton, "h w c -> c h w") / 255), "c h w -> c 1 h w")


def zero_init(layer: Layer) -> Layer:
    """Set a layer's weight and bias to zero, so that it adds nothing until it is trained."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _conv_stack(
    full_size_conv: type[Conv], strided_conv: type[Conv], in_channels: int, config: ModelConfig, strides: list
) -> tuple[nn.Sequential, int]:
    """`config.full_size_layers` convolutions and then one for each stride, each with a SiLU; and their last width."""
    widths: list[int] = [config.encoder_channels] * (config.full_size_layers + 1)
    for stride in strides[1:]:
        widths.append(widths[-1] * (config.encoder_growth if max(stride) > 1 else 1))
    kinds = [(full_size_conv, 1)] * config.full_size_layers + [(strided_conv, stride) for stride in strides]
    layers = nn.Sequential()
    for (inputs, outputs), (kind, stride) in zip(pairwise([in_channels, *widths]), kinds, strict=True):
        conv = kind(inputs, outputs, 3, stride, padding=1)
        nn.init.kaiming_normal_(conv.weight)  # with PyTorch's default, a thin skeleton all but fades in six layers
        layers.extend([conv, nn.SiLU()])
    return layers, widths[-1]


def _halvings(stride: int) -> int:
    return stride.bit_length() - 1
