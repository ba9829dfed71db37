"""A run's folder: its config, log, checkpoints and, once it has finished, its adapter."""

import json
import shutil
from pathlib import Path

from codance.core.errors import CodanceError
from codance.core.files import check_writable, list_folder, write_text
from codance.core.ranks import Ranks
from codance.train.checkpoints import Checkpoint
from codance.train.config import RUN_CONFIG, RUN_LOG, TrainConfig, read_yaml

# These change how a run is carried out, not what it learns.
FREE_KEYS = {
    "output", "micro_batch_size", "activation_checkpointing", "zero_stage", "checkpoint_every", "keep_checkpoints",
    "compile", "held_out_every", "data.cache", "data.workers",
}  # fmt: skip
# These may move while a run is unfinished, since its checkpoints hold their fingerprints.
MOVABLE_KEYS = {"backbone", "data.animation", "data.text"}
JOB_LOG_SUFFIXES = {".log", ".out", ".err"}


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder, self.adapter = folder, folder / "adapter"
        self.log_file, self.config_file = folder / RUN_LOG, folder / RUN_CONFIG
        entries = list_folder(folder) if folder.exists() else []
        if self.log_file not in entries and any(entry.suffix not in JOB_LOG_SUFFIXES for entry in entries):
            raise CodanceError(f"{folder}: is not empty and not a run; choose another output")
        check_writable(self.log_file)

    def checkpoints(self) -> list[Path]:
        return sorted(self.folder.glob("checkpoints/step-*"))

    def newest_checkpoint(self, ranks: Ranks) -> Checkpoint | None:
        newest = self.checkpoints()[-1:]
        if len(set(ranks.gather([tuple(folder.name for folder in newest)]))) > 1:
            raise CodanceError(f"{self.folder}: the ranks see different checkpoints; it must be on shared storage")
        return Checkpoint.read(newest[0]) if newest else None

    def check_continues(self, config: TrainConfig, done: int) -> None:
        """Refuses a config that would change what the steps so far mean."""
        before, now = TrainConfig.from_flat(read_yaml(self.config_file), self.config_file).flat(), config.flat()
        free, is_finished = set(FREE_KEYS), self.adapter.exists()
        if not is_finished:
            free |= MOVABLE_KEYS | {key for key in now if key.startswith("sampling.")}
            if config.optimizer.schedule == "constant" and config.steps >= done:
                free.add("steps")
        if were := ", ".join(f"{key}={before[key]}" for key in now if before[key] != now[key] and key not in free):
            kind = "a finished" if is_finished else "an unfinished"
            raise CodanceError(f"{self.folder}: holds {kind} run with {were}; {self.way_on()}")

    def way_on(self) -> str:
        weights = self.adapter if self.adapter.exists() else self.checkpoints()[-1]
        return f"choose another output, with init={weights} to go on from its weights"

    def start(self, config: TrainConfig, step: int) -> None:
        """Rows after `step` are about to be written again."""
        rows = self.log_file.read_text().splitlines(keepends=True) if self.log_file.exists() else []
        write_text(self.log_file, "".join(rows[:step]))
        write_text(self.config_file, config.to_yaml())

    def log(self, row: dict[str, float]) -> None:
        with self.log_file.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        checkpoint.write(self.folder / f"checkpoints/step-{checkpoint.record.step:08}")
        for old in self.checkpoints()[:-keep]:
            shutil.rmtree(old)
