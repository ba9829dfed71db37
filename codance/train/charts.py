"""The geometry of a line chart, which the report's template draws as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

MAX_POINTS = 300  # on a line; a longer curve is averaged over runs of steps
LEFT, RIGHT, TOP, BOTTOM = 48, 380, 10, 200  # the plot's edges, in a picture of 400 x 230


@dataclass(frozen=True)
class Chart:
    """Several runs' curves of one quantity."""

    title: str
    lines: list[np.ndarray]  # for each run, [N, 2]: (x, y) in the picture, where N may be 0
    x_ticks: dict[str, float]  # each label's place
    y_ticks: dict[str, float]

    @classmethod
    def of(cls, title: str, curves: Sequence[np.ndarray]) -> Self:
        """From each run's (step, value) pairs, [N, 2]. Some run must have one."""
        curves = list(map(_averaged, curves))
        steps, values = np.concatenate(curves).T
        x_ticks, y_ticks = _ticks(0, max(4, steps.max())), _ticks(values.min(), values.max())

        def x(step: np.ndarray) -> np.ndarray:
            return np.interp(step, x_ticks[[0, -1]], (LEFT, RIGHT)).round(1)

        def y(value: np.ndarray) -> np.ndarray:
            return np.interp(value, y_ticks[[0, -1]], (BOTTOM, TOP)).round(1)

        return cls(
            title,
            [np.stack([x(curve[:, 0]), y(curve[:, 1])], axis=1) for curve in curves],
            dict(zip((f"{tick:,.0f}" for tick in x_ticks), x(x_ticks), strict=True)),
            dict(zip((f"{tick:.5g}" for tick in y_ticks), y(y_ticks), strict=True)),
        )


def _averaged(curve: np.ndarray) -> np.ndarray:
    curve = curve[np.isfinite(curve[:, 1])]
    if len(curve) <= MAX_POINTS:
        return curve
    return np.array([part.mean(axis=0) for part in np.array_split(curve, MAX_POINTS)])


def _ticks(low: float, high: float) -> np.ndarray:
    """Two to seven round numbers, evenly spaced, from at most `low` to at least `high`."""
    least = (high - low or abs(high) or 1) / 5
    power = 10.0 ** math.floor(math.log10(least))
    spacing = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
    first = math.floor(low / spacing)
    return spacing * np.arange(first, max(first + 1, math.ceil(high / spacing)) + 1)
