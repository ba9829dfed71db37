"""Keeping who is who from frame to frame, and steadying what an estimator saw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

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
GUESSES, MARGIN = 8, 0.1  # how many readings of a crossing are kept, and how far behind the best
GAP_SECONDS = 0.3
SMOOTHING_SECONDS = 0.25


def follow(frames: Sequence[np.ndarray]) -> list[list[int]]:
    """The track of each person in each frame. There are as many tracks as people in the fullest frame.

    Where people overlap, a frame cannot tell them apart, so several guesses are kept until later frames do.
    """
    guesses = [_Guess.start(max(map(len, frames)))]
    for people in frames:
        found, seen = people[:, :BODY, 0] + 1j * people[:, :BODY, 1], people[:, :BODY, 2] >= MIN_CONFIDENCE
        guesses = sorted((new for old in guesses for new in old.successors(found, seen)), key=lambda new: new.cost)
        guesses = [guess for guess in guesses[:GUESSES] if guess.cost <= guesses[0].cost + MARGIN]
    history, backwards = guesses[0].history, []
    while history:
        history, tracks = history
        backwards.append(tracks)
    return backwards[::-1]


@dataclass(frozen=True)
class _Guess:
    points: np.ndarray  # track x joint, as last seen
    known: np.ndarray
    swings: np.ndarray
    speeds: np.ndarray  # track
    gaps: np.ndarray  # frames since then
    cost: float = 0
    history: tuple = ()  # the history before, and the last frame's tracks

    @classmethod
    def start(cls, count: int) -> Self:
        points = np.zeros((count, BODY), complex)
        return cls(points, points != 0, points, points[:, 0], np.ones(count))

    def successors(self, found: np.ndarray, seen: np.ndarray) -> Iterator[Self]:
        """By the best pairing of people with tracks, and by the best that goes without one of its doubtful pairs."""
        # The body keeps its speed. A limb's own swing soon dies away.
        swung = self.swings * SWING * np.minimum(self.gaps, 2)[:, None]
        expected, spread = self.points + (self.speeds * self.gaps)[:, None] + swung, 1 + DOUBT * (self.gaps - 1)
        distances = _distances(found, seen, expected, self.known)
        costs = np.nan_to_num(distances / spread + NOISE * np.log(spread), nan=NEWCOMER).clip(max=JUMP)
        # Among equals, newcomers keep their order.
        costs += 1e-9 * np.square(np.arange(len(found))[:, None] - np.arange(len(spread)))
        people, best = linear_sum_assignment(costs)
        pairings, own = {tuple(best)}, costs[people, best]
        is_doubtful = ((costs < own[:, None] + MARGIN).sum(1) > 1) & (own < NEWCOMER)
        for person in np.flatnonzero(is_doubtful)[:GUESSES]:
            (barred := costs.copy())[person, best[person]] = np.inf
            pairings.add(tuple(linear_sum_assignment(barred)[1]))
        for tracks in map(list, sorted(pairings)):
            yield self._after(found, seen, tracks, costs[people, tracks])

    def _after(self, found: np.ndarray, seen: np.ndarray, tracks: list[int], costs: np.ndarray) -> Self:
        points, known, swings, speeds = (each.copy() for each in (self.points, self.known, self.swings, self.speeds))
        gaps = np.minimum(self.gaps + 1, COASTING_FRAMES)
        for person, track in enumerate(tracks):
            shared = seen[person] & known[track] & (costs[person] < JUMP / 2)
            steps = (found[person] - points[track]) / self.gaps[track]
            step = complex(np.median(steps[shared].real), np.median(steps[shared].imag)) if shared.any() else 0
            speeds[track] = (INERTIA * speeds[track] + (1 - INERTIA) * step) * shared.any()
            swings[track] = (steps - speeds[track]) * shared
            if seen[person].any():
                points[track], known[track], gaps[track] = found[person], seen[person], 1
        history = (self.history, list(map(int, tracks)))
        return type(self)(points, known, swings, speeds, gaps, self.cost + costs.sum(), history)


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
