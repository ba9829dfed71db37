"""The backbone's frozen encoders: pixels to latents and back, and prompts to embeddings."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import torch
from diffusers import AutoencoderKLWan
from diffusers.pipelines.wan.pipeline_wan import prompt_clean
from einops import rearrange
from PIL import Image
from torch import Tensor, nn
from transformers import AutoTokenizer, CLIPImageProcessor, CLIPVisionModel, UMT5EncoderModel

from codance.model.encoders import channels_last
from codance.wan.backbone import TEXT_LENGTH, Backbone

# Small videos are encoded several at a time, which on a CPU is three times as fast. One at Wan's size goes alone.
VALUES_PER_BATCH = 2**21


class Reference(NamedTuple):
    latents: Tensor  # channel x time x height x width; one frame for a text-to-video backbone
    tokens: Tensor  # CLIP's, token x channel; none for a backbone without CLIP


class VideoVAE(nn.Module):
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
        channels_last(vae)

    @classmethod
    def load(cls, backbone: Backbone) -> Self:
        vae = backbone.load_model(AutoencoderKLWan, "vae", torch.float32)
        if not backbone.has_image_encoder:
            return cls(vae, backbone.is_image_to_video)
        clip = backbone.load_model(CLIPVisionModel, "image_encoder", torch.float32)
        return cls(vae, backbone.is_image_to_video, clip, backbone.load(CLIPImageProcessor, "image_processor"))

    def encode(self, frames: np.ndarray) -> Tensor:
        """From uint8 time x height x width x 3 to normalised channel x time x height x width."""
        return self.encode_all([frames])[0]

    def encode_all(self, videos: Iterable[np.ndarray]) -> list[Tensor]:
        """Videos of one shape."""
        return self._encode(map(self._pixels, videos))

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        """A batch of latents to batch x 3 x time x height x width in [-1, 1]."""
        mean, std = self._statistics()
        return self.vae.decode(latents.to(mean) * std + mean).sample

    def encode_reference(self, picture: np.ndarray, frames: int) -> Reference:
        return self.encode_references([picture], frames)[0]

    def encode_references(self, pictures: Sequence[np.ndarray], frames: int) -> list[Reference]:
        # Wan's own image-to-video condition: the picture and then mid-grey frames, under flags that mark the first.
        padding = (0, 0, 0, 0, 0, frames - 1 if self.image_to_video else 0)
        latents = self._encode(nn.functional.pad(self._pixels(picture[None]), padding) for picture in pictures)
        if self.image_to_video:
            flags = torch.zeros(2 ** sum(self.vae.config.temperal_downsample), *latents[0].shape[1:])
            flags[:, 0] = 1
            latents = [torch.cat([flags, latent]) for latent in latents]
        return list(map(Reference, latents, map(self._image_tokens, pictures)))

    @torch.no_grad()
    def _image_tokens(self, picture: np.ndarray) -> Tensor:
        if self.clip is None or self.clip_processor is None:
            return torch.zeros(0, 0)
        inputs = self.clip_processor(images=Image.fromarray(picture), return_tensors="pt").to(self.clip.device)
        return self.clip(**inputs, output_hidden_states=True).hidden_states[-2][0].cpu()

    def _pixels(self, frames: np.ndarray) -> Tensor:
        return rearrange(torch.tensor(frames, device=self.vae.device), "t h w c -> c t h w") / 255 * 2 - 1

    @torch.no_grad()
    def _encode(self, videos: Iterator[Tensor]) -> list[Tensor]:
        (mean, std), latents = self._statistics(), list[Tensor]()
        for first in videos:
            batch = torch.stack([first, *islice(videos, VALUES_PER_BATCH // first.numel())])
            latents.extend(((self.vae.encode(batch).latent_dist.mode() - mean) / std).cpu())
        return latents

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
