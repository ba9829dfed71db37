"""One optimiser step, or one measurement of the loss, over all ranks."""

import math
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from codance.core.errors import CodanceError
from codance.data.dataset import Task
from codance.distributed.ranks import Ranks, local_device, peak_memory, send
from codance.model.flow import bell_weights, flow_loss, shifted
from codance.train.config import LossConfig, OptimizerConfig
from codance.train.data.batches import Batch
from codance.train.engines import TorchEngine

NOT_FINITE_ADVICE = "suspect the data or optimizer.lr; any checkpoints are intact, and can be another run's init"


class Outcome(NamedTuple):
    clip: str
    task: Task
    weight: float  # in the mean; 0 for a sample that only keeps a rank in step
    loss: float


def learning_rate(step: int, steps: int, config: OptimizerConfig) -> float:
    """For steps from 1."""
    if step <= config.warmup_steps:
        return config.lr * step / config.warmup_steps
    if config.schedule == "constant":
        return config.lr
    return config.lr * (1 + math.cos(math.pi * (step - 1 - config.warmup_steps) / (steps - config.warmup_steps))) / 2


def take_step(
    engine: TorchEngine, batches: Iterable[Batch], config: LossConfig, ranks: Ranks, step: int, rate: float
) -> dict[str, float]:
    """Returns the step's row of the log."""
    began, waits = time.perf_counter(), list[float]()
    outcomes = _run_passes(engine, _timed(batches, waits), config, ranks, step)
    if not math.isfinite(grad_norm := engine.step(rate)):
        raise CodanceError(f"step {step}: the gradient is not finite; {NOT_FINITE_ADVICE}")
    tasks = sorted({outcome.task for outcome in outcomes})
    seconds = time.perf_counter() - began
    return {
        "step": step,
        "loss": _mean(outcomes),
        **{f"{task}_loss": _mean([outcome for outcome in outcomes if outcome.task == task]) for task in tasks},
        "lr": rate,
        "grad_norm": grad_norm,
        "peak_memory_gb": round(ranks.max(peak_memory()) / 1e9, 3),
        "samples_per_second": float(f"{len(outcomes) / seconds:.4g}"),
        "data_wait": ranks.max(round(1e4 * sum(waits) / seconds)) / 1e4,
    }


@torch.no_grad()
def measure_loss(engine: TorchEngine, batches: Iterable[Batch], config: LossConfig, ranks: Ranks, step: int) -> float:
    with engine.evaluating():
        return _mean(_run_passes(engine, batches, config, ranks, step))


def _timed(batches: Iterable[Batch], waits: list[float]) -> Iterator[Batch]:
    asked = time.perf_counter()
    for batch in batches:
        waits.append(time.perf_counter() - asked)
        yield batch
        asked = time.perf_counter()


def _run_passes(
    engine: TorchEngine, batches: Iterable[Batch], config: LossConfig, ranks: Ranks, step: int
) -> list[Outcome]:
    """Every rank's samples, with their gradient accumulated in training. If one is not finite, all ranks stop."""
    passes = []
    for batch in batches:
        losses = _losses(engine, batch.to(local_device()), config)
        if torch.is_grad_enabled():
            engine.backward(losses @ _beside(losses, [spec.weight for spec in batch.specs]))
        passes.append((batch.specs, losses.detach()))
    everyone = ranks.gather([
        Outcome(str(spec.clip.cut.clip.folder), spec.clip.cut.task, spec.weight, loss)
        for specs, losses in passes
        for spec, loss in zip(specs, losses.tolist(), strict=True)
    ])  # fmt: skip
    if broken := sorted({outcome.clip for outcome in everyone if not math.isfinite(outcome.loss)}):
        raise CodanceError(f"step {step}: the loss is not finite on {', '.join(broken)}; {NOT_FINITE_ADVICE}")
    return [outcome for outcome in everyone if outcome.weight]


def _losses(engine: TorchEngine, batch: Batch, config: LossConfig) -> Tensor:
    sigmas = shifted(_beside(batch.noise, [spec.quantile for spec in batch.specs]), config.shift)
    losses = flow_loss(partial(engine.module, conditioning=batch.conditioning), batch.latents, batch.noise, sigmas)
    return losses * bell_weights(sigmas, config.shift) if config.weighting == "bell" else losses


def _beside(tensor: Tensor, values: list[float]) -> Tensor:
    return send(torch.tensor(values, dtype=tensor.dtype), tensor.device)


def _mean(outcomes: list[Outcome]) -> float:
    return math.fsum(outcome.loss for outcome in outcomes) / len(outcomes)
