"""All that a pipeline is made from, found and checked before any of the backbone's weights load."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from codance.core.errors import CodanceError
from codance.core.hub import locate
from codance.core.hub_names import DISTILLATION_LORAS
from codance.model.adapter import Adapter
from codance.wan.backbone import Backbone
from codance.wan.lora_files import ExtraLoras

# LightX2V's step-distillation LoRAs, by `Backbone.architecture`. VACE's main blocks are those of text-to-video.
FEW_STEP_LORAS = {
    "I2V with 40 layers of width 5120": "wan2.1_i2v_lora_rank64_lightx2v_4step.safetensors",
    "T2V with 40 layers of width 5120": "wan2.1_t2v_14b_lora_rank64_lightx2v_4step.safetensors",
    "VACE with 40 layers of width 5120": "wan2.1_t2v_14b_lora_rank64_lightx2v_4step.safetensors",
}
FEW_STEP_SAMPLING = {"steps": 4, "scheduler": "euler", "shift": 5, "guidance_scale": 1}


@dataclass(frozen=True)
class ModelParts:
    """An adapter, the backbone that it was trained on, and further LoRAs that fit that."""

    adapter: Adapter
    backbone: Backbone
    loras: ExtraLoras
    lora_strengths: dict[str | Path, float]  # by file

    @classmethod
    def find(
        cls, model: str | Path, backbone: str | Path | None, loras: Mapping[str | Path, float], few_steps: bool
    ) -> Self:
        """The arguments are those of `CoDancePipeline.from_pretrained`."""
        adapter, strengths = Adapter.read(model), dict(loras)
        if few_steps:
            strengths[_fetch_few_step_lora(adapter)] = 1
            sampling = adapter.config.sampling.model_copy(update=FEW_STEP_SAMPLING)
            adapter = replace(adapter, config=adapter.config.model_copy(update={"sampling": sampling}))
        wan = adapter.find_backbone(backbone)
        return cls(adapter, wan, ExtraLoras.read(strengths, wan), strengths)


def _fetch_few_step_lora(adapter: Adapter) -> Path:
    architecture = adapter.config.backbone.architecture
    if architecture not in FEW_STEP_LORAS:
        advice = "use --fast, or give your own with --lora, --steps and --guidance 1"
        raise CodanceError(f"a few-step LoRA is known only for 14B models, and {adapter.name} is not one; {advice}")
    file = FEW_STEP_LORAS[architecture]
    return locate(DISTILLATION_LORAS, [file]) / file
