"""The scoring loop: load the networks that the metrics need, then score one case at a time."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import harmonic_mean
from typing import TYPE_CHECKING

from tqdm import tqdm

from codance.core.errors import ModelMissing
from codance.core.hub import locate
from codance.data.cases import Case
from codance.evaluate.keypoints import KEYPOINT_METRICS, score_keypoints
from codance.evaluate.pixels import CHANGE_METRICS, ERROR_METRICS, score_pixels
from codance.evaluate.report import Exhibit
from codance.evaluate.table import STILL, Row
from codance.evaluate.videos import Answer, Truth, keypoints_of
from codance.pose.dwpose import DETECTOR, ESTIMATOR, DWPose

if TYPE_CHECKING:
    from codance.evaluate.learned import LearnedMetrics

logger = logging.getLogger(__name__)

WITHOUT_TORCH = {*ERROR_METRICS, *CHANGE_METRICS, *KEYPOINT_METRICS, "h"}


def score_cases(
    cases: dict[str, Case],
    results: list[tuple[str, dict[str, Path]]],
    metrics: list[str],
    weights: Path | None,
    dwpose: str,
    scratch: Path,
) -> tuple[list[Row], list[Exhibit]]:
    """Score each system in `results`, given as its name and its video for each case.

    Returns a row for each system, then one for the reference held still, and each case's video for the report.
    Those videos are written to `scratch`.
    """
    rows, rows_without_keypoints = [], []
    for system, videos in results:
        rows.append(Row(system, metrics))
        if not all(keypoints_of(video).exists() for video in videos.values()):
            rows_without_keypoints.append(rows[-1])
    rows.append(Row(STILL, metrics))

    judge = _Judge(rows, metrics, dwpose)
    judge.load_networks(weights, rows_without_keypoints)
    exhibits = []
    with ThreadPoolExecutor(1) as thread:  # encodes a case's video while the case is scored
        for name, case in tqdm(cases.items(), "Scoring", unit="case"):
            truth = Truth.read(case)
            answers = [Answer.read(videos[name], truth) for _, videos in results]
            exhibit = thread.submit(Exhibit.make, name, case.prompt(), truth, answers, scratch)
            judge.score(name, truth, [*answers, Answer.held_still(truth)])
            exhibits.append(exhibit.result())
    judge.finish()
    return rows, exhibits


class _Judge:
    """Holds the metrics' networks, and fills in the rows."""

    def __init__(self, rows: list[Row], metrics: list[str], dwpose: str) -> None:
        self.rows, self.metrics, self.dwpose = rows, metrics, dwpose
        self.estimator = DWPose(dwpose)
        self.learned: LearnedMetrics | None = None

    def load_networks(self, weights: Path | None, rows_without_keypoints: list[Row]) -> None:
        """Load the networks of the metrics that were asked for, and no others."""
        if names := [name for name in self.metrics if name not in WITHOUT_TORCH]:
            from codance.evaluate.learned import LearnedMetrics

            self.learned = LearnedMetrics(self.rows)
            for name in names:
                with _missing_if_absent([name], self.rows):
                    self.learned.load(name, weights)
        keypoint_metrics = [name for name in self.metrics if name in KEYPOINT_METRICS]
        if keypoint_metrics and rows_without_keypoints:
            with _missing_if_absent(keypoint_metrics, rows_without_keypoints):
                _find_dwpose(self.dwpose)
                self.estimator.load()

    def score(self, case: str, truth: Truth, answers: list[Answer]) -> None:
        """Score one case. `answers` has one for each row, in order."""
        for row in self.rows:
            row.begin(case, truth.is_scored)
        if not truth.is_scored.any():
            logger.warning("Case %s is not scored: every frame of its true video is black or the reference", case)
            return

        for row, scores in zip(self.rows, score_pixels(truth, answers, self.metrics), strict=True):
            row.add(case, scores)
        if self.learned:
            self.learned.score(case, truth, answers)
        for row, answer in zip(self.rows, answers, strict=True):
            if any(name in self.metrics and name not in row.missing for name in KEYPOINT_METRICS):
                row.add(case, score_keypoints(truth, answer, self.estimator))

    def finish(self) -> None:
        """Compute the metrics that rest on other metrics, or on all cases together."""
        if "h" in self.metrics:
            for row in self.rows:
                _add_harmonic_mean(row)
        if self.learned:
            self.learned.finish()


@contextlib.contextmanager
def _missing_if_absent(metrics: Sequence[str], rows: list[Row]) -> Iterator[None]:
    """Mark `metrics` as missing from `rows` if a file is absent or its download fails. Other errors pass through."""
    try:
        yield
    except ModelMissing as error:
        for row in rows:
            row.missing.update(dict.fromkeys(metrics, str(error)))


def _find_dwpose(name: str) -> None:
    """Raise `ModelMissing` unless both of DWPose's files are at hand, whole or not."""
    advice = "(DWPose; --dwpose takes a folder with its two .onnx files)"
    try:
        folder = locate(name, [DETECTOR, ESTIMATOR])
    except ModelMissing as error:
        raise ModelMissing(f"{error} {advice}") from error
    for file in (folder / DETECTOR, folder / ESTIMATOR):
        if not file.exists():
            raise ModelMissing(f"{file}: no such file {advice}")


def _add_harmonic_mean(row: Row) -> None:
    """Add MultiDance-Zero's H to each case: the harmonic mean of DINO and keypoint mAP."""
    reason = row.missing.get("dino") or row.missing.get("keypoint_map")
    if reason:
        row.missing["h"] = reason
    for scores in row.cases.values():
        if "dino" in scores and "keypoint_map" in scores:
            scores["h"] = harmonic_mean([max(0, scores["dino"]), scores["keypoint_map"]])
