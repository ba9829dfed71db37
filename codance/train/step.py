"""One optimiser step, and one measurement of the held-out loss, over all ranks."""

import math
from collections.abc import Iterable

import torch

from codance.core.errors import CodanceError
from codance.distributed.devices import local_device
from codance.distributed.ranks import Ranks
from codance.train.config import OptimizerConfig
from codance.train.data.batches import Batch
from codance.train.engines import TorchEngine
from codance.train.meters import NOT_FINITE_ADVICE, LossMeter, SpeedMeter
from codance.train.objective import Objective, total_loss


def train_step(
    engine: TorchEngine, objective: Objective, batches: Iterable[Batch], lr: float, ranks: Ranks, step: int
) -> dict[str, float]:
    """Accumulate the gradient over this rank's micro-batches, and update the weights. Returns the row of the log."""
    losses, speed = LossMeter(), SpeedMeter()
    for batch in speed.timing(batches):
        batch = batch.to(local_device())
        terms = objective(engine.module, batch)
        loss = total_loss(terms, batch)  # [B]
        engine.backward(loss @ batch.weights)  # the weights of all ranks' samples sum to 1
        losses.add(batch, loss, terms)

    samples = losses.gather(ranks, step)  # all ranks stop here, before the update, if a loss is not finite
    grad_norm = engine.step(lr)  # clips the gradient, takes AdamW's step, and updates any EMA
    if not math.isfinite(grad_norm):
        raise CodanceError(f"step {step}: the gradient is not finite; {NOT_FINITE_ADVICE}")
    return {"step": step, **samples.means(), "lr": lr, "grad_norm": grad_norm, **speed.report(len(samples), ranks)}


@torch.no_grad()
def held_out_loss(
    engine: TorchEngine, objective: Objective, batches: Iterable[Batch], ranks: Ranks, step: int
) -> float:
    """The mean of the objective over all ranks' `batches`, with the model in eval mode."""
    losses = LossMeter()
    with engine.evaluating():
        for batch in batches:
            batch = batch.to(local_device())
            terms = objective(engine.module, batch)
            losses.add(batch, total_loss(terms, batch), terms)
    return losses.gather(ranks, step).means()["loss"]


def learning_rate(step: int, steps: int, config: OptimizerConfig) -> float:
    """The learning rate at `step`, from 1 to `steps`: a linear warm-up, and then constant or a cosine decay."""
    if step <= config.warmup_steps:
        return config.lr * step / config.warmup_steps
    if config.schedule == "constant":
        return config.lr
    return config.lr * (1 + math.cos(math.pi * (step - 1 - config.warmup_steps) / (steps - config.warmup_steps))) / 2
