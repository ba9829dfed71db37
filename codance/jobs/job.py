"""One video to make, as files and options: what `codance animate` takes, and what a row of a manifest holds.

This module does not import torch, so that a mistyped option is refused at once.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from codance.core.schema import UserPath
from codance.infer.options import VideoOptions, metavar, split_cell
from codance.subjects.roles import Role


def _by_subject(value: Any) -> dict[str, str]:
    pairs = [str(each).partition("=") for each in split_cell(value)]
    if not all(equals for _, equals, _ in pairs) or len({subject for subject, _, _ in pairs}) < len(pairs):
        raise ValueError("expected SUBJECT=VALUE, once for a subject")
    return {subject.strip(): each.strip() for subject, _, each in pairs}


Seconds = Annotated[float, Field(ge=-3600, le=3600)]
Parts = Annotated[dict[int, str], BeforeValidator(_by_subject)]
Delays = Annotated[dict[int, Seconds], BeforeValidator(_by_subject)]


class Job(VideoOptions):
    """A video's options, with its files. `jobs/prepare.py` reads them."""

    image: UserPath
    """The picture."""
    motion: UserPath
    """The dance: a video, or keypoints as a file or a folder."""
    mask: UserPath | None = None
    """Who dances, on black. [default: a cut-out or a drawing's figures, or every person]"""
    reference_pose: UserPath | None = None
    """The picture's keypoints, as from `codance rig`, in place of the joints that would be found."""
    assign: Parts = Field({}, json_schema_extra=metavar("SUBJECT=PART"))
    """What a subject dances: a dancer's number in --motion, another file, or FILE#NUMBER."""
    mirror: Annotated[list[int], BeforeValidator(split_cell)] = Field([], json_schema_extra=metavar("SUBJECT"))
    """A subject that dances mirrored."""
    delay: Delays = Field({}, json_schema_extra=metavar("SUBJECT=SECONDS"))
    """A subject that starts late."""

    def relative_to(self, folder: Path) -> Self:
        """The same job, with its relative paths taken from `folder`."""
        paths: dict[str, Any] = {key: folder / value for key, value in self if isinstance(value, Path)}
        assign = {subject: part if part.isdecimal() else str(folder / part) for subject, part in self.assign.items()}
        return self.model_copy(update=paths | {"assign": assign})

    def roles(self) -> dict[int, Role]:
        """`assign`, `mirror` and `delay` together, by subject."""
        roles = {}
        for subject in {*self.assign, *self.mirror, *self.delay}:
            part = re.fullmatch(r"(?P<file>.*?)(?:(?:^|#)(?P<dancer>\d+))?", self.assign.get(subject, ""), re.DOTALL)
            assert part
            dancer = int(part["dancer"]) if part["dancer"] else None
            file = Path(part["file"]) if part["file"] else None
            roles[subject] = Role(dancer, file, subject in self.mirror, self.delay.get(subject, 0))
        return roles

    def motions(self) -> list[Path]:
        """The main motion, and then each subject's own, in their order."""
        parts = [role.motion for _, role in sorted(self.roles().items())]
        return [each for each in (self.motion, *parts) if isinstance(each, Path)]

    def named_files(self) -> list[Path]:
        """Every file that the job names. Their order is part of a finished result's fingerprint."""
        files = (self.image, self.motion, self.mask, self.reference_pose, self.sound, *self.motions()[1:])
        return [file for file in files if file is not None]

    def describe(self) -> dict[str, object]:
        """The options that shape the result, as JSON values. Of a file, it says only that there is one."""
        given = {key: value for key, value in self if value not in (None, [], {})}
        options = {key: True if isinstance(value, Path) else value for key, value in given.items()}
        roles = {subject: (role.dancer, bool(role.motion)) for subject, role in self.roles().items()}
        return options | {"assign": roles}
