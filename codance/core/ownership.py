"""Which files in an output folder codance wrote, whether they have changed since, and who may write there now.

Every command writes its outputs through an `OutputFolder`, which replaces or deletes a file only if its checksum is
one that codance recorded. The records are in `.codance/`, one for each output, and hold relative paths and checksums
alone, so a folder can be moved or copied and ranks can write different outputs at once.

An output's record is on disk before the output takes its name, and lists the old content as well as the new. So a
kill at any moment leaves either version recognised, and never a name that is claimed for whatever appears under it.
Once the new one is in place, the record lists that alone.

    with claim_folder(out) as output:
        output.check_replaceable(out / "video.mp4")  # before the long work
        with output.writing(out / "video.mp4") as partial:
            write_video(partial, frames, fps)
"""

import contextlib
import json
import logging
import os
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout

from codance.core.errors import CodanceError, FromLaterRelease
from codance.core.files import atomic, check_writable, check_writable_folder, discard, real_path
from codance.core.fingerprint import LINE_ENDINGS, checksum, with_line_ending
from codance.core.partials import LOCKED_PARTIAL, PARTIAL, partial_path, remove_abandoned, remove_partials

logger = logging.getLogger(__name__)

RECORDS = ".codance"
FORMAT_VERSION = 1
LOCK_POLL_SECONDS = 0.1
ADVICE = "move it away, or choose another output"
# File managers drop these into any folder that is opened, and make them again.
FILE_MANAGER_CACHES = {".DS_Store", "Thumbs.db"}
# In place of a checksum, for a folder inside an output.
SUBFOLDER = "folder"

Recognisers = dict[str, Callable[[Path], bool]]
"""By glob pattern in a folder, what tells from an output's content whether it is codance's. One that cannot read it may
raise. `codance.data.unrecorded` has them all."""

Checksums = dict[str, list[str]]
"""For each path inside an output (`.` for the output itself), the checksums of what codance wrote there."""


class NotOurs(CodanceError):
    """An output's path holds something that codance did not write, or that has been changed since."""


class RankGroup(Protocol):
    """What a lock needs of `codance.distributed.ranks.Ranks`, which is in a later layer."""

    @property
    def is_first(self) -> bool:
        """Whether this is rank 0."""

    def barrier(self) -> None:
        """Block until every rank has called it."""


@dataclass(frozen=True)
class OutputFolder:
    """Writes and deletes the outputs under `folder`, and never loses anything else.

    An output is a file, or a folder that is written and replaced as a whole. Methods take its full path. Get an
    instance from `claim_folder` or `claim_beside` to write; one that is made directly holds no lock.
    """

    folder: Path
    partial_prefix: str = PARTIAL

    def has_record(self, path: Path) -> bool:
        """Whether codance has written an output at `path`, whatever has happened to it since."""
        return self._read_record(path) is not None

    def is_ours(self, path: Path) -> bool:
        """Whether `path` exists and holds nothing but what codance wrote there. It reads the whole output."""
        return os.path.lexists(path) and self._objection(path) is None

    def is_intact(self, path: Path, *including: Path) -> bool:
        """Whether all that codance wrote at `path` is still there and unchanged. It reads the whole output.

        Files that have been added to a folder do not count, unless they are among `including`.
        """
        recorded = self._read_record(path)
        if recorded is None or any(each.relative_to(path).as_posix() not in recorded for each in including):
            return False
        return all(any(each in own for each in _checksums(real_path(path / name))) for name, own in recorded.items())

    def adopt(self, recognisers: Recognisers) -> None:
        """Put on record the outputs that have none, if their content shows them to be codance's."""
        for pattern, recognise in recognisers.items():
            unrecorded = (path for path in sorted(self.folder.glob(pattern)) if not self._record_file(path).exists())
            for path in [path for path in unrecorded if _is_recognised(path, recognise)]:
                self._write_record(path, _present_checksums(path))

    def check_replaceable(self, *paths: Path) -> None:
        """Raise `NotOurs`, naming the file, if writing any of `paths` would lose something."""
        for path in paths:
            objection = self._objection(path)
            if objection:
                raise NotOurs(f"{objection}, so it is kept; {ADVICE}")

    def check_absent(self, *paths: Path) -> None:
        """Raise `NotOurs` if there is anything but an empty folder at any of `paths`."""
        for path in paths:
            if os.path.lexists(path) and not _is_empty_folder(path):
                raise NotOurs(f"{path}: is in the way, and is kept; {ADVICE}")

    @contextlib.contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a hidden path to write a file or folder to, which then atomically becomes the output at `path`.

        Raises `NotOurs` if something else is at `path`, either at the start or once the new output is whole.
        """

        self.check_replaceable(path)
        with self._replacing(path, lambda: self.check_replaceable(path)) as partial:
            yield partial

    @contextlib.contextmanager
    def superseding(self, path: Path) -> Iterator[Path]:
        """Like `writing`, for a folder of files that must stay current whatever the user does to it.

        What they have added to it keeps its path. If they have changed its own files, the folder is set aside whole.
        """
        own_names = self._read_record(path) or {}
        aside = _aside_path(path)  # in plain sight, so that a kill loses nothing

        def make_room() -> None:
            if self._objection(path) is None:
                return
            if self.is_intact(path) and not path.is_symlink():
                path.rename(aside)
            else:
                self.clear(path)

        with self._replacing(path, make_room) as partial:
            yield partial
        if aside.exists():
            for entry in list(aside.iterdir()):
                if entry.name in own_names:
                    entry.unlink()
                elif not os.path.lexists(path / entry.name):
                    entry.rename(path / entry.name)
            with contextlib.suppress(OSError):
                aside.rmdir()

    @contextlib.contextmanager
    def creating(self, path: Path) -> Iterator[Path]:
        """Like `writing`, for an output that is written only once. It replaces nothing, and so needs no record."""
        self.check_absent(path)
        with atomic(path, before_replace=lambda _: self.check_absent(path), prefix=self.partial_prefix) as partial:
            yield partial

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield an unused hidden path in the folder. Whatever is written there is deleted afterwards."""
        path = partial_path(self.folder, self.partial_prefix)
        try:
            yield path
        finally:
            discard(path, self.partial_prefix)

    def write_text(self, path: Path, text: str) -> None:
        """Write a UTF-8 text file as an output."""
        with self.writing(path) as partial:
            partial.write_text(text, encoding="utf-8")

    def remove(self, path: Path) -> bool:
        """Delete an output that is no longer needed. Anything else is kept and named. Returns whether it is gone."""
        objection = self._objection(path)
        if objection:
            logger.warning("%s, so it is kept", objection)
            return False
        discard(path, self.partial_prefix)
        self.forget(path)
        return True

    def clear(self, path: Path) -> None:
        """Free a name: delete the output there, or rename it if that would lose something."""
        objection = self._objection(path)
        if objection:
            aside = path.rename(_aside_path(path))
            logger.warning("%s, so %s is kept as %s", objection, path.name, aside)
        self.remove(path)

    def forget(self, path: Path) -> None:
        """Delete the record of an output, which from then on is the user's."""
        self._record_file(path).unlink(missing_ok=True)

    def remove_unfinished(self, folder: Path) -> None:
        """Delete what killed commands left in `folder`. Call it before any rank starts to write there."""
        remove_partials(folder, LOCKED_PARTIAL)
        remove_abandoned(folder)

    @contextlib.contextmanager
    def _replacing(self, path: Path, make_room: Callable[[], None]) -> Iterator[Path]:
        """Write an output and its record. After `make_room`, whatever is at `path` is taken to be codance's."""
        new: Checksums = {}
        old: Checksums = {}

        def before_replace(partial: Path) -> None:
            new.update(_present_checksums(partial))
            make_room()
            old.update(_present_checksums(path))
            self._write_record(path, {name: sorted({*old.get(name, []), *new.get(name, [])}) for name in old | new})
            if path.is_dir() or partial.is_dir():  # a rename can only put a file over a file
                discard(path, self.partial_prefix)

        with atomic(path, before_replace=before_replace, prefix=self.partial_prefix) as partial:
            yield partial
        if old and old != new:
            self._write_record(path, new)

    def _objection(self, path: Path) -> str | None:
        """Why `path` must not be replaced, or None. Files that are missing from an output are no objection."""
        for parent in path.relative_to(self.folder).parents[:-1]:
            if os.path.lexists(self.folder / parent) and not (self.folder / parent).is_dir():
                return f"{self.folder / parent}: was not written by codance"
        recorded = self._read_record(path)
        if not os.path.lexists(path):
            return None
        if path.is_symlink() and not path.is_file():
            return f"{path}: is a link that codance did not make"
        if _is_empty_folder(path):
            return None
        if recorded is None:
            return f"{path}: was not written by codance, or has been changed since"
        for name, entry in _walk(path):
            if name not in recorded:
                return f"{entry}: was not written by codance"
            if not any(each in recorded[name] for each in _checksums(entry)):
                return f"{entry}: has been changed since codance wrote it"
        return None

    def _record_file(self, path: Path) -> Path:
        name = path.relative_to(self.folder).as_posix()
        return self.folder / RECORDS / f"{checksum(os.fsencode(name))}.json"

    def _read_record(self, path: Path) -> Checksums | None:
        file = self._record_file(path)
        try:
            record = json.loads(file.read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                version = record["format_version"]
                raise FromLaterRelease(f"{file}: format version {version} is from a later release; upgrade codance")
            return {name: list(checksums) for name, checksums in record["checksums"].items()}
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise NotOurs(f"{file}: the record of {path} is damaged, or not codance's; move it away") from error

    def _write_record(self, path: Path, checksums: Checksums) -> None:
        name = path.relative_to(self.folder).as_posix()
        record = {"format_version": FORMAT_VERSION, "output": name, "checksums": checksums}
        with atomic(self._record_file(path), prefix=self.partial_prefix) as partial:
            partial.write_text(json.dumps(record, sort_keys=True) + "\n", encoding="utf-8")


@contextlib.contextmanager
def claim_folder(
    folder: Path, ranks: RankGroup | None = None, adopt: Recognisers | None = None, wait_seconds: float = 0
) -> Iterator[OutputFolder]:
    """Lock `folder` against every other command, and yield the means to write in it.

    Under a launcher every rank calls it, and the first holds the lock for all. The operating system releases the lock
    if the process dies. A folder that another command holds is refused after `wait_seconds`. If nothing gets written,
    no trace is left. Outputs that have no record are first put on record, if `adopt` recognises them.
    """
    output = OutputFolder(folder, LOCKED_PARTIAL)
    with contextlib.ExitStack() as held:
        if ranks is None or ranks.is_first:
            check_writable_folder(folder)
            held.enter_context(_locked(folder / RECORDS / "lock", folder, wait_seconds))
            output.remove_unfinished(folder)
            output.remove_unfinished(folder / RECORDS)
            output.adopt(adopt or {})
        if ranks is not None:
            ranks.barrier()
        yield output
        if ranks is not None:
            ranks.barrier()


@contextlib.contextmanager
def claim_beside(
    file: Path, ranks: RankGroup | None = None, adopt: Recognisers | None = None
) -> Iterator[OutputFolder]:
    """Like `claim_folder`, for the files that a command derives beside one that the user named.

    Only the name of `file` is locked, so commands with other outputs can share its folder.
    """
    lock_file = file.parent / RECORDS / f"{checksum(os.fsencode(file.name))}.lock"
    output = OutputFolder(file.parent)
    with contextlib.ExitStack() as held:
        if ranks is None or ranks.is_first:
            check_writable(file)
            held.enter_context(_locked(lock_file, file, wait_seconds=0))
            output.adopt(adopt or {})
        if ranks is not None:
            ranks.barrier()
        yield output
        if ranks is not None:
            ranks.barrier()


@contextlib.contextmanager
def _locked(lock_file: Path, guarded: Path, wait_seconds: float) -> Iterator[None]:
    """Hold `lock_file`. Afterwards delete it, and the folders that were made for it if they are still empty."""
    _check_lock_path(lock_file)
    new_folders = [folder for folder in lock_file.parent.parents if not folder.exists()]
    lock = _acquire(lock_file, guarded, wait_seconds)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            lock_file.unlink()
        lock.release()
        with contextlib.suppress(OSError):
            for folder in (lock_file.parent, *new_folders):
                folder.rmdir()


def _acquire(lock_file: Path, guarded: Path, wait_seconds: float) -> FileLock:
    deadline = time.monotonic() + wait_seconds
    has_waited = False
    while True:
        lock = _try_to_lock(lock_file)
        if lock is not None:
            return lock
        if time.monotonic() >= deadline:
            advice = "wait for it to end, or choose another output"
            raise CodanceError(f"{guarded}: another codance command is writing there; {advice}")
        if not has_waited:
            logger.warning("%s: waiting up to %g s for another command to stop writing there", guarded, wait_seconds)
            has_waited = True
        time.sleep(LOCK_POLL_SECONDS)


def _try_to_lock(lock_file: Path, attempts: int = 20) -> FileLock | None:
    """Return the acquired lock, or None if another process holds it."""
    lock = FileLock(lock_file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    except (FileNotFoundError, FileExistsError):
        # A command that was ending removed the lock's folder while it was being made.
        if attempts == 1:
            raise
        return _try_to_lock(lock_file, attempts - 1)
    return lock


def _is_recognised(path: Path, recognise: Callable[[Path], bool]) -> bool:
    try:
        return (path.is_file() or path.is_dir()) and recognise(path)
    except (CodanceError, OSError):
        return False


def _aside_path(path: Path) -> Path:
    return path.with_name(f"earlier-{path.name}-{uuid.uuid4().hex[:6]}")


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink() and not any(path.iterdir())


def _check_lock_path(lock_file: Path) -> None:
    """Locking would empty the file and unlocking delete it, so it must hold nothing."""
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(lock_file.parent.stat().st_mode):
            raise NotOurs(f"{lock_file.parent}: was not written by codance, so it is kept; {ADVICE}")
        status = lock_file.lstat()
        if status.st_size or not stat.S_ISREG(status.st_mode):
            raise NotOurs(f"{lock_file}: was not written by codance, so it is kept; {ADVICE}")


def files_in(output: Path) -> list[str]:
    """List everything inside an output folder by relative path, with hidden files."""
    return [name for name, _ in _walk(output) if name != "."]


def _walk(output: Path) -> Iterator[tuple[str, Path]]:
    """An output and everything in it, hidden files too, each with its path relative to the output."""
    yield ".", output
    if output.is_dir():
        for entry in sorted(output.rglob("*")):
            if entry.name not in FILE_MANAGER_CACHES:
                yield entry.relative_to(output).as_posix(), entry


def _checksums(entry: Path) -> Iterator[str]:
    """Yield an entry's checksum, and then a text file's with each kind of line ending."""
    yield _checksum(entry)
    contents = (with_line_ending(entry, ending) for ending in LINE_ENDINGS)
    yield from (checksum(content) for content in contents if isinstance(content, bytes))


def _present_checksums(output: Path) -> Checksums:
    return {name: [_checksum(entry)] for name, entry in _walk(output)} if output.exists() else {}


def _checksum(entry: Path) -> str:
    """A file's checksum, even through a link, as git-annex and DVC leave. Other links and special files match none."""
    if entry.is_symlink() and not entry.is_file():
        return "link"
    if entry.is_dir():
        return SUBFOLDER
    return checksum(entry) if entry.is_file() else "special"
