"""A picture and a dance in, a video out."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from diffusers.utils.torch_utils import randn_tensor
from diffusers.video_processor import VideoProcessor
from torch import Tensor
from tqdm import tqdm

from codance.core.errors import CodanceError
from codance.infer.subjects import choose_subjects
from codance.infer.windows import Window, blend, decode_windows, plan_windows, with_first_latents
from codance.media.canvas import Fit, Size, choose_canvas
from codance.media.pictures import Picture, read_picture
from codance.model.adapter import Adapter, set_weights
from codance.model.backbone import Backbone, Geometry
from codance.model.conditioning import Conditioner
from codance.model.config import Condition
from codance.model.frozen import Codec, TextEncoder
from codance.model.network import CoDanceModel, Features
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses
from codance.subjects.boxes import Box

MAX_SIDE = 4096


@dataclass(frozen=True)
class CoDanceOutput:
    frames: Any  # a batch of one video, as in diffusers
    fps: float


class CoDancePipeline:
    def __init__(self, adapter: Adapter, backbone: Backbone, torch_dtype: torch.dtype = torch.float32) -> None:
        self.config, self.geometry = adapter.config, backbone.geometry
        self.codec = Codec.load(backbone)
        self.text_encoder = TextEncoder(backbone, torch_dtype)
        self.conditioner = Conditioner(self.config.model, self.geometry).eval()
        self.model = CoDanceModel.load(backbone, self.config.model, torch_dtype).eval()
        set_weights(self.model, adapter.weights)
        self.scheduler = backbone.load_scheduler(self.config.sampling.shift)
        self._progress_options: dict[str, Any] = {"desc": "Sampling"}

    @classmethod
    def from_pretrained(
        cls, model: str | Path = "nano", *, backbone: str | Path | None = None, torch_dtype: torch.dtype = torch.float32
    ) -> Self:
        """`model` is an adapter's folder or hub name. `backbone` says where the one it was trained on has moved to."""
        adapter = Adapter.read(model)
        return cls(adapter, adapter.find_backbone(backbone), torch_dtype)

    @property
    def device(self) -> torch.device:
        return self.model.transformer.device

    def to(self, device: str | torch.device, dtype: torch.dtype | None = None) -> Self:
        if dtype or isinstance(device, torch.dtype):
            raise CodanceError("give torch_dtype to from_pretrained, which keeps in float32 what must stay so")
        for part in (self.codec, self.text_encoder, self.model):
            part.to(torch.device(device))
        return self

    def set_progress_bar_config(self, **options: Any) -> None:
        self._progress_options = options

    @torch.no_grad()
    def __call__(
        self,
        image: Picture,
        motion: Poses | str | Path,
        mask: Picture | None = None,
        prompt: str | None = None,
        *,
        boxes: Sequence[Box] = (),
        by_prompt: bool = False,
        negative_prompt: str | None = None,
        height: int | None = None,
        width: int | None = None,
        num_frames: int | None = None,
        num_inference_steps: int | None = None,
        guidance_scale: float | None = None,
        generator: torch.Generator | None = None,
        latents: Tensor | None = None,
        output_type: Literal["np", "pt", "pil", "latent"] = "np",
        callback_on_step_end: Callable[[Self, int, Tensor, dict[str, Tensor]], dict[str, Tensor] | None] | None = None,
    ) -> CoDanceOutput:
        """As many frames as the motion has at the adapter's rate. What is not given comes from the adapter."""
        config, geometry, defaults = self.config, self.geometry, self.config.sampling
        if not all(isinstance(text, str | None) for text in (prompt, negative_prompt)):
            raise CodanceError("a call makes one video, so a prompt is one string")
        config.model.check_can_choose(by_prompt)
        picture = read_picture(image)
        poses = (motion if isinstance(motion, Poses) else read_poses(motion)).resampled(config.fps).first(num_frames)
        canvas = output_size(Size.of(picture), height, width, config.height * config.width, geometry)
        subjects = choose_subjects(picture, mask, np.reshape(boxes, (-1, 4)).tolist(), prompt, by_prompt, self.device)
        fit = Fit(Size.of(picture), canvas)
        poses = poses.fitted(fit)
        labels = None if subjects.mask is None else Fit(Size.of(subjects.mask), canvas).mask(subjects.mask)

        length = geometry.latent_frames(len(poses))
        windows = plan_windows(length, geometry.latent_frames(config.frames))
        window_frames = geometry.frames(len(windows[0].latents))
        reference = self.codec.encode_reference(fit.picture(picture), window_frames)

        def encode(prompt: str, drop: Collection[Condition] = ()) -> dict[Window, Features]:
            text, features = self.text_encoder(prompt if config.model.text else ""), {}
            for window in windows:
                # The last pose is held until the last latent is full.
                frames = np.minimum(window.start * geometry.time_stride + np.arange(window_frames), len(poses) - 1)
                conditioning = self.conditioner(text, reference, poses[frames], labels, drop)
                features[window] = self.model.encode(conditioning.to(self.device))
            return features

        guidance = defaults.guidance_scale if guidance_scale is None else guidance_scale
        negative_prompt = defaults.negative_prompt if negative_prompt is None else negative_prompt
        wanted = encode(subjects.prompt)
        unwanted = encode(negative_prompt, defaults.negative_drops) if guidance > 1 else None

        def guided(timestep: Tensor, window: Window, noisy: Tensor) -> Tensor:
            velocity = self.model.velocity(noisy, timestep[None], wanted[window])
            if unwanted is None:
                return velocity
            negative = self.model.velocity(noisy, timestep[None], unwanted[window])
            return negative + guidance * (velocity - negative)

        shape = (1, *geometry.latent_shape(len(poses), canvas))
        if latents is None:
            latents = randn_tensor(shape, generator, self.device, torch.float32)
        elif latents.shape != shape:
            raise CodanceError(f"latents have the shape {tuple(latents.shape)}, not {shape}")
        latents = with_first_latents(latents.to(self.device, torch.float32), windows)

        self.scheduler.set_timesteps(num_inference_steps or defaults.steps, device=self.device)
        for step, timestep in enumerate(tqdm(self.scheduler.timesteps, **self._progress_options)):
            velocity = blend(latents, windows, partial(guided, timestep))
            latents = self.scheduler.step(velocity, timestep, latents).prev_sample
            if callback_on_step_end:
                changed = callback_on_step_end(self, step, timestep, {"latents": latents[:, :, :length]}) or {}
                latents[:, :, :length] = changed.get("latents", latents[:, :, :length])

        if output_type == "latent":
            return CoDanceOutput(latents[:, :, :length], config.fps)
        video = decode_windows(latents, windows, self.codec.decode, geometry.time_stride)[:, :, : len(poses)]
        return CoDanceOutput(VideoProcessor().postprocess_video(video, output_type), config.fps)


def output_size(picture: Size, height: int | None, width: int | None, area: int, geometry: Geometry) -> Size:
    """As asked, or else the picture's shape at `area`."""
    multiple = geometry.size_multiple
    if height is None and width is None:
        return choose_canvas(picture, area, multiple)
    if height is None or width is None or any(side % multiple or not 0 < side <= MAX_SIDE for side in (height, width)):
        raise CodanceError(f"give both height and width, as multiples of {multiple} up to {MAX_SIDE}")
    return Size(height, width)
