from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codance.data.dataset import Clip
from codance.distributed.ranks import Ranks
from codance.media.canvas import Size
from codance.train.data.cache import CachedClip
from codance.train.data.sampler import MixedSampler, shard_micro_batches
from codance.train.data.windows import ClipWindows


def clip(name, references=1, size=(32, 48), windows=1):
    return CachedClip(
        ClipWindows(Clip(Path(name)), name, references, Size(*size), 5, tuple(range(windows))), name, 1, Path(), {}
    )


ANIMATION = {clip("wide", windows=3): 1, clip("tall", size=(48, 32)): 1, clip("square", size=(32, 32), windows=2): 1}
TEXT = {clip("text", references=0): 1}


@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize("p_animation", [0.1, 0.5, 0.8, 1.0])
def test_the_fraction_of_animation_follows_p_animation(p_animation, batch_size):
    sampler, count = MixedSampler(ANIMATION, TEXT, p_animation, seed=0), 4000
    specs = [spec for step in range(count // batch_size) for spec in sampler.draw(step, batch_size)]
    three_sigma = 3 * (p_animation * (1 - p_animation) / count) ** 0.5
    assert np.mean([spec.clip in ANIMATION for spec in specs]) == pytest.approx(p_animation, abs=three_sigma)


def test_every_window_is_as_likely_as_any_other():
    drawn = Counter((spec.clip.content, spec.window) for spec in MixedSampler(ANIMATION, {}, 0.5, 0).draw(1, 6000))
    assert drawn.keys() == {("wide", 0), ("wide", 1), ("wide", 2), ("tall", 0), ("square", 0), ("square", 1)}
    assert list(drawn.values()) == pytest.approx([1000] * 6, abs=90)


@given(st.integers(0, 1000), st.integers(1, 8), st.integers(1, 4), st.integers(1, 5))
def test_ranks_get_equally_many_micro_batches_and_each_sample_counts_once(step, ranks, per_rank, micro_batch_size):
    specs = MixedSampler(ANIMATION, TEXT, 0.7, 0).draw(step, ranks * per_rank)
    by_rank = [shard_micro_batches(specs, micro_batch_size, Ranks(rank, ranks)) for rank in range(ranks)]
    batches = [batch for own in by_rank for batch in own]
    assert len({len(own) for own in by_rank}) == 1
    assert Counter(spec for batch in batches for spec in batch if spec.weight) == Counter(specs)
    assert all(len(batch) <= micro_batch_size and len({p.clip.windows.size for p in batch}) == 1 for batch in batches)


def test_windows_are_drawn_in_proportion_to_their_weights():
    sampler = MixedSampler({clip("long", windows=4): 0.25, clip("short"): 2}, {}, 1, 0)
    drawn = Counter((spec.clip.content, spec.window) for spec in sampler.draw(1, 6000))
    assert [drawn["short", 0], *(drawn["long", n] for n in range(4))] == pytest.approx([4000, *[500] * 4], abs=100)
