"""A trial of training steps at a config's full size, on a made-up batch, so that it needs no dataset."""

import math
import time
from dataclasses import replace

import numpy as np
import torch

from codance.check.findings import NotChecked
from codance.core.errors import CodanceError
from codance.core.memory import describe_size
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS, draw_scene
from codance.distributed.devices import local_device, peak_memory, training_dtype
from codance.distributed.ranks import Ranks
from codance.infer.memory import free_gigabytes
from codance.media.canvas import Size, choose_canvas
from codance.model.adapter import Adapter
from codance.model.conditioning import Conditioner, Conditioning, Controls
from codance.model.network import CoDanceModel
from codance.train.config import TrainConfig
from codance.train.cost import PROMPT_TOKENS, estimate_cost
from codance.train.data.batches import Batch
from codance.train.engines import start_engine, training_optimizations
from codance.train.inputs import WIDTH_THAT_NEEDS_A_PRESET
from codance.train.memory import check_host_can_train, device_memory
from codance.train.objective import FlowMatching
from codance.train.step import train_step
from codance.wan.backbone import CLIP_TOKENS, Backbone
from codance.wan.vace import whole_frame_control
from codance.wan.vae import Reference

WARM_UP_STEPS = 1  # which compile, and make the optimiser's state


def check_training(config: TrainConfig, backbone: Backbone, start: Adapter | None, ranks: Ranks) -> str:
    """Take steps of one micro-batch on each rank. Their memory is set against the plan, and their time against the run.

    Every rank must call it.
    """
    if local_device().type == "cpu" and backbone.width >= WIDTH_THAT_NEEDS_A_PRESET:
        raise NotChecked("no GPU was found, and a step of a real Wan would take hours")
    check_host_can_train(backbone, config, ranks)
    window = Size(config.data.height, config.data.width)
    size = choose_canvas(window, window.area, backbone.geometry.size_multiple)
    per_rank = math.ceil(config.batch_size / ranks.world_size)
    samples, objective = min(config.micro_batch_size, per_rank), FlowMatching(config.loss)
    planned = _planned_bytes(config, backbone, size, samples, ranks)
    if planned > (free := min(ranks.gather([free_gigabytes()])) * 1e9):
        raise NotChecked(f"it is planned at {describe_size(planned)}, and a GPU has only {describe_size(free)} free")

    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    engine = start_engine(backbone, start.weights if start else None, config, ranks)
    batch = _made_up_batch(config, backbone, size, samples)
    batch = replace(batch, weights=batch.weights / ranks.world_size)
    for step in range(1, WARM_UP_STEPS + 2):
        began = time.perf_counter()
        row = train_step(engine, objective, [batch], 0, ranks, step)
        seconds = time.perf_counter() - began
    if not row["grad_norm"] > 0:
        raise CodanceError("no gradient reaches the adapter")

    step_seconds = seconds * per_rank / samples
    shape = f"{config.data.frames} x {size.height} x {size.width}"
    memory = f"a peak of {describe_size(peak_memory())}, against {describe_size(planned)} planned"
    whole_run = f"{config.steps:,} steps take about {_duration(config.steps * step_seconds)} on whole frames"
    return f"a batch of {config.batch_size} at {shape} takes {_duration(step_seconds)}, so {whole_run}; {memory}"


def _planned_bytes(config: TrainConfig, backbone: Backbone, size: Size, samples: int, ranks: Ranks) -> float:
    def on_meta_device() -> CoDanceModel:
        return CoDanceModel.on_meta_device(backbone, config.model, training_dtype(config.precision, local_device()))

    optimizations, objective = training_optimizations(config, ranks.launched), FlowMatching(config.loss)
    cost = estimate_cost(on_meta_device(), optimizations, objective, backbone, config.data.frames, size, samples)
    world_size = ranks.world_size if ranks.launched else None
    return sum(device_memory(on_meta_device(), config, world_size, cost.peak_bytes).values())


def _made_up_batch(config: TrainConfig, backbone: Backbone, size: Size, samples: int) -> Batch:
    """Drawn skeletons and masks, with noise in place of all that the frozen encoders would give."""
    frames, dit, rng = config.data.frames, backbone.transformer_config, np.random.default_rng(0)
    scene = draw_scene(rng, Dance.random(rng, frames, FPS), size, subjects=2)
    channels, length, *grid = backbone.geometry.latent_shape(frames, size)
    image_tokens = torch.randn(CLIP_TOKENS, dit.get("image_dim") or 0)
    reference = Reference(torch.randn(backbone.reference_shape(frames, size)), image_tokens)
    controls = Controls(*[whole_frame_control(reference, None)] * 2) if backbone.is_vace else None
    text, conditioner = torch.randn(PROMPT_TOKENS, dit["text_dim"]) / 10, Conditioner(config.model, backbone.geometry)
    conditioning = conditioner.eval()(text, reference, scene.poses, scene.mask, controls=controls)
    latents = torch.randn(samples, channels, backbone.leading_frames + length, *grid)
    return Batch(
        latents=latents,
        noise=torch.randn_like(latents),
        quantiles=torch.full((samples,), 0.2),
        conditioning=Conditioning.collate([conditioning] * samples),
        weights=torch.full((samples,), 1 / samples),
        tasks=["animation"] * samples,
        clips=["a made-up clip"] * samples,
        seeds=list(range(samples)),
    )


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
