"""Stopping on a signal, all ranks at the same point and within one block's time.

A launcher kills its ranks 30 s after it has asked them to stop, and a step can take longer. So the step under way is
dropped: until its update it has changed nothing, and a resumed run draws the same samples again.
"""

import contextlib
import signal
import socket
import threading
from collections.abc import Iterator

from torch import Tensor

from codance.core.signals import Stopped, handling, named
from codance.distributed.ranks import Ranks
from codance.wan.dit import DiT

SIGNALS = named("SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1")


@contextlib.contextmanager
def stoppable(dit: DiT, ranks: Ranks) -> Iterator[None]:
    """Once any rank has had a signal, every rank raises `Stopped` at the next block, forwards or backwards."""
    # Python's handlers wait for the main thread, which a backward pass holds on a GPU. The socket is told at once.
    inbox, outbox = socket.socketpair()

    def check(_: Tensor) -> None:
        try:
            mine = max((number for number in inbox.recv(256) if number in SIGNALS), default=0)
        except BlockingIOError:
            mine = 0
        if number := ranks.max(mine):
            raise Stopped(number)

    def check_both_ways(tokens: Tensor) -> None:
        check(tokens)
        if tokens.requires_grad:
            tokens.register_hook(check)

    with contextlib.ExitStack() as undo:
        for end in (inbox, outbox):
            undo.enter_context(end).setblocking(False)
        if threading.current_thread() is threading.main_thread():  # no other may handle signals
            undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(outbox.fileno()))
        undo.enter_context(handling(SIGNALS, lambda _: None))
        with dit.before_each_block(check_both_ways):
            yield
