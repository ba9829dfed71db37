"""Sample videos made during a run. They come from cached clips, so only the VAE has to be loaded beside the model."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from codance.distributed.devices import local_device
from codance.distributed.ranks import Ranks
from codance.media.video import write_video
from codance.model.conditioning import Conditioner, Conditioning
from codance.model.config import Condition
from codance.model.sampling import Guidance, sample
from codance.train.data.cache import Prompt
from codance.train.data.loader import TrainData
from codance.train.data.sampler import SampleSpec
from codance.train.engines import TorchEngine
from codance.train.inputs import Inputs
from codance.wan.schedulers import load_scheduler
from codance.wan.vae import VideoVAE, to_frames


def write_samples(engine: TorchEngine, data: TrainData, inputs: Inputs, files: list[Path], ranks: Ranks) -> None:
    """Write skeleton, result and truth side by side, a file for each of `data.shown`. Every rank must call it."""
    conditioner, config = data.evaluation.conditioner, data.config.sampling
    vae = VideoVAE.load(inputs.backbone, local_device(), with_clip=False)
    scheduler = load_scheduler(inputs.backbone, config.scheduler, config.shift)
    # Under ZeRO-3 a pass is a collective, so a rank that has no video left makes one again and drops it.
    padded_count = len(files) + -len(files) % ranks.world_size
    for number in ranks.shard(range(padded_count)):
        spec = data.shown[number % len(files)]
        truth, cond = _load(conditioner, spec, "caption")
        _, uncond = _load(conditioner, spec, "negative", config.negative_drops)
        leading = inputs.backbone.leading_frames
        shape = (*truth.shape[:2], leading + truth.shape[2], *truth.shape[3:])
        noise = torch.randn(shape, generator=torch.Generator().manual_seed(spec.seed)).to(truth.device)
        with engine.evaluating():
            result = sample(
                engine.module, noise, cond, uncond, scheduler, config.steps, Guidance(config.guidance_scale)
            )[:, :, leading:]
        if number < len(files):
            panels = [cond.skeletons[0].cpu().numpy(), to_frames(vae.decode(result)), to_frames(vae.decode(truth))]
            write_video(files[number], np.concatenate(panels, axis=2), inputs.fps)
    ranks.barrier()


def _load(
    conditioner: Conditioner, spec: SampleSpec, prompt: Prompt, drop: Collection[Condition] = ()
) -> tuple[Tensor, Conditioning]:
    """A window's true latents [1, C, T, H, W] and its conditions, on the device."""
    latents, reference, poses, mask = spec.clip.load(spec.window, reference=0)
    text = spec.clip.load_text(prompt if conditioner.config.text else "empty")
    controls = spec.clip.load_controls(spec.window, reference)
    conditioning = conditioner(text, reference, poses, mask, drop, controls=controls)
    return latents[None].to(local_device()), conditioning.to(local_device())
