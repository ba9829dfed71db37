"""Ending on a signal as on Ctrl-C, so that unfinished files are removed on the way out."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn


class Stopped(SystemExit):
    """The process was stopped by a signal. The exit status is what dying of that signal would have given."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.signal = signal.Signals(number)


def named(*names: str) -> list[signal.Signals]:
    """Return those of the signals that this system has."""
    return [number for number in signal.Signals if number.name in names]


def stop(number: int) -> NoReturn:
    """A handler that unwinds the main thread."""
    raise Stopped(number)


@contextlib.contextmanager
def handling(numbers: Iterable[signal.Signals], handler: Callable[[int], None]) -> Iterator[None]:
    """Call `handler` with any of these signals that arrives. Under `nohup`, SIGHUP stays ignored."""
    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():  # no other may handle signals
            for number in numbers:
                is_under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
                if not is_under_nohup:
                    undo.callback(signal.signal, number, signal.signal(number, lambda got, _: handler(got)))
        yield
