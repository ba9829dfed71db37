"""Threads that end a rank whose job has gone, wherever it is stuck, so that no GPU is left waiting."""

import contextlib
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from typing import cast

import psutil
import torch.distributed as dist

BEAT_SECONDS = 1
GRACE_SECONDS = 10  # for the main thread to meet the fault itself, and exit cleanly
EXIT_SECONDS = 60  # for a failed rank to exit, before it is killed
SILENCE = timedelta(minutes=5)  # a rank that sends no heartbeat for this long is taken to be lost
LOST = "another rank was killed, perhaps for lack of memory, or its machine has gone; the same command resumes"
SAVING = threading.Lock()  # held while a rank writes what is worth finishing, even if the others have gone


class Heartbeat(threading.Thread):
    """A thread that all-gathers each rank's status every beat, and ends this process if another has failed.

    A status is None while the rank is at work, "" once it has finished, and otherwise a line that says why it failed.
    """

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=SILENCE))
        self.status: str | None = None
        self.fault = ""  # the job's first fault, on any rank
        self.leaving = threading.Event()

    def run(self) -> None:
        """Beat until the job ends. After a fault, end the process unless its main thread leaves in time."""
        self.fault = self._exchange_statuses()
        if not self.fault or self.leaving.wait(GRACE_SECONDS):
            return
        SAVING.acquire(timeout=SILENCE.total_seconds())
        # Not logged: the stuck main thread may hold a handler's or tqdm's lock, and `os._exit` flushes nothing.
        print(f"error: {self.fault}", file=sys.stderr, flush=True)
        os._exit(1)

    def leave(self, fault: str = "") -> str:
        """Tell the others that this rank has finished, and wait for them; or that it has failed with `fault`.

        Returns the job's first fault, which may be another rank's, or "" if there was none.
        """
        self.status = fault
        self.leaving.set()
        self.join(GRACE_SECONDS if fault else None)
        first_fault = self.fault or fault
        if first_fault and sys.platform != "win32":
            signal.alarm(EXIT_SECONDS)  # kills the process, should exiting wait for work that is queued on a GPU
        return first_fault

    def _exchange_statuses(self) -> str:
        """Return a fault as soon as any rank has one, or "" once all have finished."""
        statuses: list[str | None] = [None] * dist.get_world_size()
        while None in statuses:
            self.leaving.wait(BEAT_SECONDS)
            try:
                dist.all_gather_object(statuses, self.status, self.group)
            except RuntimeError:
                return LOST
            for status in statuses:
                if status:
                    return status
        return ""


def follow_launcher() -> None:
    """Send this process a SIGTERM when its launcher dies, since launchers do not forward every signal.

    A process whose parent dies gets a new parent, which is what is watched for. DeepSpeed's launcher is two processes
    deep, and torchrun is one. Under any other launcher this does nothing.
    """
    watched = [psutil.Process()]
    parent = watched[0].parent()
    if parent and "deepspeed.launcher.launch" in parent.cmdline():
        watched.append(parent)
    elif "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    original_parents = [process.ppid() for process in watched]

    def terminate_when_orphaned() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            while [process.ppid() for process in watched] == original_parents:
                time.sleep(BEAT_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=terminate_when_orphaned, daemon=True).start()
