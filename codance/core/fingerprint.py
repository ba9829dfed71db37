"""Short digests of content, which stay the same when files move."""

import hashlib
import json
from pathlib import Path

import xxhash

from codance.core.files import list_folder

LINE_ENDINGS = (b"\n", b"\r\n")
TEXT_SUFFIXES = {".html", ".json", ".txt"}


def fingerprint(*parts: object) -> str:
    """Return 24 hex digits of SHA-256 that identify `parts`: JSON values, bytes, files and folders.

    A file counts by its content alone. A folder counts by the names and content of its entries that are not hidden.
    """
    return hashlib.sha256(b"".join(map(_digest, parts))).hexdigest()[:24]


def checksum(content: Path | bytes) -> str:
    """Return the XXH3 of a file or of bytes, to tell whether they have changed. It is quick enough for gigabytes."""
    if isinstance(content, bytes):
        return xxhash.xxh3_64_hexdigest(content)
    with content.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # type: ignore[arg-type]


def with_line_ending(file: Path, ending: bytes) -> Path | bytes:
    """Return a text file's content as it was before git changed its line endings. Other files are returned unread."""
    if file.suffix not in TEXT_SUFFIXES or not file.is_file():
        return file
    return file.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", ending)


def _digest(part: object) -> bytes:
    if isinstance(part, bytes):
        return hashlib.sha256(part).digest()
    if isinstance(part, Path) and part.is_dir():
        return _digest([(entry.name, fingerprint(entry)) for entry in list_folder(part)])
    if isinstance(part, Path):
        with part.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return _digest(json.dumps(part, sort_keys=True).encode())
