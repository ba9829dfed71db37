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
    """A run's metrics: one line of JSON for each step in `file`, and the same in `tracker`, a wandb run.

    With neither, it does nothing. That is what every rank but the first has.
    """

    def __init__(self, file: Path | None = None, tracker: Any = None) -> None:
        self.file, self.tracker = file, tracker

    def rewind(self, step: int) -> None:
        """Drop the rows after `step`, which are about to be written again."""
        if self.file:
            kept_rows = self.file.read_bytes().splitlines(keepends=True)[:step]
            os.truncate(self.file, sum(len(row) for row in kept_rows))

    def add(self, row: dict[str, float]) -> None:
        """Append one step's metrics. The row starts with "step"."""
        if self.file:
            try:
                with self.file.open("a") as file:
                    file.write(json.dumps(row) + "\n")
            except OSError as error:
                raise CodanceError(f"{self.file}: {first_line(error)}") from error
        if self.tracker:
            self.tracker.log(row, step=row["step"])

    def add_videos(self, files: list[Path], step: int) -> None:
        """Send a step's sample videos to wandb, if it is in use."""
        if self.tracker:
            import wandb

            self.tracker.log({"samples": [wandb.Video(str(file), format="mp4") for file in files]}, step=step)

    def sync(self) -> None:
        """Flush the file to disk. Call it before saving a checkpoint, which must never be ahead of the log."""
        if self.file:
            with self.file.open("a") as file:
                os.fsync(file.fileno())


def check_log(file: Path) -> None:
    """Refuse a log that has lines which training did not write, since resuming truncates it and appends to it."""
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
    """Yield the first rank's log, creating its file if need be. Any wandb run is finished on leaving."""
    file.touch()
    if not config.wandb:
        yield Log(file)
        return
    with _wandb_run(config) as tracker:
        yield Log(file, tracker)


def _wandb_run(config: TrainConfig) -> Any:
    """Start a wandb run, or resume the one whose id is stored in the run's folder."""
    import wandb

    id_file = config.output / "wandb/id"
    if not id_file.exists():
        write_text(id_file, uuid.uuid4().hex)
    entity, _, project = str(config.wandb).rpartition("/")
    try:
        return wandb.init(
            entity=entity or None,
            project=project,
            id=read_text(id_file),
            resume="allow",
            dir=config.output,
            name=config.output.resolve().name,
            config=config.flat(),
            allow_val_change=True,
            settings=wandb.Settings(console="off", disable_git=True, x_disable_meta=True, x_save_requirements=False),
        )
    except wandb.Error as error:
        raise CodanceError(f"wandb={config.wandb}: {first_line(error)}") from error
