"""LoRAs at sampling time: merged into the weights where their precision keeps the update, and beside them otherwise."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import torch
from diffusers import WanTransformer3DModel
from torch import Tensor, nn
from torch.nn.functional import gelu, linear

# bfloat16 gets an update that is 1% of the weights 17% wrong.
MERGE_TOLERANCE = 0.02


class LoraDelta(NamedTuple):
    layer: str
    down: Tensor
    up: Tensor  # with its scale


class UnmergedLoraLinear(nn.Module):
    def __init__(self, base: nn.Linear, down: Tensor, up: Tensor) -> None:
        super().__init__()
        self.base, self.down, self.up = base, nn.Buffer(down), nn.Buffer(up)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.base(tokens) + tokens @ self.down.T @ self.up.T


class FusedLinearGelu(nn.Module):
    """The feed-forward's first half as one product, LoRA and all, since each pass over its wide output is dear."""

    def __init__(self, proj: nn.Linear | UnmergedLoraLinear) -> None:
        super().__init__()
        self.proj = proj

    def forward(self, tokens: Tensor) -> Tensor:
        base = self.proj.base if isinstance(self.proj, UnmergedLoraLinear) else self.proj
        weight = base.weight
        if isinstance(self.proj, UnmergedLoraLinear):
            tokens, weight = torch.cat([tokens, tokens @ self.proj.down.T], -1), torch.cat([weight, self.proj.up], 1)
        if tokens.is_cuda:
            return _linear_gelu(tokens.flatten(0, 1), weight, base.bias).unflatten(0, tokens.shape[:2])
        return gelu(linear(tokens, weight, base.bias), approximate="tanh")


@torch.library.custom_op("codance::linear_gelu", mutates_args=(), device_types="cuda")
def _linear_gelu(tokens: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """cuBLAS does both in one kernel, with Wan's tanh form. It is an operator so that compiling does not split it."""
    return torch._addmm_activation(bias, tokens, weight.T, use_gelu=True)


_linear_gelu.register_fake(lambda tokens, weight, bias: linear(tokens, weight, bias))


@torch.no_grad()
def apply_loras(transformer: WanTransformer3DModel, updates: Iterable[LoraDelta]) -> None:
    """All are merged or none, so that the blocks stay alike and compile once."""
    by_layer = defaultdict(list)
    for update in updates:
        by_layer[update.layer].append(update)
    joined = [
        LoraDelta(name, torch.cat([each.down for each in same]), torch.cat([each.up for each in same], dim=1))
        for name, same in by_layer.items()
    ]
    merges = all(_survives_merging(transformer.get_submodule(name), up @ down) for name, down, up in joined)
    for name, down, up in joined:
        layer = transformer.get_submodule(name)
        if merges:
            layer.weight += (up @ down).to(layer.weight.device)
        else:
            transformer.set_submodule(name, UnmergedLoraLinear(layer, down.to(layer.bias), up.to(layer.bias)))
    for block in transformer.blocks:
        block.ffn.net[0] = FusedLinearGelu(block.ffn.net[0].proj)


def _survives_merging(layer: nn.Linear, change: Tensor) -> bool:
    if not isinstance(weight := layer.weight, nn.Parameter):  # it is stored in fp8
        return False
    change = change.to(weight.device)
    kept = (weight + change).to(weight.dtype).float() - weight
    return bool((kept - change).norm() <= MERGE_TOLERANCE * change.norm())
