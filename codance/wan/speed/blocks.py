"""How Wan's blocks run: compiled or not, and what they keep for the backward pass. The result is the same."""

from collections.abc import Callable
from functools import cache, partial
from types import MethodType
from typing import Any

import torch
from diffusers import WanTransformer3DModel
from diffusers.models.attention import FeedForward
from diffusers.models.transformers.transformer_wan import WanTransformerBlock
from torch import Tensor, nn
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

from codance.core.errors import CodanceError, first_line

WORTH_COMPILING = 1024  # the narrowest DiT that is compiled unasked
FEED_FORWARD_PARTS = 4
_plain, _plain_feed_forward = WanTransformerBlock.forward, FeedForward.forward


def set_up_blocks(transformer: WanTransformer3DModel, compile: bool | None, kept_bytes: float | None = None) -> None:
    """With `kept_bytes`, blocks are recomputed on the way back, but for as many self-attentions as fit in that."""

    def forward(number: int, block: nn.Module, tokens: Tensor, *inputs: Any) -> Tensor:
        run: Callable[..., Tensor] = _plain
        if kept_bytes is not None and torch.is_grad_enabled():
            run = _recomputed_around_attention if number * tokens.nbytes <= kept_bytes else _recomputed
        is_worth_it = compile is None and tokens.shape[-1] >= WORTH_COMPILING and not _compiler_fault(tokens.device)
        return (_compiled(run) if compile or is_worth_it else run)(block, tokens, *inputs)

    for number, block in enumerate(transformer.blocks, 1):
        block.forward = partial(forward, number, block)
        if kept_bytes is not None and compile is not False:
            block.ffn.forward = MethodType(_feed_forward_in_parts, block.ffn)


def check_compiler(device: torch.device) -> None:
    if fault := _compiler_fault(device):
        raise CodanceError(f"cannot compile ({fault}); install gcc and g++, or turn compiling off")


def _recomputed(block: nn.Module, *inputs: Any) -> Tensor:
    return checkpoint(lambda *given: _plain(block, *given), *inputs, use_reentrant=False)


def _recomputed_around_attention(block: nn.Module, *inputs: Any) -> Tensor:
    return checkpoint(lambda *given: _plain(block, *given), *inputs, use_reentrant=False, context_fn=_keep_attention)


def _feed_forward_in_parts(layers: nn.Module, tokens: Tensor) -> Tensor:
    """A compiled backward pass then recomputes, and holds, the block's widest tensors a part at a time."""
    return torch.cat([_plain_feed_forward(layers, part) for part in tokens.tensor_split(FEED_FORWARD_PARTS, 1)], 1)


def _keep_attention() -> tuple:
    def policy(_context: object, operation: object, *arguments: Any, **_: object) -> CheckpointPolicy:
        # Cross-attention has fewer keys than queries, and is cheap.
        is_self_attention = "attention" in str(operation) and arguments[1].numel() >= arguments[0].numel()
        return CheckpointPolicy.MUST_SAVE if is_self_attention else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)


@cache
def _compiled(run: Callable[..., Tensor]) -> Callable[..., Tensor]:
    # Tuning a GPU's kernels takes seconds for a forward pass, but minutes for one that is recomputed.
    return torch.compile(run, options={"coordinate_descent_tuning": run is _plain})


@cache
def _compiler_fault(device: torch.device) -> str | None:
    """Found by trying, since it takes a compiler, Python's headers and on a GPU Triton."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(2, device=device))
    except Exception as error:
        return first_line(error)
    return None
