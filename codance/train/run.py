"""A run's folder: its config, log, checkpoints and, once it has finished, its adapter."""

import json
from pathlib import Path

from codance.core.errors import CodanceError
from codance.core.files import list_folder, write_text
from codance.core.ranks import Ranks
from codance.model.backbone import Backbone
from codance.train.checkpoints import Checkpoint
from codance.train.config import TrainConfig, read_yaml

# These change how a run is carried out, not what it learns. The backbone and the data may move, as checkpoints
# hold their fingerprints.
FREE_KEYS = {
    "output", "backbone", "micro_batch_size", "activation_checkpointing", "zero_stage", "checkpoint_every",
    "keep_checkpoints", "held_out_every", "data.animation", "data.text", "data.cache", "data.workers",
}  # fmt: skip


class Run:
    def __init__(self, config: TrainConfig) -> None:
        """Refuses a folder in which training would overwrite something or change what a run means."""
        self.config, self.folder = config, config.output
        self.adapter, self.log_file = self.folder / "adapter", self.folder / "log.jsonl"
        self.config_file = self.folder / "config.yaml"
        if self.folder.exists() and list_folder(self.folder) and not self.log_file.exists():
            raise CodanceError(f"{self.folder}: is not empty and not a run; choose another output")
        if self.adapter.exists() or self.checkpoints():
            self._check_unchanged()

    def checkpoints(self) -> list[Path]:
        return sorted(self.folder.glob("checkpoints/step-*.safetensors"))

    def newest_checkpoint(self, backbone: Backbone, ranks: Ranks) -> Checkpoint | None:
        files = self.checkpoints()[-1:]
        if len(set(ranks.gather([tuple(file.name for file in files)]))) > 1:
            raise CodanceError(f"{self.folder}: the ranks see different checkpoints; it must be on shared storage")
        if not files:
            return None
        checkpoint = Checkpoint.read(files[0])
        backbone.check_is(checkpoint.record.backbone, self.folder)
        return checkpoint

    def start(self, step: int) -> None:
        """Rows after `step` are about to be written again."""
        rows = self.log_file.read_text().splitlines(keepends=True) if self.log_file.exists() else []
        write_text(self.log_file, "".join(rows[:step]))
        write_text(self.config_file, self.config.to_yaml())

    def log(self, row: dict[str, float]) -> None:
        with self.log_file.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.write(self.folder / f"checkpoints/step-{checkpoint.record.step:08}.safetensors")
        for old in self.checkpoints()[: -self.config.keep_checkpoints]:
            old.unlink()

    def _check_unchanged(self) -> None:
        before, now = TrainConfig.from_flat(read_yaml(self.config_file), self.config_file).flat(), self.config.flat()
        changed = [key for key in now if before[key] != now[key]]
        if self.adapter.exists():
            # Nothing is left to compare fingerprints with, so other data must not pass for the finished run's.
            changed = [key for key in changed if key not in FREE_KEYS - {"backbone", "data.animation", "data.text"}]
        else:
            changed = [key for key in changed if key not in FREE_KEYS and not key.startswith("sampling.")]
        if changed:
            kind = "a finished" if self.adapter.exists() else "an unfinished"
            were = ", ".join(f"{key}={before[key]}" for key in changed)
            raise CodanceError(f"{self.folder}: holds {kind} run with {were}; choose another output")
