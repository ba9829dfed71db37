"""The errors that users are meant to read, and the one-line description of any error."""

import errno
import re
import textwrap
from collections.abc import Iterator, Sequence

# PyTorch, CUDA, safetensors, ONNX Runtime and OpenCV report a failed allocation only in a message.
_FAILED_ALLOCATION = re.compile(
    r"out of memory|(can't|cannot|failed to) allocate|(not enough|insufficient) memory|bad_alloc|alloc_failed",
    re.IGNORECASE,
)


class CodanceError(Exception):
    """Input that cannot be used. The message is one line that names the cause; commands print it as it is."""


class ModelUnavailable(CodanceError):
    """A model's files could not be fetched or read, which is no fault of the clip or picture at hand."""


class ModelMissing(ModelUnavailable):
    """A model's files are absent, or their download failed. Files that are present but damaged are not missing."""


class FromLaterRelease(CodanceError):
    """A stored file is not damaged, but is in a format that this release does not know."""


def first_line(error: BaseException) -> str:
    """Return the first line of another library's error, to quote at the end of one of ours."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    first = text.splitlines()[0].rstrip()
    if first.endswith(":"):  # only a heading, so the cause is on the following lines
        return textwrap.shorten(text, 300)
    return first


def listed(names: Sequence[str], most: int = 5) -> str:
    """Join names for a message, as in `a, b and 3 more`."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def describe(error: Exception) -> str:
    """Describe any error in one line, which tells bad input from a lack of memory and from a bug."""
    if isinstance(error, CodanceError):
        return str(error).replace("\n", r"\n")  # a file's name or a key may hold a line break

    notes = "".join(f", {note}" for note in getattr(error, "__notes__", ())).replace("\n", " ")
    memory_error = find_memory_error(error)
    if memory_error is not None:
        return f"out of memory{notes} ({first_line(memory_error)})"
    if isinstance(error, OSError):
        return f"{error.filename}: {first_line(error)}" if error.filename else first_line(error)
    cause = f"{type(error).__name__}: {first_line(error)}{notes}"
    return f"this is a bug in codance ({cause}); set CODANCE_DEBUG=1 for a traceback to report"


def find_memory_error(error: BaseException) -> BaseException | None:
    """Return the failed host or GPU allocation behind `error`, if any. Libraries often wrap one in another error."""
    return next(filter(_is_failed_allocation, _chain(error)), None)


def _is_failed_allocation(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":  # torch is slow to import
        return True
    if isinstance(error, OSError):
        # Its message may hold a file's name, so only the code counts. Rust libraries put the code in the message.
        return error.errno == errno.ENOMEM or f"(os error {errno.ENOMEM})" in str(error)
    return not isinstance(error, CodanceError) and bool(_FAILED_ALLOCATION.search(str(error)))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error`, then the error that it was raised from or while handling, and so on."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
