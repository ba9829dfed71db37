"""The loop that nano's parts are trained with. It resumes, and under torchrun it is data parallel."""

import os
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from tqdm import trange

from codance.core.files import atomic
from codance.wan.speed.convolutions import channels_last

Loss = Callable[[np.random.Generator, float], dict[str, Tensor]]
"""From a step's generator, which all ranks share, and the share of the steps that are done, to the loss's terms."""

RANK, WORLD_SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
WARMUP_STEPS, CHECKPOINT_EVERY = 100, 200


def fit(model: nn.Module, loss: Loss, steps: int, lr: float, file: Path) -> None:
    """Minimise `loss`, with Muon for matrices and convolutions and AdamW for the rest. It resumes from `file`."""
    channels_last(model)
    layers = [module.weight for module in model.modules() if isinstance(module, nn.Linear | nn.Conv2d | nn.Conv3d)]
    # Muon takes only matrices, so it updates views of the channels-last weights.
    matrices = {w: w.detach().movedim(1, -1).view(len(w), -1) for w in layers if w.requires_grad}
    muon = _muon(list(matrices.values()))
    adamw = torch.optim.AdamW([p for p in model.parameters() if p not in matrices], betas=(0.9, 0.99), weight_decay=0)
    parts: list[nn.Module | torch.optim.Optimizer] = [model, muon, adamw]
    done = 0
    if file.exists():
        done, *states = torch.load(file, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    recent: dict[str, deque[float]] = defaultdict(partial(deque, maxlen=50))
    progress = trange(done + 1, steps + 1, desc=file.stem, mininterval=10, disable=RANK > 0)
    for step in progress:
        torch.manual_seed(step * WORLD_SIZE + RANK)
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            terms = loss(np.random.default_rng([1, step]), step / steps)
        torch.stack(list(terms.values())).sum().backward()
        _average_gradients(model)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for weight, matrix in matrices.items():
            matrix.grad = None if weight.grad is None else weight.grad.movedim(1, -1).reshape_as(matrix)
        decay = 2 * (1 - step / steps)  # linear, over the second half
        for optimiser in (muon, adamw):
            optimiser.param_groups[0]["lr"] = lr * min(step / WARMUP_STEPS, 1, decay)
            optimiser.step()

        for name, term in terms.items():
            recent[name].append(term.item())
        progress.set_postfix({name: np.mean(values) for name, values in recent.items()}, refresh=False)
        if step % CHECKPOINT_EVERY == 0 or step == steps:
            if isinstance(muon, ZeroRedundancyOptimizer):
                muon.consolidate_state_dict()
            if RANK == 0:
                with atomic(file) as unfinished:
                    torch.save([step, *(part.state_dict() for part in parts)], unfinished)


def _muon(matrices: list[Tensor]) -> torch.optim.Optimizer:
    """Muon's step is a fifth of the work, so ranks divide the matrices among them."""
    options: dict[str, Any] = {"weight_decay": 0.01, "adjust_lr_fn": "match_rms_adamw"}
    if dist.is_initialized():
        return ZeroRedundancyOptimizer(matrices, torch.optim.Muon, lr=0, **options)
    return torch.optim.Muon(matrices, **options)


def _average_gradients(model: nn.Module) -> None:
    """One all-reduce of all the gradients, in bfloat16."""
    if not dist.is_initialized():
        return
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    total = torch.cat([gradient.flatten() for gradient in gradients]).bfloat16() / WORLD_SIZE
    dist.all_reduce(total)
    for gradient, mean in zip(gradients, total.split([each.numel() for each in gradients]), strict=True):
        gradient.copy_(mean.view(gradient.shape))
