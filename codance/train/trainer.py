"""The training loop, for one process and for many. `step.py` has what happens within a step."""

import contextlib
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from codance.core.errors import CodanceError, listed
from codance.core.fingerprint import fingerprint
from codance.core.signals import Stopped
from codance.distributed.devices import local_device
from codance.distributed.ranks import Ranks, join_ranks
from codance.distributed.watchdog import SAVING
from codance.model.adapter import Adapter
from codance.train.checkpoints import Checkpoint
from codance.train.config import TrainConfig
from codance.train.data.index import summarise
from codance.train.data.loader import TrainData
from codance.train.engines import TorchEngine, start_engine
from codance.train.history import HELD_OUT, HELD_OUT_AT_START, BestRecord, Origin, read_best
from codance.train.inputs import Inputs, check_inputs, inherit
from codance.train.log import Log, open_log
from codance.train.memory import check_host_can_train
from codance.train.objective import FlowMatching, Objective, describe_objective
from codance.train.report import LiveReport
from codance.train.run import Run
from codance.train.step import held_out_loss, learning_rate, train_step
from codance.train.stopping import stoppable
from codance.train.validation import Example, clip_example, job_examples, prepare_jobs, write_samples
from codance.wan.speed.blocks import check_compiler

logger = logging.getLogger(__name__)


class Callback:
    """Acts during a run. Every rank calls each method, so write only if `trainer.ranks.is_first`."""

    def on_start(self, trainer: "Trainer") -> None:
        """Before the first step, or the first after a resumed checkpoint. The model is loaded."""

    def on_step_end(self, trainer: "Trainer", row: dict[str, float]) -> None:
        """After each update. `row` is about to be logged, with whatever is added to it."""

    def on_checkpoint(self, trainer: "Trainer", folder: Path) -> None:
        """After a checkpoint is whole on disk."""

    def on_end(self, trainer: "Trainer") -> None:
        """After the finished adapter is on disk."""


def train(config: TrainConfig, *, objective: Objective | None = None, callbacks: Sequence[Callback] = ()) -> Path:
    """Start the run at `config.output`, or resume it from its newest checkpoint. Returns the adapter's folder.

    Under a launcher such as torchrun, every rank calls this once, and they train together with DeepSpeed.

    Args:
        config: The run's settings.
        objective: What to minimise. By default, `FlowMatching(config.loss)`.
        callbacks: Called in this order.
    """
    with join_ranks() as ranks:
        return Trainer(config, ranks, objective, callbacks).train()


class Trainer:
    """One rank's part in a run.

    A callback may read `config`, `ranks`, `run` (the folder), `step` (how many are done), and `engine.model`.
    """

    # These exist once the run has started.
    inputs: Inputs
    data: TrainData
    engine: TorchEngine
    log: Log

    def __init__(
        self, config: TrainConfig, ranks: Ranks, objective: Objective | None = None, callbacks: Sequence[Callback] = ()
    ) -> None:
        if config.offload != "none" and not ranks.launched:
            raise CodanceError("offload is DeepSpeed's work, so start even one GPU with `torchrun -m codance.train`")
        self.config, self.ranks, self.run = config, ranks, Run(config.output)
        self.objective, self.callbacks = objective or FlowMatching(config.loss), callbacks
        self._objective_description = describe_objective(self.objective)  # now, as an objective may count its calls
        self.step = self._saved_step = 0
        self._drops_tokens = False
        self._lowest_loss = math.inf  # on the held-out clips, so far
        self._own_examples: list[Example] = []
        self._report = LiveReport(config.output)

    def train(self) -> Path:
        """Carry the run through to its end, and return the adapter's folder."""
        with contextlib.ExitStack() as held:
            if self.ranks.is_first:
                held.enter_context(self.run.lock())
            if self.run.is_finished():
                self._report_finished()
                return self.run.adapter
            self._start(held)
            with stoppable(self.engine.model.transformer, self.ranks):
                try:
                    self._train_steps()
                except Stopped as stop:
                    self._save_on_signal(stop)
                    raise
                self._finish()
        return self.run.adapter

    def _train_steps(self) -> None:
        config, ranks = self.config, self.ranks
        at_start = {}
        if self.step == 0 and self.data.held_out_specs:
            at_start[HELD_OUT_AT_START] = self._held_out_loss()
        if self.step == 0 and self._samples_are_due():
            self._validate()

        steps = self.data.steps(after=self.step)
        progress = tqdm(steps, "Training", config.steps, initial=self.step, unit="step", disable=not ranks.is_first)
        for step, batches in progress:
            lr = learning_rate(step, config.steps, config.optimizer)
            row = train_step(self.engine, self.objective, batches, lr, ranks, step)
            row |= at_start if step == 1 else {}
            self.step = step
            self._drops_tokens = self._drops_tokens or self.data.is_on_regions(step)
            progress.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
            try:
                if self.data.held_out_specs and (step == 1 or self._is_due(config.held_out_every)):
                    row[HELD_OUT] = self._held_out_loss()
                for callback in self.callbacks:
                    callback.on_step_end(self, row)
            finally:
                self.log.add(row)  # even after a signal, since the step is done and will be saved

            if row.get(HELD_OUT, math.inf) < self._lowest_loss:
                self._keep_best(row[HELD_OUT])

            # Sample videos need memory that a step does not, so a checkpoint comes first in case they fail.
            validates = self._samples_are_due()
            if config.checkpoint_every and (step % config.checkpoint_every == 0 or validates):
                self.save_checkpoint()
            if validates:
                self._validate()
            if ranks.is_first:
                self._report.update(now=validates)

    def save_checkpoint(self) -> None:
        """Save the steps so far, unless they already are. Every rank must call it."""
        if self.step == self._saved_step:
            return
        checkpoint = Checkpoint(
            self.step, self.data.fingerprint, self.adapter(), self.engine.state(), self._objective_description
        )
        if self.ranks.is_first:
            with SAVING:
                self.log.sync()
                self.run.save(checkpoint, self.config.keep_checkpoints)
        self.ranks.barrier()
        self._saved_step = self.step
        for callback in self.callbacks:
            callback.on_checkpoint(self, self.run.checkpoint(self.step))

    def adapter(self, averaged: bool = True) -> Adapter:
        """The adapter as it now is: with any EMA, if `averaged`. All ranks must call it; the first gets the weights."""
        frozen = self.inputs.reference_pose.weights() if self.inputs.reference_pose else {}
        weights = self.engine.weights(averaged) | frozen
        return Adapter(self.inputs.adapter_config(self.config, self._drops_tokens), weights)

    def _start(self, held: contextlib.ExitStack) -> None:
        """Check all that can be checked, fill the cache, and only then load the model."""
        run, ranks = self.run, self.ranks
        checkpoint = run.newest_checkpoint(ranks)
        start = checkpoint.adapter if checkpoint else None
        if checkpoint:
            self.config = run.with_stored_windows(self.config)
        if self.config.init:
            start = start or Adapter.read(self.config.init)
            self.config = inherit(self.config, start)
        config = self.config
        if checkpoint:
            self.step = self._saved_step = checkpoint.step
            run.check_continues(config, self.step)
            self._check_objective(checkpoint.objective)
        if ranks.is_first:
            run.check_can_write(config, self.step)
        self.inputs = check_inputs(config, start, ranks)
        check_host_can_train(self.inputs.backbone, config, ranks)
        if config.compile:
            check_compiler(local_device())
        jobs = prepare_jobs(config, self.inputs, ranks) if config.steps and config.sample_every else []

        self.log = held.enter_context(open_log(run.log_file, config)) if ranks.is_first else Log()
        self.data = TrainData(config, self.inputs, ranks)
        self._drops_tokens = bool(start and start.config.drops_tokens)
        if checkpoint and checkpoint.data_fingerprint != self.data.fingerprint:
            raise CodanceError(f"{run.folder}: its datasets have changed since step {self.step}; {run.way_on()}")
        self._own_examples = job_examples(jobs, config, self.inputs, ranks)
        best = None
        if ranks.is_first:
            held_out = [each.clip.folder for each in self.inputs.mixture.held_out]
            groups = [each.windows.clip.folder for each in self.data.groups]
            origin = Origin(objective=self._objective_description, data_fingerprint=self.data.fingerprint)
            run.start(config, self.step, origin, held_out, groups)
            run.update_best(self.inputs.adapter_config(config, self._drops_tokens))
            self.log.rewind(self.step)
            best = read_best(run.folder)
            if held_out:
                logger.info("Held out: %s", listed([folder.name for folder in held_out]))
        self._lowest_loss = ranks.broadcast(best.held_out_loss if best else math.inf)

        torch.manual_seed(config.seed)
        if checkpoint:
            self.engine = start_engine(self.inputs.backbone, checkpoint.trained_weights(), config, ranks)
            # A step at lr 0 changes no weight, and makes the optimiser create the state that is then filled in.
            train_step(self.engine, self.objective, [self.data.any_batch()], 0, ranks, self.step + 1)
            self.engine.set_state(checkpoint.state, checkpoint.adapter.weights, self.step)
        else:
            self.engine = start_engine(self.inputs.backbone, start.weights if start else None, config, ranks)
        for callback in self.callbacks:
            callback.on_start(self)

    def _check_objective(self, stored: str) -> None:
        if stored != self._objective_description:
            fault = f"was trained with the objective {stored}"
            raise CodanceError(f"{self.run.folder}: {fault}; give it that one, or {self.run.way_on()}")

    def _is_due(self, every: int) -> bool:
        return every > 0 and (self.step % every == 0 or self.step == self.config.steps)

    def _samples_are_due(self) -> bool:
        return bool(self.data.shown or self._own_examples) and self._is_due(self.config.sample_every)

    def _held_out_loss(self) -> float:
        return held_out_loss(self.engine, self.objective, self.data.held_out(), self.ranks, self.step)

    def _keep_best(self, loss: float) -> None:
        self._lowest_loss, adapter = loss, self.adapter(averaged=False)  # the weights that were measured
        if self.ranks.is_first:
            with SAVING:
                self.run.keep_best(adapter, BestRecord(step=self.step, held_out_loss=loss))
        self.ranks.barrier()

    def _validate(self) -> None:
        adapter = self.adapter(averaged=False)
        if self.ranks.is_first:
            with SAVING:
                self.run.keep_sampled(adapter, self.step)
        examples = [clip_example(spec, self.config) for spec in self.data.shown] + self._own_examples
        files = [self.run.sample(self.step, number) for number in range(len(examples))]
        with self.run.writing_samples(files, self.ranks) as partials:
            write_samples(self.engine, examples, partials, self.config, self.inputs, self.ranks)
        self.log.add_videos(files, self.step)

    def _save_on_signal(self, stop: Stopped) -> None:
        self.save_checkpoint()
        if self.ranks.is_first:
            logger.info("Stopped by %s, with every finished step saved; the same command resumes", stop.signal.name)
            self._report.update(now=True)

    def _finish(self) -> None:
        adapter = self.adapter()
        if self.ranks.is_first:
            with SAVING:
                self.run.finish(adapter)
            self._report.update(now=True)
        self.ranks.barrier()
        for callback in self.callbacks:
            callback.on_end(self)

    def _report_finished(self) -> None:
        """A finished run is never trained further. Settings, an objective or data other than its own are refused."""
        run, adapter = self.run, Adapter.read(self.run.adapter)
        config = run.with_stored_windows(self.config)
        config = inherit(config, adapter) if config.init else config
        run.check_continues(config, done=0)
        origin = run.stored_origin()
        if config.steps and origin:
            self._check_objective(origin.objective)
            self._check_finished_data(config, adapter, origin.data_fingerprint)
        elif config.steps and self.ranks.is_first:
            logger.warning("%s has no record of its objective and data, so they were not checked", run.folder)
        if self.ranks.is_first:
            logger.info("Nothing was trained, as %s had already finished; %s", run.folder, run.way_on())

    def _check_finished_data(self, config: TrainConfig, adapter: Adapter, stored: str) -> None:
        """Refuse datasets that have changed. A finished run does not need them, so they may have gone."""
        try:
            inputs = check_inputs(config, adapter, self.ranks)
        except CodanceError as error:
            if self.ranks.is_first:
                logger.warning("%s was not checked against its datasets: %s", self.run.folder, error)
            return
        summaries = summarise(inputs.clips, self.ranks)
        contents = {clip: fingerprint(summaries[clip].content, summaries[clip].caption) for clip in inputs.clips}
        if inputs.data_fingerprint(contents) != stored:
            raise CodanceError(f"{self.run.folder}: its datasets have changed since it finished; {self.run.way_on()}")
