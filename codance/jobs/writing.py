"""Writing a job's result. This module does not import torch."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from codance.core.files import atomic
from codance.infer.prepared import PreparedInputs
from codance.jobs.job import Job
from codance.jobs.prepare import sound_of
from codance.media.pictures import write_picture
from codance.media.video import write_video


def write_job(job: Job, prepared: PreparedInputs, frames: Iterable[np.ndarray], out: Path) -> None:
    """Finish the model's uint8 frames [H, W, 3], and write them with the job's sound."""
    finish = prepared.finish
    write_result(out, finish(frames), finish.fps, sound_of(job), job.start or 0, finish.preset)


def write_result(
    out: Path,
    frames: Iterator[np.ndarray],
    fps: float,
    sound: Path | None = None,
    start: float = 0,
    preset: str = "medium",
) -> None:
    """Write an .mp4 with the sound from `start` seconds on, or for any other name a folder of pictures."""
    if out.suffix.lower() == ".mp4":
        write_video(out, frames, fps, sound=sound, sound_start=start, preset=preset)
        return
    with atomic(out) as folder:
        for number, frame in enumerate(frames):
            write_picture(folder / f"{number:05}.png", frame, generated=True)
