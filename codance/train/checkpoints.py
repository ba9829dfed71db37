"""Trained weights and Adam's moments, whole, so that any number of ranks and any ZeRO stage can resume from them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from codance.core.files import atomic
from codance.core.hub import loading
from codance.core.schema import Record
from codance.model.backbone import BackboneId


class CheckpointRecord(Record):
    step: int
    backbone: BackboneId
    data_fingerprint: str


@dataclass(frozen=True)
class Checkpoint:
    record: CheckpointRecord
    weights: dict[str, Tensor]
    moments: dict[str, Tensor]

    @classmethod
    def read(cls, file: Path) -> Self:
        with loading(file), safe_open(file, "pt") as stored:
            record = CheckpointRecord.from_json(stored.metadata()["codance"], file)
            tensors = {key: stored.get_tensor(key) for key in stored.keys()}  # noqa: SIM118
        moments = {key: tensors.pop(key) for key in list(tensors) if "/" in key}
        return cls(record, tensors, moments)

    def write(self, file: Path) -> None:
        with atomic(file) as partial:
            save_file(self.weights | self.moments, partial, {"codance": self.record.model_dump_json()})
