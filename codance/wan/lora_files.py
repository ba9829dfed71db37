"""Other people's Wan LoRAs, for a style or for fewer steps, beside an adapter."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from peft.utils.other import get_pattern_key
from safetensors import safe_open
from torch import Tensor
from torch.nn.functional import pad

from codance.core.errors import CodanceError
from codance.core.files import read_text
from codance.core.hub import loading
from codance.wan.backbone import Backbone
from codance.wan.layer_names import LayerNames, read_foreign_weights
from codance.wan.layouts.tensors import is_safetensors
from codance.wan.loading import empty_transformer
from codance.wan.speed.lora_merge import LoraDelta

PARTS = {"lora_A": "down", "lora_down": "down", "lora_B": "up", "lora_up": "up", "diff": "weight", "diff_b": "bias"}
OTHER_KINDS = {"DoRA": ("dora_scale", "lora_magnitude_vector"), "LoHa": ("hada_w",), "LoKr": ("lokr_w",)}
MODELS_BY_WIDTH = {1536: "Wan2.1's 1.3B", 3072: "Wan2.2's 5B", 5120: "a 14B Wan"}
_QUERY_DOWN = re.compile(r"[._]q\.lora_(A|down)")
_KEY = re.compile(r"(?P<layer>.+)\.(?P<part>lora_(?:A|B|down|up)|alpha|diff_b|diff)(?:\.default)?(?:\.weight)?")
_MODULATION_KEY = re.compile(r"(.*\.)?((?P<block>(vace_)?blocks\.\d+)|head)\.(diff_m|modulation\.diff)")


@dataclass(frozen=True)
class ExtraLoras:
    """The sum of some LoRA files, each at its strength."""

    deltas: list[LoraDelta] = field(default_factory=list)
    offsets: dict[str, Tensor] = field(default_factory=dict)  # to add to whole weights and biases, by key

    @classmethod
    def read(cls, strengths: Mapping[str | Path, float], backbone: Backbone) -> Self:
        """Read each file, and check that every tensor has its place in `backbone`. None of its weights loads."""
        loras = cls()
        if not strengths:
            return loras
        with torch.device("meta"):
            dit = empty_transformer(backbone, torch.float32)
        names, shapes = LayerNames(dit), {key: weight.shape for key, weight in dit.named_parameters()}
        for file, strength in strengths.items():
            loras._add(Path(file), strength, names, shapes, unfit=f"{file} does not fit {backbone.name}")
        return loras

    def _add(self, file: Path, strength: float, names: LayerNames, shapes: dict[str, torch.Size], unfit: str) -> None:
        def add_offset(key: str, tensor: Tensor) -> None:
            if key == "patch_embedding.weight" and tensor.shape[1] < shapes[key][1]:
                # A text-to-video LoRA on image-to-video, whose further channels follow the noisy latents'.
                tensor = pad(tensor, (0, 0, 0, 0, 0, 0, 0, shapes[key][1] - tensor.shape[1]))
            if tensor.shape != shapes.get(key):
                raise CodanceError(f"{unfit}: {key} has another shape")
            self.offsets[key] = self.offsets.get(key, 0) + strength * tensor

        layers: dict[str, dict[str, Tensor]] = defaultdict(dict)  # each layer's parts: down, up, alpha, weight, bias
        weights = read_foreign_weights(file)
        _refuse_other_kinds(file, weights, shapes, unfit)
        for key, tensor in weights.items():
            if modulation := _MODULATION_KEY.fullmatch(key):
                prefix = f"{modulation['block']}." if modulation["block"] else ""
                add_offset(f"{prefix}scale_shift_table", tensor.float())
                continue
            found = _KEY.fullmatch(key)
            name = names.find(found["layer"]) if found else None
            if not (found and name):
                raise CodanceError(f"{unfit}: it has no place for {key}")
            layers[name][PARTS.get(found["part"], "alpha")] = tensor.float()

        settings = _peft_settings(file)
        for name, parts in layers.items():
            for kind in parts.keys() & {"weight", "bias"}:
                add_offset(f"{name}.{kind}", parts[kind])
            if not parts.keys() & {"down", "up"}:
                continue
            down, up = parts.get("down", torch.empty(0)), parts.get("up", torch.empty(0))
            rank = len(down)
            if (*up.shape[:1], *down.shape[1:], *up.shape[1:]) != (*shapes[f"{name}.weight"], rank):
                raise CodanceError(f"{unfit}: the LoRA of {name} is incomplete or has another shape")
            scale = float(parts["alpha"]) / rank if "alpha" in parts else _peft_scale(settings, name, rank)
            self.deltas.append(LoraDelta(name, down, up * strength * scale))


def _refuse_other_kinds(file: Path, weights: dict[str, Tensor], shapes: dict[str, torch.Size], unfit: str) -> None:
    """Name the cause, where a file's first misfit would only be a symptom."""
    for kind, marks in OTHER_KINDS.items():
        if any(mark in key for key in weights for mark in marks):
            raise CodanceError(f"{file}: this is a {kind}, and only a plain LoRA can be used")
    widths = {weight.shape[1] for key, weight in weights.items() if _QUERY_DOWN.search(key)}
    if widths and widths != {shapes["proj_out.weight"][1]}:
        model = MODELS_BY_WIDTH.get(width := max(widths), f"a Wan of width {width}")
        raise CodanceError(f"{unfit}: it is for {model}")
    if any(re.search("k_img|add_k_proj", key) for key in weights) and "blocks.0.attn2.add_k_proj.weight" not in shapes:
        raise CodanceError(f"{unfit}: it is for an image-to-video model")


def _peft_settings(file: Path) -> dict[str, Any]:
    """The LoRA's config, which diffusers keeps in the file's metadata, and PEFT in a file beside it."""
    if file.stem == "adapter_model" and (config := file.with_name("adapter_config.json")).is_file():
        with loading(config):
            return {f"transformer.{key}": value for key, value in json.loads(read_text(config)).items()}
    if not is_safetensors(file):
        return {}
    with safe_open(file, "pt") as tensors:
        return json.loads((tensors.metadata() or {}).get("lora_adapter_metadata", "{}"))


def _peft_scale(settings: dict[str, Any], layer: str, rank: int) -> float:
    alphas = settings.get("transformer.alpha_pattern") or {}
    alpha = alphas.get(get_pattern_key(alphas, layer), settings.get("transformer.lora_alpha", rank))
    return alpha / (rank**0.5 if settings.get("transformer.use_rslora") else rank)
