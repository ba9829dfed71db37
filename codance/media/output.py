"""What both pipelines return, and the callback that both take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

StepCallback = Callable[[Any, int, Any, dict[str, Any]], dict[str, Any] | None]
"""diffusers' `callback_on_step_end`: given the pipeline, the step, its timestep and {"latents": ...}, it may return
other latents to go on with."""


@dataclass(frozen=True)
class VideoOutput:
    """A finished video."""

    frames: Any  # a batch of one video, as in diffusers; its type is the call's `output_type`
    fps: float
