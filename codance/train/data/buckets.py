"""Steps that train on regions. The slowest rank sets a step's time, so all of a step's samples run as many tokens.

Windows are sorted by the tokens that they need, and divided into a few buckets. A step draws one bucket, and then its
samples from that, so that in the long run each window is drawn exactly as often as without buckets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from codance.model.tokens import token_budget
from codance.train.data.regions import TokenNeed

MAX_BUCKETS = 8
MIN_WINDOWS_IN_BUCKET = 16  # so that a step on a small dataset is not one window several times over


class WindowCost(NamedTuple):
    """What a training window takes, and how likely a sample is to be of it."""

    probability: float
    total: int  # all of its tokens
    need: TokenNeed | None  # None for a text clip

    @property
    def is_whole(self) -> bool:
        """Whether it always runs all of its tokens."""
        return self.need is None or self.need.region == self.total


@dataclass(frozen=True)
class Bucket:
    """Windows that train with the same number of tokens."""

    windows: np.ndarray  # their indices
    cumulative: np.ndarray  # of their probabilities
    budget: int | None  # None runs whole frames

    @property
    def probability(self) -> float:
        """That a step on regions draws this bucket."""
        return float(self.cumulative[-1])

    def at(self, fraction: float) -> int:
        """The index of the window that lies `fraction`, from 0 up to 1, of the way through the bucket."""
        return int(self.windows[np.searchsorted(self.cumulative[:-1], fraction * self.probability, side="right")])


def make_buckets(costs: Sequence[WindowCost], unbinds: bool) -> list[Bucket]:
    """Divide windows into buckets. If training `unbinds`, each budget has room for a skeleton outside the region."""

    def bucket(windows: Sequence[int] | np.ndarray, budget: int | None) -> Bucket:
        return Bucket(np.array(windows), np.cumsum([costs[index].probability for index in windows]), budget)

    tokens = {
        index: min(cost.total, cost.need.region + (cost.need.skeleton if unbinds else 0))
        for index, cost in enumerate(costs)
        if cost.need and not cost.is_whole
    }
    whole = [index for index, cost in enumerate(costs) if cost.is_whole]
    buckets = [bucket(whole, None)] if whole else []
    if tokens:
        largest = max(cost.total for cost in costs)
        count = int(np.clip(len(tokens) // MIN_WINDOWS_IN_BUCKET, 1, MAX_BUCKETS))
        for windows in np.array_split(sorted(tokens, key=lambda index: tokens[index]), count):
            budget = token_budget(tokens[windows[-1]], largest)
            saves_tokens = any(budget < costs[index].total for index in windows)
            buckets.append(bucket(windows, budget if saves_tokens else None))
    return buckets
