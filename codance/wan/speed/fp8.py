"""Storing the frozen blocks' matrices in fp8, which halves their memory. The arithmetic stays as it was."""

import torch
from diffusers import WanTransformer3DModel
from torch import Tensor, nn

FP8 = torch.float8_e4m3fn


class Fp8Linear(nn.Module):
    """A frozen linear layer whose weight is quantized to fp8, and dequantized for each product.

    Each row has a scale of its own. diffusers' layerwise casting has none, and unscaled, most of Wan's weights are too
    small for fp8 to tell apart.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()  # [out, in]
        scale = (weight.abs().amax(1, keepdim=True) / torch.finfo(FP8).max).clamp(min=torch.finfo(weight.dtype).tiny)
        self.quantized, self.scale = nn.Buffer((weight.float() / scale).to(FP8)), nn.Buffer(scale)
        self.bias = linear.bias

    @property
    def weight(self) -> Tensor:
        """[out, in], dequantized."""
        return self.quantized.to(self.scale.dtype).mul_(self.scale)

    def forward(self, tokens: Tensor) -> Tensor:
        """[..., in] to [..., out]."""
        return nn.functional.linear(tokens, self.weight, self.bias)


def frozen_linears(dit: WanTransformer3DModel) -> dict[str, nn.Linear]:
    """The layers that can still be quantized, by name."""
    layers = [(name, layer) for name, layer in dit.named_modules() if name.startswith(("blocks.", "vace_blocks."))]
    return {name: layer for name, layer in layers if isinstance(layer, nn.Linear) and not layer.weight.requires_grad}


def quantize_layer(dit: WanTransformer3DModel, name: str) -> None:
    """Replace one linear layer with its `Fp8Linear`."""
    dit.set_submodule(name, Fp8Linear(dit.get_submodule(name)))


def bytes_saved_by_fp8(dit: WanTransformer3DModel) -> int:
    """How much smaller quantizing would make `dit`."""
    return sum(layer.weight.nbytes - layer.weight.numel() for layer in frozen_linears(dit).values())
