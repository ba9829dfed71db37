"""A model as the commands use it: checked at once, and loaded only when there is something to sample."""

import contextlib
import gc
import logging
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from codance.core.errors import CodanceError, first_line
from codance.core.fingerprint import checksum, fingerprint
from codance.core.progress import check_in, track
from codance.distributed.devices import local_device, sampling_dtype
from codance.distributed.ranks import Ranks
from codance.infer.memory import free_gigabytes
from codance.infer.parts import ModelParts
from codance.infer.pipeline import CoDancePipeline
from codance.infer.prepared import PreparedInputs
from codance.infer.preprocess import Preprocessor
from codance.jobs.job import Job
from codance.jobs.model_options import ModelOptions
from codance.jobs.writing import write_job
from codance.media.canvas import Size
from codance.wan.speed.blocks import check_compiler
from codance.wan.speed.int8 import Int8
from codance.wan.vae import to_frames

logger = logging.getLogger(__name__)


class LazyPipeline:
    """A `CoDancePipeline` on this rank's device, in the precision that suits it."""

    def __init__(self, options: ModelOptions) -> None:
        self.options, self.memory, self.device = options, options.memory, local_device()
        self.dtype = sampling_dtype(self.device)
        self.int8 = Int8(options.int8, options.int8_attention)
        self.int8.check(self.device)
        if options.compile:
            check_compiler(self.device)
        self.parts = ModelParts.find(options.name, options.backbone, options.lora_strengths(), options.few_steps)
        self.adapter, self.backbone = self.parts.adapter, self.parts.backbone
        self.preprocessor = Preprocessor(self.adapter.config, self.backbone.geometry, options.sam, options.dwpose)
        self.preprocessor.to(self.device)
        self.name, self.fps = self.adapter.name, self.adapter.config.fps
        self.keeps_background = self.adapter.config.sampling.background == "keep"
        self._pipeline: CoDancePipeline | None = None
        self._checked_sizes: set[Size] = set()

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all about the model that shapes a result."""
        config = self.adapter.config.model_dump(mode="json", exclude={"backbone": {"name"}}, exclude_defaults=True)
        if config.get("format_version") in (2, 3):  # later versions only added keys, so their results still hold
            del config["format_version"]
        if self.adapter.config.reference_pose:
            config["antialias_clip"] = False
        if self.adapter.is_stock:
            config["backbone"]["fingerprint"] = self.backbone.id.fingerprint
        weights = {key: checksum(weight.float().numpy().tobytes()) for key, weight in self.adapter.weights.items()}
        loras = [(checksum(Path(file)), strength) for file, strength in self.parts.lora_strengths.items()]
        helpers = self.preprocessor.segmenter.name, self.preprocessor.estimator.name
        return fingerprint(config, weights, loras, helpers, str(self.dtype), *self.int8.names())

    def recipe(self, job: Job, form: str, contents: list[str]) -> str:
        """A digest of all that shapes a job's result, in this format and from files of these digests."""
        return fingerprint(self.fingerprint, form, [job.describe(), contents])

    def load(self, prepared: PreparedInputs) -> CoDancePipeline:
        """The pipeline for a video of these inputs.

        It is loaded once, unless another size calls for other memory savings: a job's frames must not depend on the
        jobs before it.
        """
        size, pipeline = Size.of(prepared.picture), self._pipeline
        if pipeline and size not in self._checked_sizes and pipeline.memory_plan_at(size) != pipeline.memory_plan:
            self.memory, self._checked_sizes = pipeline.memory, set()
            self._pipeline = pipeline = None
            gc.collect()
            torch.cuda.empty_cache()
        if pipeline is None:
            pipeline = self._pipeline = CoDancePipeline(
                self.parts,
                self.preprocessor,
                self.dtype,
                self.memory,
                size,
                self.options.compile,
                self.int8,
                self.device,
            )
            savings = ", ".join([str(pipeline.memory_plan), *self.int8.names()])
            logger.info("%s on %s: %s", self.adapter.name, self.device, savings)
        self._checked_sizes.add(size)
        return pipeline

    def frames(self, prepared: PreparedInputs, job: Job) -> Iterator[np.ndarray]:
        """Embed the prompts now, which may load umT5, and return the frames on the model's canvas, uint8 [H, W, 3].

        They are sampled with the job's seed when the first is asked for, and yielded as they are decoded.
        """
        pipeline = self.load(prepared)
        with _advising_on_memory():
            texts = pipeline.embed_prompts(prepared, job)
        return _sample_frames(pipeline, prepared, job, texts)

    @contextlib.contextmanager
    def interruptible(self, prepared: PreparedInputs) -> Iterator[None]:
        """Within this context, a watcher can stop the work between any two of the model's blocks."""
        pipeline = self.load(prepared)
        decoder = pipeline.vae.autoencoder.decoder
        with pipeline.model.transformer.before_each_block(check_in), decoder.register_forward_pre_hook(check_in):
            yield

    def render_together(self, job: Job, prepared: PreparedInputs, out: Path, ranks: Ranks) -> None:
        """Make one video on all ranks. The first decodes and writes."""
        self.memory = self.memory or min(ranks.gather([free_gigabytes()]))  # so that all choose the same savings
        if ranks.is_first:
            logger.info("%s", prepared)
        pipeline = self.load(prepared)
        if ranks.world_size > 1:
            pipeline.enable_parallelism()
        if ranks.is_first:
            write_job(job, prepared, self.frames(prepared, job), out)
        else:
            pipeline.set_progress_bar_config(disable=True)
            pipeline.render(prepared, job, output_type="latent")  # the noise is the first rank's
        ranks.barrier()


def _sample_frames(
    pipeline: CoDancePipeline, prepared: PreparedInputs, job: Job, texts: list[torch.Tensor]
) -> Iterator[np.ndarray]:
    generator = torch.Generator().manual_seed(job.seed)
    with _advising_on_memory():
        pieces = pipeline.decode(pipeline.denoise(prepared, job, texts, generator), prepared)
        frames = (frame for piece in pieces for frame in to_frames(piece))
        yield from track(frames, "Decoding", len(prepared.poses), unit="frame", leave=False, disable=None)


@contextlib.contextmanager
def _advising_on_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise CodanceError(f"{first_line(error)}; give a lower --memory") from error
