"""Fitting a video's sampling on a small card."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from codance.distributed.ranks import local_device
from codance.media.canvas import Size
from codance.model.adapter import AdapterConfig
from codance.model.network import CoDanceModel
from codance.wan.backbone import Backbone
from codance.wan.loading import saved_by_fp8
from codance.wan.vae import TextEncoder, VideoVAE

RUNTIME_BYTES = 1.5e9
TOKEN_COPIES, VAE_COPIES = 8, 14  # of their widest float32 tensor, that a block and the decoder hold at once


@dataclass(frozen=True)
class MemoryPlan:
    offload_models: bool = False
    fp8: bool = False
    offload_blocks: bool = False
    tile_vae: bool = False

    @classmethod
    def choose(
        cls,
        gigabytes: float,
        config: AdapterConfig,
        backbone: Backbone,
        dtype: torch.dtype,
        size: Size | None,
        codec: VideoVAE,
        text_encoder: TextEncoder,
    ) -> Self:
        """As few as fit, by an estimate."""
        room = gigabytes * 1e9 - RUNTIME_BYTES
        model, size = (
            CoDanceModel.on_meta_device(backbone, config.model, dtype),
            size or Size(config.height, config.width),
        )
        whole, vision, text = (sum(w.nbytes for w in each.parameters()) for each in (model, codec, text_encoder))
        in_fp8 = whole - saved_by_fp8(model.transformer)
        dit, vae = backbone.transformer_config, backbone.load_config("vae/config.json")
        per_token = 4 * TOKEN_COPIES * backbone.width + 2 * dtype.itemsize * dit["ffn_dim"]
        sampling = per_token * backbone.geometry.tokens(config.frames, *size)
        decoding = 4 * VAE_COPIES * vae["base_dim"] * backbone.geometry.time_stride * size.area
        offload_blocks = max(in_fp8 + sampling, text) > room
        return cls(
            offload_models=whole + vision + text + max(sampling, decoding) > room,
            fp8=whole + sampling > room and not offload_blocks,
            offload_blocks=offload_blocks,
            tile_vae=vision + decoding > room,
        )

    def __str__(self) -> str:
        words = {
            "the models take turns on the device": self.offload_models,
            "the blocks are stored in fp8": self.fp8,
            "the blocks are offloaded": self.offload_blocks,
            "the VAE works in tiles": self.tile_vae,
        }
        return ", ".join(text for text, is_on in words.items() if is_on) or "everything stays on the device"


class Offloader:
    """Where each model is, and when."""

    def __init__(self, savings: MemoryPlan, model: CoDanceModel, codec: VideoVAE, text_encoder: TextEncoder) -> None:
        self.savings, self.models, self.device = savings, [model, codec, text_encoder], torch.device("cpu")
        self.blocks = [*model.transformer.blocks, *text_encoder.umt5.encoder.block] if savings.offload_blocks else []
        for block in self.blocks:
            block.forward = partial(self._run_on_device, block, block.forward)
        if savings.tile_vae:
            codec.vae.enable_tiling()

    def move_to(self, device: torch.device) -> None:
        self.device = device
        for model in () if self.savings.offload_models else self.models:
            model.to(device)

    def using(self, model: nn.Module) -> contextlib.AbstractContextManager:
        return self._visit(_tensors([model]) - _tensors(self.blocks) if self.savings.offload_models else set())

    def _run_on_device(self, block: nn.Module, forward: Callable, *inputs: Any, **named: Any) -> Any:
        with self._visit(_tensors([block])):
            return forward(*inputs, **named)

    @contextlib.contextmanager
    def _visit(self, tensors: set[Tensor]) -> Iterator[None]:
        """The host keeps its copies, so nothing has to come back."""
        at_home = {tensor: tensor.data for tensor in tensors}
        try:
            for tensor in tensors:
                tensor.data = tensor.data.to(self.device)
            yield
        finally:
            for tensor, data in at_home.items():
                tensor.data = data
            torch.clear_autocast_cache()


def _tensors(modules: list[nn.Module]) -> set[Tensor]:
    return {tensor for module in modules for tensor in (*module.parameters(), *module.buffers())}


def free_gigabytes() -> float:
    return torch.cuda.mem_get_info(local_device())[0] / 1e9 if torch.cuda.is_available() else math.inf
