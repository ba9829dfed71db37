"""Joining the other ranks of a job that a launcher has started."""

import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import cast

import torch
import torch.distributed as dist

from codance.core.errors import CodanceError, describe, first_line
from codance.core.memory import local_ranks
from codance.distributed.devices import local_device
from codance.distributed.interfaces import choose_interface
from codance.distributed.ranks import COLLECTIVE_TIMEOUT, Ranks
from codance.distributed.watchdog import Heartbeat, follow_launcher

# A rank may wait hours for another to finish its clips. The heartbeat notices one that has died.
CONTROL_TIMEOUT = timedelta(days=2)


@contextlib.contextmanager
def join_launched_ranks(patience: timedelta) -> Iterator[Ranks]:
    """`join_ranks`, for a process that a launcher has started."""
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
