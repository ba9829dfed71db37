"""The training loop, for one process and for many."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from codance.core.errors import CodanceError
from codance.core.fingerprint import fingerprint
from codance.core.ranks import Ranks, local_device
from codance.data.batches import Batch, BatchMaker
from codance.data.cache import build_cache
from codance.data.compose import compose_groups
from codance.data.sampler import MixedSampler, Pick, deal, fixed_picks, split_held_out
from codance.model.adapter import Adapter, AdapterConfig, set_weights
from codance.model.conditioning import Conditioner
from codance.model.flow import bell_weights, flow_loss, shifted
from codance.model.network import CoDanceModel
from codance.train.checkpoints import Checkpoint, CheckpointRecord
from codance.train.config import LossConfig, OptimizerConfig, TrainConfig
from codance.train.engines import TorchEngine, start_engine
from codance.train.inputs import Inputs, check_inputs, inherit
from codance.train.run import Run

NOT_FINITE_ADVICE = "suspect the data or optimizer.lr; any checkpoints are intact, and can be another run's init"


def train(config: TrainConfig, ranks: Ranks) -> Path:
    """Start the run at `config.output`, or resume it from its newest checkpoint. Returns the adapter's folder."""
    run = Run(config.output)
    checkpoint = run.newest_checkpoint(ranks)
    done = checkpoint.record.step if checkpoint else 0
    start = checkpoint.adapter if checkpoint else Adapter.read(config.init) if config.init else None
    config = inherit(config, start) if start and config.init else config
    if checkpoint or run.adapter.exists():
        run.check_continues(config, done)
    if run.adapter.exists():
        if ranks.is_first:
            tqdm.write(f"Nothing was trained, as {run.folder} had already finished; {run.way_on()}")
        return run.adapter

    inputs = check_inputs(config, start, ranks)
    backbone, dtype = inputs.backbone, getattr(torch, config.precision)
    clips = build_cache(inputs.cuts, backbone, dtype, ranks) if config.steps else []
    data_fingerprint = fingerprint([clip.content for clip in clips])
    if checkpoint and checkpoint.record.data_fingerprint != data_fingerprint:
        raise CodanceError(f"{run.folder}: its datasets have changed since step {done}; {run.way_on()}")
    if ranks.is_first:
        run.start(config, done)
    animation, held_out = split_held_out([clip for clip in clips if clip.cut.references], config.data.held_out)
    if config.data.composed and animation:
        animation += build_cache(
            compose_groups(animation, config.data, config.seed, backbone.geometry, ranks), backbone, dtype, ranks
        )
    text = [clip for clip in clips if not clip.cut.references]
    sampler = MixedSampler(animation, text, config.data.p_animation, config.seed)
    held_out_picks = deal(fixed_picks(held_out, config.held_out_samples), config.micro_batch_size, ranks)
    training, evaluation = (
        BatchMaker(Conditioner(config.model, backbone.geometry, config.unbind).train(mode), config.dropout)
        for mode in (True, False)
    )

    torch.manual_seed(config.seed)
    model = CoDanceModel.load(backbone, config.model, dtype)
    if start:
        set_weights(model, start.weights)
    if config.activation_checkpointing:
        model.transformer.enable_gradient_checkpointing()
    if config.compile:
        model.transformer.compile_repeated_blocks()
    engine = start_engine(model.to(local_device()).train(), config, ranks)

    def micro_batches(step: int) -> Sequence[list[Pick]]:
        return deal(sampler.draw(step, config.batch_size), config.micro_batch_size, ranks)

    def adapter() -> Adapter:
        return Adapter(_adapter_config(config, inputs), engine.weights())

    if checkpoint:
        # A step at rate 0 changes no weight, and makes the optimiser create the state that is then filled in.
        _take_step(engine, [training.make(micro_batches(done + 1)[0])], config.loss, ranks, done + 1, rate=0)
        engine.set_moments(checkpoint.moments, done)
    del checkpoint, start

    steps = range(done + 1, config.steps + 1)
    stream = training.stream(((step, picks) for step in steps for picks in micro_batches(step)), config.data.workers)
    progress = tqdm(stream, "Training", config.steps, initial=done, unit="step", disable=not ranks.is_first)
    for step, batches in progress:
        row = _take_step(engine, batches, config.loss, ranks, step, learning_rate(step, config.steps, config.optimizer))
        if held_out_picks and (step in (1, config.steps) or step % config.held_out_every == 0):
            model.eval()
            with torch.no_grad():
                fixed = map(evaluation.make, held_out_picks)
                row["held_out_loss"] = _mean_loss(engine, fixed, config.loss, ranks, step)
            model.train()
        progress.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
        if ranks.is_first:
            run.log(row)
        if config.checkpoint_every and step % config.checkpoint_every == 0:
            state = Checkpoint(
                CheckpointRecord(step=step, data_fingerprint=data_fingerprint), adapter(), engine.moments()
            )
            if ranks.is_first:
                run.save(state, config.keep_checkpoints)
            del state  # 9 GB on every rank at 14B

    finished = adapter()
    if ranks.is_first:
        finished.write(run.adapter)
    ranks.wait()
    return run.adapter


def learning_rate(step: int, steps: int, config: OptimizerConfig) -> float:
    """For steps from 1."""
    if step <= config.warmup_steps:
        return config.lr * step / config.warmup_steps
    if config.schedule == "constant":
        return config.lr
    return config.lr * (1 + math.cos(math.pi * (step - 1 - config.warmup_steps) / (steps - config.warmup_steps))) / 2


def _take_step(
    engine: TorchEngine, batches: Iterable[Batch], config: LossConfig, ranks: Ranks, step: int, rate: float
) -> dict[str, float]:
    """Returns the step's row of the log."""
    loss = _mean_loss(engine, batches, config, ranks, step)
    if not math.isfinite(grad_norm := engine.step(rate)):
        raise CodanceError(f"step {step}: the gradient is not finite; {NOT_FINITE_ADVICE}")
    return {"step": step, "loss": loss, "lr": rate, "grad_norm": grad_norm}


def _mean_loss(engine: TorchEngine, batches: Iterable[Batch], config: LossConfig, ranks: Ranks, step: int) -> float:
    """Over all ranks, accumulating its gradient in training. If it is not finite, all stop before the update."""
    passes = []
    for batch in batches:
        losses = _losses(engine, batch, config)
        if torch.is_grad_enabled():
            engine.backward(losses.sum())
        passes.append((batch.picks, losses.detach()))
    mine = [
        (str(pick.clip.cut.clip.folder), loss)
        for picks, losses in passes
        for pick, loss in zip(picks, losses.tolist(), strict=True)
    ]
    everyone = ranks.gather(mine)
    if broken := sorted({clip for clip, loss in everyone if not math.isfinite(loss)}):
        raise CodanceError(f"step {step}: the loss is not finite on {', '.join(broken)}; {NOT_FINITE_ADVICE}")
    return math.fsum(loss for _, loss in everyone)


def _losses(engine: TorchEngine, batch: Batch, config: LossConfig) -> Tensor:
    """Each sample's part of the step's mean."""
    device = local_device()
    batch = batch.to(device)
    weights, quantiles = torch.tensor([(p.weight, p.quantile) for p in batch.picks], dtype=torch.float32).T.to(device)
    sigmas = shifted(quantiles, config.shift)
    if config.weighting == "bell":
        weights = weights * bell_weights(sigmas, config.shift)
    velocity = partial(engine.module, conditioning=batch.conditioning)
    return weights * flow_loss(velocity, batch.latents, batch.noise, sigmas)


def _adapter_config(config: TrainConfig, inputs: Inputs) -> AdapterConfig:
    data = config.data
    return AdapterConfig(
        backbone=inputs.backbone.id, model=config.model, sampling=config.sampling,
        fps=inputs.fps, frames=data.frames, height=data.height, width=data.width,
    )  # fmt: skip
