"""A file of the training cache: tensors, each with a checksum, so that a damaged one is never trained on."""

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
from codance.core.ownership import ADVICE, NotOurs

HEADER_START = 8  # a safetensors file has the length of its JSON header, and then the header


def write_entry(file: Path, tensors: dict[str, Tensor]) -> None:
    """Write tensors with their checksums. Jobs that share a cache may write the same entry at once, without a lock."""
    if file.is_symlink() or (file.exists() and not _is_entry(file)):
        raise NotOurs(f"{file}: was not written by codance, so it is kept; {ADVICE}")
    tensors = {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}
    checksums = json.dumps({key: _checksum(tensor) for key, tensor in tensors.items()})
    with atomic(file) as partial:
        save_file(tensors, partial, {"checksums": checksums})


def read_entry(file: Path, *keys: str) -> list[Tensor]:
    """Read the tensors called `keys`. If one is damaged, the entry is deleted and a `CodanceError` raised."""
    with loading(file), safe_open(file, "pt") as entry:
        tensors = [entry.get_tensor(key) for key in keys]
        checksums = json.loads(entry.metadata()["checksums"])
    if any(_checksum(tensor) != checksums.get(key) for key, tensor in zip(keys, tensors, strict=True)):
        file.unlink(missing_ok=True)
        raise CodanceError(f"{file}: this cache entry was damaged, and is now deleted; the same command rebuilds it")
    return tensors


def is_whole(file: Path) -> bool:
    """Whether an entry exists and is complete, by its header and length alone. That is quick enough for every start."""
    try:
        with safe_open(file, "pt") as entry:
            checksums = json.loads((entry.metadata() or {})["checksums"])
            return checksums.keys() == set(entry.keys())
    except (FileNotFoundError, SafetensorError, KeyError, ValueError):
        return False


def _is_entry(file: Path) -> bool:
    """Whether a file that is named as an entry starts as one, or as the zeros that a power cut leaves of one."""
    if not file.is_file():
        return False
    with file.open("rb") as entry:
        start = entry.read(HEADER_START + 2)
    has_json_header = start[HEADER_START:] == b'{"'
    return has_json_header or not any(start)


def _checksum(tensor: Tensor) -> str:
    return checksum(tensor.flatten().view(torch.uint8).numpy().tobytes())
