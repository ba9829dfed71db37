"""Checkpoints: an adapter with the optimiser's state beside it.

The state is stored unsharded, so a run can resume on any number of ranks and at any ZeRO stage.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from safetensors.torch import load_file, save_file
from torch import Tensor

from codance.core.errors import CodanceError, FromLaterRelease, describe
from codance.core.files import atomic
from codance.core.fingerprint import checksum
from codance.core.hub import loading
from codance.core.ownership import files_in
from codance.core.schema import Record
from codance.model.adapter import Adapter
from codance.model.adapter_config import CONFIG, ENCODERS, LORA

RECORD = "checkpoint.json"
STATE = "optimizer.safetensors"
DEFAULT_OBJECTIVE = "FlowMatching"


class CheckpointRecord(Record):
    """The contents of `checkpoint.json`."""

    format_version: int = 3
    step: int
    data_fingerprint: str
    objective: str = DEFAULT_OBJECTIVE  # before version 3 there was no other
    checksums: dict[str, str] = {}  # noqa: RUF012 (of the other files; version 1 has none)


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs in order to resume. No random state is stored, since every draw follows from the step."""

    step: int  # how many steps are done
    data_fingerprint: str  # of the clips that they were trained on
    adapter: Adapter  # with the EMA of the weights, if the run keeps one
    state: dict[str, Tensor]  # the optimiser's, by "PARAMETER/KIND"
    objective: str = DEFAULT_OBJECTIVE  # from `describe_objective`

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Load a checkpoint into host memory. Its checksums are not verified; `find_damage` does that."""
        record, adapter = CheckpointRecord.read(folder / RECORD), Adapter.read(folder)
        with loading(folder / STATE):
            return cls(record.step, record.data_fingerprint, adapter, load_file(folder / STATE), record.objective)

    def write(self, folder: Path) -> None:
        """Write the checkpoint with its checksums. The folder appears whole or not at all."""
        with atomic(folder) as partial:
            self.adapter.write(partial)
            save_file(self.state, partial / STATE)
            checksums = {file.name: checksum(file) for file in sorted(partial.iterdir())}
            record = CheckpointRecord(
                step=self.step, data_fingerprint=self.data_fingerprint, objective=self.objective, checksums=checksums
            )
            record.write(partial / RECORD)

    def trained_weights(self) -> dict[str, Tensor]:
        """Return the weights that the optimiser updates. If the adapter holds their EMA, they are in `state`."""
        return {key: self.state.get(f"{key}/weight", weight) for key, weight in self.adapter.weights.items()}


def is_checkpoint(folder: Path) -> bool:
    """Whether a folder was written as a checkpoint, however damaged it is now."""
    return (folder / RECORD).is_file() or (folder / STATE).is_file()


def is_unchanged(folder: Path) -> bool:
    """Whether a folder holds nothing but a checkpoint's files, with the checksums that its record lists."""
    try:
        record = CheckpointRecord.read(folder / RECORD)
    except CodanceError:
        return False
    names = set(files_in(folder)) - {RECORD}
    if folder.is_symlink():
        return False
    if record.format_version == 1:
        return names <= {STATE, CONFIG, LORA, ENCODERS}
    return all((folder / name).is_file() and checksum(folder / name) == record.checksums.get(name) for name in names)


def find_damage(folder: Path) -> str | None:
    """Say what is wrong with a checkpoint, or return None if it is whole. One from a later release is an error."""
    try:
        for name, written in CheckpointRecord.read(folder / RECORD).checksums.items():
            if checksum(folder / name) != written:
                return f"{folder / name} is not as it was written"
        if not folder.name.endswith(f"{Checkpoint.read(folder).step:08}"):
            return f"{folder / RECORD} is of another step"
    except FromLaterRelease:
        raise
    except (CodanceError, FileNotFoundError) as error:
        return describe(error)
    return None
