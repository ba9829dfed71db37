"""A Wan2.1 in any layout: its geometry and identity, known before any of its weights load."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from codance.core.errors import CodanceError
from codance.core.fingerprint import fingerprint
from codance.core.hub import is_hub_name, locate, shipped
from codance.core.hub_names import VACE
from codance.core.schema import Schema
from codance.wan.layouts.diffusers_folder import CONFIG_FILES, INDEX, DiffusersFolder
from codance.wan.layouts.fingerprints import signs_fingerprint, values_fingerprint
from codance.wan.layouts.loose_files import DIT_FILES, LooseFiles
from codance.wan.layouts.tensors import StoredTensor

# A released backbone never changes, since adapters depend on it. A better one gets a new number, and an alias
# stands for the last of these, or for the one that an adapter was trained on.
ALIASES = {"nano": ("nano-1", "nano-2", "nano-3")}
TEXT_LENGTH = 512  # Wan attends to its padding, and its image-to-video attention assumes this length
CLIP_TOKENS = 257
PLAIN_DIT, VACE_DIT = "WanTransformer3DModel", "WanVACETransformer3DModel"
WAN_2_2_CHANNELS = 48  # of the latents of its 5B model
IDENTIFYING_PARTS = ("transformer", "vae", "text_encoder")
# Tensors that no layer uses, which some copies of a model have and others lack.
UNUSED_TENSORS = ("norm_added_q.weight", "encoder.embed_tokens.weight", "visual_projection.weight", "position_ids")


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


class Backbone:
    """A Wan2.1 by hub name, folder, file or short name. Making one reads only configs and headers."""

    def __init__(self, name: str | Path) -> None:
        self.name = ALIASES[str(name)][-1] if str(name) in ALIASES else VACE.get(str(name).lower(), str(name))
        if not (shipped("backbones", self.name) or is_hub_name(self.name)):
            path = Path(self.name).expanduser()
            self.name = str(path.absolute() if path.is_file() else locate(self.name, []))
        self.layout = _open_layout(self.name)
        dit = self.transformer_config = self.layout.config("transformer")
        _check_supported(self.name, dit)
        vae = self.layout.config("vae")
        self.geometry = Geometry(
            time_stride=2 ** sum(vae["temperal_downsample"]),
            space_stride=2 ** (len(vae["dim_mult"]) - 1) * (vae.get("patch_size") or 1),
            latent_channels=vae["z_dim"],
            patch=tuple(dit["patch_size"]),
        )
        self.width: int = dit["num_attention_heads"] * dit["attention_head_dim"]  # of a token
        self.is_image_to_video: bool = dit["in_channels"] > vae["z_dim"]
        self.has_image_encoder: bool = dit.get("image_dim") is not None
        self.is_vace: bool = dit["_class_name"] == VACE_DIT
        if self.is_image_to_video and dit["in_channels"] != 2 * vae["z_dim"] + self.geometry.time_stride:
            raise CodanceError(f"{self.name}: takes {dit['in_channels']} channels, so it is neither T2V, I2V nor VACE")

    @property
    def leading_frames(self) -> int:
        """How many latent frames the DiT sees before the video's. VACE has one, for the reference picture."""
        return 1 if self.is_vace else 0

    def tokens(self, frames: int, size: tuple[int, int]) -> int:
        """How many tokens the DiT runs for whole frames of this (height, width), with any leading frame's."""
        return self.geometry.tokens(frames + self.leading_frames * self.geometry.time_stride, *size)

    def reference_shape(self, frames: int, size: tuple[int, int]) -> tuple[int, ...]:
        """The shape of `Reference.latents` for a video of so many frames of this (height, width)."""
        channels, length, *grid = self.geometry.latent_shape(frames, size)
        if self.is_image_to_video:
            return self.geometry.time_stride + channels, length, *grid  # with the flags that mark the first frame
        if self.is_vace:
            return channels, 1 + length, *grid
        return channels, 1, *grid

    def check_is(self, expected: BackboneId, trained: object) -> None:
        """Refuse this backbone unless it is the one that `trained`, an adapter's name, was trained on."""
        # The architecture first, which spares a download.
        if self.architecture != expected.architecture:
            difference = f"{expected.architecture}, not {self.architecture}"
        elif expected.fingerprint not in (self.id.fingerprint, self.values_fingerprint):
            difference = "the weights differ"
        else:
            return
        raise CodanceError(f"{trained} was trained on {expected.name}, not on {self.name} ({difference})")

    @property
    def architecture(self) -> str:
        """A description for messages, which an adapter also records."""
        kind = "I2V" if self.is_image_to_video else "T2V"
        if self.is_vace:
            kind = "VACE"
        return f"{kind} with {self.transformer_config['num_layers']} layers of width {self.width}"

    @cached_property
    def folder(self) -> Path:
        """Its local folder. The first use downloads the weights."""
        return self.layout.folder

    @cached_property
    def id(self) -> BackboneId:
        """Its name, and a fingerprint that all layouts and precisions of the same weights share."""
        signs = [signs_fingerprint(self.stored_tensors(part)) for part in IDENTIFYING_PARTS]
        return BackboneId(name=self.name, architecture=self.architecture, fingerprint=fingerprint(signs))

    @cached_property
    def values_fingerprint(self) -> str:
        """A digest that tells a rounded copy from the original. Adapters of formats 1 to 3 record this one."""
        return fingerprint([self._part_fingerprint(part) for part in IDENTIFYING_PARTS])

    @cached_property
    def vae_fingerprint(self) -> str:
        """A digest of all that cached latents and references depend on."""
        parts = [self._part_fingerprint("vae"), self.layout.settings("vae")]
        if self.has_image_encoder:
            parts += [self._part_fingerprint("image_encoder"), self.layout.settings("image_encoder")]
        return fingerprint("VACE" if self.is_vace else self.is_image_to_video, *parts)

    @cached_property
    def text_fingerprint(self) -> str:
        """A digest of all that cached text embeddings depend on."""
        return fingerprint(self._part_fingerprint("text_encoder"), self.layout.settings("text_encoder"))

    def stored_tensors(self, part: str) -> dict[str, StoredTensor]:
        """The tensors that the model `part` uses, such as `vae`, by key. None is read."""
        tensors = self.layout.tensors(part).items()
        return {key.removeprefix("vision_model."): each for key, each in tensors if not key.endswith(UNUSED_TENSORS)}

    def _part_fingerprint(self, part: str) -> str:
        return values_fingerprint(self.layout.tensors(part))


def is_backbone(name: str) -> bool:
    """Whether `name` is a Wan by a short name, or a file or folder that is laid out as one."""
    path = Path(name).expanduser()
    return name.lower() in VACE or path.is_file() or (path / INDEX).is_file() or any(path.glob(DIT_FILES))


def _open_layout(name: str) -> DiffusersFolder | LooseFiles:
    source = str(shipped("backbones", name) or name)
    if Path(source).is_file():
        return LooseFiles.open(name, Path(source))
    configs = locate(source, CONFIG_FILES)
    if (configs / INDEX).is_file():
        return DiffusersFolder(name, source, configs)
    if is_hub_name(source):
        raise CodanceError(f"{name}: not in diffusers' format; give that repository, or the folder of a download")
    return LooseFiles.open(name, configs)


def _check_supported(name: str, dit: dict[str, Any]) -> None:
    if dit.get("_class_name") not in (PLAIN_DIT, VACE_DIT) or dit.get("pos_embed_seq_len"):
        raise CodanceError(f"{name}: not a Wan2.1 text-to-video, image-to-video or VACE model")
    if dit.get("out_channels") == WAN_2_2_CHANNELS:
        raise CodanceError(f"{name}: this is Wan2.2, and only Wan2.1 is supported")
