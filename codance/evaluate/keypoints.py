"""Keypoint metrics: whether a result shows the right number of people, in the poses that they were given.

People are arrays [N, 17, 3]: COCO's joints, as (x, y, confidence) in pixels.
"""

from collections import defaultdict
from statistics import fmean

import numpy as np
from scipy.optimize import linear_sum_assignment

from codance.evaluate.videos import Answer, Scores, Truth
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import MIN_CONFIDENCE, Poses
from codance.pose.layouts import COCO_JOINTS
from codance.pose.motion import estimate
from codance.subjects.labels import label_numbers

KEYPOINT_METRICS = ("oks", "keypoint_map", "count")

# COCO's constants.
SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
OKS_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
MAX_DETECTIONS = 20

MIN_JOINTS_ON_BYSTANDER = 0.8  # the fraction of a person's joints that must be on a bystander's mask


def score_keypoints(truth: Truth, answer: Answer, estimator: DWPose) -> Scores:
    """Return an answer's `count` and `keypoint_map`, and each subject's `oks`.

    DWPose looks at the answer's frames, unless keypoints came with it.
    """
    scored = np.flatnonzero(truth.is_scored).tolist()
    detections = answer.poses[scored] if answer.poses else estimate(truth.scored(answer.frames), estimator, None)
    subjects_without_skeleton = len({label - 1 for label in label_numbers(truth.labels)} - set(truth.poses.ids))

    frames, is_count_right = [], []
    oks_by_subject = defaultdict(list)
    for index, number in enumerate(scored):
        tracks, wanted = _people(truth.poses, number)
        _, found = _people(detections, index)
        found = _without_non_subjects(found, wanted, truth, number)
        frames.append((wanted, found))
        is_count_right.append(len(found) == len(wanted) + subjects_without_skeleton)
        for track, oks in zip(tracks, _matched_oks(wanted, found), strict=True):
            oks_by_subject[truth.poses.ids[track] + 1].append(oks)

    case = {"count": fmean(is_count_right)}
    if oks_by_subject:
        case["keypoint_map"] = mean_precision(frames)
    return Scores(case, {"oks": {label: fmean(values) for label, values in oks_by_subject.items()}})


def pairwise_oks(wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Return COCO's object keypoint similarity [wanted, found].

    A person's area is that of the box around their joints. A joint that was not found scores 0.
    """
    is_labelled = wanted[..., 2] >= MIN_CONFIDENCE  # [wanted, 17]
    is_found = found[..., 2] >= MIN_CONFIDENCE  # [found, 17]
    extents = [np.ptp(person[labelled, :2], axis=0) for person, labelled in zip(wanted, is_labelled, strict=True)]
    areas = np.array([max(width * height, 1) for width, height in extents])
    squared_distances = np.square(wanted[:, None, :, :2] - found[..., :2]).sum(-1)  # [wanted, found, 17]
    per_joint = np.exp(-squared_distances / (2 * areas[:, None, None] * (2 * SIGMAS) ** 2))
    return (per_joint * is_labelled[:, None] * is_found).sum(-1) / is_labelled.sum(-1)[:, None]


# pycocotools is the reference for this, and the tests compare with it. It is not called here because it has no notion
# of a joint that was not found, and because matching subjects needs `pairwise_oks`, which it does not offer alone.
def mean_precision(frames: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """Return COCO's keypoint mAP over each frame's (wanted, found). A detection's score is its mean confidence."""
    scores, hits = [], []
    for wanted, found in frames:
        confidences = found[..., 2].mean(1)
        surest_first = np.argsort(-confidences, kind="stable")[:MAX_DETECTIONS]
        scores.append(confidences[surest_first])
        hits.append(_match_greedily(pairwise_oks(wanted, found[surest_first])))

    is_hit = np.concatenate(hits)[np.argsort(-np.concatenate(scores), kind="stable")]  # [detections, thresholds]
    people = sum(len(wanted) for wanted, _ in frames)
    return fmean(_average_precision(column, people) for column in is_hit.T)


def _match_greedily(oks: np.ndarray) -> np.ndarray:
    """Give each detection in turn the most similar person left. Return bool [found, thresholds]: whether it got one."""
    people, detections = oks.shape
    is_hit = np.zeros((detections, len(OKS_THRESHOLDS)), bool)
    for column, threshold in enumerate(OKS_THRESHOLDS):
        is_free = np.ones(people, bool)
        for detection in range(detections):
            candidates = np.where(is_free, oks[:, detection], 0)
            if candidates.max(initial=0) >= threshold:
                is_hit[detection, column] = True
                is_free[candidates.argmax()] = False
    return is_hit


def _average_precision(is_hit: np.ndarray, people: int) -> float:
    """Return the 101-point interpolated AP of detections, given as bool [detections] with the surest first."""
    true_positives = np.cumsum(is_hit)
    precision = true_positives / np.arange(1, len(is_hit) + 1)
    best_from_here_on = np.maximum.accumulate(precision[::-1])[::-1]
    first_with_recall = np.searchsorted(true_positives / people, RECALLS)
    return float(np.append(best_from_here_on, 0)[first_with_recall].mean())  # 0 for a recall that is never reached


def _matched_oks(wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Return each wanted person's OKS [wanted] under the best one-to-one matching, and 0 for one left unmatched."""
    oks = pairwise_oks(wanted, found)
    rows, columns = linear_sum_assignment(oks, maximize=True)
    matched = np.zeros(len(wanted))
    matched[rows] = oks[rows, columns]
    return matched


def _without_non_subjects(found: np.ndarray, wanted: np.ndarray, truth: Truth, frame: int) -> np.ndarray:
    """Drop the detections of bystanders, and of people in the true video who are not subjects."""
    found = found[[not _is_on(truth.bystanders, person) for person in found]]
    if not truth.other_poses:
        return found
    _, others = _people(truth.other_poses, frame)
    oks_as_other = pairwise_oks(others, found).max(0, initial=0)
    oks_as_subject = pairwise_oks(wanted, found).max(0, initial=OKS_THRESHOLDS[0])
    return found[oks_as_other <= oks_as_subject]


def _people(poses: Poses, frame: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices [N] of the tracks that show in a frame, and their joints [N, 17, 3]."""
    joints = poses.joints[frame][:, COCO_JOINTS].astype(float)
    tracks = np.flatnonzero((joints[..., 2] >= MIN_CONFIDENCE).sum(1) > 1)
    return tracks, joints[tracks]


def _is_on(mask: np.ndarray, person: np.ndarray) -> bool:
    height, width = mask.shape
    points = person[person[:, 2] >= MIN_CONFIDENCE, :2].astype(int)
    x, y = points.clip(0, [width - 1, height - 1]).T
    return bool(mask[y, x].mean() > MIN_JOINTS_ON_BYSTANDER)
