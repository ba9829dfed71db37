"""Where a Stable Diffusion and its ControlNet are stored, and what their configs say."""

import json
import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from codance.core.errors import CodanceError
from codance.core.files import read_text
from codance.core.fingerprint import fingerprint
from codance.core.hub import loading, locate, shipped
from codance.core.hub_names import CONTROLNET
from codance.finishing.framing import working_canvas
from codance.media.canvas import Size, choose_canvas
from codance.wan.layouts.fingerprints import values_fingerprint
from codance.wan.layouts.tensors import list_tensors

DIFFUSERS_WEIGHTS = "diffusion_pytorch_model.safetensors"
# The repositories also hold other precisions and pickles, which are not fetched.
WEIGHTS = [f"unet/{DIFFUSERS_WEIGHTS}", f"vae/{DIFFUSERS_WEIGHTS}", "text_encoder/model.safetensors"]


class ModelFiles:
    """A Stable Diffusion 1.5 and its ControlNet, each by hub name or folder. Only the configs are fetched at first.

    With no `controlnet`, it is the model's own folder `controlnet/`, or else the stock OpenPose one.
    """

    def __init__(self, name: str | Path, controlnet: str | Path | None = None) -> None:
        self.name = str(name)
        self._source = str(shipped("zero-shot", name) or name)
        self._configs_folder = locate(self._source, ["*/*config.json"])
        self.unet_config = self._read_config("unet")
        self.vae_config = self._read_config("vae")

        is_xl = self.unet_config.get("addition_embed_type")
        if is_xl or self.unet_config["in_channels"] != self.vae_config["latent_channels"]:
            raise CodanceError(f"{name}: not a Stable Diffusion 1.5; XL and inpainting models do not fit")
        if not controlnet:
            bundled = self._configs_folder / "controlnet"
            controlnet = bundled if (bundled / DIFFUSERS_WEIGHTS).exists() else CONTROLNET
        self.controlnet = str(controlnet)

    def canvas(self, background: Size, height: int | None, width: int | None) -> Size:
        """The size that the model works at: for a video of this size, or else the background's shape at its area."""
        latent_sides = np.broadcast_to(self.unet_config["sample_size"], 2).tolist()  # one number means a square
        area = math.prod(latent_sides) * self.vae_stride**2
        if height and width:
            return working_canvas(Size(height, width), area, self.vae_stride)
        unet_stride = 2 ** (len(self.unet_config["block_out_channels"]) - 1)
        return choose_canvas(background, area, self.vae_stride * unet_stride)

    @property
    def vae_stride(self) -> int:
        """Pixels per latent cell, along each side."""
        return 2 ** (len(self.vae_config["block_out_channels"]) - 1)

    @cached_property
    def folder(self) -> Path:
        """Stable Diffusion's folder. The first use downloads any weights that are missing."""
        return locate(self._source, ["*/*config.json", "tokenizer/*", *WEIGHTS])

    @cached_property
    def controlnet_folder(self) -> Path:
        """The ControlNet's folder. The first use downloads it if it is missing."""
        return locate(self.controlnet, ["config.json", DIFFUSERS_WEIGHTS])

    @cached_property
    def fingerprint(self) -> str:
        """A hash that identifies the weights of all four networks."""
        files = [*(self.folder / name for name in WEIGHTS), self.controlnet_folder / DIFFUSERS_WEIGHTS]
        return fingerprint([values_fingerprint(list_tensors([file])) for file in files])

    def _read_config(self, part: str) -> dict[str, Any]:
        file = self._configs_folder / part / "config.json"
        if not file.is_file():
            raise CodanceError(f"{self.name}: not a Stable Diffusion in diffusers' format, as it has no {part}/")
        with loading(file):
            return json.loads(read_text(file))
