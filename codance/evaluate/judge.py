"""The scoring loop: load the networks that the metrics need, then score one case at a time."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from statistics import harmonic_mean

import torch
from torch import nn
from tqdm import tqdm

from codance.core.errors import ModelMissing
from codance.core.hub import locate
from codance.data.cases import Case
from codance.distributed.devices import local_device
from codance.evaluate.frechet import Moments, frechet_distance
from codance.evaluate.keypoints import KEYPOINT_METRICS, score_keypoints
from codance.evaluate.networks import CLIP_FRAMES, NETWORKS, Network
from codance.evaluate.perceptual import Identity, Likeness, Lpips
from codance.evaluate.pixels import score_pixels
from codance.evaluate.report import Exhibit
from codance.evaluate.table import STILL, Row
from codance.evaluate.videos import Answer, Scores, Truth, keypoints_of
from codance.pose.dwpose import DETECTOR, ESTIMATOR, DWPose

logger = logging.getLogger(__name__)

Scorer = Callable[[Truth, list[Answer]], list[Scores]]

PERCEPTUAL: dict[str, Callable[[torch.device], Scorer]] = {
    "lpips": lambda device: Lpips(device, as_disco=False),
    "lpips_disco": lambda device: Lpips(device, as_disco=True),
    "identity": lambda device: Identity(device),
    "clip_i": lambda device: Likeness(device, "clip_i"),
    "dino": lambda device: Likeness(device, "dino"),
}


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
    for name, case in tqdm(cases.items(), "Scoring", unit="case"):
        truth = Truth.read(case)
        answers = [Answer.read(videos[name], truth) for _, videos in results]
        judge.score(name, truth, [*answers, Answer.held_still(truth)])
        exhibits.append(Exhibit.make(name, case.prompt(), truth, answers, scratch))
    judge.finish()
    return rows, exhibits


class _Judge:
    """Holds the metrics' networks, and fills in the rows."""

    def __init__(self, rows: list[Row], metrics: list[str], dwpose: str) -> None:
        self.rows, self.metrics, self.dwpose = rows, metrics, dwpose
        self.device = local_device()
        self.estimator = DWPose(dwpose, self.device)
        self.scorers: list[Scorer] = []
        self.distances: dict[str, _FrechetMetric] = {}

    def load_networks(self, weights: Path | None, rows_without_keypoints: list[Row]) -> None:
        """Load the networks of the metrics that were asked for, and no others."""
        for name in self.metrics:
            with _missing_if_absent([name], self.rows):
                if name in PERCEPTUAL:
                    self.scorers.append(PERCEPTUAL[name](self.device))
                elif name in NETWORKS:
                    model = NETWORKS[name].load(weights, self.device)
                    self.distances[name] = _FrechetMetric(NETWORKS[name], model, len(self.rows))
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
        for scorer in self.scorers:
            for row, scores in zip(self.rows, scorer(truth, answers), strict=True):
                row.add(case, scores)
        for row, answer in zip(self.rows, answers, strict=True):
            if any(name in self.metrics and name not in row.missing for name in KEYPOINT_METRICS):
                row.add(case, score_keypoints(truth, answer, self.estimator))
        for distance in self.distances.values():
            distance.add(truth, answers)

    def finish(self) -> None:
        """Compute the metrics that rest on other metrics, or on all cases together."""
        if "h" in self.metrics:
            for row in self.rows:
                _add_harmonic_mean(row)
        for name, distance in self.distances.items():
            for row, moments in zip(self.rows, distance.answers, strict=True):
                if distance.truth.count < 2:
                    row.missing[name] = f"too few samples: it needs two scored frames, or two clips of {CLIP_FRAMES}"
                else:
                    row.distances[name] = frechet_distance(distance.truth, moments)
                    row.samples[name] = distance.truth.count


class _FrechetMetric:
    """The moments of one network's features over all cases: the truth's, and each row's."""

    def __init__(self, network: Network, model: nn.Module, rows: int) -> None:
        self.network, self.model = network, model
        self.truth = Moments()
        self.answers = [Moments() for _ in range(rows)]

    def add(self, truth: Truth, answers: list[Answer]) -> None:
        """Take in one case's frames or clips."""
        count_before = self.truth.count
        self._add_video(self.truth, Answer(truth.frames), truth)
        samples = self.truth.count - count_before
        for moments, answer in zip(self.answers, answers, strict=True):
            if not answer.is_still:
                self._add_video(moments, answer, truth)
            elif samples:
                one_sample = [next(iter(answer.frames))] * self.network.frames_per_sample
                moments.add(next(self.network.describe(self.model, one_sample)), repeats=samples)

    def _add_video(self, moments: Moments, video: Answer, truth: Truth) -> None:
        # Each run of scored frames goes in alone, so that no clip jumps over a frame that is left out.
        for is_scored, run in groupby(zip(truth.is_scored, video.frames, strict=True), key=lambda pair: pair[0]):
            if is_scored:
                for features in self.network.describe(self.model, (frame for _, frame in run)):
                    moments.add(features)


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
