"""The benchmark's table: each system's scores on each case, and their means."""

from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy.special import stdtrit

from codance.evaluate.names import METRICS
from codance.evaluate.videos import Scores

STILL = "the reference, held still"


@dataclass(frozen=True)
class Difference:
    """One system's scores minus another's on the same cases. Pairing takes out how hard each case is."""

    metric: str
    mean: float
    margin: float | None  # half of the 95% confidence interval; None for one case
    cases: int

    @property
    def verdict(self) -> str:
        """`better` or `worse` if the interval lies on one side of 0."""
        if self.margin is None:
            return "only one case"
        if abs(self.mean) <= self.margin:
            return "no clear difference"
        return "better" if (self.mean > 0) == METRICS[self.metric].is_higher_better else "worse"

    def __str__(self) -> str:
        number_format = METRICS[self.metric].form
        margin = "" if self.margin is None else f" ± {self.margin:{number_format}}"
        return f"{self.mean:+{number_format}}{margin} ({self.verdict})"

    def summary(self) -> dict[str, Any]:
        """Return its part of `metrics.json`."""
        interval = None if self.margin is None else [self.mean - self.margin, self.mean + self.margin]
        return {"mean": self.mean, "interval": interval, "cases": self.cases}


@dataclass(frozen=True)
class Row:
    """One system's scores. The judge fills in its dictionaries, a case at a time."""

    name: str
    metrics: list[str]
    cases: dict[str, dict[str, Any]] = field(default_factory=dict)  # by case, and then by metric
    distances: dict[str, float] = field(default_factory=dict)  # the Fréchet distances, which are over all cases
    samples: dict[str, int] = field(default_factory=dict)  # on each side of a Fréchet distance
    missing: dict[str, str] = field(default_factory=dict)  # the reason, by metric
    unscored_frames: dict[str, list[int]] = field(default_factory=dict)  # black, or the reference; by case, from 0

    def begin(self, case: str, is_scored: np.ndarray) -> None:
        """Start a case, given which of its frames are scored, as bool [T]."""
        self.cases[case] = {}
        if not is_scored.all():
            self.unscored_frames[case] = np.flatnonzero(~is_scored).tolist()

    def add(self, case: str, scores: Scores) -> None:
        """Record those of `scores` that were asked for. A case's value of a subject metric is its subjects' mean."""
        values = self.cases.setdefault(case, {})
        values |= {name: value for name, value in scores.case.items() if name in self.metrics}
        for name, by_subject in scores.subjects.items():
            if by_subject and name in self.metrics:
                values[name] = fmean(by_subject.values())
                for subject, value in by_subject.items():
                    values.setdefault("subjects", {}).setdefault(subject, {})[name] = value

    def values(self, metric: str) -> list[float]:
        """Return a metric's value for each case that it applies to."""
        return [case[metric] for case in self.cases.values() if metric in case]

    def mean(self, metric: str) -> float | None:
        """Return the table's value: the mean over cases, or a Fréchet distance. None if there is neither."""
        values = self.values(metric)
        return fmean(values) if values else self.distances.get(metric)

    def margin(self, metric: str) -> float | None:
        """Return half of the mean's 95% confidence interval, by Student's t. None with fewer than two cases."""
        return _margin(self.values(metric))

    def difference(self, baseline: "Row", metric: str) -> Difference | None:
        """Return this row's scores minus the baseline's, paired by case. None if no case has the metric in both."""
        pairs = ((own.get(metric), baseline.cases[case].get(metric)) for case, own in self.cases.items())
        differences = [own - other for own, other in pairs if own is not None and other is not None]
        return Difference(metric, fmean(differences), _margin(differences), len(differences)) if differences else None

    def cell(self, metric: str) -> str:
        """Return a metric's text in the table, such as `0.512 ± 0.020 (18 of 20 cases)`."""
        mean, margin = self.mean(metric), self.margin(metric)
        if mean is None:
            return "missing" if metric in self.missing else "does not apply"
        number_format = METRICS[metric].form
        text = format(mean, number_format)
        if metric in self.samples:
            return f"{text} ({self.samples[metric]:,} samples)"
        if margin is not None:
            text += f" ± {format(margin, number_format)}"
        count = len(self.values(metric))
        if count < len(self.cases):
            text += f" ({count} of {len(self.cases)} cases)"
        return text

    def summary(self) -> dict[str, Any]:
        """Return the row's part of `metrics.json`, without the scores of single cases."""
        means, intervals, samples = {}, {}, {}
        for name in self.metrics:
            mean, margin = self.mean(name), self.margin(name)
            if mean is None:
                continue
            means[name] = mean
            samples[name] = self.samples.get(name, len(self.values(name)))
            if margin is not None:
                intervals[name] = [mean - margin, mean + margin]
        return {
            "mean": means,
            "interval": intervals,
            "samples": samples,
            "missing": self.missing,
            "unscored_frames": self.unscored_frames,
        }


def paired_cells(rows: list[Row]) -> dict[str, list[str]]:
    """For each metric that cases have, the text of each later system's difference from the first.

    The last row, which holds the reference still, is no system.
    """
    differences = {name: [row.difference(rows[0], name) for row in rows[1:-1]] for name in rows[0].metrics}
    return {name: [str(each or "") for each in row] for name, row in differences.items() if any(row)}


def _margin(values: list[float]) -> float | None:
    if len(values) < 2:
        return None
    return float(stdev(values) / len(values) ** 0.5 * stdtrit(len(values) - 1, 0.975))


def missing_reasons(rows: list[Row]) -> list[str]:
    """Return why metrics are missing: one line for each reason, with the metrics that it applies to."""
    titles_by_reason: dict[str, list[str]] = {}
    for row in rows:
        for metric, reason in row.missing.items():
            titles = titles_by_reason.setdefault(reason, [])
            if METRICS[metric].title not in titles:
                titles.append(METRICS[metric].title)
    return [f"{', '.join(titles)}: {reason}" for reason, titles in titles_by_reason.items()]


def unscored_note(rows: list[Row]) -> str | None:
    """Return a sentence on the frames that were left out, if any were. They are the same for every row."""
    count = sum(len(frames) for frames in rows[0].unscored_frames.values())
    if not count:
        return None
    frames = "1 true frame is a copy" if count == 1 else f"{count:,} true frames are copies"
    return f"{frames} of the reference, and left out of every score."


def table_lines(rows: list[Row]) -> list[str]:
    """Return the table in Markdown, with a column for each of `rows`, and then what it leaves out."""
    header = ["", *(row.name for row in rows)]
    body = [[METRICS[name].title, *(row.cell(name) for row in rows)] for name in rows[0].metrics]
    lines = _markdown(header, body)
    if paired := paired_cells(rows):
        header = ["paired by case", *(f"{row.name} minus {rows[0].name}" for row in rows[1:-1])]
        lines += ["", *_markdown(header, [[METRICS[name].title, *cells] for name, cells in paired.items()])]
    note = unscored_note(rows)
    if note:
        lines.append(note)
    return lines + [f"Missing {reason}" for reason in missing_reasons(rows)]


def _markdown(header: list[str], body: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    rule = ["-" * width for width in widths]
    return [f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in (header, rule, *body)]
