"""The two kinds of model that the commands take: puppets, and a network. This module does not import torch."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from codance.core.fingerprint import checksum, fingerprint
from codance.infer.prepared import PreparedInputs
from codance.infer.puppet_inputs import PreparedPuppets
from codance.infer.puppets import PuppetPipeline
from codance.jobs.job import Job
from codance.jobs.model_options import PUPPET, ModelOptions
from codance.pose.rigger import WEIGHTS

if TYPE_CHECKING:
    from codance.jobs.lazy_pipeline import LazyPipeline

ABOUT_PUPPETS = (
    "This is a 2D puppet of the picture's own pixels. For a generated video, give --model vace-1.3b on a GPU."
)
DRAWING_VERSION = 1  # raise it when puppets look different, so that `batch` makes its results again


class Puppets:
    """A `PuppetPipeline` as the commands use it. It has the members of `LazyPipeline` that they all need."""

    name, keeps_background = PUPPET, True
    fps = None  # that of each dance

    def __init__(self, options: ModelOptions) -> None:
        self.options, self._pipeline = options, PuppetPipeline(options.sam, options.dwpose)
        self.preprocessor = self._pipeline.preprocess

    @property
    def fingerprint(self) -> str:
        """A digest of all about the model that shapes a result."""
        return fingerprint(DRAWING_VERSION, checksum(WEIGHTS), self.options.sam, self.options.dwpose)

    def frames(self, prepared: PreparedInputs, job: Job) -> Iterator[np.ndarray]:
        """Return the frames, uint8 [H, W, 3], which are drawn as they are asked for."""
        assert isinstance(prepared, PreparedPuppets)
        return self._pipeline.draw(prepared)

    def interruptible(self, prepared: PreparedInputs) -> contextlib.AbstractContextManager[None]:
        """A watcher can already stop the work after any frame."""
        return contextlib.nullcontext()


def open_model(options: ModelOptions) -> "Puppets | LazyPipeline":
    """The model that the options name. A network is checked now, and loaded when there is something to sample."""
    if options.name == PUPPET:
        return Puppets(options)
    from codance.jobs.lazy_pipeline import LazyPipeline

    return LazyPipeline(options)
