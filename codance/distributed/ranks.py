"""Which process of a launched job this is, and how the processes talk. A lone one never imports torch for it."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from codance.core.errors import CodanceError

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

T = TypeVar("T")

COLLECTIVE_TIMEOUT = timedelta(minutes=30)
VISIBLE_SECONDS = 90  # NFS may remember for a minute that a file was missing


@dataclass(frozen=True)
class Ranks:
    """This process's place in a job, and collectives on small Python objects. `Ranks()` is a process on its own.

    Every rank must call the collectives in the same order. They use a gloo group of their own, on the CPU.
    """

    rank: int = 0
    world_size: int = 1
    group: "ProcessGroup | None" = None

    @property
    def launched(self) -> bool:
        """Whether a launcher such as torchrun started this process, even as the only rank."""
        return self.group is not None

    @property
    def is_first(self) -> bool:
        """Whether this is rank 0, which writes the files that the job has only one of."""
        return self.rank == 0

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's part of `items`, which are dealt round-robin."""
        return items[self.rank :: self.world_size]

    def gather(self, items: list[T]) -> list[T]:
        """All-gather: every rank gets all the ranks' items, joined in the order of the ranks."""
        if not self.launched:
            return items
        import torch.distributed as dist

        items_by_rank: list[Any] = [None] * self.world_size
        dist.all_gather_object(items_by_rank, items, self.group)
        return [item for rank_items in items_by_rank for item in rank_items]

    def broadcast(self, value: T | None) -> T:
        """Return the first rank's `value` on every rank."""
        return cast(T, self.gather([value])[0])

    def max(self, value: int) -> int:
        """All-reduce: return the largest of the ranks' values on every rank."""
        if not self.launched:
            return value
        import torch

        largest = torch.tensor([value])
        torch.distributed.all_reduce(largest, torch.distributed.ReduceOp.MAX, self.group)
        return int(largest)

    def barrier(self) -> None:
        """Wait until every rank has got here."""
        self.gather([])

    def wait_for_files(self, files: Sequence[Path]) -> None:
        """A barrier that also waits until this rank can see `files`, which other ranks may have written."""
        self.barrier()
        deadline = time.monotonic() + VISIBLE_SECONDS
        missing = [file for file in files if not file.exists()]
        while missing:
            if time.monotonic() > deadline:
                raise CodanceError(f"{missing[0]}: rank {self.rank} cannot see what the others wrote; share the folder")
            time.sleep(1)
            missing = [file for file in missing if not file.exists()]


@contextlib.contextmanager
def join_ranks(patience: timedelta = COLLECTIVE_TIMEOUT) -> Iterator[Ranks]:
    """Connect to the other ranks if a launcher started this process, and otherwise yield a lone `Ranks()`.

    If any rank fails or is killed within this context, all of them stop, and name the job's first fault. `patience` is
    how long to wait for the other ranks to start.
    """
    if "LOCAL_RANK" not in os.environ:
        yield Ranks()
        return
    from codance.distributed.connecting import join_launched_ranks

    with join_launched_ranks(patience) as ranks:
        yield ranks
