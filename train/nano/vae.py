"""Pretrain nano's VAE: Wan's architecture at a small size, with a latent frame for every frame.

    python train/nano/vae.py runs/nano

It trains on crops of single frames, and is then inflated. So it codes each frame alone, and cannot smear a fast arm.
"""

from pathlib import Path

import numpy as np
import torch
import typer
from diffusers import AutoencoderKLWan
from diffusers.models.autoencoders.autoencoder_kl_wan import patchify
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from einops import rearrange
from fitting import fit
from inflation import deflate, inflated
from torch import Tensor, nn

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.figures import paint
from codance.data.synthetic.scenes import FPS, draw_scene
from codance.media.canvas import Size

PATCH, LATENT_CHANNELS = 4, 12
STEPS, LR = 9000, 4e-3
BATCH, CROP = 16, 56
PICTURES = 1500
MAX_LATENT_NOISE = 0.35  # of a channel's spread. The decoder learns to draw clean shapes from the DiT's rough latents.


def new_vae() -> AutoencoderKLWan:
    """The architecture, untrained. Its strides are 1 x 8 x 8."""
    return AutoencoderKLWan(
        base_dim=32, dim_mult=[1, 2], num_res_blocks=1, z_dim=LATENT_CHANNELS, temperal_downsample=[False],
        patch_size=PATCH, in_channels=3 * PATCH**2, out_channels=3 * PATCH**2, scale_factor_temporal=1,
    )  # fmt: skip


class FrameVAE(nn.Module):
    """The VAE's deflated twin. It has no attention, which would not carry over from crops to whole frames."""

    def __init__(self) -> None:
        super().__init__()
        self.vae = new_vae()
        deflate(self.vae)
        for half in (self.vae.encoder, self.vae.decoder):
            half.mid_block.attentions[0] = nn.Identity()
        self.mean = nn.Buffer(torch.zeros(LATENT_CHANNELS, 1, 1, 1))
        self.std = nn.Buffer(torch.ones(LATENT_CHANNELS, 1, 1, 1))

    def forward(self, patches: Tensor) -> Tensor:
        """The loss on `patches` [B, 48, 1, H / 4, W / 4]."""
        posterior = DiagonalGaussianDistribution(self._moments(patches))
        latents = posterior.mean + posterior.std * torch.randn_like(posterior.mean)
        spread = latents.detach().std(dim=(0, 2, 3, 4), keepdim=True)
        strength = MAX_LATENT_NOISE * torch.rand(len(latents), 1, 1, 1, 1).square()
        latents = latents + strength * spread * torch.randn_like(latents)
        error = self.vae.decoder(self.vae.post_quant_conv(latents)).float() - patches
        return 4 * error.square().mean() + error.abs().mean() + 5e-4 * posterior.kl().sum() / latents.numel()

    @torch.no_grad()
    def encode(self, pictures: np.ndarray) -> Tensor:
        """From uint8 pictures [B, H, W, 3] to normalised latents [B, C, 1, H / 8, W / 8]."""
        return (self._moments(to_patches(pictures))[:, :LATENT_CHANNELS] - self.mean) / self.std

    def for_video(self) -> AutoencoderKLWan:
        """diffusers' own VAE with these weights."""
        vae = new_vae()
        vae.load_state_dict(inflated(self.vae.state_dict(), vae))
        vae.register_to_config(latents_mean=self.mean.flatten().tolist(), latents_std=self.std.flatten().tolist())
        return vae.eval()

    def _moments(self, patches: Tensor) -> Tensor:
        return self.vae.quant_conv(self.vae.encoder(patches)).float()


def to_patches(pictures: np.ndarray) -> Tensor:
    """From uint8 pictures [B, H, W, 3] to the encoder's input [B, 48, 1, H / 4, W / 4], from -1 to 1."""
    patches = patchify(rearrange(torch.from_numpy(pictures), "b h w c -> b c 1 h w").contiguous(), PATCH)
    return patches.contiguous(memory_format=torch.channels_last_3d) / 127.5 - 1


def draw_picture(number: int) -> tuple[np.ndarray, np.ndarray]:
    """Three figures [H, W, 3] and their joints [54, 2], as (y, x). Scribbles stand for figures of other kinds."""
    rng = np.random.default_rng([2, number])
    scene = draw_scene(rng, Dance.random(rng, 1, FPS), Size(*rng.choice([(176, 288), (176, 288), (128, 208)])), 3)
    picture, joints = scene.frames[0], scene.poses.joints[0, :, :, 1::-1].reshape(-1, 2)
    for y, x in rng.choice(joints, 12 * rng.integers(2)):
        stroke = (rng.normal(0, 8, 2) + 1j * rng.normal(0, 8, 2), rng.uniform(2, 14), rng.uniform(0, 255, 3))
        paint(picture, [stroke], complex(x, y), height=1)
    return picture, joints


def pretrain_vae(work: Path) -> FrameVAE:
    """Train the VAE, or resume from `work`, and set the statistics that normalise its latents."""
    torch.manual_seed(0)
    vae = FrameVAE()
    compiled, pictures = torch.compile(vae), [draw_picture(number) for number in range(PICTURES)]

    def crop(rng: np.random.Generator) -> np.ndarray:
        """[CROP, CROP, 3] around a random joint, with its colour channels shuffled."""
        picture, joints = pictures[rng.integers(PICTURES)]
        corner = rng.choice(joints) - rng.uniform(0, CROP, 2)
        top, left = np.clip(corner, 0, np.array(picture.shape[:2]) - CROP).astype(int)
        return picture[top : top + CROP, left : left + CROP][..., rng.permutation(3)]

    def loss(rng: np.random.Generator, _progress: float) -> dict[str, Tensor]:
        return {"vae": compiled(to_patches(np.stack([crop(rng) for _ in range(BATCH)])))}

    fit(vae, loss, STEPS, LR, work / "vae.pt")
    latents = torch.cat([vae.encode(picture[None]).transpose(0, 1).flatten(1) for picture, _ in pictures[:64]], dim=1)
    vae.mean.view(-1).copy_(latents.mean(1))
    vae.std.view(-1).copy_(latents.std(1).clamp(min=0.5))  # a channel that barely varies must not be blown up
    return vae.eval().requires_grad_(False)


def main(work: Path) -> None:
    """Train the VAE in the folder `work`."""
    pretrain_vae(work)


if __name__ == "__main__":
    typer.run(main)
