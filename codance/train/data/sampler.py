"""Which windows make up a step, and which rank takes which.

Every draw is a function of (seed, step, place in the global batch). So a run does not depend on the number of ranks
or the micro-batch size, and resuming needs nothing but the step.
"""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from codance.distributed.ranks import Ranks
from codance.train.data.buckets import WindowCost, make_buckets
from codance.train.data.cache import CachedClip
from codance.train.data.regions import TokenNeed
from codance.wan.backbone import Geometry


@dataclass(frozen=True)
class SampleSpec:
    """All that determines one training sample, before anything is loaded."""

    clip: CachedClip
    window: int  # an index into `clip.windows.starts`
    seed: int  # of its noise, condition dropout, choice of reference and unbinding
    weight: float  # in the step's mean loss; 0 for padding
    quantile: float  # from 0 to 1, in the distribution of noise levels
    token_budget: int | None = None  # how many tokens the DiT runs on; None for whole frames


class WindowPool:
    """The windows of several clips as one sequence, in which each takes up as much as its clip's weight."""

    def __init__(self, weights: Mapping[CachedClip, float]) -> None:
        self.weights, self.clips = weights, list(weights)
        self.ends = np.cumsum([weight * len(clip.windows.starts) for clip, weight in weights.items()])

    def at(self, fraction: float) -> tuple[CachedClip, int]:
        """Return the clip and window index that lie `fraction`, from 0 up to 1, of the way through the sequence."""
        position = fraction * self.ends[-1]
        index = int(np.searchsorted(self.ends[:-1], position, side="right"))
        clip, start = self.clips[index], self.ends[index - 1] if index else 0
        return clip, min(int((position - start) / self.weights[clip]), len(clip.windows.starts) - 1)


class MixedSampler:
    """Draws windows with replacement: from `animation` with probability `p_animation`, and otherwise from `text`.

    Within each, a window is drawn in proportion to its clip's weight.
    """

    def __init__(
        self, animation: Mapping[CachedClip, float], text: Mapping[CachedClip, float], p_animation: float, seed: int
    ) -> None:
        self.animation, self.text = WindowPool(animation), WindowPool(text)
        self.p_animation = p_animation if text else 1
        self.seed = seed

    def draw(self, step: int, batch_size: int) -> list[SampleSpec]:
        """Return the global batch of `step`, which is the same on every rank. Stored runs rely on the draws' order."""
        specs = []
        for place in range(batch_size):
            rng = np.random.default_rng([self.seed, step, place])
            pool = self.animation if rng.random() < self.p_animation else self.text
            clip, window = pool.at(rng.random())
            seed = int(rng.integers(2**63))
            specs.append(SampleSpec(clip, window, seed, weight=1 / batch_size, quantile=rng.random()))
        return specs


class RegionSampler:
    """With probability `p_region`, a step draws all of its windows from one bucket, and runs that bucket's tokens."""

    def __init__(
        self,
        whole_frames: MixedSampler,
        needs: Mapping[CachedClip, list[TokenNeed]],
        geometry: Geometry,
        p_region: float,
        unbinds: bool,
    ) -> None:
        animation, text = whole_frames.animation, whole_frames.text
        self.whole_frames, self.p_region = whole_frames, p_region
        self.windows, costs = [], []
        for pool, probability in ((animation, whole_frames.p_animation), (text, 1 - whole_frames.p_animation)):
            for clip, weight in pool.weights.items():
                total = geometry.tokens(clip.windows.frames, *clip.windows.size)
                for window in range(len(clip.windows.starts)):
                    self.windows.append((clip, window))
                    need = needs[clip][window] if clip in needs else None
                    costs.append(WindowCost(probability * weight / pool.ends[-1], total, need))
        self.buckets = make_buckets(costs, unbinds)

    def draw(self, step: int, batch_size: int) -> list[SampleSpec]:
        """Return the global batch of `step`, which is the same on every rank."""
        specs = self.whole_frames.draw(step, batch_size)
        rng = np.random.default_rng([self.whole_frames.seed, step, zlib.crc32(b"bucket")])
        if rng.random() >= self.p_region:
            return specs
        bucket = self.buckets[rng.choice(len(self.buckets), p=[bucket.probability for bucket in self.buckets])]
        chosen = [self.windows[bucket.at(fraction)] for fraction in rng.random(batch_size)]
        return [
            replace(spec, clip=clip, window=window, token_budget=bucket.budget)
            for spec, (clip, window) in zip(specs, chosen, strict=True)
        ]


def fixed_specs(clips: Sequence[CachedClip], count: int) -> list[SampleSpec]:
    """Return `count` samples for validation, the same in every run, spread evenly over windows and noise levels."""
    if not clips:
        return []
    pool = WindowPool(dict.fromkeys(clips, 1))
    fractions = (np.arange(count) + 0.5) / count
    quantiles = np.random.default_rng(0).permutation(fractions)
    specs = []
    for place in range(count):
        clip, window = pool.at(fractions[place])
        specs.append(SampleSpec(clip, window, seed=place, weight=1 / count, quantile=quantiles[place]))
    return specs


def shard_micro_batches(specs: Sequence[SampleSpec], micro_batch_size: int, ranks: Ranks) -> Sequence[list[SampleSpec]]:
    """Split a global batch into micro-batches, each from one size bucket, and return this rank's.

    Every rank gets the same number of them, since under ZeRO each forward and backward pass is a collective.
    """
    buckets = defaultdict(list)
    for spec in specs:
        buckets[spec.clip.windows.frames, spec.clip.windows.size].append(spec)
    batches = [
        bucket[start : start + micro_batch_size]
        for bucket in buckets.values()
        for start in range(0, len(bucket), micro_batch_size)
    ]

    while len(batches) % ranks.world_size:
        largest = batches.pop(int(np.argmax([len(batch) for batch in batches])))
        if len(largest) > 1:
            half = len(largest) // 2
            batches += [largest[:half], largest[half:]]
        else:
            padding = replace(largest[0], weight=0)
            batches += [largest, [padding]]

    # Neighbours in the list run at the same time on different ranks, so sorting by size keeps ranks from waiting.
    batches.sort(key=lambda batch: -len(batch) * batch[0].clip.windows.frames)
    return ranks.shard(batches)
