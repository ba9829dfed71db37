"""Wan's self-attention, in a form that compiles into few kernels and whose tokens ranks can share."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from diffusers import WanTransformer3DModel
from diffusers.models.attention_dispatch import dispatch_attention_fn
from einops import rearrange
from torch import Tensor, nn

KEY_TILE = 128  # cuDNN attends 7% faster to a multiple of this many keys
UNNOTICED = 2**-10  # the most weight that filling may draw: a quarter of bfloat16's own rounding


@dataclass
class Ulysses:
    """Each rank holds a run of the tokens, and for attention trades it for some heads of all of them.

    Tokens and heads are padded until the ranks divide them. No token attends to the padding.
    """

    group: Any
    tokens: int = 0
    is_shared: bool = False

    def split(self, whole: Tensor) -> Tensor:
        self.tokens, self.is_shared = whole.shape[1], self.group.size() > 1
        return self._pad_and_chunk(whole, axis=1)[self.group.rank()]

    def join(self, part: Tensor) -> Tensor:
        parts = [torch.empty_like(part) for _ in range(self.group.size())]
        dist.all_gather(parts, part.contiguous(), self.group)
        return torch.cat(parts, dim=1)[:, : self.tokens]

    @torch.compiler.disable
    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        traded = (self._all_to_all(self._pad_and_chunk(each, axis=2)) for each in (query, key, value))
        whole = (rearrange(each, "r b n h d -> b (r n) h d")[:, : self.tokens] for each in traded)
        attended = attend(*whole)
        return rearrange(self._all_to_all(self._pad_and_chunk(attended, axis=1)), "r b n h d -> b n (r h) d")[
            :, :, : query.shape[2]
        ]

    def _pad_and_chunk(self, whole: Tensor, axis: int) -> Tensor:
        """In equal parts, along a new first axis."""
        ranks = self.group.size()
        padded = nn.functional.pad(whole, (0, 0) * (whole.ndim - 1 - axis) + (0, -whole.shape[axis] % ranks))
        return torch.stack(padded.chunk(ranks, axis))

    def _all_to_all(self, parts: Tensor) -> Tensor:
        dist.all_to_all_single(received := torch.empty_like(parts), parts, group=self.group)
        return received


class SelfAttention:
    """An attention processor, in diffusers' sense."""

    def __init__(self) -> None:
        self.ulysses: Ulysses | None = None

    def __call__(self, layers: Any, tokens: Tensor, _text: None, _mask: None, rotary: tuple[Tensor, Tensor]) -> Tensor:
        query, key, value = (
            each.unflatten(2, (layers.heads, -1))
            for each in (layers.norm_q(layers.to_q(tokens)), layers.norm_k(layers.to_k(tokens)), layers.to_v(tokens))
        )
        query, key = (apply_rope(each, *rotary).to(value.dtype) for each in (query, key))
        kernel = self.ulysses.attend if self.ulysses and self.ulysses.is_shared else attend
        return layers.to_out[0](kernel(query, key, value).flatten(2))


def use_own_attention(transformer: WanTransformer3DModel) -> None:
    processor = SelfAttention()
    for block in transformer.blocks:
        block.attn1.set_processor(processor)


def share_tokens(transformer: WanTransformer3DModel) -> Ulysses:
    """For sampling. The group's ranks must call the transformer with the same inputs, and all get its whole output."""
    transformer.blocks[0].attn1.processor.ulysses = ulysses = Ulysses(dist.group.WORLD)
    transformer.rope.register_forward_hook(lambda _rope, _inputs, tables: tuple(map(ulysses.split, tables)))
    transformer.blocks[0].register_forward_pre_hook(lambda _block, inputs: (ulysses.split(inputs[0]), *inputs[1:]))
    transformer.proj_out.register_forward_hook(lambda _layer, _inputs, part: ulysses.join(part))
    return ulysses


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Each is batch x token x head x channel."""
    if key.is_cuda and key.dtype == torch.bfloat16 and -key.shape[1] % KEY_TILE <= UNNOTICED * key.shape[1]:
        key, value = fill_last_tile(key, value)
    return dispatch_attention_fn(query, key, value)


def fill_last_tile(key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """With zero values under the mean key, which by Jensen's inequality draws no more weight than an average key."""
    missing = -key.shape[1] % KEY_TILE
    mean = key.detach().mean(1, keepdim=True).expand(-1, missing, -1, -1)
    return torch.cat([key, mean], dim=1), nn.functional.pad(value, (0, 0, 0, 0, 0, missing))


def apply_rope(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Each pair of channels is a point in the plane."""
    signs = torch.arange(heads.shape[-1], device=heads.device) % 2 * 2 - 1
    return heads * cos + heads.unflatten(-1, (-1, 2)).flip(-1).flatten(-2) * (sin * signs)
