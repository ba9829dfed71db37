"""Backbones with a real Wan's widths and nano-2's VAE, which has Wan's strides, and text encoder."""

import shutil
from pathlib import Path
from typing import Any

import torch
from diffusers import WanTransformer3DModel

from codance.wan.backbone import Backbone

DEPTHS = {"1.3b": 30, "14b": 40}
WIDTHS = {
    "1.3b": {"num_attention_heads": 12, "attention_head_dim": 128, "ffn_dim": 8960},
    "14b": {"num_attention_heads": 40, "attention_head_dim": 128, "ffn_dim": 13824},
}


def write_wide_backbone(folder: Path, device: torch.device, **shape: Any) -> Path:
    """Write a copy of nano-2 whose DiT has the config keys `shape`, with random weights, or none on the meta device."""
    nano = Backbone("nano-2")
    shutil.copytree(nano.folder, folder, ignore=shutil.ignore_patterns("transformer"))
    with device:
        dit = WanTransformer3DModel.from_config(nano.transformer_config | shape)
    if device.type == "meta":
        dit.save_config(folder / "transformer")
    else:
        dit.bfloat16().save_pretrained(folder / "transformer")
    return folder
