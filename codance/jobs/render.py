"""Carrying out a job: sampling, and writing the video."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from codance.core.errors import CodanceError, first_line
from codance.core.files import atomic
from codance.core.progress import track
from codance.distributed.ranks import Ranks
from codance.infer.memory import free_gigabytes
from codance.infer.options import SamplingOptions
from codance.infer.pipeline import CoDancePipeline
from codance.infer.prepared import PreparedInputs
from codance.jobs.job import Job
from codance.jobs.lazy_pipeline import LazyPipeline
from codance.jobs.prepare import sound_of
from codance.media.pictures import write_picture
from codance.media.video import write_video
from codance.wan.vae import to_frames

logger = logging.getLogger(__name__)


def render_job(job: Job, pipeline: CoDancePipeline, prepared: PreparedInputs, out: Path) -> None:
    """Sample the job's video, and write it with its sound."""
    texts = embed_prompts(pipeline, prepared, job)
    frames = sample_frames(pipeline, prepared, job, texts)
    write_job(job, prepared, frames, out)


def write_job(job: Job, prepared: PreparedInputs, frames: Iterable[np.ndarray], out: Path) -> None:
    """Finish the model's uint8 frames [H, W, 3], and write them with the job's sound."""
    write_result(out, prepared.finish(frames), prepared.finish.fps, sound_of(job), job.start or 0)


def render_together(job: Job, prepared: PreparedInputs, model: LazyPipeline, out: Path, ranks: Ranks) -> None:
    """Make one video on all ranks. The first decodes and writes."""
    model.memory = model.memory or min(ranks.gather([free_gigabytes()]))  # so that all choose the same savings
    if ranks.is_first:
        logger.info("%s", prepared)
    pipeline = model.load(prepared)
    if ranks.world_size > 1:
        pipeline.enable_parallelism()
    if ranks.is_first:
        render_job(job, pipeline, prepared, out)
    else:
        pipeline.set_progress_bar_config(disable=True)
        pipeline.render(prepared, job, output_type="latent")  # the noise is the first rank's
    ranks.barrier()


def embed_prompts(pipeline: CoDancePipeline, prepared: PreparedInputs, options: SamplingOptions) -> list[torch.Tensor]:
    """Embed the prompt and, with guidance, the negative one, each as [L, C_text]. This may load umT5."""
    with _advising_on_memory():
        return pipeline.embed_prompts(prepared, options)


def sample_frames(
    pipeline: CoDancePipeline, prepared: PreparedInputs, options: SamplingOptions, texts: list[torch.Tensor]
) -> Iterator[np.ndarray]:
    """Sample with the options' seed, and yield uint8 frames [H, W, 3] on the model's canvas as they are decoded."""
    generator = torch.Generator().manual_seed(options.seed)
    with _advising_on_memory():
        pieces = pipeline.decode(pipeline.denoise(prepared, options, texts, generator), prepared)
        frames = (frame for piece in pieces for frame in to_frames(piece))
        yield from track(frames, "Decoding", len(prepared.poses), unit="frame", leave=False, disable=None)


@contextlib.contextmanager
def _advising_on_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise CodanceError(f"{first_line(error)}; give a lower --memory") from error


def write_result(
    out: Path, frames: Iterator[np.ndarray], fps: float, sound: Path | None = None, start: float = 0
) -> None:
    """Write an .mp4 with the sound from `start` seconds on, or for any other name a folder of pictures."""
    if out.suffix.lower() == ".mp4":
        write_video(out, frames, fps, sound=sound, sound_start=start)
        return
    with atomic(out) as folder:
        for number, frame in enumerate(frames):
            write_picture(folder / f"{number:05}.png", frame, generated=True)
