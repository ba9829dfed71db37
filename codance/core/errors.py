"""The errors that users are meant to read."""

import textwrap


class CodanceError(Exception):
    """Input that cannot be used. The message is one line that names the cause; commands print it as it is."""


class ModelUnavailable(CodanceError):
    """A model could not be fetched or loaded, which is no fault of the clip or picture at hand."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to end one of ours."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    first = text.splitlines()[0].rstrip()
    return textwrap.shorten(text, 300) if first.endswith(":") else first
