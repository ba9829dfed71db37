"""Ulysses sequence parallelism, for sampling one video on several ranks.

Each rank holds a run of the tokens. For self-attention it exchanges that for some heads of all the tokens. Tokens and
heads are padded until the ranks divide them, which diffusers' own context parallelism does not do. No token attends to
the padding.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from einops import rearrange
from torch import Tensor, nn

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From query, key and value, each [B, N, heads, d], to the output of the same shape."""


@dataclass
class SequenceParallel:
    """Splits a pass's tokens over the ranks of `group`. With no group, or a group of one, it does nothing."""

    group: dist.ProcessGroup | None = None
    is_split: bool = False  # whether the pass under way is; a plain flag, so that compiled blocks can test it
    token_count: int = 0  # of that pass, before padding

    def split(self, *sequences: Tensor) -> tuple[Tensor, ...]:
        """Begin a pass. From each [B, N, ...], take this rank's run of ceil(N / ranks) tokens."""
        self.is_split = self.group is not None and self.group.size() > 1
        if not self.is_split:
            return sequences
        self.token_count = sequences[0].shape[1]
        return tuple(self._pad_and_chunk(whole, axis=1)[dist.get_rank(self.group)] for whole in sequences)

    def gather(self, part: Tensor, token_count: int) -> Tensor:
        """Undo `split`: give every rank the whole [B, N, ...]."""
        if not self.is_split:
            return part
        parts = [torch.empty_like(part) for _ in range(dist.get_world_size(self.group))]
        dist.all_gather(parts, part.contiguous(), self.group)
        return torch.cat(parts, dim=1)[:, :token_count]

    @torch.compiler.disable
    def attend(self, attention: Attention, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Self-attention over all ranks' tokens. Inputs and result are this rank's [B, N / ranks, heads, d]."""

        def all_tokens_of_some_heads(part: Tensor) -> Tensor:
            received = self._all_to_all(self._pad_and_chunk(part, axis=2))
            return rearrange(received, "rank b n h d -> b (rank n) h d")[:, : self.token_count]

        output = attention(*map(all_tokens_of_some_heads, (query, key, value)))
        received = self._all_to_all(self._pad_and_chunk(output, axis=1))
        return rearrange(received, "rank b n h d -> b n (rank h) d")[:, :, : query.shape[2]]

    def _pad_and_chunk(self, whole: Tensor, axis: int) -> Tensor:
        """Equal parts along `axis`, one for each rank, stacked on a new first axis."""
        ranks = dist.get_world_size(self.group)
        padding = (0, 0) * (whole.ndim - 1 - axis) + (0, -whole.shape[axis] % ranks)
        return torch.stack(nn.functional.pad(whole, padding).chunk(ranks, axis))

    def _all_to_all(self, parts: Tensor) -> Tensor:
        received = torch.empty_like(parts)
        dist.all_to_all_single(received, parts, group=self.group)
        return received
