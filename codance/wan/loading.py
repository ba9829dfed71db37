"""Loading the frozen DiT a tensor at a time, so that it is never whole in memory before it is sharded or quantized."""

from collections.abc import Callable, Mapping

import torch
from accelerate import init_empty_weights
from torch import Tensor, nn

from codance.core.errors import CodanceError
from codance.wan.backbone import Backbone
from codance.wan.dit import WanDiT
from codance.wan.speed.fp8 import frozen_linears, quantize_layer

Placement = Callable[[nn.Parameter], object]
"""Moves a weight that has just been read to where it will live: a device, or a ZeRO-3 shard."""


def empty_transformer(backbone: Backbone, dtype: torch.dtype) -> WanDiT:
    """The backbone's DiT in eval mode. Each weight has its shape and dtype, but is a single zero in memory."""
    with init_empty_weights(include_buffers=False):
        dit = WanDiT.from_config(backbone.transformer_config)
    float32_modules = set(dit._keep_in_fp32_modules)
    zeros = {}
    for key, weight in dit.named_parameters():
        weight_dtype = torch.float32 if float32_modules & set(key.split(".")) else dtype
        zeros[key] = torch.zeros((), dtype=weight_dtype).expand(weight.shape)
    dit.load_state_dict(zeros, assign=True)
    return dit.eval()


def load_weights(
    dit: WanDiT,
    backbone: Backbone,
    place: Placement | None = None,
    fp8: bool = False,
    offsets: Mapping[str, Tensor] | None = None,
) -> None:
    """Read the backbone's weights into the frozen parameters of `dit`. A missing or unused tensor is an error.

    Args:
        dit: From `empty_transformer`, with or without a LoRA.
        backbone: Whose weights to read.
        place: Called on each weight before the next is read.
        fp8: Quantize each block's matrices as they arrive. `optimize` would otherwise need them all in memory first.
        offsets: Float32 tensors to add to some weights, by key, as some LoRA files have for biases and norms.
    """
    frozen = {key: weight for key, weight in dit.named_parameters() if not weight.requires_grad}
    stored_keys = {key: key.replace(".base_layer", "") for key in frozen}  # PEFT wraps the layers that have a LoRA
    stored = backbone.stored_tensors("transformer")

    missing = [
        key for key, name in stored_keys.items() if name not in stored or stored[name].shape != frozen[key].shape
    ]
    if missing:
        example = f"{stored_keys[missing[0]]} ({' x '.join(map(str, frozen[missing[0]].shape))})"
        raise CodanceError(f"transformer of {backbone.name} lacks {len(missing)} tensors, such as {example}")
    ignored = dit._keys_to_ignore_on_load_unexpected
    unused = sorted(key for key in stored.keys() - stored_keys.values() if not any(part in key for part in ignored))
    if unused:
        raise CodanceError(f"transformer of {backbone.name} has {len(unused)} unknown tensors, such as {unused[0]}")

    to_quantize = {f"{name}.weight" for name in frozen_linears(dit)} if fp8 else set()
    for key, name in stored_keys.items():
        weight = frozen.pop(key)
        if offsets and name in offsets:
            weight.data = (stored[name].read(torch.float32) + offsets[name]).to(weight.dtype)
        else:
            weight.data = stored[name].read(weight.dtype)
        if place:
            place(weight)
        if key in to_quantize:
            quantize_layer(dit, key.removesuffix(".weight"))
