"""Stopping on a signal, all ranks at the same point and within one block's time.

A launcher kills its ranks 30 s after it has asked them to stop, and a step can take longer. So the step under way is
dropped: until its update it has changed nothing, and a resumed run draws the same samples again.
"""

import contextlib
import signal
import socket
from collections.abc import Iterator

from diffusers import WanTransformer3DModel
from torch import Tensor, nn

from codance.distributed.ranks import Ranks

SIGNALS = [number for number in signal.Signals if number.name in ("SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1")]


class Stopped(SystemExit):
    """With the status that dying of the signal would have given."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.signal = signal.Signals(number)


@contextlib.contextmanager
def stoppable(transformer: WanTransformer3DModel, ranks: Ranks) -> Iterator[None]:
    """Once any rank has had a signal, every rank raises `Stopped` at the next block, forwards or backwards."""
    # Python's handlers wait for the main thread, which a backward pass holds on a GPU. The socket is told at once.
    inbox, outbox = socket.socketpair()

    def check(*_: object) -> None:
        try:
            mine = max((number for number in inbox.recv(256) if number in SIGNALS), default=0)
        except BlockingIOError:
            mine = 0
        if number := ranks.max(mine):
            raise Stopped(number)

    def before_block(_block: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        check()
        if inputs[0].requires_grad:
            inputs[0].register_hook(check)

    with contextlib.ExitStack() as undo:
        for end in (inbox, outbox):
            undo.enter_context(end).setblocking(False)
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(outbox.fileno()))
        for number in SIGNALS:
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                undo.callback(signal.signal, number, signal.signal(number, lambda *_: None))
        for block in transformer.blocks:
            undo.enter_context(block.register_forward_pre_hook(before_block))
        yield
