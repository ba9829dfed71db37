"""8-bit arithmetic. Unlike fp8 storage, it changes the products themselves."""

from dataclasses import dataclass
from typing import Any

import torch
from diffusers import WanTransformer3DModel
from torch import Tensor, nn

from codance.core.errors import CodanceError, first_line
from codance.wan.speed.fp8 import frozen_linears

ATTENTION_BACKEND = "comfy_kitchen_int8"  # diffusers' name for it
# These project the few tokens of the text and the picture, so there is nothing to gain.
CONTEXT_LAYERS = ("attn2.to_k", "attn2.to_v", "attn2.add_k_proj", "attn2.add_v_proj")


@dataclass(frozen=True)
class Int8:
    """What runs in 8 bits. Both change the result."""

    products: bool = False  # of the blocks' frozen linear layers, forwards and backwards
    attention: bool = False  # self-attention, by comfy-kitchen, which has no backward pass

    def names(self) -> list[str]:
        """Those that are on."""
        return [f"int8 {name}" for name, is_on in vars(self).items() if is_on]

    def check(self, device: torch.device) -> None:
        """Refuse what this machine cannot do, before any model loads."""
        if not self.attention:
            return
        if device.type != "cuda":
            raise CodanceError("--int8-attention runs only on a GPU")
        heads = torch.zeros(1, 1, 256, 128, dtype=torch.bfloat16, device=device)
        try:
            from comfy_kitchen import int8_attention

            int8_attention(heads, heads, heads)
        except (ImportError, OSError, RuntimeError) as error:
            advice = "it needs CUDA 13, and codance's extra '.[int8-attention]'"
            raise CodanceError(f"--int8-attention cannot run ({first_line(error)}); {advice}") from error


class Int8Linear(nn.Module):
    """A frozen linear layer that multiplies in int8, with a scale for each token and each row of weights.

    The weight keeps its dtype and is quantized for each product, which is cheap beside a video's tokens. So it can
    still be sharded and offloaded, and a LoRA that is merged into it keeps its precision until then.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, tokens: Tensor) -> Tensor:
        """[..., in] to [..., out]."""
        return _FrozenProduct.apply(tokens, self.weight) + self.bias


def use_int8_products(dit: WanTransformer3DModel) -> None:
    """Replace each frozen linear layer that the video's tokens go through with its `Int8Linear`."""
    for name, layer in frozen_linears(dit).items():
        if not any(part in name for part in CONTEXT_LAYERS):
            dit.set_submodule(name, Int8Linear(layer))


class _FrozenProduct(torch.autograd.Function):
    """tokens @ weight.T. Rounding has no gradient, so the backward pass is the plain product's, in int8 too."""

    @staticmethod
    def forward(context: Any, tokens: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(weight)
        return _int8_product(tokens, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (weight,) = context.saved_tensors
        return _int8_product(gradient, weight.T), None


def _int8_product(tokens: Tensor, weight: Tensor) -> Tensor:
    """tokens [..., K] @ weight [N, K].T, by torch's int8 kernel, in the weight's dtype."""
    (left, left_scales), (right, right_scales) = _quantize_rows(tokens.flatten(0, -2)), _quantize_rows(weight)
    product = torch._int_mm(left, right.T) * left_scales * right_scales.T
    return product.to(weight.dtype).unflatten(0, tokens.shape[:-1])


def _quantize_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """A matrix [M, K] as int8, and the float32 scale of each row, [M, 1]."""
    scales = matrix.abs().amax(1, keepdim=True).float().clamp(min=1e-30) / 127
    return (matrix / scales).round().to(torch.int8).contiguous(), scales
