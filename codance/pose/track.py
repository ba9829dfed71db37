"""Keeping who is who from frame to frame, and steadying what an estimator saw."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.signal import savgol_filter

from codance.pose.keypoints import BODY, MIN_CONFIDENCE, Poses

# Costs are distances from where a track is expected, in body sizes.
NOISE = 0.015  # what is usual a frame later
DOUBT = 0.5  # what each further frame adds to that, as a share
NEWCOMER = 0.3  # beyond which someone rather takes an unused track
JUMP = 1.5  # the most that a pairing costs, so that one cut does not upset the other pairs
COASTING_FRAMES = 12  # for which a lost track is expected to keep its speed
INERTIA, SWING = 0.9, 0.8  # how much of its speed a body keeps from frame to frame, and a limb of its own
GAP_SECONDS = 0.3
SMOOTHING_SECONDS = 0.25


def follow(frames: Sequence[np.ndarray]) -> Iterator[list[int]]:
    """The track of each person in each frame. There are as many tracks as people in the fullest frame."""
    count = max(map(len, frames))
    points, known = np.zeros((count, BODY), complex), np.zeros((count, BODY), bool)
    swings, speeds, last_seen = np.zeros_like(points), np.zeros(count, complex), np.zeros(count, int)
    for number, people in enumerate(frames):
        found, seen = people[:, :BODY, 0] + 1j * people[:, :BODY, 1], people[:, :BODY, 2] >= MIN_CONFIDENCE
        gaps = np.clip(number - last_seen, 1, COASTING_FRAMES)
        # The body keeps its speed. A limb's own swing soon dies away.
        expected = points + (speeds * gaps)[:, None] + swings * SWING * np.minimum(gaps, 2)[:, None]
        spread = 1 + DOUBT * (gaps - 1)
        distances = _distances(found, seen, expected, known)
        costs = np.nan_to_num(distances / spread + NOISE * np.log(spread), nan=NEWCOMER)
        # Among equals, newcomers keep their order.
        order = 1e-9 * np.square(np.arange(len(people))[:, None] - np.arange(count))
        _, tracks = linear_sum_assignment(np.minimum(costs, JUMP) + order)
        for person, track in enumerate(tracks):
            shared = seen[person] & known[track] & (costs[person, track] < JUMP / 2)
            steps = (found[person] - points[track]) / gaps[track]
            step = complex(np.median(steps[shared].real), np.median(steps[shared].imag)) if shared.any() else 0
            speeds[track] = (INERTIA * speeds[track] + (1 - INERTIA) * step) * shared.any()
            swings[track] = (steps - speeds[track]) * shared
            if seen[person].any():
                points[track], known[track], last_seen[track] = found[person], seen[person], number
        yield tracks.tolist()


def steadied(poses: Poses) -> Poses:
    """Short gaps are bridged. A parabola is fitted around each frame, which takes out jitter and adds no lag."""
    assert poses.fps
    joints, frames, visible = np.zeros_like(poses.joints), np.arange(len(poses)), poses.visible
    window = max(5, round(SMOOTHING_SECONDS * poses.fps) | 1)
    for track, joint in np.argwhere(visible.any(0)):
        seen = frames[visible[:, track, joint]]
        for run in np.split(seen, 1 + np.flatnonzero(np.diff(seen) > 1 + GAP_SECONDS * poses.fps)):
            span = frames[run[0] : run[-1] + 1]
            values = np.stack([np.interp(span, run, axis) for axis in poses.joints[run, track, joint].T], axis=1)
            if len(span) >= window:
                values[:, :2] = savgol_filter(values[:, :2], window, 2, axis=0)
            joints[span, track, joint] = values
    return replace(poses, joints=joints)


def _distances(found: np.ndarray, seen: np.ndarray, expected: np.ndarray, known: np.ndarray) -> np.ndarray:
    """person x track: the mean over the joints that both have, in body sizes; NaN if there is none."""
    shared = seen[:, None] & known
    sizes = np.maximum(_extents(found, seen)[:, None], _extents(expected, known))
    total = (np.abs(found[:, None] - expected) * shared).sum(-1) / np.maximum(sizes, 1e-6)
    return np.where(shared.any(-1), total / np.maximum(shared.sum(-1), 1), np.nan)


def _extents(points: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return (np.abs(points[:, :, None] - points[:, None]) * seen[:, :, None] * seen[:, None]).max((1, 2))
