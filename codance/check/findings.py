"""What each check found, and the table that shows it."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from codance.core.errors import CodanceError, ModelMissing, describe


class NotChecked(CodanceError):
    """A check needs something that cannot be had here."""


class Finding(NamedTuple):
    """One row of the table."""

    check: str
    result: Literal["passed", "failed", "not checked"]
    details: str


def attempt(check: str, run: Callable[[], str]) -> Finding:
    """Run a check, which returns what it measured or raises. Any error is a finding, so that the others still run."""
    try:
        return Finding(check, "passed", run())
    except (NotChecked, ModelMissing) as error:
        return Finding(check, "not checked", describe(error))
    except Exception as error:
        return Finding(check, "failed", describe(error))


def table(findings: Sequence[Finding]) -> str:
    """A Markdown table, which also lines up in a terminal."""
    rows = [Finding._fields, *((check, result, details.replace("|", r"\|")) for check, result, details in findings)]
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    lines = [f"| {check:{first}} | {result:{second}} | {details} |" for check, result, details in rows]
    return "\n".join([lines[0], f"|-{'-' * first}-|-{'-' * second}-|---|", *lines[1:]])
