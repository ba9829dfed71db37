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
    """All that determines one training sample, before anything is loaded."""

    clip: CachedClip
    window: int  # an index into `clip.windows.starts`
    seed: int  # of its noise, condition dropout, choice of reference and unbinding
    weight: float  # in the step's mean loss; 0 for padding
    quantile: float  # from 0 to 1, in the distribution of noise levels


class WindowPool:
    """The windows of several clips as one sequence, so that each window is drawn as often as any other."""

    def __init__(self, clips: Sequence[CachedClip]) -> None:
        self.clips = clips
        self.ends = np.cumsum([len(clip.windows.starts) for clip in clips])

    def at(self, fraction: float) -> tuple[CachedClip, int]:
        """Return the clip and window index that lie `fraction`, from 0 up to 1, of the way through the sequence."""
        position = int(fraction * self.ends[-1])
        index = int(np.searchsorted(self.ends, position, side="right"))
        clip = self.clips[index]
        first_position = self.ends[index] - len(clip.windows.starts)
        return clip, int(position - first_position)


class MixedSampler:
    """Draws windows with replacement: from `animation` with probability `p_animation`, and otherwise from `text`."""

    def __init__(
        self, animation: Sequence[CachedClip], text: Sequence[CachedClip], p_animation: float, seed: int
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


def split_held_out(clips: Sequence[CachedClip], fraction: float) -> tuple[list[CachedClip], list[CachedClip]]:
    """Split clips into (training, held out), always leaving some to train on.

    The split goes by the footage's fingerprint and not by a seed. So runs can be compared, and copies of a clip stay
    on one side.
    """
    footage = sorted({clip.windows.footage for clip in clips})
    count = min(math.ceil(fraction * len(footage)), len(footage) - 1)
    held_out_footage = set(footage[:count])
    training = [clip for clip in clips if clip.windows.footage not in held_out_footage]
    held_out = [clip for clip in clips if clip.windows.footage in held_out_footage]
    return training, held_out


def fixed_specs(clips: Sequence[CachedClip], count: int) -> list[SampleSpec]:
    """Return `count` samples for validation, the same in every run, spread evenly over windows and noise levels."""
    if not clips:
        return []
    pool = WindowPool(clips)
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
