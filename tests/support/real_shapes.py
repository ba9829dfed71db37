"""The published hyper-parameters of the real Wan2.1 models, for building their shapes without any weights."""

import json

VAE = {"base_dim": 96, "z_dim": 16, "dim_mult": [1, 2, 4, 4], "num_res_blocks": 2}
VAE["temperal_downsample"] = [False, True, True]  # diffusers' spelling

UMT5_XXL = {
    "vocab_size": 256_384, "d_model": 4096, "d_ff": 10_240, "d_kv": 64, "num_heads": 64, "num_layers": 24,
    "feed_forward_proj": "gated-gelu", "relative_attention_num_buckets": 32,
}  # fmt: skip

CLIP_H = {"hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32, "num_attention_heads": 16}
CLIP_H |= {"image_size": 224, "patch_size": 14}


def _dit(layers, heads, feed_forward, image_to_video=False):
    """An image-to-video DiT also takes the reference's 4 + 16 channels, and CLIP's tokens."""
    return {
        "_class_name": "WanTransformer3DModel",
        "num_layers": layers,
        "num_attention_heads": heads,
        "attention_head_dim": 128,
        "ffn_dim": feed_forward,
        "patch_size": [1, 2, 2],
        "in_channels": 36 if image_to_video else 16,
        "out_channels": 16,
        "text_dim": UMT5_XXL["d_model"],
        "freq_dim": 256,
        "image_dim": 1280 if image_to_video else None,
        "added_kv_proj_dim": heads * 128 if image_to_video else None,
    }


DITS = {
    "wan2.1-t2v-1.3b": _dit(layers=30, heads=12, feed_forward=8960),
    "wan2.1-t2v-14b": _dit(layers=40, heads=40, feed_forward=13_824),
    "wan2.1-i2v-14b-480p": _dit(layers=40, heads=40, feed_forward=13_824, image_to_video=True),
}
VACE = {"_class_name": "WanVACETransformer3DModel", "vace_in_channels": 96}
DITS["wan2.1-vace-1.3b"] = DITS["wan2.1-t2v-1.3b"] | VACE | {"vace_layers": list(range(0, 30, 2))}
DITS["wan2.1-vace-14b"] = DITS["wan2.1-t2v-14b"] | VACE | {"vace_layers": list(range(0, 40, 5))}


def real_configs(name):
    """The hyper-parameters of one of `DITS`, by the file that diffusers keeps them in. The rest are its defaults."""
    pipeline = "WanImageToVideoPipeline" if DITS[name]["image_dim"] else "WanPipeline"
    return {
        "model_index.json": {"_class_name": pipeline},
        "transformer/config.json": DITS[name],
        "vae/config.json": VAE,
        "text_encoder/config.json": UMT5_XXL,
    } | ({"image_encoder/config.json": CLIP_H} if DITS[name]["image_dim"] else {})


def write_real_configs(parent, name):
    """Write a folder `name` in `parent` that `Backbone` opens, with no weights, and return it."""
    for file, values in real_configs(name).items():
        path = parent / name / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    return parent / name
