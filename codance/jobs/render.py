"""Carrying out a job: preparing its inputs, sampling, and writing the video."""

import logging
from collections.abc import Iterator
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
from codance.infer.preprocess import Preprocessor
from codance.jobs.job import Job
from codance.jobs.lazy_pipeline import LazyPipeline
from codance.media.pictures import write_picture
from codance.media.sound import check_sound
from codance.media.video import is_video, write_video

logger = logging.getLogger(__name__)


def prepare_job(job: Job, preprocessor: Preprocessor) -> PreparedInputs:
    """Read and check all that the job names, so that nothing can be refused once sampling has started."""
    prepared = preprocessor(job.image, job.motion, job.mask, job, job.roles(), job.reference_pose)
    seconds = prepared.finish.frames / prepared.finish.fps
    check_sound(sound_of(job), required=job.sound is not None, seconds=seconds, start=job.start or 0)
    return prepared


def render_job(job: Job, pipeline: CoDancePipeline, prepared: PreparedInputs, out: Path) -> None:
    """Sample the job's video, and write it with its sound."""
    write_result(out, sample_frames(pipeline, prepared, job), prepared.finish.fps, sound_of(job), job.start or 0)


def render_together(job: Job, model: LazyPipeline, out: Path, ranks: Ranks) -> None:
    """Make one video on all ranks. The first prepares the inputs, decodes and writes."""
    prepared = ranks.broadcast(prepare_job(job, model.preprocessor) if ranks.is_first else None)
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


def sample_frames(
    pipeline: CoDancePipeline, prepared: PreparedInputs, options: SamplingOptions
) -> Iterator[np.ndarray]:
    """Sample with the options' seed, and yield uint8 frames [H, W, 3] as they are decoded."""
    generator = torch.Generator().manual_seed(options.seed)
    try:
        frames = pipeline.render(prepared, options, generator=generator, output_type="stream").frames[0]
        yield from track(frames, "Decoding", prepared.finish.frames, unit="frame", leave=False, disable=None)
    except torch.OutOfMemoryError as error:
        raise CodanceError(f"{first_line(error)}; give a lower --memory") from error


def sound_of(job: Job) -> Path | None:
    """The file whose sound the result gets: `sound`, or else the motion if that is a video."""
    return job.sound or (job.motion if is_video(job.motion) else None)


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
