"""Which process of a launched job this is, and how the processes talk."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

T = TypeVar("T")

# A rank may wait hours for another to finish its clips. One that dies closes its socket, which is noticed at once.
PATIENCE = timedelta(days=2)


@dataclass(frozen=True)
class Ranks:
    index: int = 0
    count: int = 1
    group: dist.ProcessGroup | None = None

    @property
    def launched(self) -> bool:
        return self.group is not None

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.index :: self.count]

    def gather(self, items: list[T]) -> list[T]:
        """Every rank's items, on every rank."""
        if not self.launched:
            return items
        lists: list[Any] = [None] * self.count
        dist.all_gather_object(lists, items, self.group)
        return [item for each in lists for item in each]

    def wait(self) -> None:
        self.gather([])


def local_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


@contextlib.contextmanager
def join_ranks() -> Iterator[Ranks]:
    """Connect to the other ranks if a launcher started this process."""
    if "LOCAL_RANK" not in os.environ:
        yield Ranks()
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(local_device())
    elif "OMP_NUM_THREADS" not in os.environ:
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)
        torch.set_num_threads(max(1, torch.get_num_threads() // neighbours))
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo", timeout=timedelta(minutes=30))
    group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=PATIENCE))
    yield Ranks(dist.get_rank(), dist.get_world_size(), group)
    # Not after an error: tearing down waits for peers that may be stuck in a collective.
    dist.destroy_process_group()
