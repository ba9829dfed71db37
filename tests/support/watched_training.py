"""`train/train.py`, which also checks on every rank that each trainable tensor changed and no frozen one did.

Under ZeRO-3, each frozen weight must be down to its shard before the next is read.
"""

import os
import sys

import deepspeed
import torch

from codance.cli import main
from codance.model.network import CoDanceModel
from codance.train import trainer

load, train, train_step, initialize, watched = (
    CoDanceModel.load,
    trainer.Trainer.train,
    trainer.train_step,
    deepspeed.initialize,
    {},
)


def sharding_everything(config, **rest):
    """ZeRO-3 keeps small tensors whole, and here all are small. These make it release and fetch them, as at 14B."""
    limits = ("param_persistence_threshold", "max_live_parameters", "max_reuse_distance", "prefetch_bucket_size")
    config["zero_optimization"] |= {f"stage3_{limit}": 0 for limit in limits}
    return initialize(config=config, **rest)


def watching(backbone, config, dtype, place, fp8):
    def placing(weight):
        frozen[weight] = weight.detach().clone()
        place(weight)
        if "zero_stage=3" in sys.argv:
            share = -(-frozen[weight].numel() // int(os.environ["WORLD_SIZE"]))
            assert (weight.untyped_storage().nbytes(), weight.ds_tensor.numel()) == (0, share)

    frozen = {}
    model = load(backbone, config, dtype, placing, fp8)
    watched.update(
        {name: (p, p.requires_grad, frozen.get(p, p).detach().clone()) for name, p in model.named_parameters()}
    )
    return model


def telling(engine, objective, batches, *rest):
    batches = list(batches)
    if all(task == "text" for batch in batches for task in batch.tasks):
        print("this rank had only text")
    return train_step(engine, objective, batches, *rest)


def checking(running):
    adapter = train(running)

    assert watched
    for name, (parameter, trainable, before) in watched.items():
        with deepspeed.zero.GatheredParameters([parameter]):
            before = before.to(parameter.device)
            assert parameter.dtype == before.dtype, name
            if trainable:
                # Weight decay alone would only scale it.
                scale = (parameter * before).sum() / before.square().sum().clamp(min=1e-30)
                assert (parameter - scale * before).abs().max() > 1e-6, name
            else:
                assert torch.equal(parameter, before), name
    return adapter


CoDanceModel.load, trainer.Trainer.train, trainer.train_step, deepspeed.initialize = (
    watching,
    checking,
    telling,
    sharding_everything,
)
main(["train", *sys.argv[1:]])
