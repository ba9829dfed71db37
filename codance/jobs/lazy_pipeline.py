"""A model as the commands use it: checked at once, and loaded only when there is something to sample."""

import gc
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
from tqdm import tqdm

from codance.core.fingerprint import checksum, fingerprint
from codance.distributed.ranks import local_device
from codance.infer.pipeline import CoDancePipeline
from codance.infer.preprocess import PreparedInputs, Preprocessor
from codance.media.canvas import Size
from codance.model.adapter import Adapter
from codance.wan.lora_files import ExtraLoras
from codance.wan.speed.blocks import check_compiler


class LazyPipeline:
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
        """Each of `loras` is FILE or FILE=STRENGTH."""
        self.adapter, self.device, self.memory = Adapter.read(model), local_device(), memory
        self.compile = compile
        if compile:
            check_compiler(self.device)
        self.dtype = torch.bfloat16 if self.device.type == "cuda" else torch.float32
        self.backbone = self.adapter.find_backbone(backbone)
        self.strengths = dict(map(_with_strength, loras))
        self.loras = ExtraLoras.read(self.strengths, self.backbone)
        self.preprocessor = Preprocessor(self.adapter.config, self.backbone.geometry, self.device, sam, dwpose)
        self._pipeline: CoDancePipeline | None = None

    @cached_property
    def fingerprint(self) -> str:
        """Of all about it that shapes a result."""
        config = self.adapter.config.model_dump(mode="json", exclude={"backbone": {"name"}}, exclude_defaults=True)
        weights = {key: checksum(weight.float().numpy().tobytes()) for key, weight in self.adapter.weights.items()}
        loras = [(checksum(Path(file)), strength) for file, strength in self.strengths.items()]
        helpers = self.preprocessor.segmenter.name, self.preprocessor.estimator.name
        return fingerprint(config, weights, loras, helpers, str(self.dtype))

    def load(self, prepared: PreparedInputs) -> CoDancePipeline:
        """Once, unless a shot of another size calls for other savings: its frames must not depend on earlier jobs."""
        size = Size.of(prepared.picture)
        if self._pipeline and self._pipeline.savings_at(size) != self._pipeline.savings:
            self.memory, self._pipeline = self._pipeline.memory, None
            gc.collect()
            torch.cuda.empty_cache()
        if self._pipeline is None:
            self._pipeline = CoDancePipeline(
                self.adapter, self.backbone, self.dtype, self.loras, self.memory, size, self.compile
            )
            tqdm.write(f"{self.adapter.name} on {self.device}: {self._pipeline.to(self.device).savings}")
        return self._pipeline


def _with_strength(text: str) -> tuple[str | Path, float]:
    found = re.fullmatch(r"(.+)=(-?\d*\.?\d+)", text)
    return (found[1], float(found[2])) if found else (text, 1)
