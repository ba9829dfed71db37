"""The backbone's frozen encoders: pixels to latents and back, and prompts to embeddings."""

from typing import NamedTuple, Self

import numpy as np
import torch
from diffusers import AutoencoderKLWan
from diffusers.pipelines.wan.pipeline_wan import prompt_clean
from einops import rearrange
from PIL import Image
from torch import Tensor, nn
from transformers import AutoTokenizer, CLIPImageProcessor, CLIPVisionModel, UMT5EncoderModel

from codance.model.backbone import TEXT_LENGTH, Backbone


class Reference(NamedTuple):
    latents: Tensor  # channel x time x height x width; one frame for a text-to-video backbone
    tokens: Tensor  # CLIP's, token x channel; none for a backbone without CLIP


class Codec(nn.Module):
    """The VAE, and CLIP where the backbone has it. Both stay in float32."""

    def __init__(
        self,
        vae: AutoencoderKLWan,
        image_to_video: bool,
        clip: CLIPVisionModel | None = None,
        clip_processor: CLIPImageProcessor | None = None,
    ) -> None:
        super().__init__()
        self.vae, self.image_to_video, self.clip, self.clip_processor = vae, image_to_video, clip, clip_processor

    @classmethod
    def load(cls, backbone: Backbone) -> Self:
        vae = backbone.load_model(AutoencoderKLWan, "vae", torch.float32)
        if not backbone.has_image_encoder:
            return cls(vae, backbone.is_image_to_video)
        clip = backbone.load_model(CLIPVisionModel, "image_encoder", torch.float32)
        return cls(vae, backbone.is_image_to_video, clip, backbone.load(CLIPImageProcessor, "image_processor"))

    def encode(self, frames: np.ndarray) -> Tensor:
        """From uint8 time x height x width x 3 to normalised channel x time x height x width."""
        return self._encode(self._pixels(frames))

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        """A batch of latents to batch x 3 x time x height x width in [-1, 1]."""
        mean, std = self._statistics()
        return self.vae.decode(latents.to(mean) * std + mean).sample

    @torch.no_grad()
    def encode_reference(self, picture: np.ndarray, frames: int) -> Reference:
        pixels = self._pixels(picture[None])
        if self.image_to_video:
            # Wan's own condition: the picture and then mid-grey frames, under flags that mark the first as given.
            latents = self._encode(nn.functional.pad(pixels, (0, 0, 0, 0, 0, frames - 1)))
            flags = latents.new_zeros(2 ** sum(self.vae.config.temperal_downsample), *latents.shape[1:])
            flags[:, 0] = 1
            latents = torch.cat([flags, latents])
        else:
            latents = self._encode(pixels)
        if self.clip is None or self.clip_processor is None:
            return Reference(latents, torch.zeros(0, 0))
        inputs = self.clip_processor(images=Image.fromarray(picture), return_tensors="pt").to(self.clip.device)
        return Reference(latents, self.clip(**inputs, output_hidden_states=True).hidden_states[-2][0].cpu())

    def _pixels(self, frames: np.ndarray) -> Tensor:
        return rearrange(torch.tensor(frames, device=self.vae.device), "t h w c -> c t h w") / 255 * 2 - 1

    @torch.no_grad()
    def _encode(self, pixels: Tensor) -> Tensor:
        mean, std = self._statistics()
        return ((self.vae.encode(pixels[None]).latent_dist.mode()[0] - mean) / std).cpu()

    def _statistics(self) -> Tensor:
        config = self.vae.config
        return torch.tensor([config.latents_mean, config.latents_std], device=self.vae.device)[..., None, None, None]


class TextEncoder(nn.Module):
    def __init__(self, backbone: Backbone, dtype: torch.dtype) -> None:
        super().__init__()
        self.tokenizer = backbone.load(AutoTokenizer, "tokenizer")
        self.umt5 = backbone.load_model(UMT5EncoderModel, "text_encoder", dtype)

    @torch.no_grad()
    def forward(self, prompt: str) -> Tensor:
        """token x channel, without padding."""
        tokens = self.tokenizer(prompt_clean(prompt), max_length=TEXT_LENGTH, truncation=True, return_tensors="pt")
        return self.umt5(tokens.input_ids.to(self.umt5.device)).last_hidden_state[0].cpu()
