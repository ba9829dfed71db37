"""A file of the cache: tensors, each with a checksum, so that a damaged one is never trained on."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from codance.core.errors import CodanceError
from codance.core.files import atomic
from codance.core.fingerprint import checksum
from codance.core.hub import loading


def write_entry(file: Path, tensors: dict[str, Tensor]) -> None:
    tensors = {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}
    checksums = json.dumps({key: _checksum(tensor) for key, tensor in tensors.items()})
    with atomic(file) as partial:
        save_file(tensors, partial, {"checksums": checksums})


def read_entry(file: Path, *keys: str) -> list[Tensor]:
    with loading(file), safe_open(file, "pt") as entry:
        tensors = [entry.get_tensor(key) for key in keys]
        checksums = json.loads(entry.metadata()["checksums"])
    if any(_checksum(tensor) != checksums.get(key) for key, tensor in zip(keys, tensors, strict=True)):
        file.unlink(missing_ok=True)
        raise CodanceError(f"{file}: this cache entry was damaged, and is now deleted; the same command rebuilds it")
    return tensors


def is_whole(file: Path) -> bool:
    """By its header and length alone, which is quick enough for every start."""
    try:
        with safe_open(file, "pt") as entry:
            return json.loads((entry.metadata() or {})["checksums"]).keys() == set(entry.keys())
    except (FileNotFoundError, SafetensorError, KeyError, ValueError):
        return False


def _checksum(tensor: Tensor) -> str:
    return checksum(tensor.flatten().view(torch.uint8).numpy().tobytes())
