"""What one pass costs, found by running the real model and objective on tensors that have shapes and no values."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry, sdpa_backward_flop_count, sdpa_flop_count

from codance.media.canvas import Size
from codance.model.conditioning import Conditioning
from codance.model.network import CoDanceModel
from codance.model.tokens import IN_PLACE
from codance.train.data.batches import Batch
from codance.train.objective import Objective, total_loss
from codance.wan.backbone import CLIP_TOKENS, TEXT_LENGTH, Backbone
from codance.wan.speed.optimize import Optimizations, optimize

PROMPT_TOKENS = 16
# torch has formulas for attention only on a GPU's kernels. They are given the shapes of an operation's arguments.
CPU_ATTENTION_FLOPS: dict[Any, Callable[..., int]] = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: lambda *shapes: sdpa_flop_count(*shapes[:3]),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: (
        lambda *shapes: sdpa_backward_flop_count(*shapes[:4])
    ),
}


@dataclass(frozen=True)
class Cost:
    """Of one micro-batch's forward and backward pass."""

    peak_bytes: int  # of activations and new gradients
    flops: int


def estimate_cost(
    model: CoDanceModel,
    optimizations: Optimizations,
    objective: Objective,
    backbone: Backbone,
    frames: int,
    size: Size,
    samples: int,
    kept_tokens: int = 0,
) -> Cost:
    """The cost of so many samples of `frames` of `size`, on `kept_tokens` each or else on whole frames.

    `model` is on the meta device, and is of no use afterwards. It runs
    on fake CPU tensors, since the meta device has no autocast, and attends in quadratic memory.
    """
    with FakeTensorMode(), sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        for module in model.modules():
            for name, weight in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
                setattr(module, name, nn.Parameter(torch.empty(weight.shape, dtype=weight.dtype), weight.requires_grad))
        optimize(model.transformer, replace(optimizations, compile=False))
        with _Meter([*model.parameters(), *model.buffers()]) as meter:
            batch = _empty_batch(backbone, frames, size, samples, kept_tokens)
            total_loss(objective(model.train(), batch), batch).sum().backward()
    return Cost(meter.peak_bytes, meter.flops)


def _empty_batch(backbone: Backbone, frames: int, size: Size, samples: int, kept_tokens: int) -> Batch:
    dit, flags = backbone.transformer_config, torch.empty(samples, dtype=torch.bool)
    channels, length, *grid = backbone.geometry.latent_shape(frames, size)
    latents = torch.empty(samples, channels, backbone.leading_frames + length, *grid)
    reference, control = torch.empty(samples, *backbone.reference_shape(frames, size)), torch.empty(samples, 0)
    if backbone.is_vace:
        reference, control = reference[:, :, :1], torch.empty(samples, 2 * channels + 1, length, *grid)
    conditioning = Conditioning(
        text=torch.empty(samples, TEXT_LENGTH, dit["text_dim"]),
        text_lengths=[PROMPT_TOKENS] * samples,
        reference=reference,
        image_tokens=torch.empty(samples, CLIP_TOKENS, dit.get("image_dim") or 0),
        skeletons=torch.empty(samples, frames, *size, 3, dtype=torch.uint8),
        is_drawn=np.ones((samples, *size), bool),
        shifts=[IN_PLACE] * samples,
        has_pose=flags,
        mask=torch.empty(samples, *size, dtype=torch.bool),
        has_mask=flags,
        kept_tokens=torch.empty(samples, kept_tokens, dtype=torch.int64),
        is_kept=torch.empty_like(latents[:, :1], dtype=torch.bool),
        control=control,
    )
    return Batch(
        latents=latents,
        noise=torch.empty_like(latents),
        quantiles=torch.empty(samples),
        conditioning=conditioning,
        weights=torch.empty(samples),
        tasks=["animation"] * samples,
        clips=[""] * samples,
        seeds=list(range(samples)),
    )


class _Meter(TorchDispatchMode):
    """Follows the bytes of the tensors that are alive, and counts FLOPs by torch's formulas.

    torch's own `FlopCounterMode` will not do, since its hooks keep every recomputed activation alive.
    """

    def __init__(self, weights: list[Tensor]) -> None:
        super().__init__()
        self._seen = weakref.WeakSet(weight.untyped_storage() for weight in weights)
        self._live_bytes = self.peak_bytes = self.flops = 0

    def __torch_dispatch__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        outputs = func(*args, **kwargs or {})
        if formula := flop_registry.get(func.overloadpacket):
            self.flops += formula(*args, **kwargs or {}, out_val=outputs)
        elif formula := CPU_ATTENTION_FLOPS.get(func.overloadpacket):
            self.flops += formula(*(each.shape for each in args if isinstance(each, Tensor)))
        for storage in (each.untyped_storage() for each in tree_leaves(outputs) if isinstance(each, Tensor)):
            if storage not in self._seen:
                self._seen.add(storage)
                self._hold(storage.nbytes())
                weakref.finalize(storage, self._hold, -storage.nbytes())
        return outputs

    def _hold(self, size: int) -> None:
        self._live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)
