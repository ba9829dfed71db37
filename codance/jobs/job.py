"""One video to make, as files and options: what `codance animate` takes, and a row of a manifest holds."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BeforeValidator, Field

from codance.core.errors import CodanceError, first_line
from codance.core.files import atomic, check_inputs
from codance.core.ownership import claim_beside
from codance.core.schema import Schema, UserPath
from codance.data.signatures import is_generated_video
from codance.infer.pipeline import CoDancePipeline, OutputType
from codance.infer.preprocess import PreparedInputs, Preprocessor
from codance.jobs.dry_run import skeletons_file, write_dry_run
from codance.media.pictures import PICTURE_SUFFIXES, write_picture
from codance.media.sound import check_sound
from codance.media.video import is_video, write_video
from codance.pose.companion import companion_video, would_be_companion
from codance.pose.files import read_poses
from codance.subjects.boxes import Box, Point, parse_places
from codance.subjects.choreography import Role


def _several(value: Any) -> Any:
    """In a table's cell, they are separated by `|`."""
    if isinstance(value, dict):
        return [f"{key}={each}" for key, each in value.items()]
    return value if isinstance(value, list | tuple) else [part.strip() for part in str(value).split("|")]


def _by_subject(value: Any) -> dict[str, str]:
    pairs = [str(each).partition("=") for each in _several(value)]
    if not all(equals for _, equals, _ in pairs) or len({subject for subject, _, _ in pairs}) < len(pairs):
        raise ValueError("expected SUBJECT=VALUE, once for a subject")
    return {subject.strip(): each.strip() for subject, _, each in pairs}


class Job(Schema):
    image: UserPath
    motion: UserPath
    mask: UserPath | None = None
    box: Annotated[list[Box], BeforeValidator(lambda value: parse_places(_several(value), 4))] = Field([])
    point: Annotated[list[Point], BeforeValidator(lambda value: parse_places(_several(value), 2))] = Field([])
    prompt: str | None = None
    by_prompt: bool = False
    assign: Annotated[dict[int, str], BeforeValidator(_by_subject)] = Field({})
    mirror: Annotated[list[int], BeforeValidator(_several)] = Field([])
    delay: Annotated[dict[int, Annotated[float, Field(ge=-3600, le=3600)]], BeforeValidator(_by_subject)] = Field({})
    retarget: bool | None = None
    reference_pose: UserPath | None = None
    sound: UserPath | None = None
    frames: int | None = Field(None, ge=1)
    motion_fps: float | None = Field(None, ge=1, le=1000)
    height: int | None = None
    width: int | None = None
    steps: int | None = Field(None, ge=1, le=1000)
    guidance: float | None = Field(None, ge=1)
    seed: int = Field(0, ge=0, lt=2**63)
    fast: bool | None = None

    def relative_to(self, folder: Path) -> "Job":
        paths: dict[str, Any] = {key: folder / value for key, value in self if isinstance(value, Path)}
        assign = {subject: part if part.isdecimal() else str(folder / part) for subject, part in self.assign.items()}
        return self.model_copy(update=paths | {"assign": assign})

    def roles(self) -> dict[int, Role]:
        """A part is a dancer's number, a file, or FILE#NUMBER."""
        roles = {}
        for subject in {*self.assign, *self.mirror, *self.delay}:
            found = re.fullmatch(r"(.*?)(?:(?:^|#)(\d+))?", self.assign.get(subject, ""), re.DOTALL)
            assert found
            dancer, file = int(found[2]) if found[2] else None, Path(found[1]) if found[1] else None
            roles[subject] = Role(dancer, file, subject in self.mirror, self.delay.get(subject, 0))
        return roles

    def files(self) -> list[Path]:
        """Every file that the job reads."""
        named = [each for each in dict(self).values() if isinstance(each, Path)]
        return [*named, *self._motions()[1:], *self._rate_videos()]

    def describe(self, digest: Callable[[Path], str]) -> list[object]:
        """All that shapes the result, with each file's content in place of its name."""
        options = {key: isinstance(value, Path) or value for key, value in self if value not in (None, [], {})}
        roles = {subject: (role.dancer, bool(role.motion)) for subject, role in self.roles().items()}
        return [options | {"assign": roles}, list(map(digest, self.files()))]

    def check_files(self, out: Path) -> None:
        """Refuse a file that is missing, or that writing `out` would destroy."""
        check_inputs(out, *self.files())
        # The footage that keypoints came from is often beside them, under the name that suggests itself for the result.
        is_footage = out.is_file() and not is_generated_video(out)
        if is_footage and any(would_be_companion(out, motion) for motion in self._motions()):
            raise CodanceError(f"{out}: seems to be the video that the keypoints came from; choose another output")

    def _motions(self) -> list[Path]:
        parts = [role.motion for _, role in sorted(self.roles().items())]
        return [each for each in (self.motion, *parts) if isinstance(each, Path)]

    def _rate_videos(self) -> list[Path]:
        """The videos beside its keypoint files that those take their frame rate from."""
        videos = []
        for motion in self._motions():
            has_other_rate = motion == self.motion and (self.motion_fps or (self.sound and is_video(self.sound)))
            video = None if has_other_rate or motion.suffix.lower() in PICTURE_SUFFIXES else companion_video(motion)
            if video and read_poses(motion).fps is None:
                videos.append(video)
        return videos

    def case_fingerprint(self) -> str | None:
        """Of the case that it answers, if any."""
        return None

    def stage(self, preprocessor: Preprocessor) -> PreparedInputs:
        prepared = preprocessor(
            self.image, self.motion, self.mask, self.prompt, boxes=self.box, points=self.point,
            by_prompt=self.by_prompt, roles=self.roles(), retarget=self.retarget, reference_pose=self.reference_pose,
            motion_fps=self.motion_fps, sound=self.sound, num_frames=self.frames, height=self.height, width=self.width,
        )  # fmt: skip
        check_sound(
            self._sound(), required=self.sound is not None, seconds=len(prepared.poses) / preprocessor.config.fps
        )
        return prepared

    def dry_run(self, preprocessor: Preprocessor, out: Path) -> PreparedInputs:
        """Show who would dance what. Only an earlier dry run's files are replaced, and never a real result."""
        check_inputs(skeletons_file(out), *self.files())
        with claim_beside(out) as output:
            output.check_replaceable(out, skeletons_file(out))
            prepared = self.stage(preprocessor)
            write_dry_run(prepared, out, output, self._sound())
        return prepared

    def render(self, pipeline: CoDancePipeline, prepared: PreparedInputs, out: Path) -> None:
        write_result(out, self._sample(pipeline, prepared), pipeline.config.fps, self._sound())

    def assist(self, pipeline: CoDancePipeline, prepared: PreparedInputs) -> None:
        """On a rank that takes part in the sampling, and leaves the rest to the first."""
        list(self._sample(pipeline, prepared, "latent"))

    def _sample(
        self, pipeline: CoDancePipeline, prepared: PreparedInputs, output: OutputType = "stream"
    ) -> Iterator[np.ndarray]:
        generator = torch.Generator().manual_seed(self.seed)
        try:
            options = None, self.steps, self.guidance, generator
            yield from pipeline.render(prepared, *options, output_type=output, fast=bool(self.fast)).frames[0]
        except torch.OutOfMemoryError as error:
            raise CodanceError(f"{first_line(error)}; give a lower --memory") from error

    def _sound(self) -> Path | None:
        return self.sound or (self.motion if is_video(self.motion) else None)


def write_result(out: Path, frames: Iterator[np.ndarray], fps: float, sound: Path | None = None) -> None:
    """An .mp4, or else a folder of pictures."""
    if out.suffix.lower() == ".mp4":
        write_video(out, frames, fps, sound=sound)
        return
    with atomic(out) as folder:
        for number, frame in enumerate(frames):
            write_picture(folder / f"{number:05}.png", frame, generated=True)
