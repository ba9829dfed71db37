"""Sample videos made during a run, of held-out clips and of the user's own pictures.

Their conditions are encoded before the model loads, so only the VAE's decoder has to run beside it. Each video is one
window of whole frames.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from codance.core.errors import CodanceError
from codance.distributed.devices import local_device
from codance.distributed.ranks import Ranks
from codance.infer.conditions import vace_controls
from codance.infer.prepared import PreparedInputs
from codance.infer.preprocess import Preprocessor
from codance.infer.windows import Window, window_poses
from codance.jobs.files import input_files
from codance.jobs.job import Job
from codance.jobs.manifest import read_manifest
from codance.media.canvas import Fit, Size
from codance.media.panels import side_by_side
from codance.media.pictures import read_picture
from codance.media.video import write_video
from codance.model.conditioning import Conditioner, Conditioning, Controls
from codance.model.config import Condition
from codance.model.sampling import Guidance, sample
from codance.pose.draw import draw_poses
from codance.pose.keypoints import Poses
from codance.train.config import TrainConfig
from codance.train.data.cache import cached_prompts
from codance.train.data.sampler import SampleSpec
from codance.train.engines import TorchEngine
from codance.train.inputs import Inputs
from codance.wan.schedulers import load_scheduler
from codance.wan.vae import Reference, VideoVAE, to_frames

MAX_JOBS = 64


@dataclass(frozen=True)
class Example:
    """All that one sample video is made from, on the host."""

    picture: np.ndarray  # uint8 [H, W, 3]
    reference: Reference
    poses: Poses  # F frames
    mask: np.ndarray | None  # [H, W]
    text: Tensor  # [L, C_text]
    negative_text: Tensor
    controls: Controls | None
    seed: int
    truth: Tensor | None = None  # the true video's latents [C, T, h, w], if there is one


def clip_example(spec: SampleSpec, config: TrainConfig) -> Example:
    """The example of a cached clip's window, with its first reference."""
    clip = spec.clip
    latents, reference, poses, mask = clip.load(spec.window, reference=0)
    picture = read_picture(clip.windows.clip.reference(0))
    return Example(
        Fit(Size.of(picture), poses.size).picture(picture),
        reference,
        poses,
        mask,
        text=clip.load_text("caption" if config.model.text else "empty"),
        negative_text=clip.load_text("negative" if config.model.text else "empty"),
        controls=clip.load_controls(spec.window, reference),
        seed=spec.seed,
        truth=latents,
    )


def read_jobs(config: TrainConfig) -> dict[str, Job]:
    """Read `validation.jobs`, and refuse it if a file is missing."""
    manifest = config.validation.jobs
    jobs = read_manifest(manifest, {}) if manifest else {}
    if len(jobs) > MAX_JOBS:
        raise CodanceError(f"{manifest}: over the limit of {MAX_JOBS} jobs for validation")
    for job in jobs.values():
        for file in input_files(job):
            file.stat()
    return jobs


def prepare_jobs(config: TrainConfig, inputs: Inputs, ranks: Ranks) -> list[tuple[int, PreparedInputs]]:
    """Prepare each of the user's own jobs as `animate` would, with its seed. Every rank must call it."""
    adapter = inputs.adapter_config(config, drops_tokens=False)
    preprocessor = Preprocessor(adapter, inputs.backbone.geometry)
    prepared = []
    for number, (name, job) in ranks.shard(list(enumerate(read_jobs(config).items()))):
        seconds = min(job.duration or np.inf, config.data.frames / inputs.fps)
        options = job.model_copy(update={"background": "generate", "duration": seconds, "frames": None})
        try:
            own = preprocessor(job.image, job.motion, job.mask, options, job.roles(), job.reference_pose)
        except CodanceError as error:
            raise CodanceError(f"{config.validation.jobs}, {name}: {error}") from error
        prepared.append((number, job.seed, replace(own, poses=own.poses[: job.frames])))
    return [(seed, own) for _, seed, own in sorted(ranks.gather(prepared), key=lambda each: each[0])]


def job_examples(
    jobs: list[tuple[int, PreparedInputs]], config: TrainConfig, inputs: Inputs, ranks: Ranks
) -> list[Example]:
    """Encode what `prepare_jobs` returned. Every rank must call it."""
    if not jobs:
        return []
    backbone, geometry = inputs.backbone, inputs.backbone.geometry
    prompts = [config.sampling.negative_prompt, *(prepared.prompt for _, prepared in jobs)]
    prompts = prompts if config.model.text else [""] * len(prompts)
    cache_folder = next(iter(inputs.clips.values()))
    texts = cached_prompts(prompts, cache_folder, backbone, getattr(torch, config.precision), ranks)
    vae = VideoVAE.load(backbone, local_device(), antialias_clip=inputs.reference_pose is None)

    examples = []
    for (seed, prepared), prompt in zip(jobs, prompts[1:], strict=True):
        window = Window(0, tuple(range(geometry.latent_frames(len(prepared.poses)))))
        poses = window_poses(prepared.poses, window, geometry)
        reference, controls = vae.encode_reference(prepared.picture, len(poses)), None
        if inputs.reference_pose:
            reference = inputs.reference_pose.added_to(reference, prepared.reference_pose)
        if backbone.is_vace:
            adapter = inputs.adapter_config(config, drops_tokens=False)
            controls = vace_controls(prepared, reference, [window], adapter, vae, geometry)[window]
        text, negative_text = texts[prompt], texts[prompts[0]]
        examples.append(
            Example(prepared.picture, reference, poses, prepared.labels, text, negative_text, controls, seed)
        )
    return examples


def write_samples(
    engine: TorchEngine, examples: list[Example], files: list[Path], config: TrainConfig, inputs: Inputs, ranks: Ranks
) -> None:
    """Write picture, skeletons, result and any truth side by side, a file for each example. Every rank must call it."""
    backbone, sampling, validation = inputs.backbone, config.sampling, config.validation
    conditioner = Conditioner(config.model, backbone.geometry).eval()
    vae = VideoVAE.load(backbone, local_device(), with_clip=False)
    scheduler = load_scheduler(backbone, sampling.scheduler, sampling.shift)
    steps, guidance = validation.steps or sampling.steps, Guidance(validation.guidance_scale or sampling.guidance_scale)
    # Under ZeRO-3 a pass is a collective, so a rank that has no video left makes one again and drops it.
    padded_count = math.ceil(len(files) / ranks.world_size) * ranks.world_size
    for number in ranks.shard(range(padded_count)):
        example = examples[number % len(files)]
        cond = _condition(conditioner, example, example.text)
        uncond = _condition(conditioner, example, example.negative_text, sampling.negative_drops)
        channels, length, *grid = backbone.geometry.latent_shape(len(example.poses), example.poses.size)
        shape = (1, channels, backbone.leading_frames + length, *grid)
        noise = torch.randn(shape, generator=torch.Generator().manual_seed(example.seed)).to(local_device())
        with engine.evaluating():
            result = sample(engine.module, noise, cond, uncond, scheduler, steps, guidance)
        if number < len(files):
            video = to_frames(vae.decode(result[:, :, backbone.leading_frames :]))
            panels = {
                "picture": np.broadcast_to(example.picture, video.shape),
                "skeletons": draw_poses(example.poses, config.model.drawing),
                "result": video,
            }
            if example.truth is not None:
                panels["truth"] = to_frames(vae.decode(example.truth[None]))
            write_video(files[number], side_by_side(panels), inputs.fps)
    ranks.barrier()


def _condition(
    conditioner: Conditioner, example: Example, text: Tensor, drop: Collection[Condition] = ()
) -> Conditioning:
    conditioning = conditioner(text, example.reference, example.poses, example.mask, drop, controls=example.controls)
    return conditioning.to(local_device())
