"""The frozen DiT, loaded a tensor at a time, so that it is never whole in memory before it is sharded or shrunk."""

from collections.abc import Callable

import torch
from accelerate import init_empty_weights
from diffusers import WanTransformer3DModel
from torch import Tensor, nn

from codance.core.errors import CodanceError
from codance.wan.backbone import Backbone

Placement = Callable[[nn.Parameter], object]
FP8 = torch.float8_e4m3fn


def empty_transformer(backbone: Backbone, dtype: torch.dtype) -> WanTransformer3DModel:
    """Each weight has its shape and type, and is one zero in memory."""
    with init_empty_weights(include_buffers=False):
        transformer = WanTransformer3DModel.from_config(backbone.transformer_config)
    in_float32 = set(transformer._keep_in_fp32_modules)
    zeros = {
        key: torch.zeros((), dtype=torch.float32 if in_float32 & set(key.split(".")) else dtype).expand(weight.shape)
        for key, weight in transformer.named_parameters()
    }
    transformer.load_state_dict(zeros, assign=True)
    return transformer.eval()


def load_weights(
    transformer: WanTransformer3DModel,
    backbone: Backbone,
    place: Placement,
    fp8: bool,
    offsets: dict[str, Tensor] | None = None,
) -> None:
    """`place` moves each frozen weight to where it will live, before the next is read. `offsets` add to some."""
    frozen = {key.replace(".base_layer", ""): p for key, p in transformer.named_parameters() if not p.requires_grad}
    stored = backbone.stored_tensors("transformer")
    if unfit := [key for key, weight in frozen.items() if key not in stored or stored[key].shape != weight.shape]:
        shape = " x ".join(map(str, frozen[unfit[0]].shape))
        raise CodanceError(f"transformer of {backbone.name} lacks {len(unfit)} tensors, such as {unfit[0]} ({shape})")
    ignored = transformer._keys_to_ignore_on_load_unexpected
    if unused := sorted(key for key in stored.keys() - frozen.keys() if not any(part in key for part in ignored)):
        raise CodanceError(f"transformer of {backbone.name} has {len(unused)} unknown tensors, such as {unused[0]}")
    linears = {linear.weight: linear for linear in frozen_linears(transformer)} if fp8 else {}
    for key, weight in frozen.items():
        if offsets and key in offsets:
            weight.data = (stored[key].read(torch.float32) + offsets[key]).to(weight.dtype)
        else:
            weight.data = stored[key].read(weight.dtype)
        place(weight)
        if weight in linears:
            store_in_fp8(linears[weight])


def frozen_linears(transformer: WanTransformer3DModel) -> list[nn.Linear]:
    """Those that fp8 is for."""
    return [m for m in transformer.blocks.modules() if isinstance(m, nn.Linear) and not m.weight.requires_grad]


def saved_by_fp8(transformer: WanTransformer3DModel) -> int:
    """In bytes."""
    return sum(linear.weight.nbytes - linear.weight.numel() for linear in frozen_linears(transformer))


def store_in_fp8(linear: nn.Linear) -> None:
    """Each row has a scale of its own: unscaled, most of Wan's weights are too small for fp8 to tell apart."""
    weight = linear.weight
    largest = weight.abs().amax(1, keepdim=True)
    scale = (largest / torch.finfo(FP8).max).clamp(min=torch.finfo(weight.dtype).tiny)
    del linear.weight
    linear.stored, linear.scale = nn.Buffer((weight.float() / scale).to(FP8)), nn.Buffer(scale)
    linear.__class__ = _Fp8Linear  # torch's parametrizations make a class for each layer, so each would compile anew
    weight.data = weight.new_empty(0)  # for whoever still holds it


class _Fp8Linear(nn.Linear):
    stored: Tensor
    scale: Tensor

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self.stored.to(self.scale.dtype).mul_(self.scale)
