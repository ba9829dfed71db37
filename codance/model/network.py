"""CoDance: a frozen Wan transformer with a LoRA, told of pose, mask and reference."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from diffusers import WanTransformer3DModel
from einops import rearrange
from peft import LoraConfig
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from codance.model.conditioning import Conditioning
from codance.model.config import LoraSettings, ModelConfig
from codance.model.encoders import MaskEncoder, PoseEncoder, zeroed
from codance.model.unbind import unbind_features
from codance.wan.backbone import Backbone
from codance.wan.loading import Placement, empty_transformer, load_weights
from codance.wan.speed.attention import use_own_attention
from codance.wan.speed.blocks import set_up_blocks
from codance.wan.speed.text_padding import accept_folded_text, fold_padding

ATTENTION_LAYERS = ["to_q", "to_k", "to_v", "to_out.0"]
IMAGE_ATTENTION_LAYERS = ["add_k_proj", "add_v_proj"]
FEED_FORWARD_LAYERS = ["ffn.net.0.proj", "ffn.net.2"]


class Features(NamedTuple):
    """The encoded conditioning, which is the same at every step of sampling."""

    text: Tensor
    reference: Tensor
    image_tokens: Tensor
    pose: Tensor | None
    has_pose: Tensor
    mask: Tensor | None


class CoDanceModel(nn.Module):
    def __init__(self, transformer: WanTransformer3DModel, backbone: Backbone, config: ModelConfig) -> None:
        super().__init__()
        geometry, width = backbone.geometry, backbone.width
        self.geometry, self.image_to_video = geometry, backbone.is_image_to_video
        self.transformer = transformer.requires_grad_(False)
        self.pose_encoder = PoseEncoder(config, geometry, width) if config.pose else None
        self.mask_encoder = MaskEncoder(config, geometry) if config.mask else None
        self.reference_embedding = None
        if config.reference and not self.image_to_video:
            embedding = nn.Conv3d(geometry.latent_channels, width, geometry.patch, geometry.patch, bias=False)
            self.reference_embedding = zeroed(embedding)
        if config.lora.rank:
            transformer.add_adapter(lora_config(config.lora))
        for layer in filter(lambda layer: isinstance(layer, LoraLayer), transformer.modules()):
            layer.cast_input_dtype_enabled = False  # to float32, only for autocast to cast it back
        for parameter in self.trainable().values():
            parameter.data = parameter.data.float()
        self.recomputes = False
        use_own_attention(transformer)
        accept_folded_text(transformer)
        time_embedder = transformer.condition_embedder.time_embedder
        time_embedder.forward = functools.partial(_without_autocast, time_embedder.forward)

    @classmethod
    def load(
        cls,
        backbone: Backbone,
        config: ModelConfig,
        dtype: torch.dtype,
        place: Placement = lambda _: None,
        fp8: bool = False,
        offsets: dict[str, Tensor] | None = None,
    ) -> Self:
        """With a new, untrained adapter."""
        model = cls(empty_transformer(backbone, dtype), backbone, config)
        load_weights(model.transformer, backbone, place, fp8, offsets)
        return model

    @classmethod
    def on_meta_device(cls, backbone: Backbone, config: ModelConfig, dtype: torch.dtype = torch.float32) -> Self:
        """Shapes without weights, on the meta device."""
        with torch.device("meta"):
            return cls(empty_transformer(backbone, dtype), backbone, config)

    def set_up(self, compile: bool | None, kept_bytes: float | None = None) -> None:
        """With `kept_bytes`, activations are checkpointed: see `set_up_blocks`."""
        self.recomputes = kept_bytes is not None
        set_up_blocks(self.transformer, compile, kept_bytes)

    def trainable(self) -> dict[str, nn.Parameter]:
        """By their names in an adapter's files, which for the LoRA are diffusers'."""
        return {name.replace(".default.", "."): p for name, p in self.named_parameters() if p.requires_grad}

    def forward(self, noisy: Tensor, timesteps: Tensor, conditioning: Conditioning) -> Tensor:
        return self.velocity(noisy, timesteps, self.encode(conditioning))

    def encode(self, given: Conditioning) -> Features:
        pose = mask = None
        with self._autocast():
            if self.pose_encoder:
                pose = self._encode_skeletons(given.skeletons, given.inked)
                # Decided by the mode, never by the batch: under ZeRO all ranks must run the same modules.
                if self.training:
                    empty = self._encode_skeletons(torch.zeros_like(given.skeletons[:1]), np.zeros_like(given.inked))
                    pose = unbind_features(pose, empty, given.shifts)
            if self.mask_encoder:
                mask = self.mask_encoder(given.mask) * _per_sample(given.has_mask)
        # With CLIP, diffusers tells image tokens from text by the text's full length.
        # On a GPU, the backward pass through its attention mask costs more than folding saves.
        folds = not (given.image_tokens.numel() or (self.training and given.text.is_cuda))
        text = fold_padding(given.text, given.text_length) if folds else given.text
        return Features(text, given.reference, given.image_tokens, pose, given.has_pose, mask)

    def velocity(self, noisy: Tensor, timesteps: Tensor, features: Features) -> Tensor:
        dtype = self.transformer.patch_embedding.weight.dtype

        def join_tokens(_module: nn.Module, _inputs: object, tokens: Tensor) -> Tensor:
            # Adding a projection equals concatenating along channels and projecting the whole.
            if self.pose_encoder:
                tokens = tokens + self.pose_encoder.projection(features.pose) * _per_sample(features.has_pose)
            if self.reference_embedding:
                tokens = tokens + self.reference_embedding(features.reference)
            return tokens

        latents = noisy if features.mask is None else noisy + features.mask
        if self.image_to_video:
            latents = torch.cat([latents, features.reference], dim=1)
        with self._autocast(), self.transformer.patch_embedding.register_forward_hook(join_tokens):
            image_tokens = features.image_tokens.to(dtype) if features.image_tokens.numel() else None
            return self.transformer(latents.to(dtype), timesteps, features.text.to(dtype), image_tokens).sample.float()

    def _encode_skeletons(self, skeletons: Tensor, inked: np.ndarray) -> Tensor:
        assert self.pose_encoder
        if self.recomputes and torch.is_grad_enabled():
            return checkpoint(self.pose_encoder, skeletons, inked, use_reentrant=False)
        return self.pose_encoder(skeletons, inked)

    def _autocast(self) -> torch.autocast:
        """The float32 trainable weights compute in the backbone's precision."""
        weight = self.transformer.patch_embedding.weight
        return torch.autocast("cuda" if weight.is_cuda else "cpu", weight.dtype, enabled=weight.dtype != torch.float32)


def lora_config(settings: LoraSettings) -> LoraConfig:
    layers = ATTENTION_LAYERS + IMAGE_ATTENTION_LAYERS * settings.image_attention
    layers += FEED_FORWARD_LAYERS * settings.feed_forward + ["proj_out"] * settings.output
    return LoraConfig(r=settings.rank, lora_alpha=settings.alpha or settings.rank, target_modules=layers)


def _per_sample(flags: Tensor) -> Tensor:
    return rearrange(flags, "b -> b 1 1 1 1")


def _without_autocast(forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Wan keeps its time embedding in float32."""
    with torch.autocast("cuda" if inputs.is_cuda else "cpu", enabled=False):
        return forward(inputs)
