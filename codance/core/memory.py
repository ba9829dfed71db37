"""Sizes in bytes, and whether the host has that much memory."""

import contextlib
import os
from pathlib import Path

import psutil

from codance.core.errors import CodanceError

# Where a container's limit is, under version 2 of Linux's control groups and under version 1.
CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def describe_size(size: float) -> str:
    """A number of bytes, in MB or GB."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def host_memory() -> int:
    """The bytes that this machine has, with its swap, or the container's limit if that is less."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    for file in CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(file.read_text()))
    return min(limits)


def local_ranks() -> int:
    """How many ranks of this job share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)


def check_host_memory(bytes_per_rank: float, advice: str) -> None:
    """Refuse a job that cannot fit, since the system would otherwise kill it late and without a word."""
    ranks = local_ranks()
    if ranks * bytes_per_rank > host_memory():
        need = describe_size(bytes_per_rank) + (f" for each of {ranks} ranks" if ranks > 1 else "")
        raise CodanceError(f"this needs {need} of host memory, and there is {describe_size(host_memory())}; {advice}")
