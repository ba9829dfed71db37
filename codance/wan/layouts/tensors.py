"""Tensors in files: listed from the files' headers, and read one at a time.

No module of `layouts/` imports torch before it reads a tensor, so that a backbone's configs can be read at once.
"""

import contextlib
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import safe_open

from codance.core.errors import CodanceError
from codance.core.hub import loading

if TYPE_CHECKING:
    import torch
    from torch import Tensor

SAMPLE = 1024  # values from each end of a tensor, by which a fingerprint knows it


@dataclass(frozen=True)
class StoredTensor:
    """Where one tensor is, in a safetensors file or a torch file."""

    file: Path
    key: str
    shape: tuple[int, ...]  # as it is read; the file's may have further axes of length 1
    first_row: int | None = None  # if it is only some rows of the file's tensor
    scale_key: str | None = None  # of the factor by which its fp8 values are to be multiplied

    def read(self, dtype: "torch.dtype", device: "torch.device | str" = "cpu") -> "Tensor":
        """Read it as a copy, so that the file's pages are released."""
        with opened(self.file) as source:
            values = self._values(source)
            if self.scale_key:
                values = values.float() * source(self.scale_key).float()
            return values.to(dtype=dtype).to(device, copy=values.dtype == dtype)

    def ends(self, source: Any) -> "Tensor":
        """The start of its first row and the end of its last, in float32, from its file that is `opened`."""
        import torch

        values = self._values(source)
        ends = torch.cat([values[:1].flatten()[:SAMPLE].float(), values[-1:].flatten()[-SAMPLE:].float()])
        return ends * source(self.scale_key).float().mean() if self.scale_key else ends

    def _values(self, source: Any) -> "Tensor":
        values = source(self.key)
        if self.first_row is not None:
            values = values[self.first_row : self.first_row + self.shape[0]]
        return values.reshape(self.shape)


@contextlib.contextmanager
def opened(file: Path) -> Iterator[Any]:
    """Yield a function from a key to its tensor. The file is memory-mapped, so only what is used is read."""
    with loading(file):
        if is_safetensors(file):
            with safe_open(file, "pt") as tensors:
                yield tensors.get_tensor
        else:
            yield read_torch_file(file, mmap=True).__getitem__


def list_tensors(files: Iterable[Path]) -> dict[str, StoredTensor]:
    """Every tensor of the files by its key, without reading any."""
    found: dict[str, StoredTensor] = {}
    for file in files:
        with loading(file):
            if is_safetensors(file):
                with safe_open(file, "pt") as tensors:
                    shapes = {key: tensors.get_slice(key).get_shape() for key in tensors.keys()}  # noqa: SIM118
            else:
                shapes = {key: tensor.shape for key, tensor in read_torch_file(file, mmap=True).items()}
        found |= {key: StoredTensor(file, key, tuple(shape)) for key, shape in shapes.items()}
    return found


def read_torch_file(file: Path, mmap: bool = False) -> "dict[str, Tensor]":
    """Read a flat torch file through the weights-only loader, which runs no code from it."""
    import torch

    try:
        weights = torch.load(file, "cpu", weights_only=True, mmap=mmap)
    except pickle.UnpicklingError as error:
        raise CodanceError(f"{file}: not a file of tensors alone, and opening more could run any code") from error
    if not (isinstance(weights, dict) and all(torch.is_tensor(each) for each in weights.values())):
        raise CodanceError(f"{file}: not a flat file of tensors")
    return weights


def is_safetensors(file: Path) -> bool:
    """Whether a file is named as one."""
    return file.suffix.lower() in (".safetensors", ".sft")
