"""Short digests of content, which stay the same when files move."""

import hashlib
import json
from pathlib import Path

import xxhash

from codance.core.files import list_folder


def fingerprint(*parts: object) -> str:
    """Of JSON values, bytes, and the content of files and folders."""
    return hashlib.sha256(b"".join(map(_digest, parts))).hexdigest()[:24]


def checksum(content: Path | bytes) -> str:
    """Only to tell that bytes were damaged, and quick enough for gigabytes."""
    if isinstance(content, bytes):
        return xxhash.xxh3_64_hexdigest(content)
    with content.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # type: ignore[arg-type]


def _digest(part: object) -> bytes:
    if isinstance(part, Path) and part.is_dir():
        part = [(entry.name, fingerprint(entry)) for entry in list_folder(part)]
    elif isinstance(part, Path):
        with part.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return hashlib.sha256(part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()).digest()
