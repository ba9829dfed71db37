"""diffusers' configs for weights that come without any. Sizes follow from the tensors, and the rest is Wan2.1's."""

import math
import re
from typing import Any

from codance.wan.layouts.renaming import Tensors

DIT_HEAD_WIDTH, CLIP_HEAD_WIDTH = 128, 80
SCHEDULER = {
    "_class_name": "UniPCMultistepScheduler",
    "prediction_type": "flow_prediction",
    "use_flow_sigmas": True,
    "flow_shift": 3.0,
}


def infer_config(part: str, tensors: Tensors) -> dict[str, Any]:
    """The config of `part`, whose tensors have diffusers' names. A `KeyError` names a tensor that is lacking."""
    infer = {"transformer": _dit, "vae": _vae, "text_encoder": _umt5, "image_encoder": _clip}[part]
    return infer({key: tensor.shape for key, tensor in tensors.items()})


def _dit(shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    width, in_channels, *patch = shapes["patch_embedding.weight"]
    layers, side_layers = _count(shapes, "blocks"), _count(shapes, "vace_blocks")
    image_norm = shapes.get("condition_embedder.image_embedder.norm1.weight")
    config = {
        "_class_name": "WanTransformer3DModel",
        "patch_size": patch,
        "in_channels": in_channels,
        "out_channels": shapes["proj_out.weight"][0] // math.prod(patch),
        "num_layers": layers,
        "num_attention_heads": width // DIT_HEAD_WIDTH,
        "attention_head_dim": DIT_HEAD_WIDTH,
        "ffn_dim": shapes["blocks.0.ffn.net.0.proj.weight"][0],
        "text_dim": shapes["condition_embedder.text_embedder.linear_1.weight"][1],
        "freq_dim": shapes["condition_embedder.time_embedder.linear_1.weight"][1],
        "image_dim": image_norm[0] if image_norm else None,
        "added_kv_proj_dim": width if image_norm else None,
    }
    if not side_layers:
        return config
    return config | {
        "_class_name": "WanVACETransformer3DModel",
        "vace_layers": list(range(0, layers, layers // side_layers)),  # evenly spaced, in both published sizes
        "vace_in_channels": shapes["vace_patch_embedding.weight"][1],
    }


def _vae(shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """The statistics of the latents are diffusers' defaults, which are Wan2.1's."""
    return {
        "base_dim": shapes["encoder.conv_in.weight"][0],
        "z_dim": shapes["post_quant_conv.weight"][0],
        "dim_mult": [1, 2, 4, 4],
        "temperal_downsample": [False, True, True],
    }


def _umt5(shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    vocabulary, width = shapes["shared.weight"]
    buckets, heads = shapes["encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
    return {
        "vocab_size": vocabulary,
        "d_model": width,
        "d_kv": shapes["encoder.block.0.layer.0.SelfAttention.q.weight"][0] // heads,
        "d_ff": shapes["encoder.block.0.layer.1.DenseReluDense.wi_0.weight"][0],
        "num_heads": heads,
        "num_layers": _count(shapes, "encoder.block"),
        "relative_attention_num_buckets": buckets,
        "feed_forward_proj": "gated-gelu",
    }


def _clip(shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    width, _, patch, _ = shapes["embeddings.patch_embedding.weight"]
    return {
        "hidden_size": width,
        "intermediate_size": shapes["encoder.layers.0.mlp.fc1.weight"][0],
        "num_hidden_layers": _count(shapes, "encoder.layers"),
        "num_attention_heads": width // CLIP_HEAD_WIDTH,
        "patch_size": patch,
        "image_size": patch * math.isqrt(shapes["embeddings.position_embedding.weight"][0] - 1),
        "hidden_act": "gelu",
    }


def _count(shapes: dict[str, tuple[int, ...]], prefix: str) -> int:
    numbers = [int(found[1]) for key in shapes if (found := re.match(rf"{re.escape(prefix)}\.(\d+)\.", key))]
    return max(numbers, default=-1) + 1
