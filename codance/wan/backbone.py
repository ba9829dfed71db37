"""A diffusers-format Wan2.1: its geometry and identity, known before any of its weights load."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import diffusers
import torch
from safetensors import safe_open

from codance.core.errors import CodanceError
from codance.core.files import read_text
from codance.core.fingerprint import fingerprint
from codance.core.hub import is_hub_name, load_frozen, loading, locate, shipped
from codance.core.schema import Schema
from codance.model.config import SamplingConfig
from codance.model.flow import EvenEulerScheduler

# A released backbone never changes, since adapters depend on it. A better one gets a new number, and an alias
# stands for the last of these, or for the one that an adapter was trained on.
ALIASES = {"nano": ("nano-1", "nano-2")}
TEXT_LENGTH = 512  # Wan attends to its padding, and its image-to-video attention assumes this length
CLIP_TOKENS = 257
FINGERPRINT_SAMPLE = 1024
DIFFUSERS_WEIGHTS = "diffusion_pytorch_model.safetensors"


@dataclass(frozen=True)
class Geometry:
    time_stride: int
    space_stride: int
    latent_channels: int
    patch: tuple[int, int, int]

    @property
    def size_multiple(self) -> int:
        return self.space_stride * max(self.patch)

    def latent_frames(self, frames: int) -> int:
        """How many it takes to hold them all: the first frame has one to itself."""
        return 1 + -(-(frames - 1) // self.time_stride)

    def frames(self, latent_frames: int) -> int:
        return 1 + (latent_frames - 1) * self.time_stride

    def latent_shape(self, frames: int, size: tuple[int, int]) -> tuple[int, ...]:
        return self.latent_channels, self.latent_frames(frames), *(side // self.space_stride for side in size)

    def tokens(self, frames: int, height: int, width: int) -> int:
        return self.latent_frames(frames) * height * width // (self.space_stride**2 * math.prod(self.patch))


class BackboneId(Schema):
    name: str
    architecture: str
    fingerprint: str


class StoredTensor(NamedTuple):
    file: Path
    key: str
    shape: tuple[int, ...]

    def read(self, dtype: torch.dtype) -> torch.Tensor:
        """A copy, so that the file's pages are let go."""
        with loading(self.file), safe_open(self.file, "pt") as tensors:
            return tensors.get_tensor(self.key).to(dtype, copy=True)


class Backbone:
    def __init__(self, name: str | Path) -> None:
        self.name = self._source = ALIASES.get(str(name), [str(name)])[-1]
        if folder := shipped("backbones", self.name):
            self._source = str(folder)
        elif not is_hub_name(self.name):
            self.name = str(locate(self.name, []))
        self._configs = locate(self._source, ["model_index.json", "*config.json"])
        index, dit, vae = map(self.load_config, ("model_index.json", "transformer/config.json", "vae/config.json"))
        self.transformer_config = dit
        is_later_wan = index.get("boundary_ratio") or index.get("expand_timesteps") or dit.get("pos_embed_seq_len")
        if dit.get("_class_name") != "WanTransformer3DModel" or is_later_wan:
            raise CodanceError(f"{self.name}: not a Wan2.1 text-to-video or image-to-video model")
        self.geometry = Geometry(
            time_stride=2 ** sum(vae["temperal_downsample"]),
            space_stride=2 ** (len(vae["dim_mult"]) - 1) * (vae.get("patch_size") or 1),
            latent_channels=vae["z_dim"],
            patch=tuple(dit["patch_size"]),
        )
        self.width: int = dit["num_attention_heads"] * dit["attention_head_dim"]
        self.is_image_to_video: bool = dit["in_channels"] > vae["z_dim"]
        self.has_image_encoder: bool = dit.get("image_dim") is not None

    def reference_shape(self, frames: int, size: tuple[int, int]) -> tuple[int, ...]:
        channels, *grid = self.geometry.latent_shape(frames if self.is_image_to_video else 1, size)
        return channels + self.geometry.time_stride * self.is_image_to_video, *grid

    def check_is(self, wanted: BackboneId, trained: object) -> None:
        # The architecture first, which spares a download.
        if self.architecture != wanted.architecture:
            difference = f"{wanted.architecture}, not {self.architecture}"
        elif self.id.fingerprint != wanted.fingerprint:
            difference = "the weights differ"
        else:
            return
        raise CodanceError(f"{trained} was trained on {wanted.name}, not on {self.name} ({difference})")

    @property
    def architecture(self) -> str:
        kind, layers = "I2V" if self.is_image_to_video else "T2V", self.transformer_config["num_layers"]
        return f"{kind} with {layers} layers of width {self.width}"

    @cached_property
    def folder(self) -> Path:
        return locate(self._source, ["*.json", "*/*.safetensors", "tokenizer/*"])

    @cached_property
    def id(self) -> BackboneId:
        weights = [self._weights_fingerprint("transformer"), self._vae_weights, self._text_weights]
        return BackboneId(name=self.name, architecture=self.architecture, fingerprint=fingerprint(weights))

    @cached_property
    def vae_fingerprint(self) -> str:
        parts: list[object] = [self._vae_weights, self.folder / "vae/config.json"]
        if self.has_image_encoder:
            parts += [self._weights_fingerprint("image_encoder"), self.folder / "image_processor"]
        return fingerprint(self.is_image_to_video, *parts)

    @cached_property
    def text_fingerprint(self) -> str:
        return fingerprint(self._text_weights, self.folder / "tokenizer")

    def load(self, cls: Any, part: str) -> Any:
        with loading(f"{part} of {self.name}"):
            return cls.from_pretrained(self.folder / part)

    def load_model(self, cls: Any, part: str, dtype: torch.dtype) -> Any:
        return load_frozen(cls, self.folder / part, dtype, f"{part} of {self.name}")

    def stored_tensors(self, part: str) -> dict[str, StoredTensor]:
        """Of one of diffusers' models, whose weights are one file or the shards that an index lists."""
        names = {DIFFUSERS_WEIGHTS}
        if (index := self.folder / part / f"{DIFFUSERS_WEIGHTS}.index.json").exists():
            with loading(index):
                names = set(json.loads(read_text(index))["weight_map"].values())
        found = {}
        for file in (self.folder / part / name for name in names):
            with loading(file), safe_open(file, "pt") as tensors:
                for key in tensors.keys():  # noqa: SIM118
                    found[key] = StoredTensor(file, key, tuple(tensors.get_slice(key).get_shape()))
        return found

    def load_scheduler(self, sampling: SamplingConfig) -> Any:
        config = self.load_config("scheduler/scheduler_config.json")
        key = "flow_shift" if "flow_shift" in config else "shift"
        config |= {key: sampling.shift} if sampling.shift else {}
        if sampling.scheduler == "euler":
            return EvenEulerScheduler(shift=config[key])
        return getattr(diffusers, config["_class_name"]).from_config(config)

    def load_config(self, file: str) -> dict[str, Any]:
        if not (path := self._configs / file).is_file():
            raise CodanceError(f"{self.name}: not a Wan model in diffusers' format, as it has no {file}")
        with loading(path):
            return json.loads(read_text(path))

    @cached_property
    def _vae_weights(self) -> str:
        return self._weights_fingerprint("vae")

    @cached_property
    def _text_weights(self) -> str:
        return self._weights_fingerprint("text_encoder")

    def _weights_fingerprint(self, part: str) -> str:
        if not (files := list((self.folder / part).glob("[!.]*.safetensors"))):
            raise CodanceError(f"{self.name}: no safetensors weights in {part}/")
        return weights_fingerprint(files)


def weights_fingerprint(files: list[Path]) -> str:
    """Of both ends of each tensor in bfloat16: quick at 14B, and alike for a copy in bfloat16 or other shards."""
    samples = {}
    for file in files:
        with loading(file), safe_open(file, "pt") as tensors:
            for key in tensors.keys():  # noqa: SIM118
                tensor = tensors.get_slice(key)
                if tensor.get_shape():
                    head, tail = tensor[:1].flatten(), tensor[-1:].flatten()
                    ends = torch.cat([head[:FINGERPRINT_SAMPLE], tail[-FINGERPRINT_SAMPLE:]])
                    samples[key] = fingerprint(tensor.get_shape(), ends.bfloat16().float().numpy().tobytes())
    return fingerprint(samples)
