"""CoDance: a frozen Wan DiT with a LoRA, conditioned on a pose, a mask, a reference picture and a prompt.

B is the batch, C the latents' channels, and [T, H, W] the latent grid.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import torch
from einops import rearrange
from peft import LoraConfig
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from codance.model.conditioning import Conditioning
from codance.model.config import LoraSettings, ModelConfig
from codance.model.encoders import MaskEncoder, PoseEncoder, zero_init
from codance.model.unbind import unbind_features
from codance.wan.backbone import Backbone
from codance.wan.dit import DiT
from codance.wan.loading import Placement, empty_transformer, load_weights
from codance.wan.speed.convolutions import skip_blank_lines
from codance.wan.vace import dit_control, with_leading_frame, with_leading_tokens


class VideoFeatures(NamedTuple):
    """The encoded conditions that hold for a whole video."""

    text: Tensor  # [B, 512, C_text]
    text_length: int  # of the longest prompt
    reference: Tensor  # [B, C, 1, H, W], or on image-to-video [B, 4 + C, T, H, W]
    image_tokens: Tensor | None  # [B, 257, C_clip]
    mask: Tensor | None  # [B, C, 1, H, W], zero for a sample without a mask


class WindowFeatures(NamedTuple):
    """The encoded conditions that differ between the windows of a long video."""

    pose: Tensor | None  # [B, C_pose, T, H, W]
    has_pose: Tensor  # [B], bool
    kept_tokens: Tensor  # [B, K], with K = 0 for whole frames
    control: Tensor  # VACE's [B, 2C + 1, T, H, W], or [B, 0]


class CoDanceModel(nn.Module):
    """The DiT and the encoders that train with its LoRA. Trained weights are float32, whatever the DiT's dtype."""

    def __init__(self, transformer: DiT, backbone: Backbone, config: ModelConfig) -> None:
        super().__init__()
        geometry, width = backbone.geometry, backbone.width
        self.image_to_video, self.is_vace = backbone.is_image_to_video, backbone.is_vace
        self.transformer = transformer.requires_grad_(False)
        self.pose_encoder = PoseEncoder(config, geometry, width) if config.pose else None
        self.mask_encoder = MaskEncoder(config, geometry) if config.mask else None
        self.reference_embedding = None
        if config.reference and not (self.image_to_video or self.is_vace):
            embedding = nn.Conv3d(geometry.latent_channels, width, geometry.patch, geometry.patch, bias=False)
            self.reference_embedding = zero_init(embedding)
        if config.lora.rank:
            transformer.add_adapter(lora_config(config.lora))
        for parameter in self.trainable().values():
            parameter.data = parameter.data.float()

    @classmethod
    def load(
        cls,
        backbone: Backbone,
        config: ModelConfig,
        dtype: torch.dtype,
        place: Placement | None = None,
        fp8: bool = False,
        offsets: Mapping[str, Tensor] | None = None,
    ) -> Self:
        """The backbone's weights with a new, untrained adapter. `load_weights` describes the last three arguments."""
        model = cls(empty_transformer(backbone, dtype), backbone, config)
        load_weights(model.transformer, backbone, place, fp8, offsets)
        return model

    @classmethod
    def on_meta_device(cls, backbone: Backbone, config: ModelConfig, dtype: torch.dtype = torch.float32) -> Self:
        """The model's shapes, without reading or allocating any weight."""
        with torch.device("meta"):
            return cls(empty_transformer(backbone, dtype), backbone, config)

    def trainable(self) -> dict[str, nn.Parameter]:
        """The adapter's parameters, by their names in its files. The LoRA's names are diffusers'."""
        return {name.replace(".default.", "."): p for name, p in self.named_parameters() if p.requires_grad}

    def forward(self, noisy: Tensor, timesteps: Tensor, conditioning: Conditioning) -> Tensor:
        """Encode the conditions and predict the velocity. Sampling does the two apart, to encode only once."""
        window = self.encode_window(conditioning)
        return self.velocity(noisy, timesteps, self.encode_video(conditioning), window)

    def velocity(self, noisy: Tensor, timesteps: Tensor, video: VideoFeatures, window: WindowFeatures) -> Tensor:
        """Predict the flow velocity, noise - data, in float32. noisy: [B, C, T, H, W]; timesteps: [B], 0 to 1000.

        It is zero for the tokens that are not kept. On VACE, a frame for the picture leads both.
        """
        latents = noisy
        if video.mask is not None:
            latents = latents + video.mask  # spatial rebind
        if self.image_to_video:
            latents = torch.cat([latents, video.reference], dim=1)

        with self._autocast():
            # Adding a projection to the patch embeddings equals concatenating channels and projecting the whole.
            embeddings = []
            if self.pose_encoder:
                embeddings.append(self.pose_encoder.projection(window.pose) * _per_sample(window.has_pose))
            if self.reference_embedding:
                embeddings.append(self.reference_embedding(video.reference))
            kept = window.kept_tokens if window.kept_tokens.numel() else None
            control = None
            if self.is_vace:
                control = dit_control(window.control, video.reference, self.transformer.config.vace_in_channels)
                control, embeddings = control.to(self.dtype), [with_leading_frame(each) for each in embeddings]
                kept = None if kept is None else with_leading_tokens(kept, noisy, self.transformer.config.patch_size)
            latents = latents.to(self.dtype)
            velocity = self.transformer(
                latents, timesteps, video.text, video.image_tokens, embeddings, video.text_length, kept, control
            )
        return velocity.float()

    def encode_video(self, conditioning: Conditioning) -> VideoFeatures:
        """Encode all but the pose."""
        mask = None
        if self.mask_encoder:
            with self._autocast():
                mask = self.mask_encoder(conditioning.mask) * _per_sample(conditioning.has_mask)
        image_tokens = conditioning.image_tokens.to(self.dtype) if conditioning.image_tokens.numel() else None
        text, text_length = conditioning.text.to(self.dtype), max(conditioning.text_lengths)
        return VideoFeatures(text, text_length, conditioning.reference, image_tokens, mask)

    def encode_window(self, conditioning: Conditioning) -> WindowFeatures:
        """Encode the skeletons. In training, Feature Unbind then moves and copies their features."""
        if not self.pose_encoder:
            return WindowFeatures(None, conditioning.has_pose, conditioning.kept_tokens, conditioning.control)
        skeletons, is_drawn = conditioning.skeletons, conditioning.is_drawn.max(axis=0)
        with self._autocast():
            pose = self._encode_skeletons(skeletons, is_drawn)
            # Decided by the mode and never by the batch, since under ZeRO all ranks must run the same modules.
            if self.training:
                blank = self._encode_skeletons(torch.zeros_like(skeletons[:1]), np.zeros_like(is_drawn))
                pose = unbind_features(pose, blank, conditioning.shifts)
        return WindowFeatures(pose, conditioning.has_pose, conditioning.kept_tokens, conditioning.control)

    @property
    def dtype(self) -> torch.dtype:
        """That of the frozen DiT, and of the arithmetic."""
        return self.transformer.patch_embedding.weight.dtype

    def _encode_skeletons(self, skeletons: Tensor, is_drawn: np.ndarray) -> Tensor:
        """`self.pose_encoder(skeletons)`, in less time and, if the DiT is checkpointed, less memory."""
        encoder = self.pose_encoder
        assert encoder
        arguments = (encoder, skeletons, is_drawn, encoder.space_stride, encoder.reach)
        if self.transformer.run_block.checkpointing and torch.is_grad_enabled():
            return checkpoint(skip_blank_lines, *arguments, use_reentrant=False)
        return skip_blank_lines(*arguments)

    def _autocast(self) -> torch.autocast:
        """Makes the float32 trained weights compute in the DiT's dtype."""
        device_type = "cuda" if self.transformer.patch_embedding.weight.is_cuda else "cpu"
        return torch.autocast(device_type, self.dtype, enabled=self.dtype != torch.float32)


def lora_config(settings: LoraSettings) -> LoraConfig:
    """PEFT's description of the adapter's LoRA, which is always on self- and cross-attention."""
    layers = ["to_q", "to_k", "to_v", "to_out.0"]
    if settings.image_attention:
        layers += ["add_k_proj", "add_v_proj"]
    if settings.feed_forward:
        layers += ["ffn.net.0.proj", "ffn.net.2"]
    if settings.output:
        layers += ["proj_out"]
    return LoraConfig(r=settings.rank, lora_alpha=settings.alpha or settings.rank, target_modules=layers)


def _per_sample(flags: Tensor) -> Tensor:
    return rearrange(flags, "b -> b 1 1 1 1")
