"""`train/train.py`, which also checks on every rank that each trainable tensor changed and no frozen one did."""

import sys

import torch

from codance.cli import main
from codance.train import loop

start_engine, train, watched = loop.start_engine, loop.train, {}


def watching(model, *rest):
    watched.update({name: (p, p.requires_grad, p.detach().clone()) for name, p in model.named_parameters()})
    return start_engine(model, *rest)


def checking(config, ranks):
    adapter = train(config, ranks)
    import deepspeed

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


loop.start_engine, loop.train = watching, checking
main(["train", *sys.argv[1:]])
