"""One row of the benchmark's table: its scores on each case, and what they come to."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

from codance.evaluate.names import METRICS
from codance.evaluate.videos import Scores

STILL = "the reference, held still"


@dataclass(frozen=True)
class Row:
    name: str
    metrics: list[str]
    cases: dict[str, dict[str, Any]] = field(default_factory=dict)
    distances: dict[str, float] = field(default_factory=dict)
    samples: dict[str, int] = field(default_factory=dict)  # on each side of a distance
    missing: dict[str, str] = field(default_factory=dict)

    def add(self, case: str, scores: Scores) -> None:
        values = self.cases.setdefault(case, {})
        values |= {name: value for name, value in scores.case.items() if name in self.metrics}
        for name, by_label in scores.subjects.items():
            if by_label and name in self.metrics:
                values[name] = float(np.mean(list(by_label.values())))
                for label, value in by_label.items():
                    values.setdefault("subjects", {}).setdefault(label, {})[name] = value

    def values(self, metric: str) -> list[float]:
        """Of the cases that it applies to."""
        return [case[metric] for case in self.cases.values() if metric in case]

    def mean(self, metric: str) -> float | None:
        return float(np.mean(values)) if (values := self.values(metric)) else self.distances.get(metric)

    def margin(self, metric: str) -> float | None:
        """Half of the 95% confidence interval of the mean, by Student's t."""
        values = self.values(metric)
        return float(stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)) if len(values) > 1 else None

    def cell(self, metric: str) -> str:
        form, mean, margin = METRICS[metric].form, self.mean(metric), self.margin(metric)
        if mean is None:
            return "missing" if metric in self.missing else "does not apply"
        if metric in self.samples:
            return f"{mean:{form}} ({self.samples[metric]:,} samples)"
        few = f" ({count} of {len(self.cases)} cases)" if (count := len(self.values(metric))) < len(self.cases) else ""
        return f"{mean:{form}}" + ("" if margin is None else f" ± {margin:{form}}") + few

    def summary(self) -> dict[str, Any]:
        means = {name: mean for name in self.metrics if (mean := self.mean(name)) is not None}
        margins = {name: margin for name in means if (margin := self.margin(name)) is not None}
        return {
            "mean": means,
            "interval": {name: [means[name] - margin, means[name] + margin] for name, margin in margins.items()},
            "samples": {name: self.samples.get(name, len(self.values(name))) for name in means},
            "missing": self.missing,
        }


def reasons(rows: list[Row]) -> list[str]:
    """Why metrics are missing, each said once."""
    titles: dict[str, dict[str, None]] = {}
    for metric, reason in (each for row in rows for each in row.missing.items()):
        titles.setdefault(reason, {})[METRICS[metric].title] = None
    return [f"{', '.join(names)}: {reason}" for reason, names in titles.items()]


def table_lines(rows: list[Row]) -> list[str]:
    """In Markdown, with a column for each of `rows`."""
    cells = [["", *(row.name for row in rows)]]
    cells += [[METRICS[name].title, *(row.cell(name) for row in rows)] for name in rows[0].metrics]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells]
    return lines + [f"Missing {reason}" for reason in reasons(rows)]
