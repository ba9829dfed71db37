"""A scene in, a video out: fit once, and then render any dances."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import torch
from diffusers.image_processor import VaeImageProcessor
from torch import Tensor
from tqdm import tqdm

from codance.core.errors import CodanceError
from codance.core.hub_names import DWPOSE, SAM
from codance.core.schema import dotted
from codance.media.canvas import Size
from codance.media.output import StepCallback, VideoOutput
from codance.media.pictures import read_picture
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import Poses
from codance.subjects.masks import Segmenter
from codance.zero_shot.compose import Composition, compose_dances
from codance.zero_shot.consistency import Consistency
from codance.zero_shot.fitted import FitRecord, FittedScene
from codance.zero_shot.fitting import fit_steps
from codance.zero_shot.networks import ModelFiles, Networks
from codance.zero_shot.scene import Scene
from codance.zero_shot.settings import ZeroShotSettings

DEFAULTS = ZeroShotSettings()


class MultiDanceZeroPipeline:
    """Its networks load on first use, so that a bad scene is refused before they do."""

    def __init__(self, files: ModelFiles, torch_dtype: torch.dtype, sam: str, dwpose: str) -> None:
        self.files, self.dtype, self._helpers = files, torch_dtype, (sam, dwpose)
        self._progress_options: dict[str, Any] = {}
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
        return cls(ModelFiles(model, controlnet), torch_dtype, sam, dwpose)

    @cached_property
    def _networks(self) -> Networks:
        return Networks(self.files, self.dtype)

    @property
    def networks(self) -> Networks:
        return self._networks if self._networks.device == self.device else self._networks.to(self.device)

    def to(self, device: str | torch.device) -> Self:
        self.device = torch.empty(0, device=device).device
        self.segmenter, self.estimator = Segmenter(self.device, self._helpers[0]), DWPose(self._helpers[1], self.device)
        return self

    def set_progress_bar_config(self, **options: Any) -> None:
        self._progress_options = options

    def __call__(
        self,
        scene: Scene | str | Path,
        settings: ZeroShotSettings = DEFAULTS,
        *,
        fitted: FittedScene | str | Path | None = None,
        num_inference_steps: int | None = None,
        generator: torch.Generator | None = None,
        output_type: Literal["np", "pt", "pil"] = "np",
        callback_on_step_end: StepCallback | None = None,
    ) -> VideoOutput:
        """`fitted` is what `fit` made, or a file to keep that in. Only fitting draws on `generator`."""
        scene = scene if isinstance(scene, Scene) else Scene.read(scene)
        changes = {"fit.steps": num_inference_steps} if num_inference_steps else {}
        changes |= {"fit.seed": generator.initial_seed() % 2**63} if generator else {}
        settings = ZeroShotSettings.from_flat(
            dict(dotted(settings.model_dump(exclude_unset=True))) | changes, "settings"
        )
        dances = scene.read_dances(self.estimator)
        if isinstance(fitted, FittedScene):
            fitted.check_is(self._record(scene, settings), "the scene")
        else:
            fitted = self.fit(scene, settings, fitted)
        poses = compose_dances(scene, dances, fitted.reference)
        pictures = torch.cat(list(self.render(fitted, poses, settings, callback_on_step_end)))
        return VideoOutput([VaeImageProcessor(do_normalize=False).postprocess(pictures, output_type)], scene.fps)

    def compose(self, scene: Scene) -> Composition:
        canvas = self.files.canvas(Size.of(read_picture(scene.background)), scene.height, scene.width)
        return Composition.of(scene, canvas, self.segmenter, self.estimator)

    def find_fit(self, scene: Scene, settings: ZeroShotSettings, file: str | Path | None) -> FittedScene | None:
        """What `file` holds, finished or not. One that is of anything else is refused, and never overwritten."""
        if not (file and Path(file).exists()):
            return None
        (fitted := FittedScene.read(file)).check_is(self._record(scene, settings), file)
        return fitted

    def fit(
        self,
        scene: Scene,
        settings: ZeroShotSettings = DEFAULTS,
        file: str | Path | None = None,
        composition: Composition | None = None,
    ) -> FittedScene:
        """With `file`, it is saved there after each step, and carries on from there."""
        if (fitted := self.find_fit(scene, settings, file)) and fitted.is_finished:
            return fitted
        composition = composition or self.compose(scene)
        record = fitted.record if fitted else self._record(scene, settings)
        if fitted and not fitted.reference.resembles(composition.paste()):
            tqdm.write(f"{file}: the masks or poses that were found have changed, so fitting starts again")
            fitted = None
        steps = fit_steps(self.networks, composition, scene.prompt, record, settings.batch_size, fitted)
        done = len(fitted.embeddings) if fitted else 0
        for fitted in self._progress(steps, desc="Fitting", total=record.settings.steps, initial=done, unit="step"):
            if file:
                fitted.write(file)
        assert fitted
        return fitted

    def render(
        self,
        fitted: FittedScene,
        poses: Poses,
        settings: ZeroShotSettings = DEFAULTS,
        callback: StepCallback | None = None,
    ) -> Iterator[Tensor]:
        """Batches of frames, as batch x 3 x height x width on 0 to 1. No frame depends on another."""
        if not fitted.is_finished or fitted.record.model_fingerprint != self.files.fingerprint:
            raise CodanceError(f"the scene's fit is unfinished, or is for another model than {self.files.name}")
        with self._progress(None, desc="Rendering", total=len(poses), unit="frame") as progress:
            for start in range(0, len(poses), settings.batch_size):
                yield (pictures := self._sample(fitted, poses[start : start + settings.batch_size], settings, callback))
                progress.update(len(pictures))

    def _sample(
        self, fitted: FittedScene, poses: Poses, settings: ZeroShotSettings, callback: StepCallback | None
    ) -> Tensor:
        networks, fit, is_guided = self.networks, fitted.record.settings, settings.consistency.strength > 0
        consistency = Consistency.of(settings.consistency, fitted.reference, poses, self.device)
        latents, skeletons = fitted.noise.to(self.device).repeat(len(poses), 1, 1, 1), networks.skeletons(poses)
        for step, timestep in enumerate(networks.timesteps(fit.steps)):
            with torch.enable_grad():
                noisy, embeddings = latents.requires_grad_(is_guided), fitted.embeddings[step].to(self.device)
                latents, clean = networks.step(noisy, timestep, embeddings, skeletons, fit.guidance_scale)
                latents = latents.detach() - (consistency.correction(networks.decode, clean, noisy) if is_guided else 0)
            if callback:
                latents = (callback(self, step, timestep, {"latents": latents}) or {}).get("latents", latents)
        if not latents.isfinite().all():
            raise CodanceError(f"a frame is not finite in {self.dtype}; the fit is intact, so try a lower strength")
        return networks.decode(latents).clamp(0, 1).cpu()

    def _record(self, scene: Scene, settings: ZeroShotSettings) -> FitRecord:
        identity = {"model": self.files.name, "model_fingerprint": self.files.fingerprint}
        return FitRecord(**identity, scene_fingerprint=scene.fingerprint(), settings=settings.fit)

    def _progress(self, items: Iterator | None, **options: Any) -> tqdm:
        return tqdm(items, **options | self._progress_options)
