"""Unfinished files and temporary folders, named after their process so that a later one can clear up after a kill."""

import contextlib
import os
import re
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import xxhash

PARTIAL = ".partial-"  # starts the name of a file or folder that is still being written
# Marks the unfinished files of a command that holds a folder's lock, which the next holder can safely delete.
LOCKED_PARTIAL = f"{PARTIAL}locked-"
TEMPORARY = "codance-"
# Whether another machine's process lives cannot be asked, so its files stay until they have been idle for this long.
IDLE_SECONDS = 7 * 24 * 3600
_ENDING = re.compile(r"(?:-(?P<machine>[0-9a-f]{16})-(?P<process>\d{1,9}))?-[0-9a-f]{32}(\.|$)")


def partial_path(folder: Path, prefix: str = PARTIAL, suffix: str = "") -> Path:
    """Return an unused path in `folder` that names this process."""
    return folder / f"{prefix}{_machine()}-{os.getpid()}-{uuid.uuid4().hex}{suffix}"


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield a private folder, which is deleted afterwards. Those that killed processes left are deleted first."""
    parent = Path(tempfile.gettempdir())
    remove_abandoned(parent, TEMPORARY)
    folder = partial_path(parent, TEMPORARY)
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        remove_quietly(folder)


def remove_partials(folder: Path, prefix: str = PARTIAL) -> None:
    """Delete the unfinished files in a folder where no other job writes any with this prefix."""
    for partial in folder.glob(f"{prefix}*"):
        if _ENDING.search(partial.name):
            remove_quietly(partial)


def remove_abandoned(folder: Path, prefix: str = PARTIAL) -> None:
    """Delete the unfinished files of processes that have ended, in a folder that other jobs may be writing to."""
    for partial in folder.glob(f"{prefix}*"):
        with contextlib.suppress(OSError):  # it has just been finished, or is another user's
            if _is_abandoned(partial):
                remove_quietly(partial)


def remove_quietly(path: Path) -> None:
    """Delete a file or folder, as far as that is possible."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _is_abandoned(partial: Path) -> bool:
    ending = _ENDING.search(partial.name)
    if ending is None:
        return False
    if ending["machine"] == _machine():
        import psutil  # seldom needed, and every command would wait for it

        return not psutil.pid_exists(int(ending["process"]))
    last_written = max(entry.lstat().st_mtime for entry in (partial, *partial.rglob("*")))
    return time.time() > last_written + IDLE_SECONDS


@cache
def _machine() -> str:
    """Identifies where this process's id has its meaning. Containers may share a host's name, but not its ids."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return xxhash.xxh3_64_hexdigest(f"{socket.gethostname()} {namespace}".encode())
