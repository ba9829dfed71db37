"""LoRAs at sampling time: merged into the weights where their precision keeps the change, and beside them otherwise."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import torch
from diffusers import WanTransformer3DModel
from torch import Tensor, nn

# The relative error that merging may put into a change. bfloat16 gets a change that is 1% of the weights 17% wrong.
MERGE_TOLERANCE = 0.02


class LoraDelta(NamedTuple):
    """The change `up @ down` to one linear layer's weight."""

    layer: str  # its name in the DiT
    down: Tensor  # [rank, in], float32
    up: Tensor  # [out, rank], float32, with the LoRA's scale in it


class UnmergedLoraLinear(nn.Module):
    """A frozen linear layer with a frozen LoRA beside it."""

    def __init__(self, base: nn.Module, down: Tensor, up: Tensor) -> None:
        super().__init__()
        self.base, self.down, self.up = base, nn.Buffer(down), nn.Buffer(up)

    def forward(self, tokens: Tensor) -> Tensor:
        """[..., in] to [..., out]."""
        return self.base(tokens) + tokens @ self.down.T @ self.up.T


@torch.no_grad()
def apply_loras(dit: WanTransformer3DModel, deltas: Iterable[LoraDelta]) -> None:
    """Add `deltas` to the DiT. All are merged or none is, so that the blocks stay alike and compile once."""
    by_layer = defaultdict(list)
    for delta in deltas:
        by_layer[delta.layer].append(delta)
    stacked = [
        LoraDelta(name, torch.cat([each.down for each in same]), torch.cat([each.up for each in same], dim=1))
        for name, same in by_layer.items()
    ]
    # Each product is made twice, as keeping them all would take twice the DiT's memory.
    can_merge = all(_survives_merging(dit.get_submodule(name), up @ down) for name, down, up in stacked)
    for name, down, up in stacked:
        layer = dit.get_submodule(name)
        if can_merge:
            layer.weight += (up @ down).to(layer.weight.device)
        else:
            dit.set_submodule(name, UnmergedLoraLinear(layer, down.to(layer.bias), up.to(layer.bias)))


def _survives_merging(layer: nn.Module, change: Tensor) -> bool:
    if not isinstance(layer, nn.Linear):  # it is quantized
        return False
    weight, change = layer.weight, change.to(layer.weight.device)
    kept = (weight + change).to(weight.dtype).float() - weight
    return bool((kept - change).norm() <= MERGE_TOLERANCE * change.norm())
