"""A run's folder: its config, log, checkpoints, samples, best adapter and, once it has finished, its adapter."""

import contextlib
import logging
import os
import re
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from codance.core.errors import CodanceError
from codance.core.files import check_writable_folder, discard, list_folder
from codance.core.ownership import ADVICE, NotOurs, OutputFolder, claim_folder
from codance.core.partials import remove_partials
from codance.data import unrecorded
from codance.distributed.ranks import Ranks
from codance.model.adapter import Adapter
from codance.model.adapter_config import CONFIG, AdapterConfig
from codance.train.checkpoints import RECORD, Checkpoint, CheckpointRecord, find_damage, is_checkpoint, is_unchanged
from codance.train.config import RUN_CONFIG, RUN_LOG, TrainConfig, read_yaml
from codance.train.history import (
    ADAPTER,
    BEST,
    BEST_RECORD,
    DATA_RECORD,
    SAMPLE_NAME,
    SAMPLED_ADAPTERS,
    SAMPLES,
    BestRecord,
    DataRecord,
    Origin,
    read_best,
)
from codance.train.log import check_log

logger = logging.getLogger(__name__)

# Config keys that may change on resuming, since they affect how a run is carried out and not what it learns.
FREE_KEYS = {
    "output", "micro_batch_size", "activation_checkpointing", "zero_stage", "checkpoint_every", "keep_checkpoints",
    "compile", "offload", "held_out_every", "samples", "sample_every", "wandb", "data.cache", "data.workers",
    "kept_attention_gb", "validation.jobs", "validation.steps", "validation.guidance_scale",
}  # fmt: skip
# Paths that may change while a run is unfinished, since its checkpoints hold fingerprints of what is there.
MOVABLE_KEYS = {"backbone", "data.animation", "data.text"}
# How a run chooses its windows is settled when it starts. One whose stored config lacks these keys had these values.
WINDOW_KEYS = {"data.min_leftover": 0.5, "data.max_video_weight": None}
LOCK_SECONDS = 120  # for a stopped job to finish its save, or NFS to give up on a node that has gone
SHOWN_GROUPS = 8
JOB_LOG_SUFFIXES = {".log", ".out", ".err"}


class Run:
    """The files of one training run. A folder that holds anything else but a scheduler's logs is refused."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.adapter, self.best = folder / ADAPTER, folder / BEST
        self.log_file = folder / RUN_LOG
        self.config_file = folder / RUN_CONFIG
        self.output = OutputFolder(folder)
        self._kept_checkpoints: set[Path] = set()  # old ones that the user has changed, and so are not deleted
        check_writable_folder(folder)
        entries = list_folder(folder) if folder.exists() else []
        if any(entry.suffix not in JOB_LOG_SUFFIXES for entry in entries) and not self._is_run():
            raise CodanceError(f"{folder}: is not empty and not a run; choose another output")

    def _is_run(self) -> bool:
        if not self.log_file.is_file():
            return False
        if not os.path.lexists(self.config_file):
            return self.log_file.stat().st_size == 0  # it was stopped while it filled the cache
        return self.output.has_record(self.config_file) or unrecorded.is_run_config(self.config_file)

    def is_finished(self) -> bool:
        """Whether the run has its adapter. Anything else by that name is refused."""
        if not os.path.lexists(self.adapter):
            return False
        if not (self.adapter / CONFIG).is_file():
            raise NotOurs(f"{self.adapter}: is not an adapter, and is kept; {ADVICE}")
        AdapterConfig.read(self.adapter / CONFIG)
        return True

    def checkpoints(self) -> list[Path]:
        """List the checkpoints' folders, oldest first."""
        return sorted(path for path in self.folder.glob("checkpoints/*") if re.fullmatch(r"step-\d{8,}", path.name))

    def checkpoint(self, step: int) -> Path:
        """Return the folder for a step's checkpoint."""
        return self.folder / f"checkpoints/step-{step:08}"

    def sample(self, step: int, number: int) -> Path:
        """Return the file for one of a step's sample videos."""
        return self.folder / f"{SAMPLES}/step-{step:08}-{number}.mp4"

    def sampled_adapter(self, step: int) -> Path:
        """Return the folder for the adapter that made a step's sample videos."""
        return self.folder / f"{SAMPLED_ADAPTERS}/step-{step:08}"

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keep every other command out of the folder. Only the first rank calls it."""
        with claim_folder(self.folder, adopt=unrecorded.RUN, wait_seconds=LOCK_SECONDS):
            yield

    def newest_checkpoint(self, ranks: Ranks) -> Checkpoint | None:
        """Read the newest checkpoint that is whole, or return None if there is none to resume from.

        Every rank must call it. The first rank chooses, and must hold the lock.
        """
        newest = self._newest_whole() if ranks.is_first else None
        chosen = ranks.gather([newest] if newest else [])
        if not chosen:
            return None
        if chosen[0] not in self.checkpoints():
            raise CodanceError(f"{self.folder}: the ranks see different checkpoints; it must be on shared storage")
        return Checkpoint.read(chosen[0])

    def _newest_whole(self) -> Path | None:
        """Find the newest undamaged checkpoint. Damaged ones after it are renamed, and never deleted."""
        if self.is_finished():
            return None
        damaged: dict[Path, str] = {}
        for folder in reversed(self.checkpoints()):
            if not is_checkpoint(folder):
                raise NotOurs(f"{folder}: is not a checkpoint, and is kept; {ADVICE}")
            damage = find_damage(folder)
            if damage:
                damaged[folder] = damage
                continue
            for later, damage in damaged.items():
                aside = later.rename(later.with_name(f"damaged-{later.name}-{uuid.uuid4().hex[:6]}"))
                logger.warning("%s; resuming from %s, and keeping the damaged one as %s", damage, folder.name, aside)
            return folder
        if damaged:
            raise CodanceError(f"{damaged[max(damaged)]}, and no earlier checkpoint is whole; choose another output")
        return None

    def with_stored_windows(self, config: TrainConfig) -> TrainConfig:
        """Return `config` with the run's stored values of `WINDOW_KEYS` as defaults."""
        stored = self._stored_config().flat()
        return config.with_defaults({key: stored[key] for key in WINDOW_KEYS})

    def check_continues(self, config: TrainConfig, done: int) -> None:
        """Refuse a config that differs from the stored one in a way that matters, after `done` steps."""
        before, now = self._stored_config().flat(), config.flat()
        free = set(FREE_KEYS)
        is_finished = self.adapter.exists()
        if not is_finished:
            free |= MOVABLE_KEYS | {key for key in now if key.startswith("sampling.")}
            # Under a constant schedule, no learning rate so far depended on the number of steps.
            if config.optimizer.schedule == "constant" and config.steps >= done:
                free.add("steps")
        changed = [key for key in now if before[key] != now[key] and key not in free]
        if changed:
            stored_values = ", ".join(f"{key}={before[key]}" for key in changed)
            kind = "a finished" if is_finished else "an unfinished"
            raise CodanceError(f"{self.folder}: holds {kind} run with {stored_values}; {self.way_on()}")

    def stored_origin(self) -> Origin | None:
        """What the run was trained from. A `data.json` of version 1 does not say, but any checkpoint does."""
        data_file = self.folder / DATA_RECORD
        origin = DataRecord.read(data_file).origin if data_file.is_file() else None
        if origin:
            return origin
        for folder in reversed(self.checkpoints()):
            with contextlib.suppress(CodanceError):
                record = CheckpointRecord.read(folder / RECORD)
                return Origin(objective=record.objective, data_fingerprint=record.data_fingerprint)
        return None

    def check_can_write(self, config: TrainConfig, done: int) -> None:
        """Refuse now whatever is in the way of the files that the steps after `done` will write."""
        check_log(self.log_file)
        for name in ("checkpoints", SAMPLES, SAMPLED_ADAPTERS):
            check_writable_folder(self.folder / name)
        self.output.check_replaceable(self.folder / DATA_RECORD, *self._sampled_after(done))
        if not self._has_edited_config_for(config):
            self.output.check_replaceable(self.config_file)

    def _sampled_after(self, done: int) -> list[Path]:
        """The sample videos and adapters of the steps that are yet to be taken. With none done, step 0's too."""
        named = [(file, SAMPLE_NAME.fullmatch(file.name)) for file in self.folder.glob(f"{SAMPLES}/*")]
        named += [
            (each, re.fullmatch(r"step-(\d{8,})", each.name)) for each in self.folder.glob(f"{SAMPLED_ADAPTERS}/*")
        ]
        return [path for path, step in named if step and (int(step[1]) > done or done == 0)]

    def _has_edited_config_for(self, config: TrainConfig) -> bool:
        """Whether the user has edited `config.yaml` and it describes this run, so that it need not be written."""
        if not self.config_file.is_file() or self.output.is_ours(self.config_file):
            return False
        stored, now = self._stored_config().flat(), config.flat()
        return all(stored[key] == now[key] for key in now if key not in FREE_KEYS)

    def _stored_config(self) -> TrainConfig:
        return TrainConfig.from_flat(WINDOW_KEYS | read_yaml(self.config_file), self.config_file)

    def way_on(self) -> str:
        """Return the advice that ends a message about a run that cannot resume: how to go on from its weights."""
        weights = self.adapter if self.adapter.exists() else self.checkpoints()[-1]
        return f"choose another output, with init={weights} to go on from its weights"

    def start(self, config: TrainConfig, done: int, origin: Origin, held_out: list[Path], groups: list[Path]) -> None:
        """Clear what a killed job half wrote, and store the config, the origin and the folders of these clips."""
        for name in ("", "checkpoints", SAMPLES, SAMPLED_ADAPTERS):
            remove_partials(self.folder / name)
        if done == 0:  # with no checkpoint to check them against, what is there may be of other settings
            self.output.clear(self.best)
            for path in self._sampled_after(done):
                self.output.remove(path)

        def relative(folders: list[Path]) -> tuple[str, ...]:
            return tuple(Path(os.path.relpath(each.resolve(), self.folder.resolve())).as_posix() for each in folders)

        if not self._has_edited_config_for(config):
            self.output.write_text(self.config_file, config.to_yaml())
        with self.output.writing(self.folder / DATA_RECORD) as partial:
            DataRecord(held_out=relative(held_out), groups=relative(groups[:SHOWN_GROUPS]), origin=origin).write(
                partial
            )

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        """Write a checkpoint, and delete all but the newest `keep`. One that has been changed or added to stays."""
        with self.output.creating(self.checkpoint(checkpoint.step)) as partial:
            checkpoint.write(partial)
        for old in self.checkpoints()[:-keep]:
            with contextlib.suppress(OSError):  # a reader may hold it; the next save tries again
                if old not in self._kept_checkpoints:
                    self._retire(old)

    def _retire(self, checkpoint: Path) -> None:
        if is_unchanged(checkpoint):
            discard(checkpoint)
        else:
            logger.warning("%s: has been changed or added to since codance wrote it, so it is kept", checkpoint)
            self._kept_checkpoints.add(checkpoint)

    def keep_best(self, adapter: Adapter, record: BestRecord) -> None:
        """Replace the best adapter. Nothing that the user has done in its folder is lost, or holds it back."""
        with self.output.superseding(self.best) as partial:
            adapter.write(partial)
            record.write(partial / BEST_RECORD)

    def update_best(self, config: AdapterConfig) -> None:
        """Give the best adapter the settings that may have changed on resuming, unless the user has changed it."""
        record = read_best(self.folder)
        if record is None or not self.output.is_intact(self.best):
            return
        stored = AdapterConfig.read(self.best / CONFIG)
        current = stored.model_copy(update={"sampling": config.sampling, "backbone": config.backbone})
        if current != stored:
            self.keep_best(replace(Adapter.read(self.best), config=current), record)

    def keep_sampled(self, adapter: Adapter, step: int) -> None:
        """Write the adapter that makes a step's sample videos."""
        with self.output.writing(self.sampled_adapter(step)) as partial:
            adapter.write(partial)

    @contextlib.contextmanager
    def writing_samples(self, files: list[Path], ranks: Ranks) -> Iterator[list[Path]]:
        """Yield hidden paths that any rank may write, which then become the sample videos `files`."""
        with contextlib.ExitStack() as writing:
            partials = [writing.enter_context(self.output.writing(file)) for file in files] if ranks.is_first else None
            partials = ranks.broadcast(partials)
            yield partials
            ranks.wait_for_files(partials if ranks.is_first else [])

    def finish(self, adapter: Adapter) -> None:
        """Write the adapter, which marks the run as finished."""
        with self.output.creating(self.adapter) as partial:
            adapter.write(partial)
