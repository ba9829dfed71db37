"""The training loop, for one process and for many."""

import contextlib
import logging
from pathlib import Path

import torch
from tqdm import tqdm

from codance.core.errors import CodanceError
from codance.distributed.ranks import Ranks, local_device
from codance.distributed.watchdog import SAVING
from codance.model.adapter import Adapter
from codance.train.checkpoints import Checkpoint
from codance.train.config import TrainConfig
from codance.train.data.loader import TrainData
from codance.train.engines import TorchEngine, start_engine
from codance.train.inputs import Inputs, check_inputs, inherit
from codance.train.log import Log, open_log
from codance.train.run import Run
from codance.train.step import learning_rate, measure_loss, take_step
from codance.train.stopping import Stopped, stoppable
from codance.train.validation import write_samples
from codance.wan.speed.blocks import check_compiler

logger = logging.getLogger(__name__)


def train(config: TrainConfig, ranks: Ranks) -> Path:
    """Start the run at `config.output`, or resume it from its newest checkpoint. Returns the adapter's folder."""
    if config.offload != "none" and not ranks.launched:
        raise CodanceError("offload is DeepSpeed's work, so start even one GPU with `torchrun -m codance.train`")
    run = Run(config.output)
    with contextlib.ExitStack() as held:
        if ranks.is_first:
            held.enter_context(run.lock())
        checkpoint = run.newest_checkpoint(ranks)
        done = checkpoint.step if checkpoint else 0
        is_finished = run.is_finished()
        origin = config.init and (run.adapter if is_finished else config.init)
        start = checkpoint.adapter if checkpoint else Adapter.read(origin) if origin else None
        config = inherit(config, start) if start and config.init else config
        if checkpoint or is_finished:
            run.check_continues(config, done)
        if is_finished:
            if ranks.is_first:
                logger.info("Nothing was trained, as %s had already finished; %s", run.folder, run.way_on())
            return run.adapter

        if ranks.is_first:
            run.check_can_write(config, done)
        inputs = check_inputs(config, start, ranks)
        if config.compile:
            check_compiler(local_device())
        log = held.enter_context(open_log(run.log_file, config)) if ranks.is_first else Log()
        feed = TrainData(config, inputs, ranks)
        if checkpoint and checkpoint.data_fingerprint != feed.fingerprint:
            raise CodanceError(f"{run.folder}: its datasets have changed since step {done}; {run.way_on()}")
        if ranks.is_first:
            run.start(config)
            log.rewind(done)

        weights = checkpoint.trained_weights() if checkpoint else start.weights if start else None
        torch.manual_seed(config.seed)
        engine = start_engine(inputs.backbone, weights, config, ranks)
        if checkpoint:
            # A step at rate 0 changes no weight, and makes the optimiser create the state that is then filled in.
            take_step(engine, [feed.any_batch()], config.loss, ranks, done + 1, rate=0)
            engine.set_state(checkpoint.state, checkpoint.adapter.weights, done)
        del checkpoint, start, weights

        with stoppable(engine.model.transformer, ranks):
            _take_steps(engine, feed, inputs, run, log, done)
            finished = engine.weights()
            if ranks.is_first:
                with SAVING:
                    run.finish(Adapter(inputs.adapter_config(config), finished))
            ranks.barrier()
    return run.adapter


def _take_steps(engine: TorchEngine, feed: TrainData, inputs: Inputs, run: Run, log: Log, done: int) -> None:
    config, ranks, saved = feed.config, feed.ranks, done

    def is_due(every: int) -> bool:
        return every > 0 and (done % every == 0 or done == config.steps)

    def save() -> int:
        adapter, state = Adapter(inputs.adapter_config(config), engine.weights()), engine.state()
        if ranks.is_first:
            with SAVING:
                log.sync()
                run.save(Checkpoint(done, feed.fingerprint, adapter, state), config.keep_checkpoints)
        ranks.barrier()
        return done

    progress = tqdm(feed.steps(done), "Training", config.steps, initial=done, unit="step", disable=not ranks.is_first)
    try:
        for step, batches in progress:
            rate = learning_rate(step, config.steps, config.optimizer)
            row, done = take_step(engine, batches, config.loss, ranks, step, rate), step
            progress.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
            try:
                if feed.held_out_specs and (step == 1 or is_due(config.held_out_every)):
                    row["held_out_loss"] = measure_loss(engine, feed.held_out(), config.loss, ranks, step)
            finally:
                log.add(row)
            # Samples need memory that a step does not, and must not take the run with them.
            makes_samples = feed.shown and is_due(config.sample_every)
            if config.checkpoint_every and (step % config.checkpoint_every == 0 or makes_samples):
                saved = save()
            if makes_samples:
                files = [run.sample(step, number) for number in range(len(feed.shown))]
                with run.writing_samples(files, ranks) as partials:
                    write_samples(engine, feed, inputs, partials, ranks)
                log.add_videos(files, step)
    except Stopped as stop:
        if done > saved:
            save()
        if ranks.is_first:
            logger.info("Stopped by %s, with every finished step saved; the same command resumes", stop.signal.name)
        raise
