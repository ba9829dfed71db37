"""A picture and a dance in, a video out."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, Self, cast, get_args

import numpy as np
import torch
from diffusers.utils.torch_utils import randn_tensor
from diffusers.video_processor import VideoProcessor
from einops import rearrange
from torch import Tensor
from tqdm import tqdm

from codance.core.errors import CodanceError
from codance.core.hub_names import DWPOSE, SAM
from codance.infer.memory import MemoryPlan, Offloader, free_gigabytes
from codance.infer.parallel import InferenceParallel
from codance.infer.preprocess import PreparedInputs, Preprocessor
from codance.infer.windows import Window, blend, decode_windows, plan_windows, with_first_latents
from codance.media.canvas import Size
from codance.media.pictures import Picture
from codance.model.adapter import Adapter
from codance.model.conditioning import Conditioner
from codance.model.config import Condition
from codance.model.network import Features
from codance.model.sampling import FAST, Shortcuts, denoise
from codance.pose.draw import draw_poses
from codance.pose.motion import Motion
from codance.wan.backbone import Backbone
from codance.wan.lora_files import ExtraLoras
from codance.wan.vae import Reference, TextEncoder, VideoVAE

OutputType = Literal["np", "pt", "pil", "latent", "stream"]
Callback = Callable[[Any, int, Tensor, dict[str, Tensor]], dict[str, Tensor] | None]


@dataclass(frozen=True)
class CoDanceOutput:
    frames: Any  # a batch of one video, as in diffusers
    fps: float


class CoDancePipeline:
    def __init__(
        self,
        adapter: Adapter,
        backbone: Backbone,
        torch_dtype: torch.dtype = torch.float32,
        loras: ExtraLoras | None = None,
        memory: float | None = None,
        size: Size | None = None,
        compile: bool | None = None,
    ) -> None:
        """`memory` is the gigabytes that a video of `size` may take, by default what the GPU has free."""
        self.config, self.geometry, loras = adapter.config, backbone.geometry, loras or ExtraLoras()
        self.codec, self.text_encoder = VideoVAE.load(backbone), TextEncoder(backbone, torch_dtype)
        self.memory = memory or free_gigabytes()
        choose = partial(MemoryPlan.choose, self.memory, self.config, backbone, torch_dtype)
        self.savings_at = cache(partial(choose, codec=self.codec, text_encoder=self.text_encoder))
        self.savings = self.savings_at(size)
        self.model = adapter.load_model(backbone, torch_dtype, loras, self.savings.fp8)
        self.model.set_up(compile)
        self.team = InferenceParallel()
        self.reference_pose_encoder = adapter.load_reference_pose_encoder(backbone)
        self.conditioner = Conditioner(self.config.model, self.geometry).eval()
        self.scheduler = backbone.load_scheduler(self.config.sampling)
        self.residence = Offloader(self.savings, self.model, self.codec, self.text_encoder)
        self.stage = Preprocessor(self.config, self.geometry, self.device)
        self._progress_options: dict[str, Any] = {"desc": "Sampling"}

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path = "nano",
        *,
        backbone: str | Path | None = None,
        torch_dtype: torch.dtype = torch.float32,
        loras: Mapping[str | Path, float] | None = None,
        memory: float | None = None,
        compile: bool | None = None,
        sam: str = SAM,
        dwpose: str = DWPOSE,
    ) -> Self:
        """`model` is an adapter's folder or hub name. `backbone` says where the one it was trained on has moved to."""
        adapter = Adapter.read(model)
        wan = adapter.find_backbone(backbone)
        pipeline = cls(adapter, wan, torch_dtype, ExtraLoras.read(loras or {}, wan), memory, compile=compile)
        pipeline.stage = Preprocessor(adapter.config, wan.geometry, pipeline.device, sam, dwpose)
        return pipeline

    @property
    def device(self) -> torch.device:
        return self.residence.device

    def to(self, device: str | torch.device, dtype: torch.dtype | None = None) -> Self:
        if dtype or isinstance(device, torch.dtype):
            raise CodanceError("give torch_dtype to from_pretrained, which keeps in float32 what must stay so")
        self.residence.move_to(torch.device(device))
        self.stage = Preprocessor(
            self.config, self.geometry, self.device, self.stage.segmenter.name, self.stage.estimator.name
        )
        return self

    def enable_parallelism(self) -> Self:
        """All of torch.distributed's ranks then make each video together, and must call with the same inputs."""
        if self.team.count == 1:
            self.team = InferenceParallel.of_all_ranks(self.model.transformer)
        return self

    def set_progress_bar_config(self, **options: Any) -> None:
        self._progress_options = options

    def __call__(
        self,
        image: Picture,
        motion: Motion,
        mask: Picture | None = None,
        prompt: str | None = None,
        *,
        negative_prompt: str | None = None,
        num_inference_steps: int | None = None,
        guidance_scale: float | None = None,
        generator: torch.Generator | None = None,
        latents: Tensor | None = None,
        output_type: OutputType = "np",
        callback_on_step_end: Callback | None = None,
        fast: bool = False,
        **staging: Any,
    ) -> CoDanceOutput:
        """As many frames as the motion has at the adapter's rate. `staging` is the other options of `Preprocessor`."""
        if not all(isinstance(text, str | None) for text in (prompt, negative_prompt)):
            raise CodanceError("a call makes one video, so a prompt is one string")
        prepared = self.stage(image, motion, mask, prompt, **staging)
        options = negative_prompt, num_inference_steps, guidance_scale, generator, latents
        return self.render(prepared, *options, output_type, callback_on_step_end, fast)

    @torch.no_grad()
    def render(
        self,
        prepared: PreparedInputs,
        negative_prompt: str | None = None,
        num_inference_steps: int | None = None,
        guidance_scale: float | None = None,
        generator: torch.Generator | None = None,
        latents: Tensor | None = None,
        output_type: OutputType = "np",
        callback_on_step_end: Callback | None = None,
        fast: bool = False,
    ) -> CoDanceOutput:
        """What is not given comes from the adapter."""
        if output_type not in get_args(OutputType):
            raise CodanceError(f"output_type is one of {', '.join(get_args(OutputType))}, not {output_type}")
        config, geometry, defaults, frames = self.config, self.geometry, self.config.sampling, len(prepared.poses)
        length, shape = geometry.latent_frames(frames), (1, *geometry.latent_shape(frames, prepared.poses.size))
        if latents is None:
            latents = randn_tensor(shape, generator, self.device, torch.float32)
        elif latents.shape != shape:
            raise CodanceError(f"latents have the shape {tuple(latents.shape)}, not {shape}")
        windows = plan_windows(length, geometry.latent_frames(config.frames))
        latents = self.team.broadcast(with_first_latents(latents.to(self.device, torch.float32), windows))

        guidance = defaults.guidance_scale if guidance_scale is None else guidance_scale
        prompts = [prepared.prompt, defaults.negative_prompt if negative_prompt is None else negative_prompt]
        with self.residence.using(self.text_encoder):
            texts = [self.text_encoder(each if config.model.text else "") for each in prompts[: 1 + (guidance > 1)]]
        reference = self._encode_reference(prepared, geometry.frames(len(windows[0].latents)))

        with self.residence.using(self.model):
            drops = (), defaults.negative_drops
            passes = [
                self._encode(prepared, text, reference, windows, drop) for text, drop in zip(texts, drops, strict=False)
            ]
            shortcuts = FAST if fast else Shortcuts()
            self.scheduler.set_timesteps(num_inference_steps or shortcuts.count(defaults.steps), device=self.device)
            steps = denoise(latents, self.scheduler, shortcuts, partial(self._predict, passes, guidance))
            progress = tqdm(steps, total=len(self.scheduler.timesteps), **self._progress_options)
            for step, (timestep, latents) in enumerate(progress):
                if callback_on_step_end:
                    changed = callback_on_step_end(self, step, timestep, {"latents": latents[:, :, :length]}) or {}
                    latents[:, :, :length] = changed.get("latents", latents[:, :, :length])

        if output_type == "latent":
            return CoDanceOutput(latents[:, :, :length], config.fps)
        pieces = self._decode(latents, windows, frames)
        if output_type == "stream":
            videos = (rearrange(piece * 127.5 + 127.5, "1 c t h w -> t h w c").round().byte() for piece in pieces)
            return CoDanceOutput([(frame for video in videos for frame in video.contiguous().numpy())], config.fps)
        return CoDanceOutput(VideoProcessor().postprocess_video(torch.cat(list(pieces), 2), output_type), config.fps)

    def _predict(
        self, passes: list[dict[Window, Features]], guidance: float, latents: Tensor, timestep: Tensor, is_guided: bool
    ) -> Tensor:
        def in_window(window: Window, noisy: Tensor) -> Tensor:
            run = partial(self.model.velocity, noisy, timestep[None])
            wanted, *unwanted = self.team.run([partial(run, each[window]) for each in passes[: 1 + is_guided]])
            return unwanted[0].lerp(wanted, guidance) if unwanted else wanted

        return blend(latents, list(passes[0]), in_window)

    def _encode_reference(self, prepared: PreparedInputs, frames: int) -> Reference:
        with self.residence.using(self.codec):
            reference = self.codec.encode_reference(prepared.picture, frames)
        if self.reference_pose_encoder is None:
            return reference
        skeleton = torch.from_numpy(draw_poses(prepared.reference_pose, self.config.model.drawing)[0])
        return reference._replace(latents=reference.latents + self.reference_pose_encoder(skeleton))

    def _encode(
        self,
        prepared: PreparedInputs,
        text: Tensor,
        reference: Reference,
        windows: list[Window],
        drop: Collection[Condition] = (),
    ) -> dict[Window, Features]:
        """Windows share all but their pose features."""

        def encode(window: Window) -> Features:
            frames = window.start * self.geometry.time_stride + np.arange(self.geometry.frames(len(window.latents)))
            # The last pose is held until the last latent is full.
            poses = prepared.poses[np.minimum(frames, len(prepared.poses) - 1)]
            return self.model.encode(self.conditioner(text, reference, poses, prepared.labels, drop).to(self.device))

        first = encode(windows[0])
        features = dict.fromkeys(windows, first)
        if first.pose is not None and "pose" not in drop:
            # In one block: kept one by one among the encoder's large temporaries, they would fragment the heap.
            for window, place in zip(windows[1:], torch.stack([first.pose] * len(windows)), strict=False):
                features[window] = first._replace(pose=place.copy_(cast(Tensor, encode(window).pose)))
        return features

    def _decode(self, latents: Tensor, windows: list[Window], frames: int) -> Iterator[Tensor]:
        with self.residence.using(self.codec):
            for piece in decode_windows(latents, windows, self.codec.decode, self.geometry.time_stride):
                yield piece[:, :, :frames]
                frames -= piece.shape[2]
