"""A benchmark's case as a job. The model gets its skeletons as they are, so that the result measures the model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from codance.core.errors import CodanceError
from codance.data.cases import Case, case_in
from codance.infer.prepared import PreparedInputs
from codance.infer.preprocess import Preprocessor
from codance.infer.puppet_inputs import PuppetPreprocessor
from codance.jobs.job import Job
from codance.jobs.writing import write_result
from codance.media.canvas import Fit, Size
from codance.media.masks import read_mask
from codance.media.pictures import read_picture
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses

DEFAULT_FPS = 16  # of a case whose poses have no rate


class CaseJob(Job):
    """A job whose files are those of a case."""

    mask: Path
    protocol: Literal["all", "single"]
    """Whether the model gets every skeleton, or only the one with the lowest id."""

    @classmethod
    def of(cls, case: Case, protocol: str, options: dict[str, Any]) -> Self:
        """The job for `case`, with these values of `SamplingOptions`."""
        if options.get("fps"):
            raise CodanceError("a case's result has a frame for each of its poses, so --fps is only for a manifest")
        files = {"image": case.reference, "motion": case.poses, "mask": case.mask}
        if case.reference_pose.exists():
            files["reference_pose"] = case.reference_pose
        return cls.parse(options | files | {"protocol": protocol}, case.folder)

    @property
    def case(self) -> Case:
        """The case that it answers."""
        return case_in(self.image.parent)

    def named_files(self) -> list[Path]:
        """The job's files, and the case's prompt if it has one."""
        prompts = [self.case.prompt_file] if self.case.prompt_file.exists() else []
        return super().named_files() + prompts


def prepare_case(job: CaseJob, preprocessor: Preprocessor | PuppetPreprocessor) -> PreparedInputs:
    """As `prepare_job`. For a network, the picture is padded to its canvas, as a crop would drop some of the truth."""
    picture, labels = read_picture(job.image), read_mask(job.mask)
    size = Size.of(picture)
    poses = read_poses(job.motion, size)
    if not (Size.of(labels).has_shape_of(size) and poses.size.has_shape_of(size)):
        raise CodanceError(f"its mask is {Size.of(labels)} and its poses {poses.size}, but its picture is {size}")
    if job.protocol == "single":
        poses = poses.track(int(poses.present.any(0).argmax()))
    if isinstance(preprocessor, PuppetPreprocessor):  # which draws at the case's own size
        as_it_is = {"retarget": False, "height": None, "width": None, "motion_fps": poses.fps or DEFAULT_FPS}
        return preprocessor(picture, poses, labels, job.model_copy(update=as_it_is), reference_pose=job.reference_pose)
    canvas = preprocessor.canvas(size, job.height, job.width)
    at_own_size = job.background == "keep" and job.height is None
    padded = size if at_own_size else _padded(size, canvas)
    padding = [(0, whole - side) for whole, side in zip(padded, size, strict=True)]

    def on_padded(poses: Poses) -> Poses:
        fitted = poses.fitted(Fit(size, size))
        return Poses(fitted.skeletons, padded, fitted.ids, preprocessor.config.fps)  # a frame for each pose

    options = {"prompt": job.case.prompt(), "retarget": False, "background": job.background or "generate"}
    return preprocessor(
        np.pad(picture, [*padding, (0, 0)], "edge"),
        on_padded(poses),
        np.pad(Fit(Size.of(labels), size).mask(labels), padding),
        job.model_copy(update=options if at_own_size else options | canvas._asdict()),
        reference_pose=on_padded(read_poses(job.reference_pose, size)) if job.reference_pose else None,
    )


def write_case(job: CaseJob, prepared: PreparedInputs, frames: Iterable[np.ndarray], out: Path) -> None:
    """As `write_job`, at the case's own size and rate."""
    size = Size.of(read_picture(job.image))
    canvas = prepared.finish.size
    fit = Fit(canvas, _padded(size, canvas))
    cropped = (fit.picture(frame)[: size.height, : size.width] for frame in prepared.finish(frames))
    write_result(out, cropped, read_poses(job.motion, size).fps or prepared.finish.fps)


def _padded(size: Size, canvas: Size) -> Size:
    """The smallest size of the canvas's shape that holds `size`."""
    scale = max(size.height / canvas.height, size.width / canvas.width)
    return Size(*(round(side * scale) for side in canvas))
