"""Wan's frozen VAE, and the encoding of a reference picture.

F counts frames and T latent frames. [H, W] is in pixels and [h, w] on the latent grid.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import torch
from diffusers import AutoencoderKLWan
from einops import rearrange
from PIL import Image
from torch import Tensor, nn
from transformers import CLIPVisionModel

from codance.wan.backbone import Backbone
from codance.wan.encoding_cache import encoder_identity, remembered
from codance.wan.loading import load_encoder
from codance.wan.speed.convolutions import channels_last

# Small videos are encoded several at a time, which on a CPU is three times as fast. One at Wan's size goes alone.
VALUES_PER_BATCH = 2**21
FRAMES_PER_CHUNK = 4  # diffusers encodes the first frame, and then so many at a time, whatever the VAE's stride
SETTLING_LATENTS, SETTLED = 4, 0.02  # a still video has settled if so many latents end with a smaller RMS change


class Reference(NamedTuple):
    """An encoded reference picture."""

    # Text-to-video: the picture's, [C, 1, h, w]. Image-to-video: Wan's own condition, [4 + C, T, h, w].
    # VACE: the picture's and then those of a mid-grey video, [C, 1 + T, h, w].
    latents: Tensor
    tokens: Tensor  # CLIP's [257, C_clip], or [0, 0] for a backbone without CLIP


class VideoVAE(nn.Module):
    """The VAE with normalised latents, and CLIP where the backbone has it. Its latents and videos are float32."""

    def __init__(
        self,
        autoencoder: AutoencoderKLWan,
        backbone: Backbone,
        clip: CLIPVisionModel | None = None,
        antialias_clip: bool = True,
    ) -> None:
        super().__init__()
        self.autoencoder, self.image_to_video, self.is_vace = autoencoder, backbone.is_image_to_video, backbone.is_vace
        self.backbone, self.clip, self.antialias_clip = backbone, clip, antialias_clip
        self.clip_processor = None if clip is None else backbone.layout.image_processor()
        self.time_stride: int = 2 ** sum(autoencoder.config.temperal_downsample)
        channels_last(autoencoder)

    @classmethod
    def load(
        cls,
        backbone: Backbone,
        device: torch.device | str = "cpu",
        with_clip: bool = True,
        antialias_clip: bool = True,
        dtype: torch.dtype = torch.float32,
    ) -> Self:
        """Load the backbone's, in `dtype`. CLIP is needed only to encode references, and stays in float32.

        Without `antialias_clip`, CLIP's input is resized as in Wan's own code, and not by transformers' processor.
        """
        clip = None
        if with_clip and backbone.has_image_encoder:
            clip = load_encoder(backbone, "image_encoder", torch.float32, device)
        return cls(load_encoder(backbone, "vae", dtype, device), backbone, clip, antialias_clip)

    def encode(self, frames: np.ndarray) -> Tensor:
        """From uint8 frames [F, H, W, 3] to latents [C, T, h, w] on the host."""
        return self.encode_all([frames])[0]

    def encode_all(self, videos: Iterable[np.ndarray]) -> list[Tensor]:
        """`encode` for many videos of one shape."""
        return self._encode(map(self._pixels, videos))

    def encode_part(self, frames: np.ndarray, is_shown: np.ndarray) -> Tensor:
        """`encode`, with mid-grey wherever `is_shown` [F, H, W] is false."""
        pixels = self._pixels(frames) * torch.from_numpy(is_shown).to(self.autoencoder.device)
        return self._encode(iter([pixels]))[0]

    def encode_still(self, picture: np.ndarray, frames: int) -> Tensor:
        """`encode` for so many frames of one picture [H, W, 3]. If their latents soon settle, the last is repeated."""
        still = np.broadcast_to(picture, (frames, *picture.shape))
        first_frames, length = 1 + (SETTLING_LATENTS - 1) * self.time_stride, 1 + (frames - 1) // self.time_stride
        if frames > 2 * first_frames:
            start = self.encode(still[:first_frames])
            if (start[:, -1] - start[:, -2]).square().mean().sqrt() < SETTLED:
                return start[:, torch.arange(length).clamp(max=SETTLING_LATENTS - 1)]
        return self.encode(still)

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        """From latents [B, C, T, h, w] to video [B, 3, F, H, W], from -1 to 1."""
        mean, std = self._latent_statistics()
        return self.autoencoder.decode((latents.to(mean) * std + mean).to(self.autoencoder.dtype)).sample.float()

    def encode_reference(self, picture: np.ndarray, frames: int) -> Reference:
        """Encode a uint8 picture [H, W, 3] as the reference of a video of so many frames."""
        return self.encode_references([picture], frames)[0]

    def encode_references(self, pictures: Sequence[np.ndarray], frames: int) -> list[Reference]:
        """`encode_reference` for many pictures of one shape."""
        # Wan's image-to-video condition is the picture and then mid-grey frames, under flags that mark the first.
        grey_frames = frames - 1 if self.image_to_video else 0
        videos = (nn.functional.pad(self._pixels(picture[None]), (0, 0, 0, 0, 0, grey_frames)) for picture in pictures)
        latents = self._encode(videos)
        if self.image_to_video:
            flags = torch.zeros(self.time_stride, *latents[0].shape[1:])
            flags[:, 0] = 1
            latents = [torch.cat([flags, latent]) for latent in latents]
        if self.is_vace:
            grey = self._grey_latents(frames, *pictures[0].shape[:2])
            latents = [torch.cat([latent, grey], dim=1) for latent in latents]
        return list(map(Reference, latents, map(self._image_tokens, pictures)))

    @torch.no_grad()
    def _image_tokens(self, picture: np.ndarray) -> Tensor:
        if self.clip is None or self.clip_processor is None:
            return torch.zeros(0, 0)
        if self.antialias_clip:
            pixels = self.clip_processor(images=Image.fromarray(picture), return_tensors="pt").pixel_values
        else:
            pixels = self._resized_as_wan_does(picture)
        return self.clip(pixels.to(self.clip.device), output_hidden_states=True).hidden_states[-2][0].cpu()

    def _resized_as_wan_does(self, picture: np.ndarray) -> Tensor:
        """CLIP's input [1, 3, side, side], by plain bicubic interpolation with no antialiasing."""
        assert self.clip and self.clip_processor
        pixels, side = rearrange(torch.tensor(picture), "h w c -> 1 c h w") / 255, self.clip.config.image_size
        mean, std = torch.tensor([self.clip_processor.image_mean, self.clip_processor.image_std])[..., None, None]
        return (nn.functional.interpolate(pixels, (side, side), mode="bicubic") - mean) / std

    def _grey_latents(self, frames: int, height: int, width: int) -> Tensor:
        """Those of a mid-grey video, [C, T, h, w]. Videos mostly have one size, so they are remembered."""
        vae, shape = self.autoencoder, (3, frames, height, width)
        key = [encoder_identity(self.backbone, "vae"), str(vae.dtype), vae.device.type, vae.use_tiling, shape]
        return remembered(key, lambda: self._encode(iter([torch.zeros(shape, device=vae.device)]))[0])

    def _pixels(self, frames: np.ndarray) -> Tensor:
        return rearrange(torch.tensor(frames, device=self.autoencoder.device), "f h w c -> c f h w") / 255 * 2 - 1

    @torch.no_grad()
    def _encode(self, videos: Iterator[Tensor]) -> list[Tensor]:
        mean, std = self._latent_statistics()
        latents: list[Tensor] = []
        for first in videos:
            batch = torch.stack([first, *islice(videos, VALUES_PER_BATCH // first.numel())])
            frames = batch.shape[2]
            # diffusers drops the frames after the last whole chunk. The VAE is causal, so padding changes no others.
            if padding := (1 - frames) % FRAMES_PER_CHUNK:
                batch = nn.functional.pad(batch, (0, 0, 0, 0, 0, padding))
            encoded = self.autoencoder.encode(batch.to(self.autoencoder.dtype)).latent_dist.mode()
            encoded = encoded[:, :, : 1 + (frames - 1) // self.time_stride]
            latents.extend(((encoded - mean) / std).cpu())
        return latents

    def _latent_statistics(self) -> Tensor:
        """The mean and standard deviation of each channel, as [2, C, 1, 1, 1]."""
        config = self.autoencoder.config
        statistics = torch.tensor([config.latents_mean, config.latents_std], device=self.autoencoder.device)
        return statistics[..., None, None, None]


def to_frames(video: Tensor) -> np.ndarray:
    """From one decoded video [1, 3, F, H, W], from -1 to 1, to uint8 frames [F, H, W, 3]."""
    return rearrange(video * 127.5 + 127.5, "1 c f h w -> f h w c").round().byte().contiguous().cpu().numpy()


def from_frames(frames: np.ndarray) -> Tensor:
    """The inverse of `to_frames`."""
    return rearrange(torch.from_numpy(frames), "f h w c -> 1 c f h w") / 127.5 - 1
