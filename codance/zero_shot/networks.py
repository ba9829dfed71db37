"""Stable Diffusion and its ControlNet, with DDIM's steps in both directions."""

import json
import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKL, ControlNetModel, DDIMInverseScheduler, DDIMScheduler, UNet2DConditionModel
from einops import rearrange
from torch import Tensor, nn
from transformers import CLIPTextModel, CLIPTokenizer

from codance.core.errors import CodanceError
from codance.core.files import read_text
from codance.core.fingerprint import fingerprint
from codance.core.hub import load_frozen, loading, locate, shipped
from codance.core.hub_names import CONTROLNET
from codance.media.canvas import Size, choose_canvas
from codance.pose.draw import draw_poses
from codance.pose.keypoints import Poses
from codance.pose.style import DrawingStyle
from codance.wan.backbone import DIFFUSERS_WEIGHTS, weights_fingerprint

# The repositories also hold other precisions and pickles, which are not fetched.
WEIGHTS = [f"unet/{DIFFUSERS_WEIGHTS}", f"vae/{DIFFUSERS_WEIGHTS}", "text_encoder/model.safetensors"]
DDIM = {"steps_offset": 1, "set_alpha_to_one": False, "clip_sample": False, "timestep_spacing": "leading"}


class ModelFiles:
    """What is known before any weights load. With no `controlnet`, it is the model's own folder of that name."""

    def __init__(self, name: str | Path, controlnet: str | Path | None = None) -> None:
        self.name, self._source = str(name), str(shipped("zero-shot", name) or name)
        self._configs = locate(self._source, ["*/*config.json"])
        self.unet, self.vae = self._config("unet"), self._config("vae")
        if self.unet.get("addition_embed_type") or self.unet["in_channels"] != self.vae["latent_channels"]:
            raise CodanceError(f"{name}: not a Stable Diffusion 1.5; XL and inpainting models do not fit")
        own = self._configs / "controlnet"
        self.controlnet = str(controlnet or (own if (own / DIFFUSERS_WEIGHTS).exists() else CONTROLNET))

    def canvas(self, background: Size, height: int | None, width: int | None) -> Size:
        """As asked, or else the background's shape at the model's area."""
        stride = 2 ** (len(self.vae["block_out_channels"]) - 1)
        multiple = stride * 2 ** (len(self.unet["block_out_channels"]) - 1)
        if height is None and width is None:
            area = math.prod(np.broadcast_to(self.unet["sample_size"], 2).tolist()) * stride**2
            return choose_canvas(background, area, multiple)
        if height is None or width is None or height % stride or width % stride:
            raise CodanceError(f"give both height and width, as multiples of {stride}")
        return Size(height, width)

    @cached_property
    def folder(self) -> Path:
        return locate(self._source, ["*/*config.json", "tokenizer/*", *WEIGHTS])

    @cached_property
    def controlnet_folder(self) -> Path:
        return locate(self.controlnet, ["config.json", DIFFUSERS_WEIGHTS])

    @cached_property
    def fingerprint(self) -> str:
        files = [*(self.folder / name for name in WEIGHTS), self.controlnet_folder / DIFFUSERS_WEIGHTS]
        return fingerprint([weights_fingerprint([file]) for file in files])

    def _config(self, part: str) -> dict[str, Any]:
        if not (file := self._configs / part / "config.json").is_file():
            raise CodanceError(f"{self.name}: not a Stable Diffusion in diffusers' format, as it has no {part}/")
        with loading(file):
            return json.loads(read_text(file))


class Networks(nn.Module):
    """Only the UNet and ControlNet take `dtype`. Latents, embeddings and pictures are float32."""

    def __init__(self, files: ModelFiles, dtype: torch.dtype) -> None:
        super().__init__()
        self.unet = load_frozen(UNet2DConditionModel, files.folder / "unet", dtype, f"unet of {files.name}")
        self.vae = load_frozen(AutoencoderKL, files.folder / "vae", torch.float32, f"vae of {files.name}")
        self.text_encoder = load_frozen(CLIPTextModel, files.folder / "text_encoder", torch.float32, files.name)
        self.controlnet = load_frozen(ControlNetModel, files.controlnet_folder, dtype, files.controlnet)
        with loading(files.name):
            self.tokenizer = CLIPTokenizer.from_pretrained(files.folder / "tokenizer")
            self.forwards = DDIMScheduler.from_pretrained(files.folder / "scheduler", **DDIM)
            self.backwards = DDIMInverseScheduler.from_config(self.forwards.config)
        if any(self.controlnet.config[k] != self.unet.config[k] for k in ("block_out_channels", "cross_attention_dim")):
            raise CodanceError(f"{files.controlnet}: is not a ControlNet for {files.name}")

    @property
    def device(self) -> torch.device:
        return self.unet.device

    def timesteps(self, steps: int) -> Tensor:
        """From the noisiest. It sets both schedulers to that many."""
        self.backwards.set_timesteps(steps)
        self.forwards.set_timesteps(steps)
        return self.forwards.timesteps

    def embed(self, prompt: str) -> Tensor:
        tokens = self.tokenizer(prompt, padding="max_length", truncation=True, return_tensors="pt")
        return self.text_encoder(tokens.input_ids.to(self.device)).last_hidden_state

    def pixels(self, pictures: np.ndarray) -> Tensor:
        """On 0 to 1."""
        return rearrange(torch.tensor(pictures, device=self.device), "b h w c -> b c h w") / 255

    def skeletons(self, poses: Poses) -> Tensor:
        return self.pixels(draw_poses(poses, DrawingStyle()))

    def encode(self, pictures: np.ndarray) -> Tensor:
        return self.vae.encode(2 * self.pixels(pictures) - 1).latent_dist.mode() * self.vae.config.scaling_factor

    def decode(self, latents: Tensor) -> Tensor:
        return self.vae.decode(latents / self.vae.config.scaling_factor).sample / 2 + 0.5

    def predict(self, latents: Tensor, timestep: Tensor, embedding: Tensor, skeletons: Tensor | None) -> Tensor:
        """One pass for each of `latents`. With no skeletons, ControlNet is off."""
        dtype, down, middle = self.unet.dtype, None, None
        inputs = latents.to(dtype), timestep.to(self.device), embedding.to(dtype).expand(len(latents), -1, -1)
        if skeletons is not None:
            down, middle = self.controlnet(*inputs, skeletons.to(dtype), return_dict=False)
        residuals = {"down_block_additional_residuals": down, "mid_block_additional_residual": middle}
        return self.unet(*inputs, **residuals).sample.float()

    def step(
        self, latents: Tensor, timestep: Tensor, embeddings: Tensor, skeletons: Tensor | None, scale: float
    ) -> tuple[Tensor, Tensor]:
        """The next latents, and the clean ones that it expects. `embeddings` are the null one and the prompt's."""
        both = self.predict(
            latents.repeat(2, 1, 1, 1),
            timestep,
            embeddings.repeat_interleave(len(latents), 0),
            None if skeletons is None else skeletons.repeat(2, 1, 1, 1),
        )
        null, prompted = both.chunk(2)
        return self.forwards.step(null.lerp(prompted, scale), timestep, latents, return_dict=False)

    def invert(self, latents: Tensor, embedding: Tensor, skeletons: Tensor | None) -> Tensor:
        """The path from noise to `latents`, as step x batch x channel x height x width."""
        path = [latents]
        for timestep in self.backwards.timesteps:
            prediction = self.predict(path[-1], timestep, embedding, skeletons)
            path.append(self.backwards.step(prediction, timestep, path[-1]).prev_sample)
        return torch.stack(path[::-1])
