"""The first half of a block's feed-forward as one kernel, for sampling. Each pass over its wide output is costly."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear

from codance.wan.speed.lora_merge import UnmergedLoraLinear


class FusedLinearGelu(nn.Module):
    """A linear layer, any unmerged LoRA on it, and Wan's GELU. It has no backward pass on a GPU."""

    def __init__(self, proj: nn.Module) -> None:
        super().__init__()
        self.proj: Any = proj

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, N, D] to [B, N, the feed-forward's width]."""
        if isinstance(self.proj, UnmergedLoraLinear):
            # x W' + (x down') up' is the one product [x, x down'] [W, up]'.
            base: Any = self.proj.base
            tokens = torch.cat([tokens, tokens @ self.proj.down.T], dim=-1)
            weight, bias = torch.cat([base.weight, self.proj.up], dim=1), base.bias
        else:
            weight, bias = self.proj.weight, self.proj.bias
        if tokens.is_cuda:
            return _linear_gelu(tokens.flatten(0, 1), weight, bias).unflatten(0, tokens.shape[:2])
        return gelu(linear(tokens, weight, bias), approximate="tanh")


@torch.library.custom_op("codance::linear_gelu", mutates_args=(), device_types="cuda")
def _linear_gelu(tokens: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """cuBLAS does both in one kernel, with Wan's tanh form. It is an operator so that compiling does not split it."""
    return torch._addmm_activation(bias, tokens, weight.T, use_gelu=True)


_linear_gelu.register_fake(lambda tokens, weight, bias: linear(tokens, weight, bias))
