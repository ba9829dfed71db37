"""Reading and checking a job's inputs. This module does not import torch."""

from pathlib import Path

from codance.infer.prepared import PreparedInputs, Preprocess
from codance.jobs.job import Job
from codance.media.sound import check_sound
from codance.media.video import is_video


def prepare_job(job: Job, preprocessor: Preprocess) -> PreparedInputs:
    """Read and check all that the job names, so that nothing can be refused once sampling has started."""
    prepared = preprocessor(job.image, job.motion, job.mask, job, job.roles(), job.reference_pose)
    seconds = prepared.finish.frames / prepared.finish.fps
    check_sound(sound_of(job), required=job.sound is not None, seconds=seconds, start=job.start or 0)
    return prepared


def sound_of(job: Job) -> Path | None:
    """The file whose sound the result gets: `sound`, or else the motion if that is a video."""
    return job.sound or (job.motion if is_video(job.motion) else None)
