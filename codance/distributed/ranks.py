"""Which process of a launched job this is, and how the processes talk."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from codance.core.errors import CodanceError, describe, first_line
from codance.distributed.devices import local_device
from codance.distributed.interfaces import choose_interface
from codance.distributed.watchdog import Heartbeat, follow_launcher

T = TypeVar("T")

# A rank may wait hours for another to finish its clips. The heartbeat notices one that has died.
PATIENCE = timedelta(days=2)
COLLECTIVE_TIMEOUT = timedelta(minutes=30)
VISIBLE_SECONDS = 90  # NFS may remember for a minute that a file was missing


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    world_size: int = 1
    group: dist.ProcessGroup | None = None

    @property
    def launched(self) -> bool:
        return self.group is not None

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.world_size]

    def gather(self, items: list[T]) -> list[T]:
        """Every rank's items, on every rank."""
        if not self.launched:
            return items
        lists: list[Any] = [None] * self.world_size
        dist.all_gather_object(lists, items, self.group)
        return [item for each in lists for item in each]

    def broadcast(self, value: T | None) -> T:
        return cast(T, self.gather([value])[0])

    def max(self, value: int) -> int:
        if not self.launched:
            return value
        dist.all_reduce(values := torch.tensor([value]), dist.ReduceOp.MAX, self.group)
        return int(values)

    def barrier(self) -> None:
        self.gather([])

    def wait_for_files(self, files: Sequence[Path]) -> None:
        """Until every rank has got here, and this one can see what the others wrote."""
        self.barrier()
        deadline = time.monotonic() + VISIBLE_SECONDS
        while files := [file for file in files if not file.exists()]:
            if time.monotonic() > deadline:
                raise CodanceError(f"{files[0]}: rank {self.rank} cannot see what the others wrote; share the folder")
            time.sleep(1)


@contextlib.contextmanager
def join_ranks() -> Iterator[Ranks]:
    """Connect to the other ranks if a launcher started this process."""
    if "LOCAL_RANK" not in os.environ:
        yield Ranks()
        return
    follow_launcher()
    if torch.cuda.is_available():
        torch.cuda.set_device(local_device())
    elif "OMP_NUM_THREADS" not in os.environ:
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)
        torch.set_num_threads(max(1, torch.get_num_threads() // neighbours))
    try:
        store, index, count = next(dist.rendezvous("env://", timeout=COLLECTIVE_TIMEOUT))
        choose_interface(store, index, count)
        backend = "nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, timeout=COLLECTIVE_TIMEOUT, world_size=count, rank=index, store=store)
        group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=PATIENCE))
    except (RuntimeError, OSError) as error:
        advice = "check the first node's address and port, or set GLOO_SOCKET_IFNAME to the interface that joins them"
        raise CodanceError(f"the ranks cannot reach each other ({first_line(error)}); {advice}") from error
    heartbeat = Heartbeat()
    heartbeat.start()
    try:
        yield Ranks(index, count, group)
    except SystemExit:  # all ranks stop together
        heartbeat.leave()
        raise
    except Exception as error:
        is_for_users = isinstance(error, CodanceError | OSError)
        mine = describe(error) if is_for_users else f"rank {index} failed: {first_line(error)}"
        if (first := heartbeat.leave(mine)) == mine or is_for_users:
            raise
        raise CodanceError(first) from error  # this error is only the loss of the rank that failed first
    if fault := heartbeat.leave():
        raise CodanceError(fault)
    # Not after an error: tearing down waits for peers that may be stuck in a collective.
    dist.destroy_process_group()
