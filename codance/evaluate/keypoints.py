"""Whether the people in a result are as many as they should be, and stand as they were told to."""

from collections import defaultdict

import numpy as np
from scipy.optimize import linear_sum_assignment

from codance.evaluate.videos import Answer, Scores, Truth
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import MIN_CONFIDENCE, Poses
from codance.pose.layouts import COCO_JOINTS
from codance.pose.motion import estimate
from codance.subjects.labels import label_numbers

SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000  # COCO's
THRESHOLDS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
MAX_DETECTIONS = 20


def score_keypoints(truth: Truth, answer: Answer, estimator: DWPose) -> Scores:
    found = answer.poses or estimate(answer.frames, estimator, None)
    untracked = len({label - 1 for label in label_numbers(truth.labels)} - set(truth.poses.ids))
    frames, is_counted, followed = [], [], defaultdict(list)
    for number in range(len(truth.frames)):
        (tracks, wanted), (_, people) = _people(truth.poses, number), _people(found, number)
        people = people[[not _is_on(truth.bystanders, person) for person in people]]
        if truth.other_poses:
            as_other = similarities(_people(truth.other_poses, number)[1], people).max(0, initial=0)
            people = people[as_other <= similarities(wanted, people).max(0, initial=THRESHOLDS[0])]
        frames.append((wanted, people))
        is_counted.append(len(people) == len(wanted) + untracked)
        likeness, best = similarities(wanted, people), np.zeros(len(wanted))
        pairs = linear_sum_assignment(likeness, maximize=True)
        best[pairs[0]] = likeness[pairs]
        for track, value in zip(tracks, best, strict=True):
            followed[truth.poses.ids[track] + 1].append(value)
    case = {"count": float(np.mean(is_counted))} | ({"keypoint_map": mean_precision(frames)} if followed else {})
    return Scores(case, {"oks": {label: float(np.mean(values)) for label, values in followed.items()}})


def similarities(wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
    """COCO's OKS, as wanted x found. A person's area is that of the box around their joints."""
    seen = wanted[..., 2] >= MIN_CONFIDENCE
    areas = np.array([np.ptp(person[shown, :2], axis=0).prod() for person, shown in zip(wanted, seen, strict=True)])
    squared = np.square(wanted[:, None, :, :2] - found[..., :2]).sum(-1)
    each = np.exp(-squared / (2 * np.maximum(areas, 1)[:, None, None] * (2 * SIGMAS) ** 2))
    return (each * seen[:, None] * (found[..., 2] >= MIN_CONFIDENCE)).sum(-1) / seen.sum(-1)[:, None]


def mean_precision(frames: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """COCO's keypoint mAP, over each frame's (wanted, found). A detection's score is its mean confidence."""
    scores, hits = [], []
    for wanted, found in frames:
        found = found[np.argsort(-found[..., 2].mean(1), kind="stable")[:MAX_DETECTIONS]]
        is_free = np.ones((len(THRESHOLDS), len(wanted) + 1), bool)
        for person, likeness in zip(found, similarities(wanted, found).T, strict=True):
            offers = is_free * np.append(likeness, 0)
            hits.append(hit := offers.max(1) >= THRESHOLDS)
            is_free[hit, offers.argmax(1)[hit]] = False
            scores.append(person[:, 2].mean())
    if not hits:
        return 0.0
    right = np.cumsum(np.array(hits)[np.argsort(-np.array(scores), kind="stable")], axis=0).T
    precisions = np.maximum.accumulate((right / np.arange(1, len(hits) + 1))[:, ::-1], axis=1)[:, ::-1]
    curves = zip(precisions, right / sum(len(wanted) for wanted, _ in frames), strict=True)
    return float(np.mean([np.append(precision, 0)[np.searchsorted(recall, RECALLS)] for precision, recall in curves]))


def _people(poses: Poses, frame: int) -> tuple[np.ndarray, np.ndarray]:
    """The tracks that show, and their joints in COCO's order."""
    joints = poses.joints[frame][:, COCO_JOINTS].astype(float)
    tracks = np.flatnonzero((joints[..., 2] >= MIN_CONFIDENCE).sum(1) > 1)
    return tracks, joints[tracks]


def _is_on(mask: np.ndarray, person: np.ndarray) -> bool:
    x, y = person[person[:, 2] >= MIN_CONFIDENCE, :2].astype(int).clip(0, np.array(mask.shape[::-1]) - 1).T
    return bool(mask[y, x].mean() > 0.8)
