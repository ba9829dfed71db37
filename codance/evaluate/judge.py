"""Scoring results against their cases, one case at a time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import harmonic_mean
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from codance.core.errors import CodanceError
from codance.core.models import LIKENESS
from codance.core.ranks import local_device
from codance.data.cases import Case
from codance.evaluate.frechet import Moments, frechet_distance
from codance.evaluate.keypoints import score_keypoints
from codance.evaluate.networks import CLIP_FRAMES, NETWORKS
from codance.evaluate.perceptual import Identity, Likeness, Lpips
from codance.evaluate.pixels import score_pixels
from codance.evaluate.report import Exhibit
from codance.evaluate.table import STILL, Row
from codance.evaluate.videos import Answer, Scores, Truth, keypoints_of
from codance.pose.dwpose import DWPose

T = TypeVar("T")

KEYPOINT_METRICS = ("oks", "keypoint_map", "count")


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
    videos = [found for _, found in results]
    rows = [Row(name, metrics) for name in (*(name for name, _ in results), STILL)]
    judge = _Judge(rows, weights, dwpose)
    for row, found in zip(rows, videos, strict=False):
        if not all(keypoints_of(video).exists() for video in found.values()):
            judge.load(KEYPOINT_METRICS, judge.estimator.load, [row])
    exhibits = []
    for name, case in tqdm(cases.items(), "Scoring", unit="case"):
        truth = Truth.read(case)
        answers = [Answer.read(found[name], truth) for found in videos]
        judge.score(name, truth, [*answers, Answer.held_still(truth)])
        exhibits.append(Exhibit.make(name, case.prompt(), truth, answers, scratch))
    judge.finish()
    return rows, exhibits


class _Judge:
    """Holds the networks that could be loaded, and fills in the rows."""

    def __init__(self, rows: list[Row], weights: Path | None, dwpose: str) -> None:
        self.rows, device = rows, local_device()
        self.estimator = DWPose(dwpose, device)
        loaders: dict[str, Callable[[], Callable[[Truth, list[Answer]], list[Scores]]]] = {
            "lpips": partial(Lpips, device, as_disco=False),
            "lpips_disco": partial(Lpips, device, as_disco=True),
            "identity": partial(Identity, device),
            **{name: partial(Likeness, device, name) for name in LIKENESS},
        }
        self.scorers = [score_pixels, *filter(None, (self.load((n,), load, rows) for n, load in loaders.items()))]
        models = {name: self.load((name,), partial(net.load, weights, device), rows) for name, net in NETWORKS.items()}
        self.models = {name: model for name, model in models.items() if model is not None}
        self.moments = {name: [Moments() for _ in ("truth", *rows)] for name in self.models}

    def load(self, names: tuple[str, ...], loader: Callable[[], T], rows: list[Row]) -> T | None:
        """What these metrics need, if they were asked for. If it cannot be had, they are missing from `rows`."""
        wanted = [name for name in names if name in rows[0].metrics]
        try:
            return loader() if wanted else None
        except CodanceError as error:
            for row in rows:
                row.missing.update(dict.fromkeys(wanted, str(error)))
            return None

    def score(self, case: str, truth: Truth, answers: list[Answer]) -> None:
        for scorer in self.scorers:
            for row, scores in zip(self.rows, scorer(truth, answers), strict=True):
                row.add(case, scores)
        for row, answer in zip(self.rows, answers, strict=True):
            if set(KEYPOINT_METRICS) & set(row.metrics) - row.missing.keys():
                row.add(case, score_keypoints(truth, answer, self.estimator))
        for name, model in self.models.items():
            for moments, frames in zip(self.moments[name], [truth.frames, *(a.frames for a in answers)], strict=True):
                if batches := list(NETWORKS[name].describe(model, frames)):
                    moments.add(np.concatenate(batches))

    def finish(self) -> None:
        for row in (row for row in self.rows if "h" in row.metrics):
            if reason := row.missing.get("dino") or row.missing.get("keypoint_map"):
                row.missing["h"] = reason
            for scores in (case for case in row.cases.values() if {"dino", "keypoint_map"} <= case.keys()):
                scores["h"] = harmonic_mean([max(0, scores["dino"]), scores["keypoint_map"]])
        for name, (truth, *others) in self.moments.items():
            for row, moments in zip(self.rows, others, strict=True):
                if truth.count < 2:
                    row.missing[name] = f"too few samples: it needs two frames, or two clips of {CLIP_FRAMES}"
                else:
                    row.distances[name], row.samples[name] = frechet_distance(truth, moments), truth.count
