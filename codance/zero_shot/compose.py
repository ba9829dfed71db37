"""Stage 1: people cut out of their pictures, and pasted on a background with their poses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

from codance.core.errors import CodanceError, ModelUnavailable
from codance.media.canvas import Fit, Size
from codance.media.masks import is_cut_out, read_mask
from codance.media.pictures import read_picture
from codance.pose.body import Body
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import STANDING, Poses
from codance.pose.motion import estimate, read_motion
from codance.pose.retarget import retarget
from codance.pose.silhouette import measure_masks
from codance.subjects.boxes import find_people, skeleton_boxes
from codance.subjects.choreography import choose_track, match_to_subjects, perform
from codance.subjects.masks import Segmenter
from codance.subjects.roles import Role
from codance.zero_shot.scene import Person, Scene

# How far a variant scales a person, turns them in radians, and moves them in their own heights.
SCALING, TURNING, MOVING = 1.12, 0.2, 0.12
MIN_IN_VIEW = 0.25


@dataclass(frozen=True)
class Still:
    picture: np.ndarray
    labels: np.ndarray
    poses: Poses  # one frame, with a track for each person

    def resembles(self, other: "Still") -> bool:
        """But for what another device's rounding would change."""
        return (self.labels != other.labels).mean() < 0.002 and np.abs(self.poses.points - other.poses.points).max() < 2


@dataclass(frozen=True)
class CutOut:
    rgba: np.ndarray  # premultiplied, at the size that it has on the canvas
    pose: Poses  # in its pixels
    feet: complex  # on the canvas

    def placed(self, canvas: Size, turn: complex = 1, shift: complex = 0) -> tuple[np.ndarray, Poses]:
        """`turn` scales and rotates it about its middle, and `shift` is in its heights."""
        height, width = self.rgba.shape[:2]
        offset = self.feet - 0.5j * height + shift * height - turn * complex(width, height) / 2
        # OpenCV puts whole numbers at the centres of pixels.
        moved = offset + (turn - 1) * (0.5 + 0.5j)
        matrix = np.array([[turn.real, -turn.imag, moved.real], [turn.imag, turn.real, moved.imag]])
        points = self.pose.points * turn + offset
        joints = np.stack([points.real, points.imag, self.pose.joints[..., 2]], axis=-1).astype(np.float32)
        return cv2.warpAffine(self.rgba, matrix, canvas[::-1]), replace(self.pose, joints=joints, size=canvas)


@dataclass(frozen=True)
class Composition:
    background: np.ndarray
    people: list[CutOut]
    order: list[int]  # from back to front

    @classmethod
    def of(cls, scene: Scene, canvas: Size, segmenter: Segmenter, estimator: DWPose) -> Self:
        background, people = read_picture(scene.background), []
        for number, person in enumerate(scene.people, 1):
            people.append(cut_out := _cut_out(person, canvas, segmenter, estimator))
            if cut_out.placed(canvas)[0][..., 3].sum() < MIN_IN_VIEW * cut_out.rgba[..., 3].sum():
                advice = "`at` is where the feet go, as shares of its width and height from the top left"
                raise CodanceError(f"person {number} ({person.image.name}) is off the canvas; {advice}")
        order = sorted(range(len(people)), key=lambda n: (scene.people[n].layer, scene.people[n].at[1]))
        return cls(Fit(Size.of(background), canvas).picture(background), people, order)

    def paste(self, rng: np.random.Generator | None = None) -> Still:
        """The reference, or with `rng` a variant of it."""
        canvas, picture, poses = Size.of(self.background), self.background.astype(np.float32), {}
        labels = np.zeros(canvas, np.uint8)
        for index in self.order:
            scaling, turning, across, down = rng.uniform(-1, 1, 4) if rng else np.zeros(4)
            turn, shift = SCALING**scaling * np.exp(1j * TURNING * turning), MOVING * complex(across, down / 2)
            rgba, poses[index] = self.people[index].placed(canvas, turn, shift)
            picture = picture * (1 - rgba[..., 3:] / 255) + rgba[..., :3]
            labels[rgba[..., 3] >= 128] = index + 1
        tracks = Poses.join([poses[index] for index in sorted(poses)])
        return Still(picture.round().clip(0, 255).astype(np.uint8), labels, tracks)


def compose_dances(scene: Scene, dances: Sequence[Poses], still: Still) -> Poses:
    """Each retargeted to its person, for as long as the longest."""
    roles = [Role(person.dancer, None, person.mirror, person.delay) for person in scene.people]
    length = max(len(dance) + round(role.delay * scene.fps) for dance, role in zip(dances, roles, strict=True))
    tracks = []
    for number, (dance, role) in enumerate(zip(dances, roles, strict=True)):
        body = Body.from_pose(still.poses.track(number))
        tracks.append(perform(choose_track(dance, role), role.delay, body, still.poses.size, max(1, length)))
    return Poses.join(tracks).first(scene.frames)


def _cut_out(person: Person, canvas: Size, segmenter: Segmenter, estimator: DWPose) -> CutOut:
    size = Size.of(picture := read_picture(person.image))
    pose = read_motion(person.pose, estimator, canvas=size)[:1].fitted(Fit(size, size)) if person.pose else None
    if not (mask := _find_mask(person, picture, pose, segmenter)).any():
        raise CodanceError(f"{person.mask or person.image}: the mask is empty; a person is white or coloured on black")
    pose = _find_pose(person, picture, mask, pose, estimator)

    left, top, width, height = cv2.boundingRect(mask)
    scale = person.height * canvas.height / height
    rgba = Image.fromarray(np.dstack([picture * mask[..., None], mask * 255]), "RGBa")
    small = Size(*(max(1, round(side * scale)) for side in (height, width)))
    rgba = rgba.resize(small[::-1], Image.Resampling.BILINEAR, (left, top, left + width, top + height))
    feet = complex(round(person.at[0] * canvas.width) + small.width % 2 / 2, round(person.at[1] * canvas.height))
    return CutOut(np.array(rgba), pose.moved(scale, (-left * scale, -top * scale), small), feet)


def _find_mask(person: Person, picture: np.ndarray, pose: Poses | None, segmenter: Segmenter) -> np.ndarray:
    """The given one, the picture's alpha, or else SAM's of the pose, the largest person or the middle."""
    size = Size.of(picture)
    if person.mask or is_cut_out(person.image):
        if not Size.of(labels := read_mask(person.mask or person.image)).has_shape_of(size):
            raise CodanceError(f"{person.mask}: is {Size.of(labels)}, which is not the shape of its {size} picture")
        return (Fit(Size.of(labels), size).mask(labels) > 0).astype(np.uint8)
    if boxes := skeleton_boxes(pose.lead(), 0) if pose else find_people(picture, segmenter.device):
        return segmenter(picture, [max(boxes, key=lambda box: (box[2] - box[0]) * (box[3] - box[1]))])
    clicks = [(size.width / 2, size.height * down) for down in (0.35, 0.5, 0.65)]  # one may get only a shirt
    return (segmenter(picture, [], clicks) > 0).astype(np.uint8)


def _find_pose(person: Person, picture: np.ndarray, mask: np.ndarray, given: Poses | None, estimator: DWPose) -> Poses:
    if given:
        if not (found := match_to_subjects(given, mask).get(1)):
            raise CodanceError(f"{person.pose}: has no skeleton on the person in {person.image.name}")
        return found
    try:
        if found := match_to_subjects(estimate([picture], estimator, None), mask).get(1):
            return found
        reason = "DWPose found nobody in it"
    except ModelUnavailable as error:
        reason = str(error)
    tqdm.write(f"{person.image}: taken to stand upright, as it has no `pose` and {reason}")
    joints = np.stack([STANDING.real, STANDING.imag, np.ones(len(STANDING))], axis=-1)
    standing = Poses(joints[None, None], Size(1, 1), (0,))
    return retarget(standing, measure_masks((mask > 0).astype(np.uint8))[1], Size.of(mask))
