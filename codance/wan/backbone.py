"""A diffusers-format Wan2.1: its geometry and identity, known before any of its weights load."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open

from codance.core.errors import CodanceError
from codance.core.files import read_text
from codance.core.fingerprint import fingerprint
from codance.core.hub import is_hub_name, load_frozen, loading, locate, shipped
from codance.core.schema import Schema

# A released backbone never changes, since adapters depend on it. A better one gets a new number, and an alias
# stands for the last of these, or for the one that an adapter was trained on.
ALIASES = {"nano": ("nano-1", "nano-2", "nano-3")}
TEXT_LENGTH = 512  # Wan attends to its padding, and its image-to-video attention assumes this length
CLIP_TOKENS = 257
FINGERPRINT_SAMPLE = 1024  # values from each end of a tensor
DIFFUSERS_WEIGHTS = "diffusion_pytorch_model.safetensors"


@dataclass(frozen=True)
class Geometry:
    """How a video's frames and pixels become latents and tokens."""

    time_stride: int  # frames per latent frame, after the first
    space_stride: int  # pixels per latent cell, along each side
    latent_channels: int
    patch: tuple[int, int, int]  # latent cells per token, along time, height and width

    @property
    def size_multiple(self) -> int:
        """What a video's height and width must be multiples of, in pixels."""
        return self.space_stride * max(self.patch)

    def latent_frames(self, frames: int) -> int:
        """How many latent frames hold so many frames. The first frame has one to itself."""
        return 1 + math.ceil((frames - 1) / self.time_stride)

    def frames(self, latent_frames: int) -> int:
        """How many frames so many latent frames decode to."""
        return 1 + (latent_frames - 1) * self.time_stride

    def latent_shape(self, frames: int, size: tuple[int, int]) -> tuple[int, ...]:
        """[C, T, h, w] for a video of so many frames of this (height, width)."""
        return self.latent_channels, self.latent_frames(frames), *(side // self.space_stride for side in size)

    def tokens(self, frames: int, height: int, width: int) -> int:
        """How many tokens the DiT sees for such a video."""
        return self.latent_frames(frames) * height * width // (self.space_stride**2 * math.prod(self.patch))


class BackboneId(Schema):
    """What an adapter records of its backbone, so that it can refuse any other."""

    name: str
    architecture: str
    fingerprint: str


class _ShardIndex(Schema, extra="ignore"):
    weight_map: dict[str, str]


class StoredTensor(NamedTuple):
    """Where one tensor is in a safetensors file."""

    file: Path
    key: str
    shape: tuple[int, ...]

    def read(self, dtype: torch.dtype) -> torch.Tensor:
        """Read it as a copy in `dtype`, so that the file's pages are released."""
        with loading(self.file), safe_open(self.file, "pt") as tensors:
            return tensors.get_tensor(self.key).to(dtype, copy=True)


class Backbone:
    """A Wan2.1 by hub name, folder or shipped name. Making one reads only its config files."""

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
        self.width: int = dit["num_attention_heads"] * dit["attention_head_dim"]  # of a token
        self.is_image_to_video: bool = dit["in_channels"] > vae["z_dim"]
        self.has_image_encoder: bool = dit.get("image_dim") is not None

    def reference_shape(self, frames: int, size: tuple[int, int]) -> tuple[int, ...]:
        """The shape of `Reference.latents` for a video of so many frames of this (height, width)."""
        if not self.is_image_to_video:
            return self.geometry.latent_shape(1, size)
        channels, *grid = self.geometry.latent_shape(frames, size)
        return self.geometry.time_stride + channels, *grid  # the flags that mark the first frame, and the latents

    def check_is(self, expected: BackboneId, trained: object) -> None:
        """Refuse this backbone unless it is the one that `trained`, an adapter's name, was trained on."""
        # The architecture first, which spares a download.
        if self.architecture != expected.architecture:
            difference = f"{expected.architecture}, not {self.architecture}"
        elif self.id.fingerprint != expected.fingerprint:
            difference = "the weights differ"
        else:
            return
        raise CodanceError(f"{trained} was trained on {expected.name}, not on {self.name} ({difference})")

    @property
    def architecture(self) -> str:
        """A description for messages, which an adapter also records."""
        kind, layers = "I2V" if self.is_image_to_video else "T2V", self.transformer_config["num_layers"]
        return f"{kind} with {layers} layers of width {self.width}"

    @cached_property
    def folder(self) -> Path:
        """Its local folder. The first use downloads the weights."""
        return locate(self._source, ["*.json", "*/*.safetensors", "tokenizer/*"])

    @cached_property
    def id(self) -> BackboneId:
        """Its name, and a fingerprint of its weights."""
        weights = [self._weights_fingerprint("transformer"), self._vae_weights, self._text_weights]
        return BackboneId(name=self.name, architecture=self.architecture, fingerprint=fingerprint(weights))

    @cached_property
    def vae_fingerprint(self) -> str:
        """A digest of all that cached latents and references depend on."""
        parts: list[object] = [self._vae_weights, self.folder / "vae/config.json"]
        if self.has_image_encoder:
            parts += [self._weights_fingerprint("image_encoder"), self.folder / "image_processor"]
        return fingerprint(self.is_image_to_video, *parts)

    @cached_property
    def text_fingerprint(self) -> str:
        """A digest of all that cached text embeddings depend on."""
        return fingerprint(self._text_weights, self.folder / "tokenizer")

    def load(self, cls: Any, part: str) -> Any:
        """Load a part that has no weights, such as the tokenizer, from the subfolder `part`."""
        with loading(f"{part} of {self.name}"):
            return cls.from_pretrained(self.folder / part)

    def load_model(self, cls: Any, part: str, dtype: torch.dtype) -> Any:
        """Load the model in the subfolder `part`, frozen."""
        return load_frozen(cls, self.folder / part, dtype, f"{part} of {self.name}")

    def stored_tensors(self, part: str) -> dict[str, StoredTensor]:
        """Every tensor of the diffusers model in the subfolder `part`, by key, without reading any."""
        names = {DIFFUSERS_WEIGHTS}
        if (index := self.folder / part / f"{DIFFUSERS_WEIGHTS}.index.json").exists():
            with loading(index):
                names = set(_ShardIndex.parse(json.loads(read_text(index)), index).weight_map.values())
        found = {}
        for file in (self.folder / part / name for name in names):
            with loading(file), safe_open(file, "pt") as tensors:
                for key in tensors.keys():  # noqa: SIM118
                    found[key] = StoredTensor(file, key, tuple(tensors.get_slice(key).get_shape()))
        return found

    def load_config(self, file: str) -> dict[str, Any]:
        """Read one of its JSON files, such as `vae/config.json`."""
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
    """A digest of both ends of each tensor in bfloat16. It is quick at 14B, and survives casting or resharding."""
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
