"""`MultiDanceZeroPipeline`: fit a scene once, and then render any dances in it."""

import logging
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from diffusers.image_processor import VaeImageProcessor
from einops import rearrange
from torch import Tensor

from codance.core.errors import CodanceError
from codance.core.hub_names import DWPOSE, SAM
from codance.core.progress import Progress, track
from codance.core.schema import dotted
from codance.finishing.options import ClipOptions
from codance.media.canvas import Size
from codance.media.output import StepCallback, VideoOutput
from codance.media.pictures import read_picture
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import Poses
from codance.subjects.masks import Segmenter
from codance.zero_shot.compose import Composition, compose_dances
from codance.zero_shot.finish import plan_finish
from codance.zero_shot.fitted import FitRecord, FittedScene
from codance.zero_shot.fitting import fit_steps
from codance.zero_shot.model_files import ModelFiles
from codance.zero_shot.networks import Networks
from codance.zero_shot.sampling import sample_frames
from codance.zero_shot.scene import Scene
from codance.zero_shot.settings import ZeroShotSettings

logger = logging.getLogger(__name__)

DEFAULTS = ZeroShotSettings()


class MultiDanceZeroPipeline:
    """Composes people on a background and makes each of them dance, with no training.

    The networks load on first use, so that a bad scene is refused before they do. Fitting and consistency guidance
    need gradients, so it cannot run under `torch.inference_mode`.
    """

    def __init__(self, files: ModelFiles, torch_dtype: torch.dtype, sam: str, dwpose: str) -> None:
        self.files = files
        self.dtype = torch_dtype
        self._sam_name = sam
        self._dwpose_name = dwpose
        self._progress_bar_options: dict[str, Any] = {}
        self.to("cpu")

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path = "nano",
        *,
        controlnet: str | Path | None = None,
        torch_dtype: torch.dtype = torch.float32,
        sam: str = SAM,
        dwpose: str = DWPOSE,
    ) -> Self:
        """Open a pipeline on the CPU. Each model is given by hub name or folder, and only configs are read so far.

        Args:
            model: A Stable Diffusion 1.5 in diffusers' format.
            controlnet: Its OpenPose ControlNet. By default the model's own `controlnet/`, or else the stock one.
            torch_dtype: That of the UNet and ControlNet. All else runs in float32.
            sam: SAM 2.1, which cuts out people who have no mask.
            dwpose: DWPose, for pictures and dances that have no keypoints.
        """
        return cls(ModelFiles(model, controlnet), torch_dtype, sam, dwpose)

    @cached_property
    def _networks(self) -> Networks:
        return Networks(self.files, self.dtype)

    @property
    def networks(self) -> Networks:
        """Stable Diffusion and its ControlNet, loaded and on the pipeline's device."""
        if self._networks.device != self.device:
            self._networks.to(self.device)
        return self._networks

    def to(self, device: str | torch.device) -> Self:
        """Choose the device. Each model goes there when it is next used."""
        self.device = torch.empty(0, device=device).device  # "cuda" becomes "cuda:0", as the networks report it
        self.segmenter = Segmenter(self.device, self._sam_name)
        self.estimator = DWPose(self._dwpose_name, self.device)
        return self

    def set_progress_bar_config(self, **options: Any) -> None:
        """Set tqdm's options for the progress bars, such as `disable=True`."""
        self._progress_bar_options = options

    def __call__(
        self,
        scene: Scene | str | Path,
        settings: ZeroShotSettings = DEFAULTS,
        *,
        fitted: FittedScene | str | Path | None = None,
        start: float | None = None,
        duration: float | None = None,
        fps: float | None = None,
        height: int | None = None,
        width: int | None = None,
        background: Literal["keep", "generate"] | None = None,
        num_inference_steps: int | None = None,
        generator: torch.Generator | None = None,
        output_type: Literal["np", "pt", "pil"] = "np",
        callback_on_step_end: StepCallback | None = None,
    ) -> VideoOutput:
        """Fit the scene unless that is done, and render its dances. The video is `frames[0]` of the result.

        Args:
            scene: A scene, or its file.
            settings: Those of fitting and of consistency guidance.
            fitted: What `fit` returned, or a file in which to keep, resume or find the fit.
            start: Where in the dances to start, in seconds.
            duration: How much of them to use, in seconds.
            fps: Of the result, by motion-compensated interpolation from the scene's rate.
            height: Of the result in pixels, with `width`; any even number.
            width: Of the result in pixels, with `height`.
            background: "keep" blends the dancers into the background picture, at its own size.
            num_inference_steps: Replaces `fit.steps`.
            generator: Its initial seed replaces `fit.seed`. Only fitting is random.
            output_type: "np" gives [T, H, W, 3] and "pt" [T, 3, H, W], from 0 to 1. "pil" gives a list of images.
            callback_on_step_end: As in diffusers. It is called after each step of each batch of frames.
        """
        if not isinstance(scene, Scene):
            scene = Scene.read(scene)
        given = dict(dotted(settings.model_dump(exclude_unset=True)))
        if num_inference_steps:
            given["fit.steps"] = num_inference_steps
        if generator:
            given["fit.seed"] = generator.initial_seed() % 2**63
        settings = ZeroShotSettings.from_flat(given, "settings")

        clip = {"start": start, "duration": duration, "fps": fps, "height": height, "width": width}
        options = ClipOptions.parse(clip | {"background": background}, "MultiDanceZeroPipeline")

        dances = scene.read_dances(self.estimator, options.excerpt)
        if isinstance(fitted, FittedScene):
            fitted.check_matches(self._fit_record(scene, settings), "the scene")
        else:
            fitted = self.fit(scene, settings, fitted)
        poses = compose_dances(scene, dances, fitted.reference, options.excerpt)
        finish = plan_finish(scene, fitted.reference, poses, options, self.files.vae_stride)
        pictures = torch.cat(list(self.render(fitted, poses, settings, callback_on_step_end)))
        if not finish.changes_nothing:
            frames = torch.from_numpy(np.stack(list(finish(to_frames(pictures)))))
            pictures = rearrange(frames, "b h w c -> b c h w") / 255
        video = VaeImageProcessor(do_normalize=False).postprocess(pictures, output_type)
        return VideoOutput([video], finish.fps)

    def canvas(self, scene: Scene) -> Size:
        """The size at which the scene is fitted and rendered, in pixels."""
        return self.files.canvas(Size.of(read_picture(scene.background)), scene.height, scene.width)

    def compose(self, scene: Scene) -> Composition:
        """Run stage 1: cut out the scene's people, and place them on its background."""
        return Composition.of(scene, self.canvas(scene), self.segmenter, self.estimator)

    def find_fit(self, scene: Scene, settings: ZeroShotSettings, file: str | Path | None) -> FittedScene | None:
        """Read the fit in `file`, finished or not, if there is one. A fit of anything else is an error, and is kept."""
        if not file or not Path(file).exists():
            return None
        fitted = FittedScene.read(file)
        fitted.check_matches(self._fit_record(scene, settings), file)
        return fitted

    def fit(self, scene: Scene, settings: ZeroShotSettings = DEFAULTS, file: str | Path | None = None) -> FittedScene:
        """Run stages 1 to 3. With `file`, the fit is saved there after each step, and one found there is resumed."""
        return self.finish_fit(scene, settings, file, self.find_fit(scene, settings, file))

    def finish_fit(
        self,
        scene: Scene,
        settings: ZeroShotSettings,
        file: str | Path | None,
        fitted: FittedScene | None,
        composition: Composition | None = None,
    ) -> FittedScene:
        """`fit`, for a caller that already has the result of `find_fit`, and perhaps that of `compose`."""
        if fitted and fitted.is_finished:
            return fitted
        composition = composition or self.compose(scene)
        record = fitted.record if fitted else self._fit_record(scene, settings)
        if fitted and not fitted.reference.resembles(composition.paste()):
            logger.warning("%s: the masks or poses that were found have changed, so fitting starts again", file)
            fitted = None

        steps = fit_steps(self.networks, composition, scene.prompt, record, settings.batch_size, fitted)
        done = len(fitted.embeddings) if fitted else 0
        bar: dict[str, Any] = {"desc": "Fitting", "total": record.settings.steps, "initial": done, "unit": "step"}
        for fitted in track(steps, **(bar | self._progress_bar_options)):
            if file:
                fitted.write(file)
        assert fitted is not None  # at least one step was left
        return fitted

    def render(
        self,
        fitted: FittedScene,
        poses: Poses,
        settings: ZeroShotSettings = DEFAULTS,
        callback: StepCallback | None = None,
    ) -> Iterator[Tensor]:
        """Yield a frame for each of `poses`, in batches [B, 3, H, W] from 0 to 1 on the CPU. Frames are independent."""
        if not fitted.is_finished or fitted.record.model_fingerprint != self.files.fingerprint:
            raise CodanceError(f"the scene's fit is unfinished, or is for another model than {self.files.name}")

        def after_step(step: int, timestep: Tensor, latents: Tensor) -> Tensor:
            if callback is None:
                return latents
            replacements = callback(self, step, timestep, {"latents": latents}) or {}
            return replacements.get("latents", latents)

        bar: dict[str, Any] = {"desc": "Rendering", "total": len(poses), "unit": "frame"}
        with Progress(**(bar | self._progress_bar_options)) as progress:
            for start in range(0, len(poses), settings.batch_size):
                batch = poses[start : start + settings.batch_size]
                latents = sample_frames(self.networks, fitted, batch, settings.consistency, after_step)
                if not latents.isfinite().all():
                    advice = "the fit is intact, so try a lower strength"
                    raise CodanceError(f"a frame is not finite in {self.dtype}; {advice}")
                yield self.networks.decode(latents).clamp(0, 1).cpu()
                progress.update(len(batch))

    def _fit_record(self, scene: Scene, settings: ZeroShotSettings) -> FitRecord:
        return FitRecord(
            model=self.files.name,
            model_fingerprint=self.files.fingerprint,
            scene_fingerprint=scene.fingerprint(),
            settings=settings.fit,
        )


def to_frames(pictures: Tensor) -> np.ndarray:
    """From pictures [B, 3, H, W], from 0 to 1, to uint8 [B, H, W, 3]."""
    return rearrange(pictures * 255, "b c h w -> b h w c").round().byte().contiguous().numpy()
