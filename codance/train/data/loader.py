"""A run's data: cached, split, and dealt to this rank step by step."""

from collections.abc import Iterator

import torch

from codance.core.fingerprint import fingerprint
from codance.distributed.ranks import Ranks
from codance.model.conditioning import Conditioner
from codance.train.config import TrainConfig
from codance.train.data.batches import Batch, BatchMaker
from codance.train.data.cache import build_cache
from codance.train.data.groups import compose_groups
from codance.train.data.sampler import MixedSampler, fixed_specs, shard_micro_batches, split_held_out
from codance.train.inputs import Inputs


class TrainData:
    def __init__(self, config: TrainConfig, inputs: Inputs, ranks: Ranks) -> None:
        self.config, self.ranks = config, ranks
        backbone, dtype = inputs.backbone, getattr(torch, config.precision)
        negative = config.sampling.negative_prompt
        clips = build_cache(inputs.clips, backbone, dtype, ranks, negative) if config.steps else []
        self.fingerprint = fingerprint([clip.content for clip in clips])
        animation, text = ([clip for clip in clips if clip.windows.task == task] for task in ("animation", "text"))
        animation, held_out = split_held_out(animation, config.data.held_out)
        self.shown = fixed_specs(held_out or animation, config.samples)
        if config.data.composed and animation:
            groups = compose_groups(animation, config.data, config.seed, backbone.geometry, ranks)
            animation += build_cache(groups, backbone, dtype, ranks)
        self.sampler = MixedSampler(animation, text, config.data.p_animation, config.seed)
        self.held_out_specs = shard_micro_batches(
            fixed_specs(held_out, config.held_out_samples), config.micro_batch_size, ranks
        )
        self.training, self.evaluation = (
            BatchMaker(Conditioner(config.model, backbone.geometry, config.unbind).train(mode), config.dropout)
            for mode in (True, False)
        )

    def steps(self, after: int) -> Iterator[tuple[int, Iterator[Batch]]]:
        config = self.config
        orders = (
            (step, specs)
            for step in range(after + 1, config.steps + 1)
            for specs in shard_micro_batches(
                self.sampler.draw(step, config.batch_size), config.micro_batch_size, self.ranks
            )
        )
        return self.training.stream(orders, config.data.workers)

    def any_batch(self) -> Batch:
        return self.training.make(self.sampler.draw(0, 1))

    def held_out(self) -> Iterator[Batch]:
        return map(self.evaluation.make, self.held_out_specs)
