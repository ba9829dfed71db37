"""`train/train.py`, which also checks on every rank that each trainable tensor changed and no frozen one did."""

import sys

import deepspeed
import torch

from codance.cli import main
from codance.train import loop

start_engine, train, initialize, watched = loop.start_engine, loop.train, deepspeed.initialize, {}


def sharding_everything(config, **rest):
    """ZeRO-3 keeps small tensors whole, and here all are small. These make it release and fetch them, as at 14B."""
    limits = ("param_persistence_threshold", "max_live_parameters", "max_reuse_distance", "prefetch_bucket_size")
    config["zero_optimization"] |= {f"stage3_{limit}": 0 for limit in limits}
    return initialize(config=config, **rest)


def watching(model, *rest):
    watched.update({name: (p, p.requires_grad, p.detach().clone()) for name, p in model.named_parameters()})
    return start_engine(model, *rest)


def checking(config, ranks):
    adapter = train(config, ranks)

    assert watched
    for name, (parameter, trainable, before) in watched.items():
        with deepspeed.zero.GatheredParameters([parameter]):
            assert parameter.dtype == before.dtype, name
            if trainable:
                # Weight decay alone would only scale it.
                scale = (parameter * before).sum() / before.square().sum().clamp(min=1e-30)
                assert (parameter - scale * before).abs().max() > 1e-6, name
            else:
                assert torch.equal(parameter, before), name
    return adapter


loop.start_engine, loop.train, deepspeed.initialize = watching, checking, sharding_everything
main(["train", *sys.argv[1:]])
