"""From what a user gives to what the model is shown. All of it is checked before the backbone loads.

This module does not import torch, so that a dry run or a refusal never waits for it.
"""

import logging
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from codance.core.errors import CodanceError, ModelUnavailable
from codance.core.hub_names import DWPOSE, SAM
from codance.finishing.finish import Finish
from codance.finishing.framing import WORKING_SIDE, frame_picture, frame_subjects, on_canvas_instead, working_canvas
from codance.infer.background import keep_background
from codance.infer.options import VideoOptions
from codance.infer.prepared import PreparedInputs
from codance.media.canvas import Fit, Size, choose_canvas
from codance.media.pictures import Picture, read_picture
from codance.model.adapter_config import AdapterConfig, find_adapter
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import BODY, Poses
from codance.pose.lead import Part
from codance.pose.motion import Motion, estimate, read_motion
from codance.subjects.choose import choose_subjects
from codance.subjects.choreography import check_roles, choreograph, match_to_subjects, stands_on_subjects
from codance.subjects.labels import label_numbers
from codance.subjects.masks import Segmenter
from codance.subjects.roles import Role
from codance.wan.backbone import Geometry

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

MIN_FOUND_JOINTS = BODY // 2  # a skeleton that was found unasked and has fewer is probably not a person's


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

        # The picture, its subjects, and the output's frame around them.
        picture = read_picture(image)
        size = Size.of(picture)
        canvas = self.canvas(size, options.height, options.width)
        reduce = Fit(size, size.within(WORKING_SIDE))
        whole_picture = reduce.picture(picture)
        pose = None if reference_pose is None else self._read_pose(reference_pose, size)
        has_own_prompt = options.prompt is not None or options.by_prompt
        given_prompt = options.prompt if has_own_prompt else self.config.sampling.prompt
        choice = (mask, options.box, options.point, given_prompt, options.by_prompt)
        labels, prompt = choose_subjects(
            picture, self.segmenter, *choice, max_area=max(reduce.canvas.area, canvas.area)
        )
        whole_labels = None if labels is None else reduce.mask(labels)
        keeps_background = labels is not None and (options.background or self.config.sampling.background) == "keep"
        if keeps_background and options.height is None:
            to_result, fit = reduce, frame_picture(size, canvas)
        else:
            result = Size(options.height or canvas.height, options.width or canvas.width)
            to_result = frame_subjects(size, result, whole_labels)
            fit = on_canvas_instead(to_result, canvas)
        if whole_labels is not None:
            check_roles(roles, whole_labels)
            self._warn_of_too_many(len(label_numbers(whole_labels)))
        if pose is None and self.config.reference_pose:
            pose = self._find_pose(whole_picture)

        # The skeletons. By default the lead dancer drives every subject, unless these are the picture's own keypoints.
        fps = self.config.fps
        read = partial(read_motion, estimator=self.estimator, fps=fps, excerpt=options.excerpt)
        dance = read(motion, given_fps=options.motion_fps, frames=options.frames, sound=options.sound)
        is_own = len(dance.ids) > 1 and whole_labels is not None and stands_on_subjects(dance, whole_labels)
        follows_lead = options.retarget is None and not roles and not is_own
        retargets = bool(roles or options.retarget) or (follows_lead and self.config.sampling.retarget)
        is_placed = whole_labels is not None and (retargets or is_own)
        placed = dance.fitted(fit) if is_own and not retargets else None  # a skeleton on each subject
        if whole_labels is not None and (retargets or (keeps_background and not is_own)):
            are_people = mask is None and not (options.box or options.point)
            known = self._known_poses(pose, whole_picture, whole_labels, may_download=are_people)
            placed = choreograph(dance, whole_labels, roles, known, partial(read, default_fps=options.motion_fps), fit)
        if retargets and placed is not None:
            poses, pose = placed, _starting_poses(placed, known, fit)
        else:
            poses = _in_view(Part.of_the_lead(dance).track, fit) if follows_lead else dance.fitted(fit)
            pose = poses[:1] if pose is None else pose.fitted(fit)

        on_canvas = None if labels is None else fit.mask(labels)
        finish = Finish.of(len(poses), fps, options, view=Fit(canvas, to_result.canvas))
        prepared = PreparedInputs(
            fit.picture(picture), on_canvas, prompt, poses, pose, fit, whole_picture, whole_labels, is_placed, finish
        )
        if not keeps_background:
            return prepared
        assert labels is not None and on_canvas is not None and placed is not None
        if not (is_placed or follows_lead):  # a subject may follow a skeleton that happens to stand on it
            standing = match_to_subjects(poses, on_canvas).values()
            placed = Poses.join([placed, *(poses.track(poses.ids.index(each.ids[0])) for each in standing)])
        return keep_background(prepared, placed, picture, labels, self.geometry, self.config.drops_tokens, to_result)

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
        if roles and options.retarget is False:
            raise CodanceError("a subject's own dance has to be retargeted to it, so leave retargeting on")

    def _warn_of_too_many(self, subjects: int) -> None:
        most = self.config.most_subjects
        if most is not None and subjects > most:
            logger.warning("This model was trained on at most %d at a time, so it may not move all %d", most, subjects)

    def _read_pose(self, reference_pose: Motion, picture: Size) -> Poses:
        pose = read_motion(reference_pose, self.estimator, canvas=picture)[:1]
        if not pose.size.has_shape_of(picture):
            raise CodanceError(f"the reference pose is of a {pose.size} picture, and this one is {picture}")
        return pose

    def _find_pose(self, picture: np.ndarray) -> Poses:
        """For an adapter that cannot do without the picture's pose."""
        try:
            return estimate([picture], partial(self.estimator, insist=True), None)
        except ModelUnavailable as error:
            raise ModelUnavailable(
                f"this adapter needs the picture's pose; give --reference-pose, as {error}"
            ) from error

    def _known_poses(
        self, given: Poses | None, picture: np.ndarray, labels: np.ndarray, may_download: bool
    ) -> dict[int, Poses]:
        """Subjects' own poses, in the pixels of `labels`: the `given` ones, or else DWPose's if that is at hand."""
        if given is not None:
            matched = match_to_subjects(given.fitted(Fit(Size.of(labels), Size.of(labels))), labels)
            for number in sorted(set(label_numbers(labels)) - set(matched)):
                logger.warning("No skeleton of the reference pose lies on subject %d, so its mask is measured", number)
            return matched
        if not (may_download or self.estimator.is_on_disk):
            return {}
        try:
            found = match_to_subjects(estimate([picture], self.estimator, None), labels)
        except ModelUnavailable as error:
            logger.warning("The subjects are measured by their masks alone, as %s", error)
            return {}
        return {number: pose for number, pose in found.items() if pose.visible[..., :BODY].sum() >= MIN_FOUND_JOINTS}


def _starting_poses(poses: Poses, known: Mapping[int, Poses], fit: Fit) -> Poses:
    """Every subject's pose in the picture, on the canvas. One that is not known is taken to be as its dance starts."""
    starts = []
    for track, person_id in enumerate(poses.ids):
        own = known.get(person_id + 1)
        starts.append(poses.track(track)[:1] if own is None else own.fitted(fit))
    return Poses.join(starts)


def _in_view(poses: Poses, fit: Fit) -> Poses:
    """A skeleton that need not lie on any subject, on the canvas: where the picture's crop puts it, or else centred."""

    def joints_in_view(candidate: Poses) -> int:
        points = candidate.visible_points()
        return int(((points >= 0) & (points <= fit.canvas[::-1])).all(axis=1).sum())

    return max(poses.fitted(fit), poses.fitted(Fit(fit.canvas, fit.canvas)), key=joints_in_view)
