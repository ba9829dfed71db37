"""From the names that Wan's own code and ComfyUI give to tensors, to diffusers' and transformers'."""

import re
from dataclasses import replace

from codance.wan.layouts.tensors import StoredTensor

Tensors = dict[str, StoredTensor]

DIT_PREFIX = re.compile(r"^(model\.)?diffusion_model\.")
FP8_SCALES = (".scale_weight", ".weight_scale")
NOT_WEIGHTS = (
    *FP8_SCALES,
    ".scale_input",
    ".input_scale",
    ".comfy_quant",
    "scaled_fp8",
    "spiece_model",
    "position_ids",
)

# Patterns and their replacements, applied in order.
UMT5_NAMES = {
    r"^token_embedding\.": "shared.",
    r"^norm\.": "encoder.final_layer_norm.",
    r"^blocks\.(\d+)\.norm1\.": r"encoder.block.\1.layer.0.layer_norm.",
    r"^blocks\.(\d+)\.attn\.": r"encoder.block.\1.layer.0.SelfAttention.",
    r"^blocks\.(\d+)\.pos_embedding\.embedding\.": r"encoder.block.\1.layer.0.SelfAttention.relative_attention_bias.",
    r"^blocks\.(\d+)\.norm2\.": r"encoder.block.\1.layer.1.layer_norm.",
    r"^blocks\.(\d+)\.ffn\.gate\.0\.": r"encoder.block.\1.layer.1.DenseReluDense.wi_0.",
    r"^blocks\.(\d+)\.ffn\.fc1\.": r"encoder.block.\1.layer.1.DenseReluDense.wi_1.",
    r"^blocks\.(\d+)\.ffn\.fc2\.": r"encoder.block.\1.layer.1.DenseReluDense.wo.",
}
CLIP_NAMES = {
    r"^cls_embedding$": "embeddings.class_embedding",
    r"^pos_embedding$": "embeddings.position_embedding.weight",
    r"^patch_embedding\.": "embeddings.patch_embedding.",
    r"^pre_norm\.": "pre_layrnorm.",  # transformers' spelling
    r"^post_norm\.": "post_layernorm.",
    r"^transformer\.": "encoder.layers.",
    r"\.norm(\d)\.": r".layer_norm\1.",
    r"\.attn\.proj\.": ".self_attn.out_proj.",
    r"\.mlp\.0\.": ".mlp.fc1.",
    r"\.mlp\.2\.": ".mlp.fc2.",
}


def renamed(part: str, tensors: Tensors) -> Tensors:
    """The weights of `part`, under the names that it has in a diffusers pipeline."""
    from diffusers.loaders import single_file_utils as converters

    weights = _with_fp8_scales(tensors)
    if part == "transformer":
        unprefixed = {DIT_PREFIX.sub("", key): each for key, each in weights.items()}
        return converters.convert_wan_transformer_to_diffusers(unprefixed)
    if part == "vae":
        return converters.convert_wan_vae_to_diffusers(weights)
    if part == "text_encoder":
        return {_substitute(UMT5_NAMES, key): weight for key, weight in weights.items()}
    if "visual.cls_embedding" in weights:
        return _clip(weights)
    return {key.removeprefix("vision_model."): weight for key, weight in weights.items()}


def _with_fp8_scales(tensors: Tensors) -> Tensors:
    """ComfyUI's scaled fp8 keeps a factor beside each quantized matrix, and some entries that are not weights."""
    weights = {key: tensor for key, tensor in tensors.items() if not key.endswith(NOT_WEIGHTS)}
    for key in tensors:
        if key.endswith(FP8_SCALES) and (scaled := f"{key.rpartition('.')[0]}.weight") in weights:
            weights[scaled] = replace(weights[scaled], scale_key=key)
    return weights


def _clip(weights: Tensors) -> Tensors:
    """Wan's file is all of CLIP. Only its vision tower is used, whose query, key and value are one matrix."""
    tower = {}
    for key, weight in weights.items():
        if not key.startswith("visual.") or key == "visual.head":
            continue
        name = _substitute(CLIP_NAMES, key.removeprefix("visual."))
        if ".attn.to_qkv." in name:
            rows = weight.shape[0] // 3
            for index, letter in enumerate("qkv"):
                third = replace(weight, shape=(rows, *weight.shape[1:]), first_row=index * rows)
                tower[name.replace(".attn.to_qkv.", f".self_attn.{letter}_proj.")] = third
        elif key == "visual.cls_embedding":
            tower[name] = replace(weight, shape=weight.shape[-1:])
        elif key == "visual.pos_embedding":
            tower[name] = replace(weight, shape=weight.shape[-2:])
        else:
            tower[name] = weight
    return tower


def _substitute(names: dict[str, str], key: str) -> str:
    for pattern, replacement in names.items():
        key = re.sub(pattern, replacement, key)
    return key
