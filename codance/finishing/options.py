"""The options that shape a finished clip, whichever method makes it. This module does not import torch."""

from typing import Literal, Self

from pydantic import Field, model_validator

from codance.core.schema import Schema
from codance.media.timing import Excerpt

MAX_SIDE = 4096


class FrameOptions(Schema):
    """The result's size, rate and background."""

    height: int | None = None
    """Of the video, with --width; any even number. [default: the picture's shape]"""
    width: int | None = None
    """Of the video, with --height."""
    fps: float | None = Field(None, ge=1, le=120)
    """The video's frame rate, by motion-compensated interpolation. [default: the model's]"""
    background: Literal["keep", "generate"] | None = None
    """Keep the picture around the dancers exactly, or generate whole frames. [default: the model's]"""

    @model_validator(mode="after")
    def _has_a_whole_size(self) -> Self:
        check_size(self.height, self.width, MAX_SIDE)
        return self


class ClipOptions(FrameOptions):
    """Those, and which part of the dance it shows."""

    start: float | None = Field(None, ge=0)
    """Where in the dance and its sound to start, in seconds."""
    duration: float | None = Field(None, gt=0)
    """How much of the dance to use, in seconds. [default: all the rest]"""

    @property
    def excerpt(self) -> Excerpt:
        """`start` and `duration` together."""
        return Excerpt(self.start or 0, self.duration)


def check_size(height: int | None, width: int | None, longest: int) -> None:
    """Raise a `ValueError` unless both sides or neither are given, and H.264 can hold them."""
    if height is None and width is None:
        return
    if height is None or width is None or any(side % 2 or not 0 < side <= longest for side in (height, width)):
        raise ValueError(f"give both height and width, as even numbers up to {longest}")
