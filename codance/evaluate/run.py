"""Scoring folders of results, a case at a time."""

import json
import tempfile
from pathlib import Path

from codance.core.files import check_writable, write_text
from codance.data.cases import find_cases
from codance.evaluate.judge import score_cases
from codance.evaluate.report import write_report
from codance.evaluate.table import Row
from codance.evaluate.videos import find_answers


def evaluate(root: Path, folders: list[Path], metrics: list[str], weights: Path | None, dwpose: str) -> list[Row]:
    """A row for each folder, and one for holding the reference still. Each folder gets its scores and the report."""
    cases = find_cases(root)
    videos = [find_answers(cases, folder) for folder in folders]
    for folder in folders:
        check_writable(folder / "metrics.json")
    with tempfile.TemporaryDirectory() as scratch:
        results = list(zip(map(str, folders), videos, strict=True))
        rows, exhibits = score_cases(cases, results, metrics, weights, dwpose, Path(scratch))
        for folder, row in zip(folders, rows, strict=False):
            content = row.summary() | {"cases": row.cases, "still": rows[-1].summary()}
            write_text(folder / "metrics.json", json.dumps(content, indent=1) + "\n")
            write_report(folder / "report.html", rows, exhibits)
    return rows
