"""Loading the frozen models a tensor at a time, so that none is ever whole on the host on its way to a GPU."""

from collections.abc import Callable, Mapping

import torch
from accelerate import init_empty_weights
from diffusers import AutoencoderKLWan
from torch import Tensor, nn
from transformers import CLIPVisionConfig, CLIPVisionModel, UMT5Config, UMT5EncoderModel

from codance.core.errors import CodanceError
from codance.wan.backbone import Backbone
from codance.wan.dit import DiT, VaceDiT, WanDiT
from codance.wan.layouts.tensors import StoredTensor
from codance.wan.speed.fp8 import frozen_linears, quantize_layer

Placement = Callable[[nn.Parameter], object]
"""Moves a weight that has just been read to where it will live: a device, or a ZeRO-3 shard."""

ENCODERS: dict[str, Callable[[dict], nn.Module]] = {
    "vae": AutoencoderKLWan.from_config,
    "text_encoder": lambda config: UMT5EncoderModel(UMT5Config.from_dict(config | {"tie_word_embeddings": True})),
    "image_encoder": lambda config: CLIPVisionModel(CLIPVisionConfig.from_dict(config)),
}


def empty_transformer(backbone: Backbone, dtype: torch.dtype) -> DiT:
    """The backbone's DiT in eval mode. Each weight has its shape and dtype, but is a single zero in memory."""
    with init_empty_weights(include_buffers=False):
        dit = (VaceDiT if backbone.is_vace else WanDiT).from_config(backbone.transformer_config)
    float32_modules = set(dit._keep_in_fp32_modules)
    zeros = {}
    for key, weight in dit.named_parameters():
        weight_dtype = torch.float32 if float32_modules & set(key.split(".")) else dtype
        zeros[key] = torch.zeros((), dtype=weight_dtype).expand(weight.shape)
    dit.load_state_dict(zeros, assign=True)
    return dit.eval()


def load_weights(
    dit: DiT,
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
    stored = _checked_tensors(backbone, "transformer", {stored_keys[key]: each.shape for key, each in frozen.items()})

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


def on_device(device: torch.device) -> Placement:
    """The placement that moves each weight to `device`."""

    def place(weight: nn.Parameter) -> None:
        weight.data = weight.data.to(device)

    return place


def empty_encoder(backbone: Backbone, part: str) -> nn.Module:
    """The model `part`, which is one of `ENCODERS`, with its weights on the meta device."""
    with init_empty_weights(include_buffers=False):
        model = ENCODERS[part](backbone.layout.config(part))
    if isinstance(model, UMT5EncoderModel):
        model.encoder.embed_tokens = model.shared
    return model.eval()


def load_encoder(backbone: Backbone, part: str, dtype: torch.dtype, device: torch.device | str = "cpu") -> nn.Module:
    """Load the VAE, umT5 or CLIP, frozen. A missing or unused tensor is an error."""
    model = empty_encoder(backbone, part)
    stored = _checked_tensors(backbone, part, {key: weight.shape for key, weight in model.named_parameters()})
    for key, tensor in stored.items():
        layer, _, name = key.rpartition(".")
        model.get_submodule(layer).register_parameter(name, nn.Parameter(tensor.read(dtype, device), False))
    return model.to(device)


def encoder_bytes(backbone: Backbone, part: str, dtype: torch.dtype) -> int:
    """The size of the model `part` once it is loaded. No weight is read."""
    return dtype.itemsize * sum(weight.numel() for weight in empty_encoder(backbone, part).parameters())


def staging_bytes(backbone: Backbone) -> int:
    """The most that loading holds on the host: the largest tensor, umT5's embedding, as stored and once converted."""
    text = backbone.layout.config("text_encoder")
    return text["vocab_size"] * text["d_model"] * (torch.float32.itemsize + torch.bfloat16.itemsize)


def _checked_tensors(backbone: Backbone, part: str, shapes: dict[str, torch.Size]) -> dict[str, StoredTensor]:
    """The stored tensors of `part`, which must be exactly those of `shapes`."""
    stored = backbone.stored_tensors(part)
    if missing := [key for key, shape in shapes.items() if key not in stored or stored[key].shape != shape]:
        example = f"{missing[0]} ({' x '.join(map(str, shapes[missing[0]]))})"
        raise CodanceError(f"{part} of {backbone.name} lacks {len(missing)} tensors, such as {example}")
    if unused := sorted(stored.keys() - shapes.keys()):
        raise CodanceError(f"{part} of {backbone.name} has {len(unused)} unknown tensors, such as {unused[0]}")
    return stored
