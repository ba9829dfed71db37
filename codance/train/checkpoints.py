"""A checkpoint is an adapter with Adam's moments beside it, whole, so that any ranks at any ZeRO stage can resume."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from safetensors.torch import load_file, save_file
from torch import Tensor

from codance.core.files import atomic
from codance.core.hub import loading
from codance.core.schema import Record
from codance.model.adapter import Adapter

RECORD, MOMENTS = "checkpoint.json", "optimizer.safetensors"


class CheckpointRecord(Record):
    step: int
    data_fingerprint: str


@dataclass(frozen=True)
class Checkpoint:
    record: CheckpointRecord
    adapter: Adapter
    moments: dict[str, Tensor]

    @classmethod
    def read(cls, folder: Path) -> Self:
        record, adapter = CheckpointRecord.read(folder / RECORD), Adapter.read(folder)
        with loading(folder / MOMENTS):
            return cls(record, adapter, load_file(folder / MOMENTS))

    def write(self, folder: Path) -> None:
        with atomic(folder) as partial:
            self.adapter.write(partial)
            save_file(self.moments, partial / MOMENTS)
            self.record.write(partial / RECORD)
