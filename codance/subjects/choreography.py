"""Who dances what: giving each subject a dancer's track, retargeted to its body."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import scipy
from scipy import ndimage

from codance.core.errors import CodanceError
from codance.media.canvas import Fit, Size
from codance.pose.body import Body
from codance.pose.keypoints import BODY, NECK, Poses
from codance.pose.lead import Part
from codance.pose.motion import Motion
from codance.pose.retarget import retarget
from codance.pose.silhouette import measure_masks
from codance.subjects.boxes import skeleton_boxes
from codance.subjects.labels import label_numbers
from codance.subjects.roles import Role

logger = logging.getLogger(__name__)

# For a skeleton to count as a subject's own: of the rows that either covers, the fraction that both do; the fraction of
# its joints that are on the mask; and how far its neck may be from where the mask has it, in body heights.
MIN_SHARED_ROWS, MIN_JOINTS_ON_MASK, MAX_NECK_DISTANCE = 0.7, 0.8, 0.08


def check_roles(roles: Mapping[int, Role], labels: np.ndarray) -> None:
    """Refuse a role for a subject that `labels` [H, W] does not have."""
    numbers = label_numbers(labels)
    if unknown := roles.keys() - set(numbers):
        raise CodanceError(f"there is no subject {min(unknown)}, only {_listed(numbers)}; `codance mask` shows them")


def choreograph(
    dance: Poses,
    labels: np.ndarray,
    roles: Mapping[int, Role],
    known_poses: Mapping[int, Poses],
    read: Callable[[Motion], Poses],
    fit: Fit,
) -> Poses:
    """Give every subject a skeleton of its own.

    Args:
        dance: The main motion, which sets the length.
        labels: [H, W], each subject's number on its pixels. It has the picture's shape, at any size.
        roles: By subject. A subject with none follows the lead dancer.
        known_poses: The pose of some subjects, in the pixels of `labels`. The others are measured by their masks.
        read: Reads a role's own motion.
        fit: How the picture is laid on the output's canvas.

    Returns:
        A track for each subject, on that canvas. Its id is the subject's number less 1.
    """
    read_file, lead = cache(read), Part.of_the_lead(dance)
    bodies, tracks = measure_masks(labels), []
    for number, body in bodies.items():
        role = roles.get(number, Role())
        if role.motion is None:
            part = lead if role.dancer is None else choose_part(dance, role.dancer)
        else:
            motion = read_file(role.motion) if isinstance(role.motion, str | Path) else read(role.motion)
            part = choose_part(motion, role.dancer)
        part = part.mirrored() if role.mirror else part
        pose = known_poses.get(number) or _first_frame_if_own(part.track, labels, number, body)
        body = Body.from_pose(pose) if pose else body
        on_canvas = body.moved(fit.scale * fit.source.width / labels.shape[1], fit.offset)
        tracks.append(perform(part, role.delay, on_canvas, fit.canvas, len(dance)))
    return replace(Poses.join(tracks), ids=tuple(number - 1 for number in bodies))


def choose_part(motion: Poses, dancer: int | None) -> Part:
    """The part of the dancer with that number, or for None the lead's."""
    if dancer is None:
        return Part.of_the_lead(motion)
    if dancer not in motion.dancers:
        dancers = _listed(motion.dancers)
        raise CodanceError(f"there is no dancer {dancer}, only {dancers}; `codance poses --preview` shows them")
    track = motion.track(motion.ids.index(dancer - 1))
    shown = int(track.present.sum())
    if shown < len(track) / 2:
        logger.warning("Dancer %d is in only %d of %d frames; the rest have no skeleton", dancer, shown, len(track))
    return Part(track)


def perform(part: Part, delay: float, subject: Body, canvas: Size, frames: int) -> Poses:
    """`part` on `subject` for so many frames. It waits `delay` seconds in its first pose, and ends in its last."""
    numbers = (np.arange(frames) - round(delay * (part.track.fps or 0))).clip(0, len(part.track) - 1)
    # Only what is danced is retargeted, so that it is that which starts on the subject.
    turns = [retarget(turn, subject, canvas) for turn in part.turns(numbers[0], numbers[-1] + 1)]
    return replace(turns[0], joints=np.concatenate([turn.joints for turn in turns]))[numbers - numbers[0]]


def match_to_subjects(pose: Poses, labels: np.ndarray) -> dict[int, Poses]:
    """The skeleton of each subject that has one in the first frame of `pose`, which is in the pixels of `labels`.

    Skeletons and subjects are paired so that most joints lie on their own subject, as another may hide some of them.
    """
    pose = pose[:1]
    under = _labels_under(pose, labels) * pose.present[0, :, None]
    joints_on = np.array([np.bincount(each, minlength=labels.max() + 1)[1:] for each in under])
    matched = {}
    pairs = scipy.optimize.linear_sum_assignment(joints_on.reshape(len(under), -1), maximize=True)
    for track, column in zip(*pairs, strict=True):
        visible = pose.visible[0, track, :BODY].sum()
        if np.count_nonzero(under[track]) > visible / 2 and joints_on[track, column] > visible / 4:
            matched[int(column) + 1] = pose.track(track)
    return matched


def stands_on_subjects(poses: Poses, labels: np.ndarray) -> bool:
    """Whether these are the picture's own keypoints, in which each subject has the track of its number."""
    is_one_each = sorted(person_id + 1 for person_id in poses.ids) == label_numbers(labels)
    if not (is_one_each and poses.size.has_shape_of(Size.of(labels)) and poses[:1].present.all()):
        return False
    first = poses[:1].fitted(Fit(Size.of(labels), Size.of(labels)))
    windows = ndimage.find_objects(labels)
    return all(_spans(first.track(track), windows[person_id]) for track, person_id in enumerate(first.ids))


def _first_frame_if_own(track: Poses, labels: np.ndarray, number: int, body: Body) -> Poses | None:
    """The track's first frame, if that is the subject's own pose, as when the picture is a still from the dance."""
    size = Size.of(labels)
    first = track[:1].fitted(Fit(size, size))
    if not (track.size.has_shape_of(size) and first.present[0, 0] and first.visible[0, 0, NECK]):
        return None
    on_mask = (_labels_under(first, labels)[0] == number).sum() / first.visible[0, 0, :BODY].sum()
    neck_distance = abs(first.points[0, 0, NECK] - body.anchors["neck"]) / body.height
    if on_mask < MIN_JOINTS_ON_MASK or neck_distance > MAX_NECK_DISTANCE:
        return None
    return first if _spans(first, ndimage.find_objects(labels, number)[-1]) else None


def _spans(skeleton: Poses, window: tuple[slice, slice]) -> bool:
    """Whether a skeleton is about as tall as a subject whose mask has this bounding `window`, and stands within it."""
    (left, top, right, bottom), (rows, columns) = skeleton_boxes(skeleton, 0)[0], window
    shared = (min(bottom, rows.stop) - max(top, rows.start)) / (max(bottom, rows.stop) - min(top, rows.start))
    return bool(shared >= MIN_SHARED_ROWS and columns.start <= (left + right) / 2 <= columns.stop)


def _labels_under(pose: Poses, labels: np.ndarray) -> np.ndarray:
    """The label at each body joint in the first frame, as [tracks, 18]. It is 0 for a joint that does not show."""
    pixels = pose.joints[0, :, :BODY, :2].astype(int).clip(0, np.array(labels.shape[::-1]) - 1)
    return labels[pixels[..., 1], pixels[..., 0]] * pose.visible[0, :, :BODY]


def _listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers))
