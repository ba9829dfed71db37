"""Showing the library's log messages in a terminal.

Every module logs to `logging.getLogger(__name__)`. Only the command line installs a handler, so a program that
imports codance decides for itself what is shown.
"""

import logging
import sys

from tqdm import tqdm


class _TerminalHandler(logging.Handler):
    """Prints above any progress bar: warnings to stderr, and the rest to stdout."""

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        tqdm.write(self.format(record), file=stream)
        stream.flush()  # a script may be waiting for the line in a pipe or a file


_HANDLER = _TerminalHandler()


def log_to_terminal() -> None:
    """Print codance's messages from level INFO up. Calling it again changes nothing."""
    logger = logging.getLogger("codance")
    logger.setLevel(logging.INFO)
    logger.addHandler(_HANDLER)
