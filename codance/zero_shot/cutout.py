"""Stage 1, first half: a person is cut out of their own picture, with their pose."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from codance.core.errors import CodanceError, ModelUnavailable
from codance.media.canvas import Fit, Size
from codance.media.masks import is_cut_out, read_mask, read_opaque
from codance.media.pictures import read_picture
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import STANDING, Poses
from codance.pose.motion import estimate, read_motion
from codance.pose.rigger import Cutout
from codance.subjects.boxes import skeleton_boxes
from codance.subjects.figures import find_figures
from codance.subjects.masks import Segmenter
from codance.subjects.matching import match_to_subjects
from codance.zero_shot.scene import Person

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CutOut:
    """One person, at the size that they have on the canvas. Points are complex numbers, x + iy, in pixels."""

    rgba: np.ndarray  # uint8, [height, width, 4], with premultiplied alpha
    pose: Poses  # one frame and one track, in the pixels of `rgba`
    feet: complex  # where the middle of the bottom edge goes on the canvas

    def placed(self, canvas: Size, transform: complex = 1, translation: complex = 0) -> tuple[np.ndarray, Poses]:
        """Draw the person on an empty canvas. Returns premultiplied RGBA, uint8 [H, W, 4], and their pose on it.

        Args:
            canvas: The size of the result.
            transform: scale * exp(i * angle), applied about the person's centre.
            translation: How far to move them, in units of their own height.
        """
        height, width = self.rgba.shape[:2]
        centre_on_canvas = self.feet - 0.5j * height + translation * height
        offset = centre_on_canvas - transform * complex(width, height) / 2

        # Our whole numbers are at the corners of pixels, and OpenCV's are at their centres.
        opencv_offset = offset + (transform - 1) * (0.5 + 0.5j)
        matrix = np.array([
            [transform.real, -transform.imag, opencv_offset.real],
            [transform.imag, transform.real, opencv_offset.imag],
        ])  # fmt: skip
        rgba = cv2.warpAffine(self.rgba, matrix, (canvas.width, canvas.height))

        points = self.pose.points * transform + offset
        confidence = self.pose.joints[..., 2]
        joints = np.stack([points.real, points.imag, confidence], axis=-1).astype(np.float32)
        return rgba, replace(self.pose, joints=joints, size=canvas)


def cut_out_person(person: Person, canvas: Size, segmenter: Segmenter, estimator: DWPose) -> CutOut:
    """Find a person's mask and pose in their picture, crop to the mask, and scale to their height on the canvas."""
    picture = read_picture(person.image)
    size = Size.of(picture)
    given_pose = read_given_pose(person.pose, size, estimator)
    mask = find_mask(person.image, person.mask, given_pose, segmenter)
    pose = _find_pose(person, picture, mask, given_pose, estimator)

    left, top, width, height = cv2.boundingRect(mask)
    scale = person.height * canvas.height / height
    scaled = Size(max(1, round(height * scale)), max(1, round(width * scale)))
    rgba = Image.fromarray(np.dstack([picture * mask[..., None], mask * 255]), "RGBa")
    rgba = rgba.resize(
        (scaled.width, scaled.height), Image.Resampling.BILINEAR, (left, top, left + width, top + height)
    )
    pose = pose.moved(scale, (-left * scale, -top * scale), scaled)

    # With an odd width the middle is half a pixel further, so that the edges still fall on whole pixels.
    feet_x = round(person.at[0] * canvas.width) + scaled.width % 2 / 2
    feet_y = round(person.at[1] * canvas.height)
    return CutOut(np.array(rgba), pose, complex(feet_x, feet_y))


def read_given_pose(file: Path | None, size: Size, estimator: DWPose) -> Poses | None:
    """The first frame of a picture's keypoints, if it has any, in the pixels of a picture of `size`."""
    return read_motion(file, estimator, canvas=size)[:1].fitted(Fit(size, size)) if file else None


def find_mask(image: Path, given: Path | None, pose: Poses | None, segmenter: Segmenter) -> np.ndarray:
    """The person in a picture, as uint8 [height, width] of 0 and 1. It is the `given` mask, or else the alpha."""
    picture = read_picture(image)
    size = Size.of(picture)
    if given or is_cut_out(image):
        labels = read_mask(given) if given else read_opaque(image).astype(np.uint8)
        if not Size.of(labels).has_shape_of(size):
            raise CodanceError(f"{given}: is {Size.of(labels)}, which is not the shape of its {size} picture")
        is_person = Fit(Size.of(labels), size).mask(labels) > 0
    else:
        is_person = _segment(picture, pose, segmenter)
    if not is_person.any():
        raise CodanceError(f"{given or image}: the mask is empty; a person is white or coloured on black")
    return is_person.astype(np.uint8)


def _segment(picture: np.ndarray, pose: Poses | None, segmenter: Segmenter) -> np.ndarray:
    """SAM's mask of the pose or the largest person; or else all but a plain backdrop, or what is in the middle."""
    figures = find_figures(picture, picture)
    is_backdrop = np.zeros(picture.shape[:2], bool) if figures is None else ~figures.mask
    boxes = skeleton_boxes(pose.lead(), 0) if pose else segmenter.find_people(picture)
    if boxes:
        is_person = segmenter(picture, [max(boxes, key=lambda box: (box[2] - box[0]) * (box[3] - box[1]))]) > 0
        # On a drawing, SAM may take the paper around the figure.
        if (is_person & is_backdrop).sum() < 0.25 * is_person.sum():
            return is_person
    if is_backdrop.any():
        return ~is_backdrop
    height, width = picture.shape[:2]
    clicks = [(width / 2, height * fraction) for fraction in (0.35, 0.5, 0.65)]  # one may select only a shirt
    return segmenter(picture, [], clicks) > 0


def _find_pose(person: Person, picture: np.ndarray, mask: np.ndarray, given: Poses | None, estimator: DWPose) -> Poses:
    """The skeleton that lies on `mask`, from the given keypoints or from DWPose, or else from the rigger."""
    if given:
        pose = match_to_subjects(given, mask).get(1)
        if not pose:
            raise CodanceError(f"{person.pose}: has no skeleton on the person in {person.image.name}")
        return pose

    try:
        pose = match_to_subjects(estimate([picture], estimator, None), mask).get(1)
        if pose:
            return pose
        reason = "DWPose found nobody in it"
    except ModelUnavailable as error:
        reason = str(error)
    logger.warning("%s: the rigger finds its joints, as it has no `pose` and %s", person.image, reason)
    return _rigged_pose(picture, mask)


def _rigged_pose(picture: np.ndarray, mask: np.ndarray) -> Poses:
    """The rigger's skeleton of the figure in `mask`, with a standard head's eyes and ears for ControlNet."""
    rig = Cutout.of(picture, mask, 1).rig()
    pose, face = rig.pose(Size.of(mask)), slice(len(rig.joints), None)
    points = rig.joints[0] + rig.body.sizes["head"] * (STANDING[face] - STANDING[0])
    pose.joints[0, 0, face] = np.stack([points.real, points.imag, np.ones(len(points))], axis=1)
    return pose
