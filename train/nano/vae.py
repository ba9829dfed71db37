"""Pretrain nano's VAE: Wan's architecture at a small size, on crops of drawn scenes."""

from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKLWan
from einops import rearrange
from fitting import FULL_SIZE, fit, pixels, random_scene
from torch import Tensor, nn

# (batch, frames, side): small crops are cheap, and large ones teach what lies far from a border.
CROPS = ((8, 5, 32), (8, 5, 32), (3, 9, 40), (1, 9, 80))
STEPS = 7000


def pretrain_vae(work: Path) -> AutoencoderKLWan:
    """Train the VAE, or resume from `work`, and set the statistics that normalise its latents."""
    torch.manual_seed(0)
    vae = AutoencoderKLWan(
        base_dim=24, dim_mult=[1, 2, 2], num_res_blocks=1, temperal_downsample=[True, True],
        patch_size=2, in_channels=12, out_channels=12,
    )  # fmt: skip
    for half in (vae.encoder, vae.decoder):
        # Attention learnt on crops would not carry over to whole frames.
        attention = half.mid_block.attentions[0].requires_grad_(False)
        nn.init.zeros_(attention.proj.weight)
        nn.init.zeros_(attention.proj.bias)

    def crop(rng: np.random.Generator, frames: int, side: int) -> np.ndarray:
        """Crop [frames, side, side, 3] around a random joint of a new scene, with its colour channels shuffled."""
        scene = random_scene(rng, FULL_SIZE)[0]
        joint = rng.choice(scene.poses.joints[0, :, :, 1::-1].reshape(-1, 2))
        top, left = np.clip(joint - rng.uniform(0, side, 2), 0, np.array(FULL_SIZE) - side).astype(int)
        return scene.frames[:frames, top : top + side, left : left + side][..., rng.permutation(3)]

    def loss(rng: np.random.Generator) -> Tensor:
        batch, frames, side = CROPS[rng.integers(len(CROPS))]
        video = pixels([crop(rng, frames, side) for _ in range(batch)])
        posterior = vae.encode(video).latent_dist
        error = vae.decode(posterior.sample()).sample.float() - video
        return error.square().mean() * 4 + error.abs().mean() + 2e-3 * posterior.kl().sum() / posterior.mean.numel()

    fit(vae, loss, STEPS, 3e-3, work / "vae.pt")
    with torch.no_grad():
        clips = [random_scene(np.random.default_rng([2, index]), FULL_SIZE)[0].frames for index in range(32)]
        latents = rearrange(vae.encode(pixels(clips)).latent_dist.mode(), "b c t h w -> c (b t h w)")
    # A channel that the decoder ignores barely varies, and must not be blown up into something to learn.
    vae.register_to_config(latents_mean=latents.mean(1).tolist(), latents_std=latents.std(1).clamp(min=0.5).tolist())
    return vae.eval().requires_grad_(False)
