"""The steps between a model's frames and the finished clip."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from codance.core.errors import CodanceError
from codance.finishing.compositing import Background, composite
from codance.finishing.interpolation import interpolate
from codance.finishing.options import ClipOptions
from codance.media.canvas import Fit, Size
from codance.media.timing import MAX_FRAMES


@dataclass(frozen=True)
class Finish:
    """How the frames on a model's canvas become the result."""

    model_fps: float
    fps: float  # of the result
    frames: int  # in the result
    view: Fit  # from the canvas to the result, where whole frames are generated
    background: Background | None = None  # the picture that they are blended into instead
    preset: str = "medium"  # x264's

    @classmethod
    def of(cls, model_frames: int, model_fps: float, options: ClipOptions, view: Fit) -> "Finish":
        """For so many frames of the model's, which may last a fraction of one longer than `options.duration`."""
        fps = options.fps or model_fps
        frames = model_frames
        if fps != model_fps:
            frames = max(1, round(min(model_frames / model_fps, options.duration or np.inf) * fps))
        if frames > MAX_FRAMES:
            raise CodanceError(f"longer than the limit of {MAX_FRAMES:,} frames at {fps:g} fps")
        return cls(model_fps, fps, frames, view)

    @property
    def size(self) -> Size:
        """Of the result."""
        return self.view.canvas if self.background is None else Size.of(self.background.picture)

    @property
    def changes_nothing(self) -> bool:
        """Whether the model's frames are the result."""
        return self.background is None and self.fps == self.model_fps and self.view.source == self.view.canvas

    def __call__(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the result's frames as the model's come. Both are uint8 [H, W, 3].

        Interpolation comes first: the canvas is usually the smaller, and a kept background then stays exact.
        """
        if self.fps != self.model_fps:
            frames = islice(interpolate(frames, self.model_fps, self.fps), self.frames)
        if self.background is not None:
            return composite(frames, self.background, step=self.model_fps / self.fps)
        return iter(frames) if self.view.source == self.view.canvas else map(self.view.picture, frames)
