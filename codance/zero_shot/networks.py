"""Stable Diffusion and its ControlNet, frozen, and a DDIM step with classifier-free guidance."""

import numpy as np
import torch
from diffusers import AutoencoderKL, ControlNetModel, DDIMInverseScheduler, DDIMScheduler, UNet2DConditionModel
from einops import rearrange
from torch import Tensor, nn
from transformers import CLIPTextModel, CLIPTokenizer

from codance.core.errors import CodanceError
from codance.core.hub import load_frozen, loading
from codance.pose.draw import draw_poses
from codance.pose.keypoints import Poses
from codance.pose.style import DrawingStyle
from codance.wan.speed.convolutions import channels_last
from codance.zero_shot.model_files import ModelFiles

DDIM_OPTIONS = {"steps_offset": 1, "set_alpha_to_one": False, "clip_sample": False, "timestep_spacing": "leading"}


def classifier_free_guidance(cond: Tensor, uncond: Tensor, guidance_scale: float) -> Tensor:
    """uncond + guidance_scale * (cond - uncond), for two predictions of the same shape.

    Unlike Wan's in `model/sampling.py`, it takes finished predictions: here both are one batch, or one is cached.
    """
    return uncond.lerp(cond, guidance_scale)


class Networks(nn.Module):
    """The UNet, ControlNet, VAE and text encoder, with DDIM schedulers for sampling and for inversion.

    Only the UNet and ControlNet run in `dtype`. Every latent, embedding and picture that goes in or out is float32.
    """

    def __init__(self, files: ModelFiles, dtype: torch.dtype) -> None:
        super().__init__()
        self.unet = load_frozen(UNet2DConditionModel, files.folder / "unet", dtype, f"unet of {files.name}")
        self.vae = load_frozen(AutoencoderKL, files.folder / "vae", torch.float32, f"vae of {files.name}")
        self.text_encoder = load_frozen(CLIPTextModel, files.folder / "text_encoder", torch.float32, files.name)
        self.controlnet = load_frozen(ControlNetModel, files.controlnet_folder, dtype, files.controlnet)
        with loading(files.name):
            self.tokenizer = CLIPTokenizer.from_pretrained(files.folder / "tokenizer")
            self.scheduler = DDIMScheduler.from_pretrained(files.folder / "scheduler", **DDIM_OPTIONS)
            self.inverse_scheduler = DDIMInverseScheduler.from_config(self.scheduler.config)
        for key in ("block_out_channels", "cross_attention_dim"):
            if self.controlnet.config[key] != self.unet.config[key]:
                raise CodanceError(f"{files.controlnet}: is not a ControlNet for {files.name}")
        # ControlNet would embed the same skeletons in every pass, so that is taken out of it and done once.
        self.skeleton_encoder = self.controlnet.controlnet_cond_embedding
        self.controlnet.controlnet_cond_embedding = nn.Identity()
        for network in (self.unet, self.controlnet):
            channels_last(network)

    @property
    def device(self) -> torch.device:
        """The device that all four networks are on."""
        return self.unet.device

    def set_timesteps(self, steps: int) -> Tensor:
        """Set both schedulers to that many steps. Returns the timesteps of sampling, int64 [steps], noisiest first."""
        self.inverse_scheduler.set_timesteps(steps)
        self.scheduler.set_timesteps(steps)
        return self.scheduler.timesteps

    def encode_prompt(self, prompt: str) -> Tensor:
        """CLIP's embedding of `prompt`, [1, L, D]."""
        tokens = self.tokenizer(prompt, padding="max_length", truncation=True, return_tensors="pt")
        return self.text_encoder(tokens.input_ids.to(self.device)).last_hidden_state

    def encode_skeletons(self, poses: Poses) -> Tensor:
        """Draw each frame of `poses`, and return ControlNet's embedding of it, [B, E, h, w]."""
        drawn = self._to_tensor(draw_poses(poses, DrawingStyle()))
        return self.skeleton_encoder(drawn.to(self.unet.dtype)).float()

    def encode(self, pictures: np.ndarray) -> Tensor:
        """From pictures, uint8 [B, H, W, 3], to scaled latents [B, C, h, w]. It takes the posterior's mode."""
        posterior = self.vae.encode(2 * self._to_tensor(pictures) - 1).latent_dist
        return posterior.mode() * self.vae.config.scaling_factor

    def decode(self, latents: Tensor) -> Tensor:
        """From scaled latents [B, C, h, w] to pictures [B, 3, H, W], from 0 to 1 but not clamped."""
        return self.vae.decode(latents / self.vae.config.scaling_factor).sample / 2 + 0.5

    def predict(self, latents: Tensor, timestep: Tensor, embedding: Tensor, skeletons: Tensor | None) -> Tensor:
        """Run ControlNet and the UNet. Returns the noise or the velocity, whichever the model predicts, [B, C, h, w].

        Args:
            latents: [B, C, h, w], noisy.
            timestep: A scalar, from 0 to 999.
            embedding: [B, L, D], or [1, L, D] for the whole batch.
            skeletons: [B, E, h, w] from `encode_skeletons`, or None to turn ControlNet off.
        """
        dtype = self.unet.dtype
        latents = latents.to(dtype)
        timestep = timestep.to(self.device)
        embedding = embedding.to(dtype).expand(len(latents), -1, -1)
        down_residuals = mid_residual = None
        if skeletons is not None:
            down_residuals, mid_residual = self.controlnet(
                latents, timestep, embedding, skeletons.to(dtype), return_dict=False
            )
        output = self.unet(
            latents,
            timestep,
            embedding,
            down_block_additional_residuals=down_residuals,
            mid_block_additional_residual=mid_residual,
        )
        return output.sample.float()

    def guided_step(
        self, latents: Tensor, timestep: Tensor, embeddings: Tensor, skeletons: Tensor | None, guidance_scale: float
    ) -> tuple[Tensor, Tensor]:
        """One DDIM step with classifier-free guidance. Returns the next latents and the predicted x0, [B, C, h, w].

        `embeddings` is (uncond, cond), [2, L, D], and the other tensors are as for `predict`. Both branches run as one
        batch, and both with ControlNet.
        """
        predictions = self.predict(
            latents.repeat(2, 1, 1, 1),
            timestep,
            embeddings.repeat_interleave(len(latents), dim=0),
            None if skeletons is None else skeletons.repeat(2, 1, 1, 1),
        )
        uncond, cond = predictions.chunk(2)
        output = self.scheduler.step(classifier_free_guidance(cond, uncond, guidance_scale), timestep, latents)
        return output.prev_sample, output.pred_original_sample

    def _to_tensor(self, pictures: np.ndarray) -> Tensor:
        """From uint8 [B, H, W, 3] to float32 [B, 3, H, W], from 0 to 1."""
        return rearrange(torch.tensor(pictures, device=self.device), "b h w c -> b c h w") / 255
