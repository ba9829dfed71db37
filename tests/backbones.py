"""Wan2.1 at toy size with random weights, saved by diffusers itself."""

import string

import torch
from diffusers import (
    AutoencoderKLWan,
    UniPCMultistepScheduler,
    WanImageToVideoPipeline,
    WanPipeline,
    WanTransformer3DModel,
)
from transformers import (
    CLIPImageProcessor,
    CLIPVisionConfig,
    CLIPVisionModelWithProjection,
    T5Tokenizer,
    UMT5Config,
    UMT5EncoderModel,
)


def write_backbone(folder, image_to_video, seed=0, **transformer):
    torch.manual_seed(seed)
    pieces = ("<pad>", "</s>", "<unk>", "▁", *string.ascii_letters)
    text = UMT5Config(vocab_size=len(pieces), d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    statistics = {"latents_mean": (torch.randn(16) / 10).tolist(), "latents_std": (torch.rand(16) + 0.5).tolist()}
    parts = {
        "tokenizer": T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0),
        "text_encoder": UMT5EncoderModel(text),
        "vae": AutoencoderKLWan(base_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1, **statistics),
        "scheduler": UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0),
    }
    dit = {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 12, "ffn_dim": 32, "text_dim": 16}
    if image_to_video:
        dit |= {"in_channels": 36, "image_dim": 8, "added_kv_proj_dim": 24}
        clip = CLIPVisionConfig(
            hidden_size=8, intermediate_size=8, num_hidden_layers=2, num_attention_heads=2, image_size=16, patch_size=4
        )
        parts["image_encoder"] = CLIPVisionModelWithProjection(clip)  # as in Wan's own repositories
        parts["image_processor"] = CLIPImageProcessor(size=16, crop_size=16)
    pipeline = WanImageToVideoPipeline if image_to_video else WanPipeline
    pipeline(transformer=WanTransformer3DModel(**dit | transformer), **parts).save_pretrained(folder)
    return folder
