"""Work that takes a while. A job belongs to the server, so it goes on when its page is closed or reloaded.

Only a step of a form, such as finding poses, is dropped when nobody follows it. Jobs wait in lanes, one at a time in
each. So a click on the picture need not wait for a video to be made.
"""

import contextlib
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Literal

from codance.core.progress import watched_by

Lane = Literal["videos", "subjects", "poses", "previews"]
State = Literal["waiting", "running", "done", "failed", "cancelled"]
ABANDONED_SECONDS = 90  # a hidden tab may ask only once a minute
Result = dict[str, Any]


class _Cancelled(Exception):
    """Raised inside a job's work, to unwind it."""


@dataclass
class PageJob:
    """One piece of work, and how far it has got. It is the `Watcher` of its own progress."""

    kind: str  # the request that started it, such as `animate`
    window: str  # the browser window that did
    title: str = ""
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    started: float = field(default_factory=time.time)
    state: State = "waiting"
    progress: tuple[str, int, int | None] | None = None  # a label, how many are done, and of how many
    result: Result | None = None
    error: str | None = None
    ended: float | None = None
    last_followed: float | None = None  # for a step of a form, which is of no use once its window has closed

    @property
    def has_no_result(self) -> bool:
        """Whether it has ended without one."""
        return self.state in ("failed", "cancelled")

    def report(self, label: str, done: int, total: int | None) -> None:
        """Take note of how far the work has got, and stop it if the job is cancelled."""
        self.progress = label, done, total
        self.check()

    def check(self) -> None:
        """Stop the work if the job is cancelled, or is a step that nobody follows any longer."""
        if self.last_followed and time.time() > self.last_followed + ABANDONED_SECONDS:
            self.state = "cancelled"
        if self.state == "cancelled":
            raise _Cancelled


class Jobs:
    """All of a server's jobs. `explain` turns an error into the line that the page shows."""

    def __init__(self, explain: Callable[[Exception], str]) -> None:
        self._explain = explain
        self._jobs: dict[str, PageJob] = {}
        self._by_request: dict[str, PageJob] = {}
        self._lanes: dict[Lane, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(max_workers=1))
        self._lock = threading.RLock()

    def get(self, job_id: str) -> PageJob | None:
        """Return the job that has this id."""
        return self._jobs.get(job_id)

    def of_kind(self, kind: str) -> list[PageJob]:
        """List the jobs of a kind, newest first."""
        with self._lock:
            return [job for job in reversed(self._jobs.values()) if job.kind == kind]

    def add_finished(self, job: PageJob) -> None:
        """List a job of an earlier server."""
        self._jobs[job.id] = job

    def submit(self, job: PageJob, lane: Lane, work: Callable[[], Result], request: str | None = None) -> PageJob:
        """Queue `work`. If the same `request` has been made before and may still succeed, that job is returned."""
        with self._lock:
            earlier = self._by_request.get(request or "")
            if earlier and not earlier.has_no_result:
                return earlier
            if request:
                self._by_request[request] = job
            self._forget_failures(job)
            self._jobs[job.id] = job
            self._lanes[lane].submit(self._run, job, work)
        return job

    def cancel(self, job: PageJob) -> None:
        """Cancel a job that has not ended. Its work stops at the next point where it can."""
        with self._lock:
            if job.state in ("waiting", "running"):
                job.state, job.ended = "cancelled", time.time()

    def close(self) -> None:
        """Cancel every job, and wait for their work to stop."""
        for job in list(self._jobs.values()):
            self.cancel(job)
        for lane in self._lanes.values():
            lane.shutdown()

    def _run(self, job: PageJob, work: Callable[[], Result]) -> None:
        with contextlib.suppress(_Cancelled), watched_by(job):
            self._move(job, "running")
            try:
                job.result = work()
            except _Cancelled:
                raise
            except Exception as error:
                job.error = self._explain(error)
            self._move(job, "failed" if job.error else "done")

    def _move(self, job: PageJob, state: State) -> None:
        with self._lock:
            if state != "done":  # a video that was finished just as it was cancelled is not thrown away
                job.check()
            job.state, job.ended = state, None if state == "running" else time.time()

    def _forget_failures(self, job: PageJob) -> None:
        """Drop the same window's jobs of this kind that had come to nothing when `job` was started."""
        if job.title:  # only a job with a title is listed on the page
            for old in self.of_kind(job.kind):
                if old.has_no_result and old.window == job.window and (old.ended or 0) <= job.started:
                    del self._jobs[old.id]
