"""From what a user gives to what the model is shown. All of it is checked before the backbone loads."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import torch

from codance.core.errors import CodanceError, ModelUnavailable
from codance.core.hub_names import DWPOSE, SAM
from codance.distributed.ranks import local_device
from codance.media.canvas import Fit, Size, choose_canvas
from codance.media.pictures import Picture, read_picture
from codance.model.adapter import Adapter, AdapterConfig
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import BODY, Poses
from codance.pose.motion import Motion, estimate, read_motion
from codance.subjects.boxes import Box, Point, parse_places
from codance.subjects.choose import choose_subjects
from codance.subjects.choreography import Role, check_roles, choreograph, match_to_subjects, stands_on_subjects
from codance.subjects.masks import Segmenter
from codance.wan.backbone import Geometry

logger = logging.getLogger(__name__)

MAX_SIDE = 4096
WORKING_SIDE = 1920  # a larger picture is reduced to this before its subjects are measured or shown
SUBJECT_MARGIN = 0.15  # of their height: the room that a crop leaves beside the subjects, where the picture has it
UNKNOWN_SUBJECTS_MARGIN = 0.05  # of the picture: what a crop may take from each side when there is no mask
MIN_FOUND_JOINTS = BODY // 2  # a skeleton that was found unasked and has fewer is probably not a person's


@dataclass(frozen=True)
class PreparedInputs:
    """What the model is shown for one video. All but the `whole_` fields are on the output's canvas."""

    picture: np.ndarray  # [H, W, 3], uint8
    labels: np.ndarray | None  # [H, W], each subject's number on its pixels; None if the prompt chooses them
    prompt: str
    poses: Poses
    reference_pose: Poses  # one frame
    fit: Fit  # from the user's picture to the canvas
    whole_picture: np.ndarray  # before any crop, at up to `WORKING_SIDE` pixels
    whole_labels: np.ndarray | None  # at that size

    def __str__(self) -> str:
        poses, labels = self.poses, self.labels
        where = "with no mask" if labels is None else f"in {(labels > 0).mean():.0%} of the picture"
        skeletons = f"\nThe model gets {len(poses.ids)} skeletons" if len(poses.ids) > 1 else ""
        rate = f" at {poses.fps:g} fps" if poses.fps else ""
        return f'"{self.prompt}", {where}: {len(poses)} frames of {poses.size}{rate}{skeletons}'


class Preprocessor:
    def __init__(
        self, config: AdapterConfig, geometry: Geometry, device: torch.device, sam: str = SAM, dwpose: str = DWPOSE
    ) -> None:
        self.config, self.geometry = config, geometry
        self.segmenter, self.estimator = Segmenter(device, sam), DWPose(dwpose, device)

    @classmethod
    def for_model(cls, model: str, backbone: str | None, sam: str, dwpose: str) -> Self:
        """From the adapter and its backbone's config files, without fetching or reading the backbone's weights."""
        adapter = Adapter.read(model)
        return cls(adapter.config, adapter.locate_backbone(backbone).geometry, local_device(), sam, dwpose)

    def canvas(self, picture: Size, height: int | None = None, width: int | None = None) -> Size:
        """As asked, or else the picture's shape at the adapter's area."""
        multiple = self.geometry.size_multiple
        if height is None and width is None:
            return choose_canvas(picture, self.config.height * self.config.width, multiple)
        if height is None or width is None or any(n % multiple or not 0 < n <= MAX_SIDE for n in (height, width)):
            raise CodanceError(f"give both height and width, as multiples of {multiple} up to {MAX_SIDE}")
        return Size(height, width)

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
        sound: Path | None = None,
        num_frames: int | None = None,
        height: int | None = None,
        width: int | None = None,
    ) -> PreparedInputs:
        config = self.config
        config.model.check_can_choose(by_prompt)
        if by_prompt and (roles or retarget or (retarget is None and config.sampling.retarget)):
            raise CodanceError("retargeting needs to know where the subjects are, so choose them by a mask or boxes")
        if roles and retarget is False:
            raise CodanceError("a subject's own dance has to be retargeted to it, so leave retargeting on")
        picture = read_picture(image)
        canvas = self.canvas(size := Size.of(picture), height, width)
        reduce = Fit(size, working := size.within(WORKING_SIDE))
        whole_picture = reduce.picture(picture)
        pose = None if reference_pose is None else read_motion(reference_pose, self.estimator, canvas=size)[:1]

        boxes, points = parse_places(boxes, 4), parse_places(points, 2)
        are_people = mask is None and not (boxes or points or by_prompt)
        area = max(working.area, canvas.area)
        labels, prompt = choose_subjects(picture, self.segmenter, mask, boxes, points, prompt, by_prompt, max_area=area)
        whole_labels = None if labels is None else reduce.mask(labels)
        fit = Fit(size, canvas, keep=_subjects_box(whole_labels, size, canvas))
        if whole_labels is not None:
            check_roles(roles or {}, whole_labels)
        if pose is None and config.reference_pose:
            pose = self._find_pose(whole_picture)
        poses = read_motion(motion, self.estimator, config.fps, motion_fps, num_frames, sound=sound)

        is_stray = False  # whether the skeleton's place has nothing to do with the picture
        if retarget is None and not roles:
            is_placed = len(poses.ids) > 1 and whole_labels is not None and stands_on_subjects(poses, whole_labels)
            if not is_placed:
                poses, retarget, is_stray = poses.lead(), config.sampling.retarget, True

        if (retarget or roles) and whole_labels is not None:
            if pose is None:
                known = self._find_people(whole_picture, whole_labels, may_download=are_people)
            else:
                known = match_to_subjects(pose.fitted(Fit(working, working)), whole_labels)
            read = partial(read_motion, estimator=self.estimator, fps=config.fps, default_fps=motion_fps)
            poses = choreograph(poses, whole_labels, roles or {}, known, read, fit)
            # A subject whose pose is not known, such as a cartoon, is said to start as its dance does.
            pose = Poses.join([
                known[person_id + 1].fitted(fit) if person_id + 1 in known else poses.track(track)[:1]
                for track, person_id in enumerate(poses.ids)
            ])  # fmt: skip
        else:
            on_canvas = poses.fitted(fit)
            if is_stray and _joints_in_view(on_canvas) < _joints_in_view(whole := poses.fitted(Fit(canvas, canvas))):
                on_canvas = whole
            poses, pose = on_canvas, on_canvas[:1] if pose is None else pose.fitted(fit)

        labels = None if labels is None else fit.mask(labels)
        return PreparedInputs(fit.picture(picture), labels, prompt, poses, pose, fit, whole_picture, whole_labels)

    def _find_pose(self, picture: np.ndarray) -> Poses:
        """For an adapter that cannot do without the picture's pose."""
        try:
            return estimate([picture], self.estimator, None)
        except ModelUnavailable as error:
            raise ModelUnavailable(
                f"this adapter needs the picture's pose; give --reference-pose, as {error}"
            ) from error

    def _find_people(self, picture: np.ndarray, labels: np.ndarray, may_download: bool) -> dict[int, Poses]:
        """The pose of each subject that DWPose takes for a person, or none if DWPose is not at hand."""
        if not (may_download or self.estimator.is_on_disk):
            return {}
        try:
            found = match_to_subjects(estimate([picture], self.estimator, None), labels)
        except ModelUnavailable as error:
            logger.warning("The subjects are measured by their masks alone, as %s", error)
            return {}
        return {number: pose for number, pose in found.items() if pose.visible[..., :BODY].sum() >= MIN_FOUND_JOINTS}


def _subjects_box(labels: np.ndarray | None, picture: Size, canvas: Size) -> Box:
    """The part of the picture that a crop must keep, in its own pixels. `labels` may be a reduced copy."""
    whole = np.array([picture.width, picture.height] * 2)
    if labels is None:
        return tuple((whole * np.repeat([UNKNOWN_SUBJECTS_MARGIN, 1 - UNKNOWN_SUBJECTS_MARGIN], 2)).tolist())
    left, top, width, height = cv2.boundingRect(labels)
    tight = np.array([left, top, left + width, top + height]) * picture.width / labels.shape[1]
    roomy = (tight + SUBJECT_MARGIN * (tight[3] - tight[1]) * np.array([-1, -0.5, 1, 0.5])).clip(0, whole)
    tight_box, roomy_box = (tuple(box.tolist()) for box in (tight, roomy))
    # Room is not worth moving the crop for, or repeating the picture's edges, unless the subjects alone call for that.
    centred, holding_tight, holding_roomy = (Fit(picture, canvas, box) for box in (None, tight_box, roomy_box))
    if holding_tight.scale < centred.scale:
        return roomy_box
    is_moved = holding_tight.offset != centred.offset
    return roomy_box if is_moved and holding_roomy.scale == centred.scale else tight_box


def _joints_in_view(poses: Poses) -> int:
    points = poses.visible_points()
    return int(((points >= 0) & (points <= poses.size[::-1])).all(axis=1).sum())
