"""Choosing what to give up so that a video's sampling fits on a small card."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch

from codance.core.memory import check_host_memory
from codance.distributed.devices import local_device
from codance.media.canvas import Size
from codance.model.adapter_config import AdapterConfig
from codance.model.network import CoDanceModel
from codance.wan.backbone import Backbone
from codance.wan.loading import encoder_bytes, staging_bytes
from codance.wan.speed.fp8 import bytes_saved_by_fp8

RUNTIME_BYTES = 1.5e9
TOKEN_COPIES, VAE_COPIES = 8, 14  # of their widest float32 tensor, that a block and the decoder hold at once
VACE_TOKEN_COPIES = 2  # more, for the control's tokens, their hint and the embedded tokens


class WeightBytes(NamedTuple):
    """The size of each of a pipeline's models."""

    dit: int  # with the adapter
    fp8_dit: int
    vae: int  # with any CLIP, in float32, which is the most that it takes
    text_encoder: int
    dtype: torch.dtype  # of the DiT

    @classmethod
    def of(cls, config: AdapterConfig, backbone: Backbone, dtype: torch.dtype, allow_fp8: bool = True) -> Self:
        """Work them out from the configs. No weight is read."""
        model = CoDanceModel.on_meta_device(backbone, config.model, dtype)
        dit = sum(weight.nbytes for weight in model.parameters())
        with_vae = ["vae", "image_encoder"] if backbone.has_image_encoder else ["vae"]
        vae = sum(encoder_bytes(backbone, part, torch.float32) for part in with_vae)
        text_encoder = encoder_bytes(backbone, "text_encoder", dtype)
        saved = bytes_saved_by_fp8(model.transformer) if allow_fp8 else 0
        return cls(dit, dit - saved, vae, text_encoder, dtype)


@dataclass(frozen=True)
class MemoryPlan:
    """Which ways of saving GPU memory are in use. By default, none."""

    offload_models: bool = False  # the text encoder, VAE and DiT are each on the device only while they run
    fp8: bool = False  # the DiT's blocks are stored in fp8
    offload_blocks: bool = False  # each block of the DiT and the text encoder is on the device only while it runs
    tile_vae: bool = False

    @classmethod
    def choose(
        cls, gigabytes: float, config: AdapterConfig, backbone: Backbone, weights: WeightBytes, size: Size | None
    ) -> Self:
        """The fewest savings with which, by an estimate, a video of `size` fits. None is the adapter's own size."""
        room = gigabytes * 1e9 - RUNTIME_BYTES
        size = size or Size(config.height, config.width)
        dit_bytes, fp8_bytes, vae_bytes, text_bytes, dtype = weights

        # Activations, in bytes.
        copies = TOKEN_COPIES + (VACE_TOKEN_COPIES if backbone.is_vace else 0)
        per_token = 4 * copies * backbone.width + 2 * dtype.itemsize * backbone.transformer_config["ffn_dim"]
        sampling = per_token * backbone.tokens(config.frames, size)
        vae_width = backbone.layout.config("vae")["base_dim"]
        decoding = 4 * VAE_COPIES * vae_width * backbone.geometry.time_stride * size.area

        offload_blocks = max(fp8_bytes + sampling, text_bytes) > room
        return cls(
            offload_models=dit_bytes + vae_bytes + text_bytes + max(sampling, decoding) > room,
            fp8=dit_bytes + sampling > room and not offload_blocks,
            offload_blocks=offload_blocks,
            tile_vae=vae_bytes + decoding > room,
        )

    def check_host(self, weights: WeightBytes, backbone: Backbone, device: torch.device) -> None:
        """Refuse a plan whose offloaded weights this machine's memory cannot hold. With no GPU, it holds them all."""
        held = weights.vae + weights.text_encoder + (weights.fp8_dit if self.fp8 else weights.dit)
        if device.type == "cpu":
            check_host_memory(RUNTIME_BYTES + held, "on a CPU the host holds all the models, so use a GPU")
        elif self.offload_models:
            check_host_memory(
                RUNTIME_BYTES + held, "the GPU is too small to hold the models, so choose a smaller model"
            )
        else:
            check_host_memory(RUNTIME_BYTES + staging_bytes(backbone), "use fewer ranks on this machine")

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
