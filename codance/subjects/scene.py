"""The first step from picture to clip: the picture, who dances in it, and each subject's rig."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from codance.core.errors import CodanceError, ModelUnavailable
from codance.media.canvas import Fit, Size
from codance.media.pictures import Picture, read_picture
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import BODY, Poses
from codance.pose.motion import estimate, read_motion
from codance.pose.rigger import Cutout, Rig
from codance.subjects.choose import Subjects, default_prompt, label_subjects
from codance.subjects.labels import label_numbers
from codance.subjects.masks import Segmenter
from codance.subjects.matching import match_to_subjects

logger = logging.getLogger(__name__)

WORKING_SIDE = 1920  # a larger picture is reduced to this before its subjects are measured or shown
MIN_FOUND_JOINTS = BODY // 2  # a skeleton that was found unasked and has fewer is probably not a person's


@dataclass(frozen=True)
class Scene:
    """A picture and its subjects. All but `source` and `source_labels` are at most 1,920 pixels on their long side."""

    source: np.ndarray  # uint8 [H, W, 3], the user's picture at its full size
    source_labels: np.ndarray | None  # its subjects' numbers, at any size; None if the prompt alone says who dances
    picture: np.ndarray
    labels: np.ndarray | None
    prompt: str
    pose: Poses | None  # one frame of the picture's keypoints, if they were given
    estimator: DWPose
    may_download: bool  # DWPose, which is worth it for subjects that were found as people

    @cached_property
    def known_poses(self) -> dict[int, Poses]:
        """The pose of some subjects, by number: the given one, or else DWPose's if that is at hand."""
        assert self.labels is not None
        if self.pose is not None:
            size = Size.of(self.labels)
            matched = match_to_subjects(self.pose.fitted(Fit(size, size)), self.labels)
            for number in sorted(set(label_numbers(self.labels)) - set(matched)):
                logger.warning("No skeleton of the reference pose lies on subject %d, so the rigger finds one", number)
            return matched
        if not (self.may_download or self.estimator.is_on_disk):
            return {}
        try:
            found = match_to_subjects(estimate([self.picture], self.estimator, None), self.labels)
        except ModelUnavailable as error:
            logger.warning("The rigger alone finds the subjects' joints, as %s", error)
            return {}
        return {number: pose for number, pose in found.items() if pose.visible[..., :BODY].sum() >= MIN_FOUND_JOINTS}

    @cached_property
    def rigs(self) -> dict[int, Rig]:
        """Each subject's rig, by number: from its known pose, or else the rigger's. They are found on first use."""
        assert self.labels is not None
        rigs = {number: Cutout.of(self.picture, self.labels, number).rig() for number in label_numbers(self.labels)}
        return rigs | {number: rigs[number].corrected(pose) for number, pose in self.known_poses.items()}

    def rig_poses(self) -> Poses:
        """The rigs as one frame of keypoints, in the pixels of `source`. A subject's id is its number less 1."""
        size, source = Size.of(self.picture), Size.of(self.source)
        poses = Poses.join([rig.pose(size) for rig in self.rigs.values()]).fitted(Fit(source, source))
        return replace(poses, ids=tuple(number - 1 for number in self.rigs))


def read_scene(
    image: Picture, subjects: Subjects, segmenter: Segmenter, estimator: DWPose, mask_area: int = 0
) -> Scene:
    """Read a picture and choose its subjects. `source_labels` has at least `mask_area` pixels, if the picture does."""
    source = read_picture(image)
    size = Size.of(source)
    pose = None
    if subjects.pose is not None:
        pose = read_motion(subjects.pose, estimator, canvas=size)[:1]
        if not pose.size.has_shape_of(size):
            raise CodanceError(f"the reference pose is of a {pose.size} picture, and this one is {size}")
    reduce = Fit(size, size.within(WORKING_SIDE))
    if subjects.by_prompt:
        return Scene(source, None, reduce.picture(source), None, subjects.prompt or "", pose, estimator, False)
    found = label_subjects(image, source, subjects, segmenter, max(mask_area, reduce.canvas.area))
    prompt = default_prompt(found) if subjects.prompt is None else subjects.prompt
    are_found_people = found.are_people and subjects.mask is None
    picture, labels = reduce.picture(source), reduce.mask(found.labels)
    return Scene(source, found.labels, picture, labels, prompt, pose, estimator, are_found_people)
