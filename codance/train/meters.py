"""The losses and the speed of one step, collected over all ranks for its row of the log."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from codance.core.errors import CodanceError
from codance.distributed.devices import peak_memory
from codance.distributed.ranks import Ranks
from codance.train.data.batches import Batch

NOT_FINITE_ADVICE = "suspect the data or optimizer.lr; any checkpoints are intact, and can be another run's init"


class SampleLoss(NamedTuple):
    """The loss of one sample."""

    clip: str
    task: str
    is_filler: bool  # it was run only to keep a rank in step with the others
    total: float
    terms: dict[str, float]


@dataclass(frozen=True)
class StepLosses:
    """The losses of all ranks' samples in one step."""

    samples: list[SampleLoss]

    def __len__(self) -> int:
        return len(self.samples)

    def means(self) -> dict[str, float]:
        """`loss`, then `TASK_loss` for each task in the step, and `loss/TERM` if the objective has several terms."""
        means = {"loss": _mean([sample.total for sample in self.samples])}
        for task in sorted({sample.task for sample in self.samples}):
            means[f"{task}_loss"] = _mean([sample.total for sample in self.samples if sample.task == task])
        names = sorted({name for sample in self.samples for name in sample.terms})
        if len(names) > 1:
            for name in names:
                means[f"loss/{name}"] = _mean([sample.terms.get(name, 0) for sample in self.samples])
        return means


class LossMeter:
    """Keeps each micro-batch's losses on the device until the step ends, so that the host does not wait for a GPU."""

    def __init__(self) -> None:
        self._batches: list[tuple[list[str], list[str], list[str], Tensor]] = []

    def add(self, batch: Batch, total: Tensor, terms: dict[str, Tensor]) -> None:
        """Record a micro-batch. `total` and each term are [B]."""
        columns = torch.stack([batch.weights, total, *terms.values()], dim=1).detach()
        self._batches.append((batch.clips, list(batch.tasks), list(terms), columns))

    def gather(self, ranks: Ranks, step: int) -> StepLosses:
        """Every rank's samples, on every rank. If a loss is not finite, all ranks raise the same error."""
        mine = []
        for clips, tasks, names, columns in self._batches:
            for clip, task, (weight, total, *values) in zip(clips, tasks, columns.tolist(), strict=True):
                mine.append(SampleLoss(clip, task, weight == 0, total, dict(zip(names, values, strict=True))))
        samples = ranks.gather(mine)
        if broken := sorted({sample.clip for sample in samples if not math.isfinite(sample.total)}):
            raise CodanceError(f"step {step}: the loss is not finite on {', '.join(broken)}; {NOT_FINITE_ADVICE}")
        return StepLosses([sample for sample in samples if not sample.is_filler])


class SpeedMeter:
    """Times a step from when it is made, and the part of that which is spent waiting for data."""

    def __init__(self) -> None:
        self._start, self._waited = time.perf_counter(), 0.0

    def timing(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield `batches`, and add up how long each takes to come."""
        asked = time.perf_counter()
        for batch in batches:
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def report(self, samples: int, ranks: Ranks) -> dict[str, float]:
        """The log's columns for a step of so many samples. Memory and waiting are the worst rank's."""
        seconds = time.perf_counter() - self._start
        return {
            "peak_memory_gb": round(ranks.max(peak_memory()) / 1e9, 3),
            "samples_per_second": float(f"{samples / seconds:.4g}"),
            "data_wait": ranks.max(round(1e4 * self._waited / seconds)) / 1e4,
        }


def _mean(values: list[float]) -> float:
    return math.fsum(values) / len(values)
