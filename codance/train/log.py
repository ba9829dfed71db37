"""`log.jsonl`, and a copy of it in wandb when that is asked for."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codance.core.errors import CodanceError, first_line
from codance.core.files import read_text, write_text
from codance.train.config import TrainConfig


class Log:
    def __init__(self, file: Path | None = None, tracker: Any = None) -> None:
        """With no file it keeps nothing, as on every rank but the first."""
        self.file, self.tracker = file, tracker

    def rewind(self, step: int) -> None:
        """Drops the rows after `step`, which are about to be written again."""
        if self.file:
            os.truncate(self.file, sum(map(len, self.file.read_bytes().splitlines(keepends=True)[:step])))

    def add(self, row: dict[str, float]) -> None:
        if self.file:
            try:
                with self.file.open("a") as file:
                    file.write(json.dumps(row) + "\n")
            except OSError as error:
                raise CodanceError(f"{self.file}: {first_line(error)}") from error
        if self.tracker:
            self.tracker.log(row, step=row["step"])

    def add_videos(self, files: list[Path], step: int) -> None:
        if self.tracker:
            import wandb

            self.tracker.log({"samples": [wandb.Video(str(file), format="mp4") for file in files]}, step=step)

    def sync(self) -> None:
        """Before a checkpoint, which must never be ahead of the log."""
        if self.file:
            with self.file.open("a") as file:
                os.fsync(file.fileno())


@contextlib.contextmanager
def open_log(file: Path, config: TrainConfig) -> Iterator[Log]:
    file.touch()
    with _wandb_run(config) if config.wandb else contextlib.nullcontext() as tracker:
        yield Log(file, tracker)


def _wandb_run(config: TrainConfig) -> Any:
    import wandb

    if not (id_file := config.output / "wandb/id").exists():
        write_text(id_file, uuid.uuid4().hex)
    entity, _, project = str(config.wandb).rpartition("/")
    try:
        return wandb.init(
            entity=entity or None, project=project, id=read_text(id_file), resume="allow", dir=config.output,
            name=config.output.resolve().name, config=config.flat(), allow_val_change=True,
            settings=wandb.Settings(console="off", disable_git=True, x_disable_meta=True, x_save_requirements=False),
        )  # fmt: skip
    except wandb.Error as error:
        raise CodanceError(f"wandb={config.wandb}: {first_line(error)}") from error
