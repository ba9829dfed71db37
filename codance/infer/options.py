"""The options of one video, each declared once: here, or in `finishing/options.py` if `zero-shot` has it too.

A field here is a flag of `codance animate`, a column of a manifest and a key that the web page can set, with its
docstring as the help. A field of `SamplingOptions` is a flag of `codance batch` too. This module does not import torch.

Give a new option the default None. An option that is None is left out of a batch result's fingerprint, so results that
were finished before it existed stay up to date.
"""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from codance.core.errors import CodanceError
from codance.core.schema import Schema, UserPath
from codance.finishing.options import ClipOptions, FrameOptions
from codance.subjects.places import Box, Point, parse_places

CHOOSE_A_NETWORK = "choose a network with --model, such as vace-1.3b"


def split_cell(value: Any) -> list[Any]:
    """An option that holds several values, from a list, a mapping, or a table's cell in which `|` separates them."""
    if isinstance(value, dict):
        return [f"{key}={each}" for key, each in value.items()]
    if isinstance(value, list | tuple):
        return list(value)
    return [part.strip() for part in str(value).split("|")]


def metavar(text: str) -> dict[str, Any]:
    """For a field's `json_schema_extra`: how `--help` shows its value."""
    return {"metavar": text}


Boxes = Annotated[list[Box], BeforeValidator(lambda value: parse_places(split_cell(value), 4))]
Points = Annotated[list[Point], BeforeValidator(lambda value: parse_places(split_cell(value), 2))]


def refuse_for_puppets(options: Schema, *names: str) -> None:
    """Refuse any of these options that is set."""
    for name in names:
        if getattr(options, name, None):
            raise CodanceError(f"--{name.replace('_', '-')} is not for puppets; to use it, {CHOOSE_A_NETWORK}")


class SamplingOptions(FrameOptions):
    """How a video is sampled. What is None comes from the adapter."""

    steps: int | None = Field(None, ge=1, le=1000)
    """Denoising steps. [default: the adapter's]"""
    guidance: float | None = Field(None, ge=1)
    """The classifier-free guidance scale; 1 is none. [default: the adapter's]"""
    seed: int = Field(0, ge=0, lt=2**63)
    """The seed of the initial noise."""
    fast: bool | None = None
    """Trade some quality for under a third of the model's passes."""

    def check_for_puppets(self) -> None:
        """Refuse an option that only a network has. A seed and a prompt do no harm, and are let through."""
        refuse_for_puppets(self, "steps", "guidance", "fast", "by_prompt")
        if self.background == "generate":
            raise CodanceError(f"a puppet keeps the picture's background; to generate one, {CHOOSE_A_NETWORK}")


class VideoOptions(SamplingOptions, ClipOptions):
    """All that shapes a video besides its picture, motion, mask, reference pose and roles."""

    box: Boxes = Field([], json_schema_extra=metavar("X0,Y0,X1,Y1"))
    """A box around a subject; repeat for more."""
    point: Points = Field([], json_schema_extra=metavar("X,Y"))
    """A point on a subject; repeat for more."""
    prompt: str | None = None
    """Who dances and how many. [default: from their number]"""
    by_prompt: bool = False
    """Use no mask: --prompt alone says who dances."""
    retarget: bool | None = None
    """Give each subject a skeleton of its own, or leave the skeletons as they are. [default: as needed]"""
    sound: UserPath | None = None
    """A file to take the sound from. If it is a video, keypoints with no rate take its rate. [default: --motion]"""
    frames: int | None = Field(None, ge=1)
    """Use only the first frames of the motion."""
    motion_fps: float | None = Field(None, ge=1, le=1000)
    """The keypoints' frame rate."""
