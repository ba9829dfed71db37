"""Choosing what to give up so that a video's sampling fits on a small card."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import nn

from codance.distributed.devices import local_device
from codance.media.canvas import Size
from codance.model.adapter import AdapterConfig
from codance.model.network import CoDanceModel
from codance.wan.backbone import Backbone
from codance.wan.speed.fp8 import bytes_saved_by_fp8

RUNTIME_BYTES = 1.5e9
TOKEN_COPIES, VAE_COPIES = 8, 14  # of their widest float32 tensor, that a block and the decoder hold at once


@dataclass(frozen=True)
class MemoryPlan:
    """Which ways of saving GPU memory are in use. By default, none."""

    offload_models: bool = False  # the text encoder, VAE and DiT are each on the device only while they run
    fp8: bool = False  # the DiT's blocks are stored in fp8
    offload_blocks: bool = False  # each block of the DiT and the text encoder is on the device only while it runs
    tile_vae: bool = False

    @classmethod
    def choose(
        cls,
        gigabytes: float,
        config: AdapterConfig,
        backbone: Backbone,
        dtype: torch.dtype,
        size: Size | None,
        vae: nn.Module,
        text_encoder: nn.Module,
    ) -> Self:
        """The fewest savings with which, by an estimate, a video of `size` fits. None is the adapter's own size."""
        room = gigabytes * 1e9 - RUNTIME_BYTES
        size = size or Size(config.height, config.width)
        model = CoDanceModel.on_meta_device(backbone, config.model, dtype)
        dit_bytes, vae_bytes, text_bytes = map(_weight_bytes, (model, vae, text_encoder))
        fp8_bytes = dit_bytes - bytes_saved_by_fp8(model.transformer)

        # Activations, in bytes.
        per_token = 4 * TOKEN_COPIES * backbone.width + 2 * dtype.itemsize * backbone.transformer_config["ffn_dim"]
        sampling = per_token * backbone.geometry.tokens(config.frames, *size)
        vae_width = backbone.load_config("vae/config.json")["base_dim"]
        decoding = 4 * VAE_COPIES * vae_width * backbone.geometry.time_stride * size.area

        offload_blocks = max(fp8_bytes + sampling, text_bytes) > room
        return cls(
            offload_models=dit_bytes + vae_bytes + text_bytes + max(sampling, decoding) > room,
            fp8=dit_bytes + sampling > room and not offload_blocks,
            offload_blocks=offload_blocks,
            tile_vae=vae_bytes + decoding > room,
        )

    def __str__(self) -> str:
        words = {
            "the models are offloaded when idle": self.offload_models,
            "the blocks are stored in fp8": self.fp8,
            "the blocks are offloaded": self.offload_blocks,
            "the VAE works in tiles": self.tile_vae,
        }
        return ", ".join(text for text, is_on in words.items() if is_on) or "everything stays on the device"


def free_gigabytes() -> float:
    """What this rank's GPU has free. With no GPU there is no limit."""
    return torch.cuda.mem_get_info(local_device())[0] / 1e9 if torch.cuda.is_available() else math.inf


def _weight_bytes(model: nn.Module) -> int:
    return sum(weight.nbytes for weight in model.parameters())
