"""A pipeline's folder as diffusers saves it, on disk or on the hub."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from codance.core.errors import CodanceError
from codance.core.files import read_text
from codance.core.hub import loading, locate
from codance.core.schema import Schema
from codance.wan.layouts.tensors import StoredTensor, list_tensors

INDEX = "model_index.json"
CONFIG_FILES = [INDEX, "*config.json"]
WEIGHTS = {
    "transformer": "diffusion_pytorch_model.safetensors",
    "vae": "diffusion_pytorch_model.safetensors",
    "text_encoder": "model.safetensors",
    "image_encoder": "model.safetensors",
}


class _ShardIndex(Schema, extra="ignore"):
    weight_map: dict[str, str]


class DiffusersFolder:
    """`source` is a folder or a hub name, and `configs` a folder that has at least its config files."""

    def __init__(self, name: str, source: str, configs: Path) -> None:
        self.name, self._source, self._configs = name, source, configs
        index = self._read(INDEX)
        if index.get("boundary_ratio") or index.get("expand_timesteps"):
            raise CodanceError(f"{name}: this is Wan2.2, and only Wan2.1 is supported")

    @cached_property
    def folder(self) -> Path:
        """Its local folder. The first use downloads the weights."""
        return locate(self._source, ["*.json", "*/*.safetensors", "tokenizer/*"])

    def config(self, part: str) -> dict[str, Any]:
        """The config of `part`, such as `vae` or `scheduler`."""
        return self._read("scheduler/scheduler_config.json" if part == "scheduler" else f"{part}/config.json")

    def tensors(self, part: str) -> dict[str, StoredTensor]:
        """The tensors of `part`, by key."""
        folder, names = self.folder / part, {WEIGHTS[part]}
        if (index := folder / f"{WEIGHTS[part]}.index.json").exists():
            with loading(index):
                names = set(_ShardIndex.parse(json.loads(read_text(index)), index).weight_map.values())
        elif not (folder / WEIGHTS[part]).exists():
            raise CodanceError(f"{self.name}: no safetensors weights in {part}/")
        return list_tensors(folder / name for name in sorted(names))

    def tokenizer(self) -> Any:
        """umT5's."""
        from transformers import AutoTokenizer

        if not (self.folder / "tokenizer").is_dir():
            raise CodanceError(f"{self.name}: not a whole Wan model, as it has no tokenizer/")
        with loading(f"tokenizer of {self.name}"):
            return AutoTokenizer.from_pretrained(self.folder / "tokenizer")

    def image_processor(self) -> Any:
        """CLIP's."""
        from transformers import CLIPImageProcessor

        with loading(f"image_processor of {self.name}"):
            return CLIPImageProcessor.from_pretrained(self.folder / "image_processor")

    def settings(self, part: str) -> object:
        """For a fingerprint: what, besides its weights, decides the output of `part`."""
        files = {"vae": "vae/config.json", "text_encoder": "tokenizer", "image_encoder": "image_processor"}
        return self.folder / files[part]

    def _read(self, file: str) -> dict[str, Any]:
        if not (path := self._configs / file).is_file():
            raise CodanceError(f"{self.name}: not a whole Wan model in diffusers' format, as it has no {file}")
        with loading(path):
            return json.loads(read_text(path))
