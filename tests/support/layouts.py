"""A toy Wan in its original layout. The tensors' names come from DiffSynth's copy of Wan's modules."""

import shutil

import torch
from diffsynth.models.wan_video_dit import WanModel
from diffsynth.models.wan_video_image_encoder import VisionTransformer
from diffsynth.models.wan_video_text_encoder import WanTextEncoder
from diffsynth.models.wan_video_vace import VaceWanModel
from diffsynth.models.wan_video_vae import VideoVAE_
from safetensors.torch import save_file

from codance.wan.backbone import Backbone

TEXT_WIDTH, CLIP_WIDTH = 16, 1280


def write_original(folder, image_to_video=False):
    """A toy VACE or image-to-video model as Wan publishes it. Returns DiffSynth's encoders of those weights."""
    torch.manual_seed(0)
    dit = WanModel(128, 36 if image_to_video else 16, 32, 16, TEXT_WIDTH, 256, 1e-6, (1, 2, 2), 1, 2, image_to_video)
    weights = dit.state_dict()
    if not image_to_video:
        weights |= VaceWanModel((0,), dim=128, num_heads=1, ffn_dim=32).state_dict()
    folder.mkdir(parents=True)
    keys = sorted(weights)
    for number, shard in enumerate((keys[::2], keys[1::2]), 1):
        save_file(
            {key: weights[key] for key in shard}, folder / f"diffusion_pytorch_model-0000{number}-of-00002.safetensors"
        )
    (folder / "config.json").write_text('{"_class_name": "WanModel"}')
    torch.save(VideoVAE_(dim=4).state_dict(), folder / "Wan2.1_VAE.pth")
    umt5 = WanTextEncoder(vocab=200, dim=TEXT_WIDTH, dim_attn=16, dim_ffn=24, num_heads=2, num_layers=2).eval()
    torch.save(umt5.state_dict(), folder / "models_t5_umt5-xxl-enc-bf16.pth")
    shutil.copytree(Backbone("nano-2").folder / "tokenizer", folder / "google/umt5-xxl")
    clip = None
    if image_to_video:
        clip = VisionTransformer(28, 14, CLIP_WIDTH, 0.05, 8, num_heads=16, num_layers=2, activation="gelu").eval()
        whole = clip.state_dict(prefix="visual.") | {"textual.head.0.weight": torch.ones(2, 2)}
        torch.save(whole, folder / "models_clip_open-clip-xlm-roberta-large-vit-huge-14.pth")
    return umt5, clip
