"""Which windows make up a step, and which rank takes which.

Every draw is a function of (seed, step, place in the global batch). So a run does not depend on the number of ranks
or the micro-batch size, and resuming needs nothing but the step.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from codance.distributed.ranks import Ranks
from codance.train.data.cache import CachedClip


@dataclass(frozen=True)
class SampleSpec:
    clip: CachedClip
    window: int
    seed: int  # of all else that is random about the sample
    weight: float  # in the step's mean loss
    quantile: float  # of its noise level


class Windows:
    """Every window of some clips, each as likely as any other."""

    def __init__(self, clips: Sequence[CachedClip]) -> None:
        self.clips = clips
        self.ends = np.cumsum([len(clip.windows.starts) for clip in clips])

    def at(self, share: float) -> tuple[CachedClip, int]:
        """The window that lies this share of the way through them."""
        number = int(share * self.ends[-1])
        index = int(np.searchsorted(self.ends, number, side="right"))
        return self.clips[index], int(number - self.ends[index] + len(self.clips[index].windows.starts))


class MixedSampler:
    def __init__(
        self, animation: Sequence[CachedClip], text: Sequence[CachedClip], p_animation: float, seed: int
    ) -> None:
        self.animation, self.text = Windows(animation), Windows(text)
        self.p_animation, self.seed = p_animation if text else 1, seed

    def draw(self, step: int, batch_size: int) -> list[SampleSpec]:
        specs = []
        for place in range(batch_size):
            rng = np.random.default_rng([self.seed, step, place])
            windows = self.animation if rng.random() < self.p_animation else self.text
            specs.append(SampleSpec(*windows.at(rng.random()), int(rng.integers(2**63)), 1 / batch_size, rng.random()))
        return specs


def split_held_out(clips: Sequence[CachedClip], share: float) -> tuple[list[CachedClip], list[CachedClip]]:
    """(training, held out), by footage and not by seed: runs can be compared, and copies of a clip stay together."""
    footage = sorted({clip.windows.footage for clip in clips})
    held = set(footage[: min(math.ceil(share * len(footage)), len(footage) - 1)])
    return [clip for clip in clips if clip.windows.footage not in held], [c for c in clips if c.windows.footage in held]


def fixed_specs(clips: Sequence[CachedClip], count: int) -> list[SampleSpec]:
    """The same windows, noise and evenly spread timesteps every time."""
    if not clips:
        return []
    windows, shares = Windows(clips), (np.arange(count) + 0.5) / count
    quantiles = np.random.default_rng(0).permutation(shares)
    return [SampleSpec(*windows.at(shares[place]), place, 1 / count, quantiles[place]) for place in range(count)]


def shard_micro_batches(specs: Sequence[SampleSpec], micro_batch_size: int, ranks: Ranks) -> Sequence[list[SampleSpec]]:
    """This rank's micro-batches, each of one size bucket. Every rank gets as many, since ZeRO's passes are joint."""
    buckets = defaultdict(list)
    for spec in specs:
        buckets[spec.clip.windows.frames, spec.clip.windows.size].append(spec)
    size = micro_batch_size
    batches = [bucket[start : start + size] for bucket in buckets.values() for start in range(0, len(bucket), size)]
    while len(batches) % ranks.world_size:
        largest = batches.pop(int(np.argmax([len(batch) for batch in batches])))
        half = len(largest) // 2
        batches += [largest[:half], largest[half:]] if half else [largest, [replace(largest[0], weight=0)]]
    # Neighbours run at the same time, so like sizes keep the ranks from waiting.
    return ranks.shard(sorted(batches, key=lambda batch: -len(batch) * batch[0].clip.windows.frames))
