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
from codance.core.memory import local_ranks
from codance.distributed.devices import local_device
from codance.distributed.interfaces import choose_interface
from codance.distributed.watchdog import Heartbeat, follow_launcher

T = TypeVar("T")

# A rank may wait hours for another to finish its clips. The heartbeat notices one that has died.
CONTROL_TIMEOUT = timedelta(days=2)
COLLECTIVE_TIMEOUT = timedelta(minutes=30)
VISIBLE_SECONDS = 90  # NFS may remember for a minute that a file was missing


@dataclass(frozen=True)
class Ranks:
    """This process's place in a job, and collectives on small Python objects. `Ranks()` is a process on its own.

    Every rank must call the collectives in the same order. They use a gloo group of their own, on the CPU.
    """

    rank: int = 0
    world_size: int = 1
    group: dist.ProcessGroup | None = None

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
        largest = torch.tensor([value])
        dist.all_reduce(largest, dist.ReduceOp.MAX, self.group)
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
    follow_launcher()
    _claim_device()
    ranks = _connect(patience)
    heartbeat = Heartbeat()
    heartbeat.start()
    try:
        yield ranks
    except SystemExit:  # all ranks stop together
        if not heartbeat.leave():
            dist.destroy_process_group()  # or a thread of gloo's may abort the process as it exits
        raise
    except (CodanceError, OSError) as error:  # it names its own cause
        heartbeat.leave(describe(error))
        raise
    except Exception as error:
        own_fault = f"rank {ranks.rank} failed: {first_line(error)}"
        first_fault = heartbeat.leave(own_fault)
        if first_fault == own_fault:
            raise  # `describe` will tell a lack of memory from a bug
        # This error only follows from the loss of the rank that failed first, and must not be reported as a bug.
        raise CodanceError(first_fault) from error
    fault = heartbeat.leave()
    if fault:
        raise CodanceError(fault)
    # Not after an error: tearing down waits for peers that may be stuck in a collective.
    dist.destroy_process_group()


def _claim_device() -> None:
    """Select this rank's GPU, or else its part of the node's CPU threads."""
    if torch.cuda.is_available():
        torch.cuda.set_device(local_device())
    elif "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // local_ranks()))


def _connect(patience: timedelta) -> Ranks:
    """Set up the default process group, for tensors, and a gloo group for `Ranks`."""
    try:
        store, rank, world_size = next(dist.rendezvous("env://", timeout=patience))
        choose_interface(store, rank, world_size)
        store.set_timeout(COLLECTIVE_TIMEOUT)
        backend = "nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, timeout=COLLECTIVE_TIMEOUT, world_size=world_size, rank=rank, store=store)
        group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=CONTROL_TIMEOUT))
    except (RuntimeError, OSError) as error:
        advice = "check the first node's address and port, or set GLOO_SOCKET_IFNAME to the interface that joins them"
        raise CodanceError(f"the ranks cannot reach each other ({first_line(error)}); {advice}") from error
    return Ranks(rank, world_size, group)
