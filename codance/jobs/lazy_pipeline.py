"""A model as the commands use it: checked at once, and loaded only when there is something to sample."""

import gc
import logging
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch

from codance.core.fingerprint import checksum, fingerprint
from codance.distributed.devices import local_device, sampling_dtype
from codance.infer.pipeline import CoDancePipeline
from codance.infer.prepared import PreparedInputs
from codance.infer.preprocess import Preprocessor
from codance.media.canvas import Size
from codance.model.adapter import Adapter
from codance.wan.lora_files import ExtraLoras
from codance.wan.speed.blocks import check_compiler

logger = logging.getLogger(__name__)


class LazyPipeline:
    """A `CoDancePipeline` on this rank's device: in the precision that suits it."""

    def __init__(
        self,
        model: str,
        backbone: str | None,
        loras: Sequence[str],
        memory: float | None,
        compile: bool | None,
        sam: str,
        dwpose: str,
    ) -> None:
        """The arguments are as for `CoDancePipeline.from_pretrained`, but each of `loras` is FILE[=STRENGTH]."""
        self.adapter, self.device = Adapter.read(model), local_device()
        self.memory, self.compile = memory, compile
        if compile:
            check_compiler(self.device)
        self.dtype = sampling_dtype(self.device)
        self.backbone = self.adapter.find_backbone(backbone)
        self.strengths = dict(map(_with_strength, loras))
        self.loras = ExtraLoras.read(self.strengths, self.backbone)
        self.preprocessor = Preprocessor(self.adapter.config, self.backbone.geometry, self.device, sam, dwpose)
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
        loras = [(checksum(Path(file)), strength) for file, strength in self.strengths.items()]
        helpers = self.preprocessor.segmenter.name, self.preprocessor.estimator.name
        return fingerprint(config, weights, loras, helpers, str(self.dtype))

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
            options = (self.dtype, self.loras, self.memory, size, self.compile, self.device)
            pipeline = self._pipeline = CoDancePipeline(self.adapter, self.backbone, self.preprocessor, *options)
            logger.info("%s on %s: %s", self.adapter.name, self.device, pipeline.memory_plan)
        self._checked_sizes.add(size)
        return pipeline


def _with_strength(text: str) -> tuple[str | Path, float]:
    found = re.fullmatch(r"(.+)=(-?\d*\.?\d+)", text)
    return (found[1], float(found[2])) if found else (text, 1)
