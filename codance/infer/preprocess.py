"""From what a user gives to what the model is shown. All of it is checked before the backbone loads.

This module does not import torch, so that a dry run or a refusal never waits for it.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from codance.core.errors import CodanceError, ModelUnavailable
from codance.core.hub_names import DWPOSE, SAM
from codance.finishing.finish import Finish
from codance.finishing.framing import frame_picture, frame_subjects, on_canvas_instead, working_canvas
from codance.infer.background import keep_background
from codance.infer.cast import read_cast
from codance.infer.options import VideoOptions
from codance.infer.prepared import PreparedInputs, frame
from codance.media.canvas import Fit, Size, choose_canvas
from codance.media.pictures import Picture
from codance.model.adapter_config import AdapterConfig, find_adapter
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import Poses
from codance.pose.motion import Motion, estimate
from codance.subjects.choose import Subjects
from codance.subjects.choreography import Cast, Choreography, Placement, check_roles, choose_placement, choreograph
from codance.subjects.labels import label_numbers
from codance.subjects.masks import Segmenter
from codance.subjects.matching import match_to_subjects
from codance.subjects.roles import Role
from codance.subjects.scene import Scene, read_scene
from codance.wan.backbone import Geometry

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)


class Preprocessor:
    """Turns a user's picture, subjects and dance into `PreparedInputs` for one adapter."""

    def __init__(self, config: AdapterConfig, geometry: Geometry, sam: str = SAM, dwpose: str = DWPOSE) -> None:
        self.config, self.geometry = config, geometry
        self.segmenter, self.estimator = Segmenter(name=sam), DWPose(dwpose)

    @classmethod
    def for_model(cls, model: str, backbone: str | None, sam: str, dwpose: str) -> Self:
        """From the adapter and its backbone's config files, without fetching or reading the backbone's weights."""
        config, _ = find_adapter(model)
        return cls(config, config.locate_backbone(backbone, model).geometry, sam, dwpose)

    def canvas(self, picture: Size, height: int | None = None, width: int | None = None) -> Size:
        """The size that the model works at: for a result of this size, or else the picture's shape at its own area."""
        area, multiple = self.config.height * self.config.width, self.geometry.size_multiple
        if height and width:
            return working_canvas(Size(height, width), area, multiple)
        return choose_canvas(picture, area, multiple)

    def to(self, device: "torch.device") -> None:
        """Run SAM, DETR and DWPose on `device` from now on, and not on this rank's."""
        if device != self.segmenter.device:
            self.segmenter, self.estimator = Segmenter(device, self.segmenter.name), DWPose(self.estimator.name, device)

    def __call__(
        self,
        image: Picture,
        motion: Motion,
        mask: Picture | None,
        options: VideoOptions,
        roles: Mapping[int, Role] | None = None,
        reference_pose: Motion | None = None,
    ) -> PreparedInputs:
        """Read and check a video's inputs, which are as `CoDancePipeline.__call__` describes them."""
        roles = roles or {}
        self._check_options(options, roles)
        scene = self._read_scene(image, mask, options, reference_pose)
        if scene.labels is not None:
            check_roles(roles, scene.labels)
            self._warn_of_too_many(len(label_numbers(scene.labels)))
        keeps_background = (
            scene.labels is not None and (options.background or self.config.sampling.background) == "keep"
        )
        to_result, fit = self._choose_fits(scene, options, keeps_background)

        cast = read_cast(motion, roles, options, self.estimator, self.config.fps)
        can_retarget = self.config.sampling.retarget and scene.labels is not None
        default = Placement.RETARGETED if can_retarget else Placement.LEAD
        choreography = choreograph(
            scene, cast, choose_placement(scene, cast, options.retarget, default), fit, to_result
        )

        finish = Finish.of(len(cast.dance), self.config.fps, options, view=Fit(fit.canvas, to_result.canvas))
        prepared = frame(scene, choreography, fit, finish)
        if not keeps_background:
            return prepared
        reach = _skeletons_on_subjects(scene, cast, choreography, fit, to_result)
        return keep_background(prepared, reach, scene, self.geometry, self.config, to_result)

    def _read_scene(self, image: Picture, mask: Picture | None, options: VideoOptions, pose: Motion | None) -> Scene:
        has_own_prompt = options.prompt is not None or options.by_prompt
        prompt = options.prompt if has_own_prompt else self.config.sampling.prompt
        subjects = Subjects(mask, options.box, options.point, prompt, options.by_prompt, pose)
        scene = read_scene(
            image, subjects, self.segmenter, self.estimator, (options.height or 0) * (options.width or 0)
        )
        if scene.pose is None and self.config.reference_pose:
            return replace(scene, pose=self._find_pose(scene.picture))
        return scene

    def _choose_fits(self, scene: Scene, options: VideoOptions, keeps_background: bool) -> tuple[Fit, Fit]:
        """How the picture is laid on the result, and on the model's canvas."""
        size = Size.of(scene.source)
        canvas = self.canvas(size, options.height, options.width)
        if keeps_background and options.height is None:
            return Fit(size, Size.of(scene.picture)), frame_picture(size, canvas)
        result = Size(options.height or canvas.height, options.width or canvas.width)
        to_result = frame_subjects(size, result, scene.labels)
        return to_result, on_canvas_instead(to_result, canvas)

    def _check_options(self, options: VideoOptions, roles: Mapping[int, Role]) -> None:
        self.config.model.check_can_choose(options.by_prompt)
        # A model with no mask encoder has only the skeletons' places to go by. Any other can do without retargeting.
        needs_retargeting = self.config.sampling.retarget and not self.config.model.mask
        retargets = needs_retargeting if options.retarget is None else options.retarget
        if options.by_prompt and (roles or retargets):
            raise CodanceError("retargeting needs to know where the subjects are, so choose them by a mask or boxes")
        if options.by_prompt and options.background == "keep":
            raise CodanceError(
                "keeping the background needs to know where the subjects are, so choose them by a mask or boxes"
            )

    def _warn_of_too_many(self, subjects: int) -> None:
        most = self.config.most_subjects
        if most is not None and subjects > most:
            logger.warning("This model was trained on at most %d at a time, so it may not move all %d", most, subjects)

    def _find_pose(self, picture: np.ndarray) -> Poses:
        """For an adapter that cannot do without the picture's pose."""
        try:
            return estimate([picture], partial(self.estimator, insist=True), None)
        except ModelUnavailable as error:
            raise ModelUnavailable(
                f"this adapter needs the picture's pose; give --reference-pose, as {error}"
            ) from error


def _skeletons_on_subjects(scene: Scene, cast: Cast, choreography: Choreography, fit: Fit, to_result: Fit) -> Poses:
    """Wherever the subjects may move to, as skeletons on the canvas. The model may be shown others."""
    if choreography.is_placed:
        return choreography.poses
    placed = choreograph(scene, cast, Placement.RETARGETED, fit, to_result).poses
    if choreography.placement is Placement.LEAD:
        return placed
    assert scene.source_labels is not None
    given = choreography.poses  # a subject may follow a skeleton that happens to stand on it
    standing = match_to_subjects(given, fit.mask(scene.source_labels)).values()
    return Poses.join([placed, *(given.track(given.ids.index(each.ids[0])) for each in standing)])
