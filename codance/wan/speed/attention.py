"""Wan's self-attention, in a form that compiles into few kernels and that sequence parallelism can split."""

from functools import partial
from typing import Any

import torch
from diffusers.models.attention_dispatch import dispatch_attention_fn
from torch import Tensor, nn

from codance.wan.speed.sequence_parallel import SequenceParallel

KEY_TILE = 128  # cuDNN's attention is faster on a multiple of this many keys
MAX_FILLED_FRACTION = 2**-10  # of the keys: a quarter of bfloat16's own rounding error


class SelfAttentionProcessor:
    """A diffusers attention processor for the blocks' `attn1`."""

    def __init__(self, sequence_parallel: SequenceParallel, backend: str | None = None) -> None:
        """`backend` is one of diffusers' attention backends. By default it is the active one."""
        self.sequence_parallel, self.attention = sequence_parallel, partial(attention, backend=backend)

    def __call__(self, attn: Any, tokens: Tensor, _text: None, _mask: None, rope: tuple[Tensor, Tensor]) -> Tensor:
        """tokens: [B, N, D], as is the result. `attn` holds the layers, and `rope` is the cosines and sines."""
        heads = (attn.heads, -1)
        query = attn.norm_q(attn.to_q(tokens)).unflatten(2, heads)
        key = attn.norm_k(attn.to_k(tokens)).unflatten(2, heads)
        value = attn.to_v(tokens).unflatten(2, heads)
        query, key = apply_rope(query, *rope).to(value.dtype), apply_rope(key, *rope).to(value.dtype)
        if self.sequence_parallel.is_split:
            output = self.sequence_parallel.attend(self.attention, query, key, value)
        else:
            output = self.attention(query, key, value)
        return attn.to_out[0](output.flatten(2))


def apply_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply rotary position embeddings. x: [B, N, heads, d]; cos, sin: [B or 1, N, 1, d], alike within each pair."""
    signs = torch.arange(x.shape[-1], device=x.device) % 2 * 2 - 1
    swapped_pairs = x.unflatten(-1, (-1, 2)).flip(-1).flatten(-2)
    return x * cos + swapped_pairs * (sin * signs)


def attention(query: Tensor, key: Tensor, value: Tensor, backend: Any = None) -> Tensor:
    """Scaled dot-product attention. Each tensor, and the result, is [B, N, heads, d]."""
    missing = -key.shape[1] % KEY_TILE
    if key.is_cuda and key.dtype == torch.bfloat16 and missing <= MAX_FILLED_FRACTION * key.shape[1]:
        key, value = fill_last_tile(key, value)
    return dispatch_attention_fn(query, key, value, backend=backend)


def fill_last_tile(key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Pad [B, N, heads, d] keys and values to a multiple of `KEY_TILE`, with the mean key and zero values.

    By Jensen's inequality the mean key draws no more weight than an average key does. So the output shrinks by at most
    the fraction of the keys that is padding.
    """
    missing = -key.shape[1] % KEY_TILE
    mean_key = key.detach().mean(1, keepdim=True).expand(-1, missing, -1, -1)
    return torch.cat([key, mean_key], dim=1), nn.functional.pad(value, (0, 0, 0, 0, 0, missing))
