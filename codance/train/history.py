"""What a run's folder says of how the run went. It is read without torch, and while the run goes on."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from codance.core.errors import CodanceError
from codance.core.schema import Record, Schema
from codance.train.config import RUN_CONFIG, RUN_LOG, read_yaml

ADAPTER, BEST, SAMPLED_ADAPTERS, SAMPLES = "adapter", "best", "adapters", "samples"
BEST_RECORD, DATA_RECORD = "best.json", "data.json"
HELD_OUT, HELD_OUT_AT_START = "held_out_loss", "held_out_loss_at_start"
SAMPLE_NAME = re.compile(r"step-(\d{8,})-(\d+)\.mp4")
MIN_GAIN = 0.01  # the fraction by which the held-out loss must fall, for training to have helped


class BestRecord(Record):
    """`best/best.json`: when the adapter beside it was measured."""

    step: int
    held_out_loss: float


class Origin(Schema):
    """What a run is trained from, besides its config."""

    objective: str
    """From `describe_objective`."""
    data_fingerprint: str
    """From `Inputs.data_fingerprint`."""


class DataRecord(Record):
    """`data.json`: what a run made of its datasets. Folders are relative to the run's."""

    format_version: int = 2
    held_out: tuple[str, ...]
    """The folders of the clips that it never trains on."""
    groups: tuple[str, ...]
    """Those of a few of the groups that it composed."""
    origin: Origin | None = None
    """Version 1 has none."""


@dataclass(frozen=True, eq=False)
class History:
    """One run, as far as it has got."""

    folder: Path
    settings: dict[str, Any]  # by dotted key
    curves: dict[str, np.ndarray]  # for each column of the log, [N, 2]: the steps that have it, and its values
    best: BestRecord | None
    data: DataRecord
    samples: dict[int, list[Path]]  # by step

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a run's folder."""
        if not ((folder / RUN_LOG).is_file() and (folder / RUN_CONFIG).is_file()):
            raise CodanceError(f"{folder}: not a run, as it lacks {RUN_LOG} or {RUN_CONFIG}")
        data_file, data = folder / DATA_RECORD, DataRecord(held_out=(), groups=())
        if data_file.is_file():
            data = DataRecord.read(data_file)
        samples = defaultdict(list)
        names = filter(None, (SAMPLE_NAME.fullmatch(file.name) for file in folder.glob(f"{SAMPLES}/*")))
        for name in sorted(names, key=lambda name: (int(name[1]), int(name[2]))):
            samples[int(name[1])].append(folder / SAMPLES / name[0])
        settings = read_yaml(folder / RUN_CONFIG)
        return cls(folder, settings, _read_curves(folder / RUN_LOG), read_best(folder), data, dict(samples))

    @property
    def step(self) -> int:
        """How many steps are done."""
        return int(self.curves["loss"][-1, 0]) if "loss" in self.curves else 0

    def verdict(self) -> str:
        """Say whether training has helped, and which adapter is best."""
        if HELD_OUT not in self.curves:
            return "No held-out loss was measured, so nothing says whether training helped"
        steps, losses = self.curves[HELD_OUT].T
        trained = np.flatnonzero(steps > 0)
        lowest = trained[losses[trained].argmin()]
        start, best = f"{losses[0]:.4g} at step {steps[0]:,.0f}", f"{losses[lowest]:.4g} at step {steps[lowest]:,.0f}"
        gain = 1 - losses[lowest] / losses[0] if losses[0] > 0 else 0
        if gain >= MIN_GAIN:
            text = f"Training helped: the held-out loss fell by {gain:.0%}, from {start} to {best}"
        else:
            text = f"Training did not help: the held-out loss was {start}, and at best {best}"
        if losses[-1] > (1 + MIN_GAIN) * losses[lowest]:
            text += f", and then rose to {losses[-1]:.4g}"
        if self.best:
            text += f". The best adapter kept, of step {self.best.step:,}, is in {self.folder / BEST}"
        return text


def read_best(run: Path) -> BestRecord | None:
    """Return the record of a run's best adapter, or None if it has none."""
    file = run / BEST / BEST_RECORD
    return BestRecord.read(file) if file.is_file() else None


def _read_curves(log: Path) -> dict[str, np.ndarray]:
    columns = defaultdict(list)
    with log.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.endswith(b"\n"):
                break  # it is being written
            try:
                row = json.loads(line)
                if HELD_OUT_AT_START in row:
                    columns[HELD_OUT].append((0, float(row[HELD_OUT_AT_START])))
                for name in ("loss", HELD_OUT, "grad_norm", "samples_per_second"):
                    if name in row:
                        columns[name].append((int(row["step"]), float(row[name])))
            except (ValueError, LookupError, TypeError) as error:
                raise CodanceError(f"{log}: line {number} is damaged, or was not written by codance") from error
    return {name: np.array(points) for name, points in columns.items()}
