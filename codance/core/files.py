"""Reading users' text, and writing so that a crash never leaves half a file."""

import contextlib
import os
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from natsort import natsorted, ns
from safetensors import SafetensorError

from codance.core.errors import CodanceError, first_line
from codance.core.partials import LOCKED_PARTIAL, PARTIAL, partial_path, remove_abandoned, remove_quietly

MAX_TEXT_BYTES = 256 * 2**20

# The umask can only be read by setting it.
_UMASK = os.umask(0o077)
os.umask(_UMASK)


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark. Any fault is a `CodanceError` that names the file."""
    try:
        check_size(path, MAX_TEXT_BYTES)
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise CodanceError(f"{path}: {first_line(error)}") from error
    except UnicodeDecodeError as error:
        raise CodanceError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def check_size(path: Path, limit: int) -> None:
    """Refuse a file of more than `limit` bytes, without reading it."""
    if path.stat().st_size > limit:
        raise CodanceError(f"{path}: larger than the limit of {limit // 2**20:,} MB")


def folded(name: str) -> str:
    """Return a key that is equal for file names that differ only in case or Unicode normal form, as on macOS."""
    return unicodedata.normalize("NFC", name).casefold()


def printable(text: object) -> str:
    r"""Return `str(text)` with any bytes of a file name that are not UTF-8 spelt out, as in `caf\xe9`."""
    return str(text).encode(errors="surrogateescape").decode(errors="backslashreplace")


def list_folder(folder: Path) -> list[Path]:
    """List a folder in natural order (2 before 10), without hidden entries."""
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    return natsorted(entries, key=lambda entry: entry.name, alg=ns.IGNORECASE)


def real_path(path: Path) -> Path:
    """Return the absolute path with its links followed. Unlike `Path.resolve`, it does not raise on a loop of links."""
    return Path(os.path.realpath(path))


@contextlib.contextmanager
def atomic(
    path: Path,
    keep_existing: bool = False,
    *,
    before_replace: Callable[[Path], None] | None = None,
    prefix: str = PARTIAL,
) -> Iterator[Path]:
    """Yield a hidden path to write a file or folder to, which is renamed to `path` once it is whole and on disk.

    A file replaces a file. A folder that holds anything is never replaced: that is an error, unless `keep_existing`
    says that another job may have written the same folder meanwhile. For outputs that may be replaced only if they
    are codance's own, use `codance.core.ownership`.

    `before_replace` is called with the finished hidden path, whose name starts with `prefix`, just before the rename.
    """
    if path.name.startswith(LOCKED_PARTIAL):
        prefix = LOCKED_PARTIAL
    partial = partial_path(path.parent, prefix, path.suffix)
    # Inside another `atomic`, the outer one syncs everything and is the one that errors name.
    is_nested = any(part.startswith(PARTIAL) for part in path.parts)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not is_nested:
            _clear_once(path.absolute().parent)
        yield partial
        if not is_nested:
            _sync_files(partial)
        if before_replace:
            before_replace(partial)
        partial.replace(path)
        if not is_nested:
            _sync_folders(path.parent, *filter(Path.is_dir, [path, *path.rglob("*")]))
    except (OSError, SafetensorError) as error:
        if keep_existing and path.is_dir():
            return
        about = getattr(error, "filename", None) or partial
        if is_nested or PARTIAL not in str(about):
            raise
        raise OSError(getattr(error, "errno", None), first_line(error), str(path)) from error
    finally:
        remove_quietly(partial)


def discard(path: Path, prefix: str = PARTIAL) -> None:
    """Delete a file or folder, if it exists. It is hidden first, so a kill never leaves half a folder by its name."""
    hidden = partial_path(path.parent, prefix, path.suffix)
    with contextlib.suppress(FileNotFoundError):
        path.rename(hidden)
    remove_quietly(hidden)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def check_writable(file: Path) -> None:
    """Refuse a file that could not be written, so that long work is not done in vain."""
    if file.is_dir() or not _can_write_in(file.absolute().parent):
        raise CodanceError(f"{file}: cannot be written")


def check_writable_folder(folder: Path) -> None:
    """Refuse a folder that could not be made or written in, such as a file or a link that leads nowhere."""
    if not _can_write_in(folder.absolute()):
        raise CodanceError(f"{folder}: cannot be written, as it is not a folder that you can make or write in")


def check_output(file: Path, suffix: str, *inputs: Path) -> None:
    """Refuse an output that has the wrong suffix, cannot be written, or is one of `inputs`."""
    if file.suffix.lower() != suffix:
        raise CodanceError(f"{file}: the output's name must end in {suffix}")
    check_writable(file)
    check_inputs(file, *inputs)


def check_inputs(out: Path, *inputs: Path) -> None:
    """Refuse inputs that are missing, or that writing `out` would replace."""
    for source in inputs:
        source.stat()
        if real_path(source).is_relative_to(real_path(out)):
            raise CodanceError(f"{out}: is one of the inputs; choose another output")


def _can_write_in(folder: Path) -> bool:
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


@cache
def _clear_once(folder: Path) -> None:
    """Delete what killed processes left in a folder. Listing a large one again for each new file would be slow."""
    remove_abandoned(folder)


def _sync_files(path: Path) -> None:
    """Flush a file, or every file in a folder, to disk."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        file.chmod(0o666 & ~_UMASK)  # safetensors makes files that a colleague could not read
        with file.open("r+b") as written:
            os.fsync(written.fileno())


def _sync_folders(*folders: Path) -> None:
    """Flush names to disk, so that they outlast a power cut. Windows and some network file systems cannot."""
    for folder in folders:
        with contextlib.suppress(OSError):
            handle = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(handle)
            finally:
                os.close(handle)
