"""Which skeleton stands on which subject, and whether it is that subject's own."""

import numpy as np
import scipy
from scipy import ndimage

from codance.media.canvas import Fit, Size
from codance.pose.keypoints import BODY, Poses
from codance.subjects.boxes import skeleton_boxes
from codance.subjects.labels import label_numbers

MIN_SHARED_ROWS = 0.7  # of the rows that a skeleton or its subject covers, the fraction that both do
# For a skeleton to be a subject's own pose: the fraction of its joints that are on the mask, and their mean distance
# from the subject's rig, in the mask's height.
MIN_JOINTS_ON_MASK, MAX_RIG_DISTANCE = 0.8, 0.06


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


def first_frame_if_own(track: Poses, labels: np.ndarray, number: int, rig: np.ndarray) -> Poses | None:
    """The track's first frame, if that is the subject's own pose, as when the picture is a still from the dance.

    The frame and the subject's `rig` [14], as x + iy, are in the pixels of `labels`.
    """
    size = Size.of(labels)
    first = track[:1].fitted(Fit(size, size))
    is_seen = first.visible[0, 0, : len(rig)]
    if not track.size.has_shape_of(size) or is_seen.sum() < len(rig) / 2:
        return None
    on_mask = (_labels_under(first, labels)[0] == number).sum() / first.visible[0, 0, :BODY].sum()
    rows, _ = ndimage.find_objects(labels, number)[-1]
    distance = np.abs(first.points[0, 0, : len(rig)] - rig)[is_seen].mean() / (rows.stop - rows.start)
    return first if on_mask >= MIN_JOINTS_ON_MASK and distance <= MAX_RIG_DISTANCE else None


def _spans(skeleton: Poses, window: tuple[slice, slice]) -> bool:
    """Whether a skeleton is about as tall as a subject whose mask has this bounding `window`, and stands within it."""
    (left, top, right, bottom), (rows, columns) = skeleton_boxes(skeleton, 0)[0], window
    shared = (min(bottom, rows.stop) - max(top, rows.start)) / (max(bottom, rows.stop) - min(top, rows.start))
    return bool(shared >= MIN_SHARED_ROWS and columns.start <= (left + right) / 2 <= columns.stop)


def _labels_under(pose: Poses, labels: np.ndarray) -> np.ndarray:
    """The label at each body joint in the first frame, as [tracks, 18]. It is 0 for a joint that does not show."""
    pixels = pose.joints[0, :, :BODY, :2].astype(int).clip(0, np.array(labels.shape[::-1]) - 1)
    return labels[pixels[..., 1], pixels[..., 0]] * pose.visible[0, :, :BODY]
