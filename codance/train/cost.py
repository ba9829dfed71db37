"""What one pass costs, found by running the real model on tensors that have shapes and no values."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry, sdpa_backward_flop_count, sdpa_flop_count

from codance.model.conditioning import Conditioning
from codance.model.flow import flow_loss
from codance.model.network import CoDanceModel
from codance.model.unbind import IN_PLACE
from codance.train.data.windows import ClipWindows
from codance.wan.backbone import CLIP_TOKENS, TEXT_LENGTH, Backbone
from codance.wan.loading import frozen_linears, store_in_fp8

PROMPT_TOKENS = 16


@dataclass(frozen=True)
class Cost:
    peak_bytes: int  # of activations and new gradients
    operations: int


def estimate_cost(outline: CoDanceModel, backbone: Backbone, cut: ClipWindows, samples: int, fp8: bool) -> Cost:
    """Forwards and backwards, on a pretended CPU. The meta device has no autocast, and attends in quadratic memory."""
    with FakeTensorMode(), sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        for module in outline.modules():
            for name, weight in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
                setattr(module, name, nn.Parameter(torch.empty(weight.shape, dtype=weight.dtype), weight.requires_grad))
        for linear in frozen_linears(outline.transformer) if fp8 else ():
            store_in_fp8(linear)
        with _Meter([*outline.parameters(), *outline.buffers()]) as meter:
            latents = torch.empty(samples, *backbone.geometry.latent_shape(cut.frames, cut.size))
            velocity = partial(outline.train(), conditioning=_conditioning(backbone, cut, samples))
            flow_loss(velocity, latents, torch.empty_like(latents), torch.empty(samples)).sum().backward()
    return Cost(meter.peak, meter.operations)


def _conditioning(backbone: Backbone, cut: ClipWindows, samples: int) -> Conditioning:
    dit, flags = backbone.transformer_config, torch.empty(samples, dtype=torch.bool)
    return Conditioning(
        text=torch.empty(samples, TEXT_LENGTH, dit["text_dim"]),
        reference=torch.empty(samples, *backbone.reference_shape(cut.frames, cut.size)),
        image_tokens=torch.empty(samples, CLIP_TOKENS, dit.get("image_dim") or 0),
        skeletons=torch.empty(samples, cut.frames, *cut.size, 3, dtype=torch.uint8),
        mask=torch.empty(samples, *cut.size, dtype=torch.bool),
        has_pose=flags,
        has_mask=flags,
        inked=np.ones(cut.size, bool),
        shifts=[IN_PLACE] * samples,
        text_length=PROMPT_TOKENS,
    )


class _Meter(TorchDispatchMode):
    def __init__(self, weights: list[Tensor]) -> None:
        super().__init__()
        self.seen = weakref.WeakSet(weight.untyped_storage() for weight in weights)
        self.live = self.peak = self.operations = 0

    def __torch_dispatch__(self, func: Callable, types: object, args: Any = (), kwargs: Any = None) -> Any:
        outputs = func(*args, **kwargs or {})
        for storage in (each.untyped_storage() for each in tree_leaves(outputs) if isinstance(each, Tensor)):
            if storage not in self.seen:
                self.seen.add(storage)
                self._hold(storage.nbytes())
                weakref.finalize(storage, self._hold, -storage.nbytes())
        self.operations += _operations(func.overloadpacket, args, kwargs or {}, outputs)  # type: ignore[attr-defined]
        return outputs

    def _hold(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)


def _operations(kind: Any, args: Any, kwargs: Any, outputs: Any) -> int:
    """torch counts attention only for a GPU's kernels."""
    if kind is torch.ops.aten._scaled_dot_product_flash_attention_for_cpu:
        return sdpa_flop_count(*(tensor.shape for tensor in args[:3]))
    if kind is torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward:
        return sdpa_backward_flop_count(*(tensor.shape for tensor in args[:4]))
    return flop_registry[kind](*args, **kwargs, out_val=outputs) if kind in flop_registry else 0
