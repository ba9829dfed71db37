"""Wan2.1's diffusion transformer, with its forward pass written out.

Shapes: B is the batch, [T, H, W] the latent grid, N the number of tokens, D their width, and L the length of the text.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import torch
from diffusers import ModelMixin, WanTransformer3DModel, WanVACETransformer3DModel
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import silu

from codance.wan.speed.blocks import BlockRunner
from codance.wan.speed.sequence_parallel import SequenceParallel
from codance.wan.speed.text_padding import fold_padding


class DiT(ModelMixin):
    """The forward pass of `WanDiT` and `VaceDiT`, which take their layers and weights from diffusers' classes.

    They are subclasses and not wrappers because ZeRO-3 gathers `scale_shift_table` only in this module's own forward.
    """

    # `optimize` sets these. The defaults are the plain path.
    run_block = BlockRunner()
    sequence_parallel = SequenceParallel()
    folds_text_padding = False

    _block_callbacks: tuple[Callable[[Tensor], None], ...] = ()

    def forward(
        self,
        latents: Tensor,
        timesteps: Tensor,
        text: Tensor,
        image_tokens: Tensor | None = None,
        extra_embeddings: Sequence[Tensor] = (),
        text_length: int | None = None,
        kept: Tensor | None = None,
        control: Tensor | None = None,
    ) -> Tensor:
        """Predict the flow velocity, as [B, C_out, T, H, W].

        Args:
            latents: [B, C_in, T, H, W], the noisy latents. On image-to-video, the reference's channels follow theirs.
            timesteps: [B], from 0 to 1000.
            text: [B, 512, C_text], umT5's embeddings, padded with zeros.
            image_tokens: [B, 257, C_clip], CLIP's view of the reference, on a backbone that takes it.
            extra_embeddings: Each [B, D, T, H/2, W/2] or broadcastable to that, and added to the patch embeddings.
            text_length: That of the longest prompt without its padding, if it is known. It only saves time.
            kept: [B, K], the indices of the only tokens to run. They keep their rotary positions, and the velocity of
                the others is zero.
            control: [B, 96, T, H, W], which VACE needs and no other backbone takes.
        """
        patches = self.patch_embedding(latents)
        for embedding in extra_embeddings:
            patches = patches + embedding
        tokens = _to_tokens(patches, kept)
        cos, sin = self.rope(latents)  # [1, N, 1, head width]
        time, modulation = self._embed_timesteps(timesteps, text.dtype)
        context = self._embed_context(text, image_tokens, text_length)

        if kept is not None:
            cos, sin = cos[0, kept], sin[0, kept]
        token_count = tokens.shape[1]
        tokens, cos, sin = self.sequence_parallel.split(tokens, cos, sin)
        if control is not None:
            (control,) = self.sequence_parallel.split(_to_tokens(self.vace_patch_embedding(control), kept))

        embedded, side_blocks, places = tokens, self.side_blocks(), count()
        for index, block in enumerate(self.blocks):
            for callback in self._block_callbacks:
                callback(tokens)
            tokens = self.run_block(next(places), block, tokens, context, modulation, (cos, sin))
            if index in side_blocks:  # the control's tokens pass through these, and each leaves a hint
                inputs = (embedded, context, control, modulation, (cos, sin))
                hint, control = self.run_block(next(places), side_blocks[index], *inputs)
                tokens = tokens + hint

        shift, scale = (self.scale_shift_table + time[:, None]).chunk(2, dim=1)
        tokens = (self.norm_out(tokens.float()) * (1 + scale) + shift).type_as(tokens)
        tokens = self.sequence_parallel.gather(self.proj_out(tokens), token_count)
        if kept is not None:
            zeros = tokens.new_zeros(len(tokens), patches.shape[2:].numel(), tokens.shape[2])
            tokens = zeros.scatter(1, kept[..., None].expand_as(tokens), tokens)
        return self._unpatchify(tokens, grid=patches.shape[2:])

    def side_blocks(self) -> dict[int, nn.Module]:
        """VACE's blocks, each by the index of the main block that it runs beside."""
        return {}

    def all_blocks(self) -> list[Any]:
        """The main blocks and the side blocks."""
        return [*self.blocks, *self.side_blocks().values()]

    @contextlib.contextmanager
    def before_each_block(self, callback: Callable[[Tensor], None]) -> Iterator[None]:
        """Within this context, show `callback` the tokens [B, N, D] that enter each block. It may raise."""
        previous = self._block_callbacks
        self._block_callbacks = (*previous, callback)
        try:
            yield
        finally:
            self._block_callbacks = previous

    def _embed_timesteps(self, timesteps: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The time embedding [B, D], and the blocks' shifts, scales and gates [B, 6, D]."""
        embedder = self.condition_embedder
        with torch.autocast("cuda" if timesteps.is_cuda else "cpu", enabled=False):  # Wan keeps this in float32
            time = embedder.time_embedder(embedder.timesteps_proj(timesteps)).to(dtype)
        return time, embedder.time_proj(silu(time)).unflatten(1, (6, -1))

    def _embed_context(self, text: Tensor, image_tokens: Tensor | None, text_length: int | None) -> Tensor:
        """What cross-attention attends to, as [B, L, D]: any image tokens, and then the text."""
        embedder = self.condition_embedder
        if image_tokens is not None:
            # diffusers tells the two apart by the text's full length, so its padding cannot be folded.
            embedded_text = embedder.text_embedder(text)
            return torch.cat([embedder.image_embedder(image_tokens), embedded_text], dim=1)
        if self.folds_text_padding and text_length is not None:
            text = fold_padding(text, text_length, self.training)
        return embedder.text_embedder(text)

    def _unpatchify(self, tokens: Tensor, grid: Sequence[int]) -> Tensor:
        """From [B, N, patch volume x C] to [B, C, T, H, W]. `grid` counts the patches along T, H and W."""
        axes = dict(zip(("t", "h", "w", "pt", "ph", "pw"), (*grid, *self.config.patch_size), strict=True))
        return rearrange(tokens, "b (t h w) (pt ph pw c) -> b c (t pt) (h ph) (w pw)", **axes)


class WanDiT(DiT, WanTransformer3DModel):
    """Wan2.1, text-to-video or image-to-video."""


class VaceDiT(DiT, WanVACETransformer3DModel):
    """Wan2.1 text-to-video with VACE's side blocks."""

    def side_blocks(self) -> dict[int, nn.Module]:
        """Each by the index of the main block that it runs beside."""
        return dict(zip(sorted(self.config.vace_layers), self.vace_blocks, strict=True))


def _to_tokens(patches: Tensor, kept: Tensor | None) -> Tensor:
    """From [B, D, T, H/2, W/2] to all tokens [B, N, D], or to those with the indices `kept` [B, K]."""
    tokens = rearrange(patches, "b d t h w -> b (t h w) d").contiguous()
    return tokens if kept is None else tokens.take_along_dim(kept[..., None], dim=1)
