"""A picture and a dance in, a video out."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np
import torch
from diffusers.utils.torch_utils import randn_tensor
from diffusers.video_processor import VideoProcessor
from torch import Tensor

from codance.core.errors import CodanceError
from codance.core.hub_names import DWPOSE, SAM
from codance.core.progress import Progress
from codance.infer.conditions import EncodedConditions, VideoConditions, vace_controls
from codance.infer.memory import MemoryPlan, WeightBytes, free_gigabytes
from codance.infer.offload import Offloader
from codance.infer.options import SamplingOptions, VideoOptions
from codance.infer.parallel import InferenceParallel
from codance.infer.parts import ModelParts
from codance.infer.prepared import PreparedInputs
from codance.infer.preprocess import Preprocessor
from codance.infer.regions import decode_box, held_still, window_regions
from codance.infer.windows import Window, blend, decode_windows, plan_windows, with_first_latents
from codance.media.canvas import Size
from codance.media.output import StepCallback, VideoOutput
from codance.media.pictures import Picture
from codance.model.conditioning import Conditioner, Region
from codance.model.sampling import Guidance, Known, sample
from codance.pose.motion import Motion
from codance.subjects.places import Box, Point, parse_places
from codance.subjects.roles import Role
from codance.wan.encoding_cache import encoder_identity, remembered
from codance.wan.loading import on_device
from codance.wan.schedulers import load_scheduler
from codance.wan.speed.int8 import Int8
from codance.wan.speed.optimize import Optimizations, optimize
from codance.wan.speed.shortcuts import FAST, NO_SHORTCUTS
from codance.wan.text_encoder import TextEncoder
from codance.wan.vae import VideoVAE, from_frames, to_frames

OutputType = Literal["np", "pt", "pil", "latent", "stream"]


class CoDancePipeline:
    """An adapter on its backbone, ready to animate pictures. Make one with `from_pretrained`."""

    def __init__(
        self,
        parts: ModelParts,
        preprocessor: Preprocessor,
        torch_dtype: torch.dtype = torch.float32,
        memory: float | None = None,
        size: Size | None = None,
        compile: bool | None = None,
        int8: Int8 | None = None,
        device: str | torch.device = "cpu",
    ) -> None:
        """Load the models for `device`. `memory` is the gigabytes that a video of `size` may take on the device."""
        adapter, backbone, loras, int8 = parts.adapter, parts.backbone, parts.loras, int8 or Int8()
        self.config, self.backbone, self.geometry = adapter.config, backbone, backbone.geometry
        self.preprocess, self.dtype, self.memory = preprocessor, torch_dtype, memory or free_gigabytes()
        self.weight_bytes = WeightBytes.of(self.config, backbone, torch_dtype, allow_fp8=not int8.products)
        self.memory_plan = self.memory_plan_at(size)
        self.memory_plan.check_host(self.weight_bytes, backbone, torch.device(device))
        home = torch.device("cpu" if self.memory_plan.offload_models else device)
        vae_dtype = torch.bfloat16 if torch_dtype == torch.bfloat16 else torch.float32  # float16 could overflow
        self.vae = VideoVAE.load(backbone, home, antialias_clip=not self.config.reference_pose, dtype=vae_dtype)
        if self.memory_plan.tile_vae:
            self.vae.autoencoder.enable_tiling()
        self.model = adapter.load_without_lora(
            backbone, torch_dtype, on_device(home), self.memory_plan.fp8, loras.offsets
        )
        self.reference_pose = adapter.load_reference_pose(backbone)
        self.conditioner = Conditioner(self.config.model, self.geometry).eval()
        self.scheduler = load_scheduler(backbone, self.config.sampling.scheduler, self.config.sampling.shift)
        self.parallel = InferenceParallel()
        self.offloader = Offloader(self.memory_plan, [self.model, self.vae], [*self.model.transformer.all_blocks()])
        optimizations = Optimizations(
            fp8=self.memory_plan.fp8,
            int8=int8,
            loras=[*adapter.lora_deltas(), *loras.deltas],
            inference_only=True,
            compile=compile,
            on_device=self.offloader.block_on_device,
            sequence_parallel=self.parallel.sequence_parallel,
        )
        optimize(self.model.transformer, optimizations)
        self._progress_options: dict[str, Any] = {}
        self.to(device)

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path = "nano",
        *,
        backbone: str | Path | None = None,
        torch_dtype: torch.dtype = torch.float32,
        loras: Mapping[str | Path, float] | None = None,
        few_steps: bool = False,
        int8: bool = False,
        int8_attention: bool = False,
        memory: float | None = None,
        compile: bool | None = None,
        sam: str = SAM,
        dwpose: str = DWPOSE,
        device: str | torch.device = "cpu",
    ) -> Self:
        """Load an adapter and its backbone.

        Args:
            model: The adapter, checkpoint or finished run, by folder or hub name; or a VACE, such as "vace-1.3b".
            backbone: Where the backbone that it was trained on has moved to.
            torch_dtype: Of the DiT and the text encoder. With bfloat16, of the VAE too.
            loras: Further Wan LoRAs, as each file's strength.
            few_steps: Fetch a 14B backbone's step-distillation LoRA, and by default take 4 steps with no guidance.
            int8: Multiply in 8 bits in the DiT's blocks.
            int8_attention: Run self-attention in 8 bits, which needs a GPU as `device`.
            memory: The gigabytes that a video of the adapter's size may take. By default, what the GPU has free.
            compile: Whether to compile the DiT's blocks. By default a real Wan is, if the machine can.
            sam: SAM 2.1, by hub name or folder. It loads only if a call needs it.
            dwpose: DWPose, likewise.
            device: Where to run. The weights go straight there, where `to` first needs room for them all on the host.
        """
        in_8_bits = Int8(int8, int8_attention)
        in_8_bits.check(torch.device(device))
        parts = ModelParts.find(model, backbone, loras or {}, few_steps)
        preprocessor = Preprocessor(parts.adapter.config, parts.backbone.geometry, sam, dwpose)
        return cls(parts, preprocessor, torch_dtype, memory, compile=compile, int8=in_8_bits, device=device)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        """umT5. It loads only for a prompt that this machine has not encoded before."""
        encoder = TextEncoder(self.backbone, self.dtype, "cpu" if self.memory_plan.offload_models else self.device)
        self.offloader.add(encoder, encoder.umt5.encoder.block)
        return encoder

    @property
    def device(self) -> torch.device:
        """Where the models run."""
        return self.offloader.device

    def to(self, device: str | torch.device, dtype: torch.dtype | None = None) -> Self:
        """Run on `device` from now on. The dtype cannot be changed here."""
        if dtype or isinstance(device, torch.dtype):
            raise CodanceError("give torch_dtype to from_pretrained, which keeps in float32 what must stay so")
        self.offloader.move_to(torch.device(device))
        self.preprocess.to(self.device)
        return self

    def enable_parallelism(self) -> Self:
        """Have all of torch.distributed's ranks make each video together. They must call with the same inputs."""
        self.parallel.enable()
        return self

    def set_progress_bar_config(self, **options: Any) -> None:
        """Set the arguments of the sampler's tqdm bar, such as `disable=True`."""
        self._progress_options = options

    def memory_plan_at(self, size: Size | None) -> MemoryPlan:
        """The savings that a video of `size` calls for, which may not be those that the pipeline was loaded with."""
        return MemoryPlan.choose(self.memory, self.config, self.backbone, self.weight_bytes, size)

    def __call__(
        self,
        image: Picture,
        motion: Motion,
        mask: Picture | None = None,
        prompt: str | None = None,
        *,
        boxes: Sequence[Box] = (),
        points: Sequence[Point] = (),
        by_prompt: bool = False,
        roles: Mapping[int, Role] | None = None,
        retarget: bool | None = None,
        reference_pose: Motion | None = None,
        motion_fps: float | None = None,
        start: float | None = None,
        duration: float | None = None,
        fps: float | None = None,
        num_frames: int | None = None,
        height: int | None = None,
        width: int | None = None,
        num_inference_steps: int | None = None,
        guidance_scale: float | None = None,
        fast: bool = False,
        background: Literal["keep", "generate"] | None = None,
        negative_prompt: str | None = None,
        generator: torch.Generator | None = None,
        latents: Tensor | None = None,
        output_type: OutputType = "np",
        callback_on_step_end: StepCallback | None = None,
    ) -> VideoOutput:
        """Make the subjects of a picture dance, for as long as the motion lasts. What is None comes from the adapter.

        Args:
            image: A path, a PIL image, or an array [H, W, 3].
            motion: The path of a video or of keypoints, or an array [frames, people, joints, 2 or 3] of (x, y) and
                optionally confidence, with `motion_fps`. An array's people may be left out.
            mask: Who dances, in any form that `codance animate --mask` takes. With no mask, `boxes`, `points` or
                `by_prompt`, every person does.
            prompt: Who dances and how many. By default it counts the subjects.
            boxes: Around subjects, each as (left, top, right, bottom) in the picture's pixels.
            points: On subjects, each as (x, y).
            by_prompt: Give the model no mask, so that the prompt alone says who dances.
            roles: What each subject dances, by its number from 1. The rest follow the lead dancer.
            retarget: Give each subject a skeleton of its own, or leave the skeletons as they are.
            reference_pose: The picture's keypoints, in any form that `motion` takes.
            motion_fps: The keypoints' frame rate.
            start: Where in the dance to start, in seconds. Give `write_video` the same as `sound_start`.
            duration: How much of it to use, in seconds.
            fps: Of the result, by motion-compensated interpolation.
            num_frames: Use only so many frames of the motion, at the adapter's rate.
            height: Of the video in pixels, with `width`; any even number. By default it has the picture's shape.
            width: Of the video in pixels, with `height`.
            num_inference_steps: Denoising steps.
            guidance_scale: Of classifier-free guidance. At 1 or less there is none.
            fast: Trade some quality for under a third of the model's passes.
            background: "keep" generates only the dancers, and blends them into the picture at its own size.
            negative_prompt: The unconditional pass's prompt.
            generator: For the initial noise.
            latents: The initial noise itself, as [1, C, T, H / 8, W / 8]. On VACE, a frame for the picture leads it.
            output_type: "np" gives [1, frames, H, W, 3] from 0 to 1, and "pt", "pil" and "latent" are as in diffusers.
                With "stream", `frames[0]` yields uint8 frames [H, W, 3] as they are decoded.
            callback_on_step_end: As in diffusers.
        """
        if not all(isinstance(text, str | None) for text in (prompt, negative_prompt)):
            raise CodanceError("a call makes one video, so a prompt is one string")
        values = {
            "box": parse_places(boxes, 4),
            "point": parse_places(points, 2),
            "prompt": prompt,
            "by_prompt": by_prompt,
            "retarget": retarget,
            "motion_fps": motion_fps,
            "start": start,
            "duration": duration,
            "fps": fps,
            "frames": num_frames,
            "height": height,
            "width": width,
            "steps": num_inference_steps,
            "guidance": None if guidance_scale is None else max(1, guidance_scale),
            "fast": fast,
            "background": background,
        }
        options = VideoOptions.parse(values, "CoDancePipeline")
        prepared = self.preprocess(image, motion, mask, options, roles, reference_pose)
        return self.render(prepared, options, negative_prompt, generator, latents, output_type, callback_on_step_end)

    def render(
        self,
        prepared: PreparedInputs,
        options: SamplingOptions,
        negative_prompt: str | None = None,
        generator: torch.Generator | None = None,
        latents: Tensor | None = None,
        output_type: OutputType = "np",
        callback_on_step_end: StepCallback | None = None,
    ) -> VideoOutput:
        """Sample and decode the video of `prepared`. The arguments after `options` are those of a call.

        The noise comes from `generator`. It is a job that makes one from `options.seed`.
        """
        if output_type not in get_args(OutputType):
            raise CodanceError(f"output_type is one of {', '.join(get_args(OutputType))}, not {output_type}")
        texts = self.embed_prompts(prepared, options, negative_prompt)
        clean = self.denoise(prepared, options, texts, generator, latents, callback_on_step_end)
        if output_type == "latent":
            return VideoOutput(clean[:, :, : self.geometry.latent_frames(len(prepared.poses))], self.config.fps)
        pieces, finish = self.decode(clean, prepared), prepared.finish
        stream = finish(frame for piece in pieces for frame in to_frames(piece))
        if output_type == "stream":
            return VideoOutput([stream], finish.fps)
        video = torch.cat(list(pieces), 2) if finish.changes_nothing else from_frames(np.stack(list(stream)))
        return VideoOutput(VideoProcessor().postprocess_video(video, output_type), finish.fps)

    def embed_prompts(
        self, prepared: PreparedInputs, options: SamplingOptions, negative_prompt: str | None = None
    ) -> list[Tensor]:
        """The first stage of `render`: embed the prompt and, with guidance, the negative one, each as [L, C_text]."""
        defaults, prompts = self.config.sampling, [prepared.prompt]
        if (options.guidance or defaults.guidance_scale) > 1:
            prompts.append(defaults.negative_prompt if negative_prompt is None else negative_prompt)

        def encode(prompt: str) -> Tensor:
            with self.offloader.model_on_device(self.text_encoder):
                return self.text_encoder(prompt)

        encoder = [encoder_identity(self.backbone, "text_encoder"), str(self.dtype), self.device.type]
        prompts = [prompt if self.config.model.text else "" for prompt in prompts]
        return [remembered([*encoder, prompt], partial(encode, prompt)) for prompt in prompts]

    @torch.no_grad()
    def denoise(
        self,
        prepared: PreparedInputs,
        options: SamplingOptions,
        texts: list[Tensor],
        generator: torch.Generator | None = None,
        latents: Tensor | None = None,
        callback_on_step_end: StepCallback | None = None,
    ) -> Tensor:
        """The second stage: sample the latents [1, C, T, h, w], which are the video's and then its windows' own."""
        defaults = self.config.sampling
        shortcuts = FAST if options.fast else NO_SHORTCUTS
        steps = options.steps or shortcuts.step_count(defaults.steps)
        guidance_scale = options.guidance or defaults.guidance_scale
        length, windows = self.geometry.latent_frames(len(prepared.poses)), self._windows(prepared)
        noise = self.parallel.broadcast(self._noise(prepared, windows, generator, latents))
        with self.offloader.model_on_device(self.vae):
            conditions, known = self._encode_pictures(prepared, windows)

        def on_step_end(step: int, timestep: Tensor, latents: Tensor) -> Tensor:
            progress.update()
            if callback_on_step_end:  # it sees the video's latents, without the windows' own first ones
                changed = callback_on_step_end(self, step, timestep, {"latents": latents[:, :, :length]}) or {}
                latents[:, :, :length] = changed.get("latents", latents[:, :, :length])
            return latents

        with self.offloader.model_on_device(self.model), Progress(**self._bar_options(steps)) as progress:
            encode = partial(conditions.encode, self.model, self.conditioner, self.device)
            cond = encode(texts[0])
            uncond = encode(texts[1], defaults.negative_drops) if guidance_scale > 1 else None
            return sample(
                self._velocity,
                noise,
                cond,
                uncond,
                self.scheduler,
                steps,
                Guidance(guidance_scale),
                known=known,
                shortcuts=shortcuts,
                run_both=self.parallel.run_cfg,
                on_step_end=on_step_end,
            )

    def decode(self, latents: Tensor, prepared: PreparedInputs) -> Iterator[Tensor]:
        """The third stage: yield the video on the model's canvas, in pieces [1, 3, F, H, W] from -1 to 1."""
        background, frames = prepared.background, len(prepared.poses)
        decode = self.vae.decode if background is None else partial(decode_box, self.vae, background)
        with self.offloader.model_on_device(self.vae):
            for piece in decode_windows(latents, self._windows(prepared), decode, self.geometry.time_stride):
                yield piece[:, :, :frames]
                frames -= piece.shape[2]

    def _windows(self, prepared: PreparedInputs) -> list[Window]:
        length, window = map(self.geometry.latent_frames, (len(prepared.poses), self.config.frames))
        return plan_windows(length, window, self.geometry.time_stride, self.backbone.leading_frames)

    def _bar_options(self, steps: int) -> dict[str, Any]:
        return {"desc": "Sampling", "total": steps} | self._progress_options

    def _velocity(self, latents: Tensor, timesteps: Tensor, conditions: EncodedConditions) -> Tensor:
        """The model's velocity for a whole video's latents [1, C, T, H, W], a window at a time."""

        def in_window(window: Window, noisy: Tensor) -> Tensor:
            return self.model.velocity(noisy, timesteps, conditions.video, conditions.windows[window])

        return blend(latents, list(conditions.windows), in_window)

    def _noise(
        self, prepared: PreparedInputs, windows: list[Window], generator: torch.Generator | None, given: Tensor | None
    ) -> Tensor:
        """The sampler's first latents, in the order that `windows` index. They are drawn as diffusers draws them."""
        channels, length, *grid = self.geometry.latent_shape(len(prepared.poses), prepared.poses.size)
        shape = (1, channels, self.backbone.leading_frames + length, *grid)
        if given is not None and given.shape != shape:
            raise CodanceError(f"latents have the shape {tuple(given.shape)}, not {shape}")
        noise = randn_tensor(shape, generator, self.device, torch.float32) if given is None else given
        leading, video = noise.to(self.device, torch.float32).split([self.backbone.leading_frames, length], dim=2)
        return torch.cat([with_first_latents(video, windows), leading], dim=2)

    def _encode_pictures(self, prepared: PreparedInputs, windows: list[Window]) -> tuple[VideoConditions, Known | None]:
        """All that the VAE encodes: the conditions, and the latents of a background that is kept."""
        reference = self.vae.encode_reference(prepared.picture, self.geometry.frames(len(windows[0].latents)))
        if self.reference_pose:
            reference = self.reference_pose.added_to(reference, prepared.reference_pose)
        controls = {}
        if self.backbone.is_vace:
            controls = vace_controls(prepared, reference, windows, self.config, self.vae, self.geometry)
        known = None
        regions: dict[Window, Region | None] = dict.fromkeys(windows)
        if prepared.background is not None:
            known = held_still(prepared.picture, prepared.background, windows, self.vae, self.geometry, self.device)
            if self.config.drops_tokens:
                regions |= window_regions(prepared.poses, prepared.background, windows, self.geometry)
        return VideoConditions(prepared, reference, regions, controls), known
