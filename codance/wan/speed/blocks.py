"""How the DiT runs each block: checkpointed or not, compiled or not, and offloaded or not. The result is the same."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

from codance.core.errors import CodanceError, first_line

logger = logging.getLogger(__name__)

MIN_WIDTH_TO_COMPILE = 1024  # a narrower DiT is compiled only on request
FEED_FORWARD_CHUNKS = 4

OnDevice = Callable[[nn.Module], contextlib.AbstractContextManager]
"""Gives a context within which a module's weights are on the device."""


@dataclass(frozen=True)
class BlockRunner:
    """Calls one of the DiT's blocks. The fields are those of `Optimizations`."""

    compile: bool | None = False
    checkpointing: bool = False
    kept_attention_bytes: float = 0
    on_device: OnDevice = contextlib.nullcontext

    def __call__(self, index: int, block: nn.Module, tokens: Tensor, *inputs: Any) -> Any:
        """Run a block on tokens [B, N, D] and its other inputs. `index` counts the blocks that have run before it."""
        run: Callable[..., Any] = _run_plain
        if self.checkpointing and torch.is_grad_enabled():
            keeps_attention = (index + 1) * tokens.nbytes <= self.kept_attention_bytes
            run = _run_checkpointed_keeping_attention if keeps_attention else _run_checkpointed
        if self._compiles(tokens):
            run = _compiled(run)
        with self.on_device(block):
            return run(block, tokens, *inputs)

    def _compiles(self, tokens: Tensor) -> bool:
        if self.compile is not None:
            return self.compile
        return tokens.shape[-1] >= MIN_WIDTH_TO_COMPILE and _can_compile(tokens.device)


class ChunkedFeedForward(nn.Module):
    """A block's feed-forward layers, run on a part of the tokens at a time.

    A compiled backward pass then recomputes, and holds, only a part of the block's widest tensors at once.
    """

    def __init__(self, feed_forward: nn.Module) -> None:
        super().__init__()
        self.net = feed_forward.net  # under the same name, so that the weights' keys stay

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, N, D] to [B, N, D]."""
        outputs = []
        for chunk in tokens.tensor_split(FEED_FORWARD_CHUNKS, dim=1):
            for layer in self.net.children():  # type: ignore[union-attr]
                chunk = layer(chunk)
            outputs.append(chunk)
        return torch.cat(outputs, dim=1)


def check_compiler(device: torch.device) -> None:
    """Refuse a request to compile on a machine that cannot, before any model loads."""
    if fault := _compiler_fault(device):
        raise CodanceError(f"cannot compile ({fault}); install gcc and g++, or turn compiling off")


def _run_plain(block: nn.Module, *inputs: Any) -> Tensor:
    return block(*inputs)


def _run_checkpointed(block: nn.Module, *inputs: Any) -> Tensor:
    return checkpoint(block, *inputs, use_reentrant=False)


def _run_checkpointed_keeping_attention(block: nn.Module, *inputs: Any) -> Tensor:
    """Selective activation checkpointing: all is recomputed but self-attention, which is most of a block's time."""
    return checkpoint(block, *inputs, use_reentrant=False, context_fn=_keep_self_attention)


def _keep_self_attention() -> tuple:
    def policy(_context: object, operation: object, *arguments: Any, **_: object) -> CheckpointPolicy:
        # The arguments start with query and key. Cross-attention has fewer keys than queries, and is cheap.
        is_self_attention = "attention" in str(operation) and arguments[1].numel() >= arguments[0].numel()
        return CheckpointPolicy.MUST_SAVE if is_self_attention else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)


@cache
def _compiled(run: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The block is an argument, so all blocks share one compiled graph."""
    # Tuning a GPU's kernels takes seconds for a forward pass, but minutes for one that is recomputed.
    return torch.compile(run, options={"coordinate_descent_tuning": run is _run_plain})


@cache
def _can_compile(device: torch.device) -> bool:
    fault = _compiler_fault(device)
    if fault:
        logger.warning("The model runs uncompiled, which is slower, as compiling fails here (%s)", fault)
    return fault is None


@cache
def _compiler_fault(device: torch.device) -> str | None:
    """Why compiling fails, or None. It is found by trying, as it takes a compiler, Python's headers and Triton."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(2, device=device))
    except (RuntimeError, ImportError, OSError) as error:
        return first_line(error)
    return None
