"""A run's data: cached, split into training and held-out clips, and loaded for this rank step by step."""

import logging
from collections.abc import Iterator
from functools import partial

import torch

from codance.distributed.ranks import Ranks
from codance.model.conditioning import Conditioner
from codance.train.config import TrainConfig
from codance.train.data.batches import Batch, BatchMaker
from codance.train.data.cache import CachedClip, build_cache
from codance.train.data.groups import compose_groups
from codance.train.data.regions import build_regions
from codance.train.data.sampler import (
    MixedSampler,
    RegionSampler,
    SampleSpec,
    fixed_specs,
    shard_micro_batches,
)
from codance.train.inputs import Inputs

logger = logging.getLogger(__name__)


class TrainData:
    """One rank's data loader. Making it fills the cache, so every rank must do so at the same point.

    Attributes:
        fingerprint: Of the clips' contents. A checkpoint stores it, so that a run never resumes on other data.
        groups: The clips that were composed.
        shown: The samples that validation videos are made from.
        held_out_specs: This rank's micro-batches for the held-out loss. Empty if no clip is held out.
        sampler: Draws each step's global batch.
        training: Makes batches with condition dropout and unbinding.
        evaluation: Makes batches with neither.
    """

    def __init__(self, config: TrainConfig, inputs: Inputs, ranks: Ranks) -> None:
        self.config, self.ranks = config, ranks
        backbone, dtype = inputs.backbone, getattr(torch, config.precision)
        cached = partial(build_cache, backbone=backbone, dtype=dtype, ranks=ranks, reference_pose=inputs.reference_pose)
        clips = cached(inputs.clips, negative_prompt=config.sampling.negative_prompt) if config.steps else []
        mixture, held_out_windows = inputs.mixture, set(inputs.mixture.held_out)
        animation = {clip: mixture.animation[clip.windows] for clip in clips if clip.windows in mixture.animation}
        text = {clip: mixture.text[clip.windows] for clip in clips if clip.windows in mixture.text}
        held_out = [clip for clip in clips if clip.windows in held_out_windows]
        self.fingerprint = inputs.data_fingerprint({clip.windows: clip.content for clip in clips})

        self.shown = fixed_specs(held_out or list(animation), config.samples)
        held_out_specs = fixed_specs(held_out, config.held_out_samples)
        self.held_out_specs = shard_micro_batches(held_out_specs, config.micro_batch_size, ranks)

        # Groups are composed after the split, so that no held-out clip appears in one.
        self.groups: list[CachedClip] = []
        if config.data.composed and animation:
            solos = {clip: weight * len(clip.windows.starts) for clip, weight in animation.items() if clip.dancers == 1}
            self.groups = cached(compose_groups(solos, config.data, config.seed, backbone.geometry, ranks))
            group_windows = sum(len(group.windows.starts) for group in self.groups)
            animation |= {group: config.data.composed * sum(solos.values()) / group_windows for group in self.groups}
        whole_frames = MixedSampler(animation, text, config.data.p_animation, config.seed)
        self.sampler: MixedSampler | RegionSampler = whole_frames
        if config.data.p_region and animation:
            needs = build_regions(list(animation), backbone.geometry, ranks)
            self.sampler = RegionSampler(
                whole_frames, needs, backbone.geometry, config.data.p_region, config.unbind.is_on
            )
            if ranks.is_first and not any(bucket.budget for bucket in self.sampler.buckets):
                logger.warning(
                    "Every step runs whole frames, as in each clip the camera moves or the dancers fill the frame"
                )

        self.training = BatchMaker(Conditioner(config.model, backbone.geometry, config.unbind).train(), config.dropout)
        self.evaluation = BatchMaker(Conditioner(config.model, backbone.geometry, config.unbind).eval(), config.dropout)

    def steps(self, after: int) -> Iterator[tuple[int, Iterator[Batch]]]:
        """Yield each step from `after + 1` to the last, with this rank's micro-batches for it."""
        return self.training.stream(self._micro_batches(after), self.config.data.workers)

    def is_on_regions(self, step: int) -> bool:
        """Whether `step` drops tokens."""
        return self.sampler.draw(step, batch_size=1)[0].token_budget is not None

    def any_batch(self) -> Batch:
        """Return a batch of one training sample, for a step whose result does not matter."""
        return self.training.make(self.sampler.draw(step=0, batch_size=1))

    def held_out(self) -> Iterator[Batch]:
        """Yield this rank's micro-batches for the held-out loss, which are the same every time."""
        return map(self.evaluation.make, self.held_out_specs)

    def _micro_batches(self, after: int) -> Iterator[tuple[int, list[SampleSpec]]]:
        for step in range(after + 1, self.config.steps + 1):
            global_batch = self.sampler.draw(step, self.config.batch_size)
            for specs in shard_micro_batches(global_batch, self.config.micro_batch_size, self.ranks):
                yield step, specs
