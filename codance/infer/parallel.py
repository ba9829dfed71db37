"""Several ranks that sample one video."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from codance.wan.speed.sequence_parallel import SequenceParallel


class InferenceParallel:
    """CFG and Ulysses sequence parallelism for one video. A no-op until `enable` is called.

    With an even number of ranks, each half takes one pass of classifier-free guidance. The ranks of a pass split
    its tokens.
    """

    def __init__(self) -> None:
        self.sequence_parallel = SequenceParallel()
        self._half: dist.ProcessGroup | None = None

    @property
    def is_enabled(self) -> bool:
        """Whether the ranks work together."""
        return self.sequence_parallel.group is not None

    def enable(self) -> None:
        """Use all of torch.distributed's ranks. Each must call this."""
        if self.is_enabled:
            return
        self.sequence_parallel.group = dist.group.WORLD
        if dist.get_world_size() % 2 == 0:
            self._half, _ = dist.new_subgroups(dist.get_world_size() // 2)

    def broadcast(self, values: Tensor) -> Tensor:
        """Return the first rank's `values`."""
        if self.is_enabled:
            values = values.contiguous()
            dist.broadcast(values, 0)
        return values

    def run_cfg(self, cond: Callable[[], Tensor], uncond: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        """Run both passes of guidance, side by side if the ranks allow. Every rank gets both velocities."""
        if self._half is None:
            return cond(), uncond()
        world_size = dist.get_world_size()
        self.sequence_parallel.group = self._half
        try:
            mine = cond() if dist.get_rank() < world_size // 2 else uncond()
        finally:
            self.sequence_parallel.group = dist.group.WORLD
        velocities = [torch.empty(mine.shape, dtype=mine.dtype, device=mine.device) for _ in range(world_size)]
        dist.all_gather(velocities, mine.contiguous())
        return velocities[0], velocities[-1]
