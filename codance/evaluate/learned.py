"""The metrics that need a torch network. The others are scored without importing torch."""

from collections.abc import Callable
from itertools import groupby
from pathlib import Path

import torch
from torch import nn

from codance.distributed.devices import local_device
from codance.evaluate.frechet import Moments, frechet_distance
from codance.evaluate.networks import CLIP_FRAMES, NETWORKS, Network
from codance.evaluate.perceptual import Identity, Likeness, Lpips
from codance.evaluate.table import Row
from codance.evaluate.videos import Answer, Scores, Truth

Scorer = Callable[[Truth, list[Answer]], list[Scores]]

PERCEPTUAL: dict[str, Callable[[torch.device], Scorer]] = {
    "lpips": lambda device: Lpips(device, as_disco=False),
    "lpips_disco": lambda device: Lpips(device, as_disco=True),
    "identity": lambda device: Identity(device),
    "clip_i": lambda device: Likeness(device, "clip_i"),
    "dino": lambda device: Likeness(device, "dino"),
}


class LearnedMetrics:
    """Holds their networks, and fills in the rows."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.scorers: list[Scorer] = []
        self.distances: dict[str, _FrechetMetric] = {}

    def load(self, name: str, weights: Path | None) -> None:
        """Load the network of the metric `name`."""
        if name in PERCEPTUAL:
            self.scorers.append(PERCEPTUAL[name](local_device()))
        else:
            model = NETWORKS[name].load(weights, local_device())
            self.distances[name] = _FrechetMetric(NETWORKS[name], model, len(self.rows))

    def score(self, case: str, truth: Truth, answers: list[Answer]) -> None:
        """Score one case. `answers` has one for each row, in order."""
        for scorer in self.scorers:
            for row, scores in zip(self.rows, scorer(truth, answers), strict=True):
                row.add(case, scores)
        for distance in self.distances.values():
            distance.add(truth, answers)

    def finish(self) -> None:
        """Compute the Fréchet distances, which rest on all cases together."""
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
