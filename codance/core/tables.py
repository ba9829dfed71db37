"""Reading a user's table: a spreadsheet's CSV, with commas, semicolons or tabs, or JSON Lines."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pydantic_core

from codance.core.errors import CodanceError
from codance.core.files import read_text

Column = Sequence[str]
"""The headings that one column may have, of which the first is the usual one."""

_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")


class TableRow(NamedTuple):
    """One row's values by heading, and the line that it starts on, from 1."""

    line: int
    values: dict[str, Any]


class _Record(NamedTuple):
    line: int
    cells: list[str]
    has_open_quote: bool


def read_table(
    file: Path, file_columns: Sequence[Column], max_rows: int, row_name: str, other_columns: Sequence[Column] = ()
) -> list[TableRow]:
    """Return the rows that are not empty. Headings come back in lower case, with `_` between words.

    A CSV must have the `file_columns`, which hold file names, and the `other_columns`. `row_name` is the plural for the
    limit's message.
    """
    text = read_text(file)
    is_json = text.lstrip().startswith(("{", "["))
    all_rows = _json_rows(text, file) if is_json else _csv_rows(text, file, file_columns, other_columns)
    rows = list(islice(all_rows, max_rows + 1))
    if len(rows) > max_rows:
        raise CodanceError(f"{file}: over the limit of {max_rows:,} {row_name}")
    return rows


def with_decimal_points(cell: str, count: int = 1) -> str:
    """Rewrite the decimal commas that a spreadsheet puts in a cell of numbers: `0,67` becomes `0.67`.

    `|` separates a cell's values, each of which has `count` numbers after any `LABEL=`. Commas are decimal only if
    spaces or semicolons already separate all of those, so a point `3,4` stays two numbers.
    """
    values = []
    for value in cell.split("|"):
        label, equals, rest = value.rpartition("=")
        numbers = re.split(r"\s*;\s*|,?\s+", rest.strip())
        if len(numbers) == count:
            rest = " ".join(each.replace(",", ".") if _DECIMAL_COMMA.fullmatch(each) else each for each in numbers)
        values.append(label + equals + rest)
    return "|".join(values)


def _key(heading: str) -> str:
    return "_".join(heading.casefold().replace("-", " ").split())


def _json_rows(text: str, file: Path) -> Iterator[TableRow]:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            values = pydantic_core.from_json(line) if line.strip() else {}
        except ValueError:
            values = None
        if not isinstance(values, dict):
            raise CodanceError(f"{file}, line {number}: not JSON Lines, with one object on each line")
        if values:
            yield TableRow(number, {_key(key): value for key, value in values.items()})


def _csv_rows(
    text: str, file: Path, file_columns: Sequence[Column], other_columns: Sequence[Column]
) -> Iterator[TableRow]:
    lines = [f"{line}\n" for line in text.split("\n")]
    lines.append("\n")  # so that a quote left open on the last line runs over a line break too
    separator, header, records = _find_header(lines, file, [*file_columns, *other_columns])
    named = [key for key in header if key]
    if len(named) > len(set(named)):
        raise CodanceError(f"{file}: a column is given twice")

    file_places = [next(header.index(name) for name in column if name in header) for column in file_columns]
    for line, cells, has_open_quote in records:
        if has_open_quote or any(_holds_a_row(cell, separator, file_places) for cell in cells if "\n" in cell):
            raise _open_quote_error(file, line)
        values = {key: cell for key, cell in zip(header, cells, strict=False) if key and cell}
        if len(values) < len(cells) - cells.count(""):
            raise CodanceError(f"{file}, line {line}: a cell has no heading; quote any '{separator}'")
        if values:
            yield TableRow(line, values)


def _find_header(lines: list[str], file: Path, columns: Sequence[Column]) -> tuple[str, list[str], Iterator[_Record]]:
    """Return the separator, the headings and the records below them. The header is the first row with `columns`."""
    open_quotes = []
    for separator in ",;\t":
        records = _records(lines, separator)
        for record in records:
            if record.has_open_quote:
                open_quotes.append(record.line)
                break
            if len(record.cells) >= len(columns):
                header = [_key(cell) for cell in record.cells]
                if all(set(column) & set(header) for column in columns):
                    return separator, header, records
    if open_quotes:
        raise _open_quote_error(file, min(open_quotes))
    raise CodanceError(f"{file}: no row names the columns {' and '.join(column[0] for column in columns)}")


def _records(lines: list[str], separator: str) -> Iterator[_Record]:
    """Yield CSV records. Stray quotes within one line are read leniently, as spreadsheets read them."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            own_lines = lines[start : reader.line_num]
            has_open_quote = len(own_lines) > 1 and not _is_strict_csv(own_lines, separator)
            yield _Record(start + 1, [cell.strip() for cell in cells], has_open_quote)
            start = reader.line_num
    except csv.Error:  # a cell ran on past the csv module's limit
        yield _Record(start + 1, [], has_open_quote=True)


def _is_strict_csv(lines: list[str], separator: str) -> bool:
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _holds_a_row(cell: str, separator: str, file_places: list[int]) -> bool:
    """Whether a later line of a cell has file names where a row has them. Two stray quotes make valid CSV of that."""
    for line in cell.split("\n")[1:]:
        parts = line.split(separator)
        if all(place < len(parts) and re.search(r"\.\w{2,5}\s*$", parts[place]) for place in file_places):
            return True
    return False


def _open_quote_error(file: Path, line: int) -> CodanceError:
    return CodanceError(f'{file}, line {line}: a quote (") is not closed, so its cell would take in what follows')
