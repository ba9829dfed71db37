"""`log.jsonl`, and a copy of it in wandb when that is asked for."""

import contextlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codance.core.errors import CodanceError, first_line
from codance.core.files import read_text, write_text
from codance.core.ownership import ADVICE, NotOurs
from codance.train.config import TrainConfig

ROW_START = b'{"step": '
ROW = re.compile(rb'\{"step": \d+, "loss": .*"grad_norm": .*\}\r?\n')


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


def check_log(file: Path) -> None:
    """Refuse a log that has lines which training did not write, since resuming cuts it back and adds to it."""
    if not os.path.lexists(file):
        return
    if file.is_symlink() or not file.is_file():
        raise NotOurs(f"{file}: was not written by codance, so it is kept; {ADVICE}")
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            is_row = ROW.fullmatch(line) is not None
            # A kill may cut the last row short, and a power cut may leave zeros in its place.
            is_cut_short = not line.endswith(b"\n") and ROW_START.startswith(line.strip(b"\0")[: len(ROW_START)])
            if not (is_row or is_cut_short):
                raise NotOurs(f"{file}: line {number} was not written by codance, so it is kept; take that line out")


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
