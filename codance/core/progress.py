"""Progress bars. They go to the terminal, unless the work is being watched, as the web page's jobs are.

A watcher stops the work by raising, so long loops report here even where nobody needs a bar.
"""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from tqdm import tqdm

T = TypeVar("T")


class Watcher(Protocol):
    """Follows the work of one thread. Either method may raise to stop it."""

    def report(self, label: str, done: int, total: int | None) -> None:
        """Take note of how far a loop has got."""

    def check(self) -> None:
        """Be told that the work has reached a point where it can stop."""


_watcher = ContextVar[Watcher | None]("watcher", default=None)


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Within this context, this thread's progress goes to `watcher`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def check_in(*_: object) -> None:
    """Let any watcher stop the work here. It ignores its arguments, so that it can be a network's hook."""
    if watcher := _watcher.get():
        watcher.check()


class Progress:
    """A bar that is advanced by hand, within a `with` block. The `options` are tqdm's."""

    def __init__(self, desc: str, total: int | None, initial: int = 0, **options: Any) -> None:
        self._label, self._total, self._done = desc, total, initial
        self._watcher = _watcher.get()
        options |= {"disable": True} if self._watcher else {}
        self._bar = tqdm(desc=desc, total=total, initial=initial, **options)
        self.update(0)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def update(self, count: int = 1) -> None:
        """Count so many more as done."""
        self._done += count
        self._bar.update(count)
        if self._watcher:
            self._watcher.report(self._label, self._done, self._total)


def track(items: Iterable[T], desc: str, total: int | None = None, **options: Any) -> Iterator[T]:
    """Yield `items` under a `Progress` bar."""
    with Progress(desc, total, **options) as progress:
        for item in items:
            yield item
            progress.update()
