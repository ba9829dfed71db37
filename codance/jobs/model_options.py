"""Which model makes the videos, and how it runs. Each field is a flag of `animate`, `batch` and `ui`."""

import re
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from codance.core.hub_names import DWPOSE, SAM
from codance.core.schema import Schema
from codance.infer.options import metavar, refuse_for_puppets

PUPPET = "puppet"


class ModelOptions(Schema):
    """The arguments of `CoDancePipeline.from_pretrained`, as the commands take them."""

    model: str | None = None
    """puppet, an adapter, vace-1.3b or vace-14b. nano animates only the figures of `synth`. [default: puppet]"""
    backbone: str | None = None
    """Where the adapter's backbone has moved to."""
    lora: list[str] = Field([], json_schema_extra=metavar("FILE[=STRENGTH]"))
    """A Wan LoRA to add; repeat for more."""
    few_steps: bool = False
    """Fetch the backbone's step-distillation LoRA, and take 4 steps with no guidance. For 14B models."""
    int8: bool = False
    """Multiply in 8 bits in the DiT's blocks."""
    int8_attention: bool = False
    """Run self-attention in 8 bits. It needs a GPU and codance[int8-attention]."""
    memory: float | None = Field(None, ge=0.1, json_schema_extra=metavar("GB"))
    """Memory budget. [default: what the GPU has free]"""
    compile: bool | None = None
    """Compile the model. [default: a real Wan, if there is a compiler]"""
    sam: str = SAM
    """SAM 2.1, by hub name or folder."""
    dwpose: str = DWPOSE
    """DWPose, by hub name or folder."""

    @model_validator(mode="after")
    def _suits_the_model(self) -> Self:
        if self.name == PUPPET:
            refuse_for_puppets(self, "backbone", "lora", "few_steps", "int8", "int8_attention", "memory", "compile")
        return self

    @property
    def name(self) -> str:
        """The model that was chosen, or else the default."""
        return PUPPET if self.model is None or self.model.lower() == PUPPET else self.model

    def lora_strengths(self) -> dict[str | Path, float]:
        """Each LoRA's strength, by its file."""
        strengths: dict[str | Path, float] = {}
        for text in self.lora:
            found = re.fullmatch(r"(.+)=(-?\d*\.?\d+)", text)
            strengths[found[1] if found else text] = float(found[2]) if found else 1
        return strengths
