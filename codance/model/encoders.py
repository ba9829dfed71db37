"""The pose shift encoder and the mask encoder. Each ends in zeros, so an untrained model is stock Wan."""

from typing import TypeVar

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from codance.model.backbone import Geometry
from codance.model.config import ModelConfig

Conv = TypeVar("Conv", nn.Conv2d, nn.Conv3d)


class PoseEncoder(nn.Module):
    """3D convolutions from drawn skeletons to the latent grid, and a projection from there to the patch tokens."""

    def __init__(self, config: ModelConfig, geometry: Geometry, width: int) -> None:
        super().__init__()
        in_space, in_time = _halvings(geometry.space_stride), _halvings(geometry.time_stride)
        strides = [(1, 1, 1)] * config.full_size_layers + [(1, 2, 2)] * (in_space - in_time) + [(2, 2, 2)] * in_time
        self.lead_in = geometry.time_stride - 1
        self.layers = _stack(nn.Conv3d, 3, config.encoder_channels, strides)
        self.projection = zeroed(nn.Conv3d(config.encoder_channels, width, geometry.patch, geometry.patch))

    def forward(self, skeletons: Tensor) -> Tensor:
        # The VAE gives the first frame a latent of its own, so it is repeated to fill a whole stride.
        lead_in = repeat(skeletons[:, 0], "b h w c -> b t h w c", t=self.lead_in)
        return self.layers(rearrange(torch.cat([lead_in, skeletons], dim=1), "b t h w c -> b c t h w") / 255)


class MaskEncoder(nn.Module):
    """2D convolutions from the subjects' mask to something that can be added to a latent frame."""

    def __init__(self, config: ModelConfig, geometry: Geometry) -> None:
        super().__init__()
        strides = [(1, 1)] * config.full_size_layers + [(2, 2)] * _halvings(geometry.space_stride)
        self.layers = _stack(nn.Conv2d, 1, config.encoder_channels, strides)
        self.projection = zeroed(nn.Conv2d(config.encoder_channels, geometry.latent_channels, 3, padding=1))

    def forward(self, mask: Tensor) -> Tensor:
        features = self.projection(self.layers(rearrange(mask.float(), "b h w -> b 1 h w")))
        return rearrange(features, "b c h w -> b c 1 h w")


def zeroed(conv: Conv) -> Conv:
    for parameter in conv.parameters():
        nn.init.zeros_(parameter)
    return conv


def _stack(kind: type[Conv], inputs: int, channels: int, strides: list) -> nn.Sequential:
    layers = nn.Sequential()
    for stride in strides:
        conv = kind(channels if layers else inputs, channels, 3, stride, padding=1)
        # With PyTorch's default, a thin skeleton has all but faded after six layers.
        nn.init.kaiming_normal_(conv.weight)
        layers.extend([conv, nn.SiLU()])
    return layers


def _halvings(stride: int) -> int:
    return stride.bit_length() - 1
