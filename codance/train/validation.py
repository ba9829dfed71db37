"""Videos made during a run, from cached clips, so that only the VAE has to be loaded beside the model."""

from collections import deque
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKLWan, SchedulerMixin
from einops import rearrange
from torch import Tensor

from codance.distributed.ranks import Ranks, local_device
from codance.media.video import write_video
from codance.model.conditioning import Conditioner, Conditioning
from codance.model.config import Condition, SamplingConfig
from codance.model.sampling import Shortcuts, denoise
from codance.train.data.cache import Prompt
from codance.train.data.loader import TrainData
from codance.train.data.sampler import SampleSpec
from codance.train.engines import TorchEngine
from codance.train.inputs import Inputs
from codance.wan.vae import VideoVAE


def write_samples(engine: TorchEngine, feed: TrainData, inputs: Inputs, files: list[Path], ranks: Ranks) -> None:
    """Skeleton, result and truth side by side, a file for each of `feed.shown`. Every rank must call it."""
    backbone, conditioner, sampling = inputs.backbone, feed.evaluation.conditioner, feed.config.sampling
    vae = backbone.load_model(AutoencoderKLWan, "vae", torch.float32)
    codec = VideoVAE(vae, backbone.is_image_to_video).to(local_device())
    # Under ZeRO-3 a pass is joint, so a rank that has no video left makes one again and drops it.
    for number in ranks.shard(range(len(files) + -len(files) % ranks.world_size)):
        spec = feed.shown[number % len(files)]
        truth, wanted = _condition(conditioner, spec, "caption")
        _, unwanted = _condition(conditioner, spec, "negative", sampling.negative_drops)
        noise = torch.randn(truth.shape, generator=torch.Generator().manual_seed(spec.seed)).to(truth.device)
        result = _denoise(engine, backbone.load_scheduler(sampling), noise, wanted, unwanted, sampling)
        if number < len(files):
            panels = [wanted.skeletons[0].cpu().numpy(), *(_frames(codec.decode(each)) for each in (result, truth))]
            write_video(files[number], np.concatenate(panels, axis=2), inputs.fps)
    ranks.barrier()


def _condition(
    conditioner: Conditioner, spec: SampleSpec, prompt: Prompt, drop: Collection[Condition] = ()
) -> tuple[Tensor, Conditioning]:
    latents, *given = spec.clip.load(spec.window, reference=0)
    text = spec.clip.load_text(prompt if conditioner.config.text else "empty")
    return latents[None].to(local_device()), conditioner(text, *given, drop).to(local_device())


@torch.no_grad()
def _denoise(
    engine: TorchEngine,
    scheduler: SchedulerMixin,
    noise: Tensor,
    wanted: Conditioning,
    unwanted: Conditioning,
    config: SamplingConfig,
) -> Tensor:
    def predict(noisy: Tensor, timestep: Tensor, _: bool) -> Tensor:
        velocity = engine.module(noisy, timestep[None], wanted)
        if config.guidance_scale == 1:
            return velocity
        return engine.module(noisy, timestep[None], unwanted).lerp(velocity, config.guidance_scale)

    scheduler.set_timesteps(config.steps, device=noise.device)
    with engine.evaluating():
        return deque(denoise(noise, scheduler, Shortcuts(), predict), maxlen=1)[0][1]


def _frames(video: Tensor) -> np.ndarray:
    return rearrange((video[0].cpu() + 1) * 127.5, "c t h w -> t h w c").round().byte().numpy()
