"""On a GPU: a training pass from the host's batch to the gradients, with every wait for the device made an error."""

import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))

from contenders import Task
from wide import write_wide_backbone

from codance.model.network import CoDanceModel
from codance.train.config import TrainConfig
from codance.wan.backbone import Backbone
from codance.wan.speed.optimize import Optimizations, optimize

GPU = torch.device("cuda")


def run(model, task, timestep):
    batch = task.batch.to(GPU)
    output = model(batch.noise, timestep, batch.conditioning)
    gradients = torch.autograd.grad((output - batch.latents).square().mean(), list(model.trainable().values()))
    return output, torch.cat([gradient.flatten() for gradient in gradients])


with tempfile.TemporaryDirectory() as scratch:
    folder = write_wide_backbone(
        Path(scratch, "wan"), torch.device("meta"), num_attention_heads=2, attention_head_dim=128, num_layers=2
    )
    config = TrainConfig.from_arguments(
        [
            "precision=bfloat16",
            "data.frames=81",
            "data.height=480",
            "data.width=832",
            "model.encoder_channels=16",
            "model.full_size_layers=2",
        ]
    )
    task, timestep = Task.draw(Backbone(folder), config, GPU), torch.tensor([700.0], device=GPU)
    model = CoDanceModel(task.transformer(shared=True), task.backbone, config.model).to(GPU)
    for weight in model.trainable().values():
        weight.data += torch.randn_like(weight) / 50
    with (
        mock.patch("codance.wan.speed.attention.MAX_FILLED_FRACTION", 0),
        mock.patch("codance.wan.speed.convolutions.PackedConv3d.forward", torch.nn.Conv3d.forward),
    ):
        plain = run(model, task, timestep)
    optimize(model.transformer, Optimizations(compile=True, checkpointing=True, kept_attention_bytes=1e9))
    run(model, task, timestep)
    torch.cuda.set_sync_debug_mode("error")
    tuned = run(model, task, timestep)
    torch.cuda.set_sync_debug_mode("default")
    errors = [((ours - theirs).norm() / theirs.norm()).item() for ours, theirs in zip(tuned, plain, strict=True)]
    assert max(errors) < 0.03, errors
