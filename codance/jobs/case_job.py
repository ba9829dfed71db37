"""A benchmark's case as a job. The model gets its skeletons as they are, so that the result measures the model."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from codance.core.errors import CodanceError
from codance.data.cases import Case
from codance.infer.pipeline import CoDancePipeline
from codance.infer.preprocess import PreparedInputs, Preprocessor
from codance.jobs.job import Job, write_result
from codance.media.canvas import Fit, Size
from codance.media.masks import read_mask
from codance.media.pictures import read_picture
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses


class CaseJob(Job):
    mask: Path
    protocol: Literal["all", "single"]

    @classmethod
    def of(cls, case: Case, protocol: str, options: dict[str, Any]) -> Self:
        files = {"image": case.reference, "motion": case.poses, "mask": case.mask}
        files |= {"reference_pose": case.reference_pose} if case.reference_pose.exists() else {}
        return cls.parse(options | files | {"protocol": protocol}, case.folder)

    def files(self) -> list[Path]:
        return super().files() + [file for file in [Case(self.image.parent).prompt_file] if file.exists()]

    def case_fingerprint(self) -> str:
        return Case(self.image.parent).fingerprint()

    def stage(self, preprocessor: Preprocessor) -> PreparedInputs:
        picture, labels = read_picture(self.image), read_mask(self.mask)
        poses = read_poses(self.motion, size := Size.of(picture))
        if not (Size.of(labels).has_shape_of(size) and poses.size.has_shape_of(size)):
            raise CodanceError(f"its mask is {Size.of(labels)} and its poses {poses.size}, but its picture is {size}")
        if self.protocol == "single":
            poses = poses.track(int(poses.present.any(0).argmax()))
        # Its edges are repeated out to the canvas's shape, where a crop would leave some of the truth unanswered.
        canvas = preprocessor.canvas(size, self.height, self.width)
        padded = _padded(size, canvas)
        padding = [(0, whole - side) for whole, side in zip(padded, size, strict=True)]
        pose = self.reference_pose and read_poses(self.reference_pose, size)

        def on_padded(poses: Poses) -> Poses:
            fitted = poses.fitted(Fit(size, size))
            return Poses(fitted.skeletons, padded, fitted.ids, preprocessor.config.fps)  # a frame for each pose

        return preprocessor(
            np.pad(picture, [*padding, (0, 0)], "edge"),
            on_padded(poses),
            np.pad(Fit(Size.of(labels), size).mask(labels), padding),
            Case(self.image.parent).prompt(),
            retarget=False,
            reference_pose=on_padded(pose) if pose else None,
            height=canvas.height,
            width=canvas.width,
        )

    def render(self, pipeline: CoDancePipeline, prepared: PreparedInputs, out: Path) -> None:
        size, canvas = Size.of(read_picture(self.image)), Size.of(prepared.picture)
        fit = Fit(canvas, _padded(size, canvas))
        frames = (fit.picture(frame)[: size.height, : size.width] for frame in self._sample(pipeline, prepared))
        write_result(out, frames, read_poses(self.motion, size).fps or pipeline.config.fps)


def _padded(size: Size, canvas: Size) -> Size:
    scale = max(size.height / canvas.height, size.width / canvas.width)
    return Size(*(round(side * scale) for side in canvas))
