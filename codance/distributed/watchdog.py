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
GRACE_SECONDS = 10  # for the rank to come upon the fault itself, and leave in good order
EXIT_SECONDS = 60
SILENCE = timedelta(minutes=5)
LOST = "another rank was killed, perhaps for lack of memory, or its machine has gone; the same command resumes"
SAVING = threading.Lock()  # held while a rank writes what is worth finishing, even if the others have gone


class Heartbeat(threading.Thread):
    """Each beat, every rank says whether it is at work, has finished or has failed, and why."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=SILENCE))
        self.report: str | None = None
        self.fault = ""
        self.leaving = threading.Event()

    def run(self) -> None:
        self.fault = self._listen()
        if self.fault and not self.leaving.wait(GRACE_SECONDS):
            SAVING.acquire(timeout=SILENCE.total_seconds())
            print(f"error: {self.fault}", file=sys.stderr, flush=True)
            os._exit(1)

    def leave(self, fault: str = "") -> str:
        """Returns the job's first fault, which may be another rank's."""
        self.report = fault
        self.leaving.set()
        self.join(GRACE_SECONDS if fault else None)
        if (fault := self.fault or fault) and sys.platform != "win32":
            signal.alarm(EXIT_SECONDS)  # kills it, should exiting wait for work that is queued on a GPU
        return fault

    def _listen(self) -> str:
        reports: list[str | None] = [None] * dist.get_world_size()
        while None in reports and not any(reports):
            self.leaving.wait(BEAT_SECONDS)
            try:
                dist.all_gather_object(reports, self.report, self.group)
            except RuntimeError:
                return LOST
        return next(filter(None, reports), "")


def follow_launcher() -> None:
    """Launchers die of some signals without passing them on. Their ranks take that as a SIGTERM."""
    children = [psutil.Process()]
    parent = children[0].parent()
    if parent and "deepspeed.launcher.launch" in parent.cmdline():
        children.append(parent)
    elif "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    parents = [child.ppid() for child in children]

    def wait() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            while [child.ppid() for child in children] == parents:
                time.sleep(BEAT_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait, daemon=True).start()
