"""Scoring folders of results, and writing the scores and the report into each."""

import contextlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from codance.core.errors import CodanceError
from codance.core.files import real_path
from codance.core.hub_names import DWPOSE
from codance.core.ownership import OutputFolder, claim_folder
from codance.core.pages import REPORT, free_name
from codance.core.partials import temporary_folder
from codance.data import unrecorded
from codance.data.cases import Case, find_cases
from codance.evaluate.judge import score_cases
from codance.evaluate.names import choose_metrics
from codance.evaluate.report import write_report
from codance.evaluate.table import Row
from codance.evaluate.videos import find_answers

logger = logging.getLogger(__name__)

SCORES = "metrics.json"


def evaluate(
    cases: str | Path,
    results: str | Path | Sequence[str | Path],
    *,
    metrics: str | Sequence[str] | None = None,
    networks: str | Path | None = None,
    dwpose: str = DWPOSE,
) -> list[Row]:
    """Score results against their cases, and write `metrics.json` and `report.html` into each folder of results.

    Args:
        cases: The folder of cases, or a prepared dataset for its held-out clips.
        results: A folder of any system's videos, or several to compare.
        metrics: Their names, or `paper` or `zero-shot` for a paper's table. By default, most.
        networks: A folder with the weights of FID, FID-VID and FVD. By default, those that can be are downloaded.
        dwpose: DWPose, by hub name or folder.

    Returns:
        A row for each folder, and a last one for holding the reference still. `row.mean("psnr")` is one score,
        and `row.difference(other, "psnr")` its paired difference from another row's.
    """
    names = choose_metrics(metrics if isinstance(metrics, str | None) else ",".join(metrics))
    folders = [Path(results)] if isinstance(results, str | Path) else list(map(Path, results))
    return _evaluate(find_cases(Path(cases)), folders, names, Path(networks) if networks else None, dwpose)


def _evaluate(
    cases: dict[str, Case], folders: list[Path], metrics: list[str], weights: Path | None, dwpose: str
) -> list[Row]:
    with contextlib.ExitStack() as held:
        outputs: dict[Path, OutputFolder] = {}  # a folder may be given twice, and is locked once
        for folder in folders:
            if not folder.is_dir():
                raise CodanceError(f"{folder}: no such folder")
            if real_path(folder) not in outputs:
                outputs[real_path(folder)] = held.enter_context(claim_folder(folder, adopt=unrecorded.SCORES))
        results = [(str(folder), find_answers(cases, folder)) for folder in folders]
        files = {key: (free_name(output, SCORES), free_name(output, REPORT)) for key, output in outputs.items()}

        scratch = held.enter_context(temporary_folder())
        rows, exhibits = score_cases(cases, results, metrics, weights, dwpose, scratch)
        for folder, row in zip(folders, rows, strict=False):
            output, (scores_file, report_file) = outputs[real_path(folder)], files[real_path(folder)]
            scores = row.summary() | {"cases": row.cases, "still": rows[-1].summary()}
            if row is not rows[0]:
                differences = filter(None, (row.difference(rows[0], name) for name in metrics))
                scores["paired"] = {"minus": rows[0].name} | {each.metric: each.summary() for each in differences}
            output.write_text(scores_file, json.dumps(scores, indent=1) + "\n")
            with output.writing(report_file) as partial:
                write_report(partial, rows, exhibits)
            logger.info("Wrote %s and %s", scores_file, report_file)
    return rows
