"""Other people's Wan LoRAs, for a style or for fewer steps, beside an adapter."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import torch
from diffusers import WanTransformer3DModel
from peft.utils.other import get_pattern_key
from safetensors import safe_open
from torch import Tensor

from codance.core.errors import CodanceError
from codance.wan.backbone import Backbone
from codance.wan.layer_names import LayerNames, read_foreign_weights
from codance.wan.loading import empty_transformer
from codance.wan.speed.lora_merge import LoraDelta

PARTS = {"lora_A": "down", "lora_down": "down", "lora_B": "up", "lora_up": "up", "diff": "weight", "diff_b": "bias"}
_KEY = re.compile(r"(?P<layer>.+)\.(?P<part>lora_(?:A|B|down|up)|alpha|diff_b|diff)(?:\.default)?(?:\.weight)?")
_MODULATION_KEY = re.compile(r"(.*\.)?(blocks\.(?P<block>\d+)|head)\.(diff_m|modulation\.diff)")


@dataclass(frozen=True)
class ExtraLoras:
    updates: list[LoraDelta] = field(default_factory=list)
    offsets: dict[str, Tensor] = field(default_factory=dict)  # to whole weights and biases

    @classmethod
    def read(cls, strengths: Mapping[str | Path, float], backbone: Backbone) -> Self:
        """Checks, before any large model loads, that every tensor has its place."""
        loras = cls()
        for file, strength in strengths.items():
            with torch.device("meta"):
                transformer = empty_transformer(backbone, torch.float32)
            loras._add(Path(file), strength, transformer, f"{file} does not fit {backbone.name}")
        return loras

    def _add(self, file: Path, strength: float, transformer: WanTransformer3DModel, unfit: str) -> None:
        names, layers = LayerNames(transformer), defaultdict[str, dict[str, Tensor]](dict)
        shapes = {key: weight.shape for key, weight in transformer.named_parameters()}

        def offset(key: str, tensor: Tensor) -> None:
            if tensor.shape != shapes.get(key):
                raise CodanceError(f"{unfit}: {key} has another shape")
            self.offsets[key] = self.offsets.get(key, 0) + strength * tensor

        for key, tensor in read_foreign_weights(file).items():
            if found := _MODULATION_KEY.fullmatch(key):
                table = f"blocks.{found['block']}.scale_shift_table" if found["block"] else "scale_shift_table"
                offset(table, tensor.float())
                continue
            if not ((found := _KEY.fullmatch(key)) and (name := names.find(found["layer"]))):
                raise CodanceError(f"{unfit}: it has no place for {key}")
            layers[name][PARTS.get(found["part"], "alpha")] = tensor.float()
        for name, parts in layers.items():
            for kind in parts.keys() & {"weight", "bias"}:
                offset(f"{name}.{kind}", parts[kind])
            if parts.keys() & {"down", "up"}:
                down, up = parts.get("down", torch.empty(0)), parts.get("up", torch.empty(0))
                if (*up.shape[:1], *down.shape[1:], *up.shape[1:]) != (*shapes[f"{name}.weight"], len(down)):
                    raise CodanceError(f"{unfit}: the LoRA of {name} is incomplete or has another shape")
                scale = float(parts["alpha"]) / len(down) if "alpha" in parts else _peft_scale(file, name, len(down))
                self.updates.append(LoraDelta(name, down, up * strength * scale))


def _peft_scale(file: Path, layer: str, rank: int) -> float:
    """diffusers keeps alpha in the file's metadata."""
    if file.suffix.lower() != ".safetensors":
        return 1
    with safe_open(file, "pt") as tensors:
        settings = json.loads((tensors.metadata() or {}).get("lora_adapter_metadata", "{}"))
    alphas = settings.get("transformer.alpha_pattern") or {}
    alpha = alphas.get(get_pattern_key(alphas, layer), settings.get("transformer.lora_alpha", rank))
    return alpha / (rank**0.5 if settings.get("transformer.use_rslora") else rank)
