"""The two kinds of model that the commands take: puppets, and a network. This module does not import torch."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from codance.core.fingerprint import checksum, fingerprint
from codance.data.results import PUPPET_RECIPE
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
        self._fingerprint = fingerprint(DRAWING_VERSION, checksum(WEIGHTS), options.sam, options.dwpose)

    def recipe(self, job: Job, form: str, contents: list[str]) -> str:
        """A digest of all that shapes a job's result, in this format and from files of these digests."""
        options = {key: value for key, value in job.describe().items() if key not in ("seed", "prompt")}
        return PUPPET_RECIPE + fingerprint(self._fingerprint, form, [options, contents])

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
