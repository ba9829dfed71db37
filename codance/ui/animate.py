"""The first tab's work: a picture, its subjects and a dance become a dry run, or a video."""

from pathlib import Path

from pydantic import Field

from codance.core.schema import Schema
from codance.finishing.options import ClipOptions
from codance.jobs.dry_run import run_dry
from codance.jobs.job import Job
from codance.jobs.lazy_pipeline import LazyPipeline
from codance.jobs.models import Puppets
from codance.jobs.prepare import prepare_job
from codance.jobs.writing import write_job
from codance.ui.dances import ReadDance
from codance.ui.files import Files
from codance.ui.jobs import Result


class SubjectRole(Schema):
    """What one subject dances."""

    dancer: int | None = None  # None is the lead
    mirror: bool = False
    delay: float | None = Field(None, ge=-3600, le=3600)


class AnimateRequest(ClipOptions):
    """The first tab's form. Files are given by id."""

    picture: str
    mask: str
    dance: ReadDance
    roles: dict[int, SubjectRole] = {}  # noqa: RUF012
    prompt: str = ""
    seed: int | None = None
    fast: bool = False

    def job(self, files: Files) -> Job:
        """The job that it describes, with no sound. The dance's keypoints are already those of the chosen part."""
        values = self.model_dump(include={"duration", "fps", "height", "width", "background", "fast"}) | {
            "image": files[self.picture],
            "mask": files[self.mask],
            "motion": files[self.dance.keypoints],
            "prompt": self.prompt.strip() or None,
            "seed": self.seed or 0,
            "assign": {subject: role.dancer for subject, role in self.roles.items() if role.dancer},
            "mirror": [subject for subject, role in self.roles.items() if role.mirror],
            "delay": {subject: role.delay for subject, role in self.roles.items() if role.delay},
        }
        return Job.parse(values, "page")


def draw_dry_run(request: AnimateRequest, files: Files, model: Puppets | LazyPipeline) -> Result:
    """Return the address of a picture of who will dance what, and a line about the video."""
    _, picture = files.new("dry-run.png")
    finish = run_dry(request.job(files), model.preprocessor, picture).finish
    seconds, (height, width) = finish.frames / finish.fps, finish.size
    summary = f"{seconds:.1f} s at {finish.fps:g} frames a second, {width} x {height} pixels"
    return {"preview": files.url(picture), "summary": summary}


def animate(request: AnimateRequest, files: Files, model: Puppets | LazyPipeline, out: Path) -> None:
    """Make the video, and write it to `out`."""
    job = request.job(files)
    model.preprocessor.estimator.try_again()
    prepared = prepare_job(job, model.preprocessor)
    with_sound = job.model_copy(update={"sound": files.optional(request.dance.sound), "start": request.start})
    with model.interruptible(prepared):
        write_job(with_sound, prepared, model.frames(prepared, job), out)
