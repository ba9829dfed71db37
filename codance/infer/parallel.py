"""Several ranks that sample one video. Each half takes a guidance pass, and shares out its tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.distributed as dist
from diffusers import WanTransformer3DModel
from torch import Tensor

from codance.wan.speed.attention import Ulysses, share_tokens


@dataclass(frozen=True)
class InferenceParallel:
    """By default, of one."""

    index: int = 0
    count: int = 1
    ulysses: Ulysses | None = None
    half: dist.ProcessGroup | None = None  # this rank's, if their number is even

    @classmethod
    def of_all_ranks(cls, transformer: WanTransformer3DModel) -> Self:
        index, count = dist.get_rank(), dist.get_world_size()
        half = None if count % 2 else dist.new_subgroups(count // 2)[0]
        return cls(index, count, share_tokens(transformer), half)

    def broadcast(self, values: Tensor) -> Tensor:
        """The first rank's."""
        if self.count > 1:
            dist.broadcast(values := values.contiguous(), 0)
        return values

    def run(self, passes: Sequence[Callable[[], Tensor]]) -> list[Tensor]:
        """One or two. Every rank gets the result of each."""
        side_by_side = len(passes) == 2 and self.half is not None
        if self.ulysses:
            self.ulysses.group = self.half if side_by_side else dist.group.WORLD
        if not side_by_side:
            return [each() for each in passes]
        mine = passes[2 * self.index // self.count]().contiguous()
        dist.all_gather(results := [torch.empty_like(mine) for _ in range(self.count)], mine)
        return [results[0], results[-1]]
