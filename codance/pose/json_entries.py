"""Reading a JSON list one entry at a time. Parsed whole, a long dance takes many times its skeletons' memory."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from codance.core.errors import first_line
from codance.core.files import MAX_TEXT_BYTES
from codance.pose.detections import BadKeypoints, UnknownFormat

CHUNK = 2**20  # characters
_NOT_SPACE = re.compile(r"\S")
_DECODER = json.JSONDecoder(object_pairs_hook=lambda pairs: {key.lower(): value for key, value in pairs})


class NotJson(UnknownFormat):
    """The text is not JSON at all, or is cut short."""


def read_entries(stream: TextIO) -> Iterator[Any]:
    """Yield each entry of a top-level list, or else the top-level value. Keys are put in lower case."""
    text = _Text(stream)
    if not text.take("["):
        yield text.value()
    elif not text.take("]"):
        yield text.value()
        while text.take(","):
            yield text.value()
        if not text.take("]"):
            raise NotJson(f"expected , or ] in line {text.line()}")
    if text.peek():
        raise NotJson(f"more follows the end of the JSON, in line {text.line()}")


class _Text:
    """A cursor in a stream of text, which holds little more than the value that is being parsed."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.buffer = ""
        self.position = 0
        self.lines_dropped = 0

    def line(self) -> int:
        return self.lines_dropped + self.buffer.count("\n", 0, self.position) + 1

    def peek(self) -> str:
        """Skip white space and return the next character, or "" at the end."""
        while True:
            found = _NOT_SPACE.search(self.buffer, self.position)
            if found:
                self.position = found.start()
                return found[0]
            self.position = len(self.buffer)
            if not self._read_more():
                return ""

    def take(self, character: str) -> bool:
        """Pass over `character` if it comes next."""
        if self.peek() != character:
            return False
        self.position += 1
        return True

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, self.position = _DECODER.raw_decode(self.buffer, self.position)
                return value
            except json.JSONDecodeError as error:
                # The value may only be cut off by the end of the buffer.
                if not self._read_more():
                    raise NotJson(f"{error.msg}: line {self.lines_dropped + error.lineno}") from error
            except (RecursionError, ValueError) as error:  # nested too deeply, or an integer of thousands of digits
                raise NotJson(first_line(error)) from error

    def _read_more(self) -> bool:
        unread = len(self.buffer) - self.position
        if unread > MAX_TEXT_BYTES:
            raise BadKeypoints(f"larger than the limit of {MAX_TEXT_BYTES // 2**20} MB for one JSON object")
        more = self.stream.read(min(max(CHUNK, 3 * unread), MAX_TEXT_BYTES + 1 - unread))
        if more:
            self.lines_dropped = self.line() - 1
            self.buffer = self.buffer[self.position :] + more
            self.position = 0
        return bool(more)
