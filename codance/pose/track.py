"""Following people from frame to frame where there are no ids, and smoothing what an estimator saw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from codance.pose.keypoints import BODY, MIN_CONFIDENCE, Poses
from codance.pose.skeletons import Skeletons

# Costs are distances from where a track is expected, in body sizes.
NOISE = 0.015  # the usual distance one frame later
DOUBT = 0.5  # what each further frame adds to that, as a share of it
NEWCOMER = 0.3  # the cost of starting an unused track
JUMP = 1.5  # the most that a match costs, so that one cut does not upset the other matches
COASTING_FRAMES = 12  # for which a lost track is expected to keep its velocity
INERTIA, SWING = 0.9, 0.8  # how much of its velocity a body keeps from frame to frame, and a joint of its own
BEAM_WIDTH, BEAM_MARGIN = 8, 0.1  # how many hypotheses are kept, and how far behind the best
GAP_SECONDS = 0.3
SMOOTHING_SECONDS = 0.25


def follow(frames: Sequence[np.ndarray]) -> list[list[int]]:
    """The track of each person in each frame [people, J, 3]. There are as many tracks as people in the fullest frame.

    This is a beam search: where people overlap, one frame cannot tell them apart, so several hypotheses are kept until
    later frames do. A newcomer may get the track of someone who has left; `identity.separate_strangers` mends that.
    """
    track_count = max(map(len, frames))
    if track_count <= 1:
        return [[0] * len(people) for people in frames]
    beam = [_Hypothesis.start(track_count)]
    for people in frames:
        found = people[:, :BODY, 0] + 1j * people[:, :BODY, 1]
        seen = people[:, :BODY, 2] >= MIN_CONFIDENCE
        options = [
            (hypothesis.cost + costs.sum(), hypothesis, tracks, costs)
            for hypothesis in beam
            for tracks, costs in hypothesis.assignments(found, seen)
        ]
        options.sort(key=lambda option: option[0])
        beam = [
            hypothesis.extended(found, seen, tracks, costs)
            for total, hypothesis, tracks, costs in options[:BEAM_WIDTH]
            if total <= options[0][0] + BEAM_MARGIN
        ]
    history, backwards = beam[0].history, []
    while history:
        history, tracks_of_frame = history
        backwards.append(tracks_of_frame)
    return backwards[::-1]


@dataclass(frozen=True)
class _Hypothesis:
    """One account of who was who so far, with the state of its P tracks. Points and velocities are x + iy."""

    points: np.ndarray  # [P, 18], as last seen
    known: np.ndarray  # [P, 18]: which of them were visible
    swings: np.ndarray  # [P, 18]: each joint's velocity relative to the body
    velocities: np.ndarray  # [P], in pixels a frame
    gaps: np.ndarray  # [P]: frames since each was last seen
    cost: float = 0
    history: tuple = ()  # a linked list: (the history before, the last frame's tracks)

    @classmethod
    def start(cls, track_count: int) -> Self:
        points = np.zeros((track_count, BODY), complex)
        return cls(points, points != 0, points, points[:, 0], np.ones(track_count))

    def assignments(self, found: np.ndarray, seen: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (tracks, costs) for the people: the best assignment, and the best without each doubtful match of it."""
        # The body keeps its velocity. A joint's own swing soon dies away.
        swung = self.swings * SWING * np.minimum(self.gaps, 2)[:, None]
        expected = self.points + (self.velocities * self.gaps)[:, None] + swung
        spread = 1 + DOUBT * (self.gaps - 1)
        distances = _distances(found, seen, expected, self.known)
        costs = np.nan_to_num(distances / spread + NOISE * np.log(spread), nan=NEWCOMER).clip(max=JUMP)
        # Among equals, newcomers keep their order.
        costs += 1e-9 * np.square(np.arange(len(found))[:, None] - np.arange(len(spread)))

        people, best = scipy.optimize.linear_sum_assignment(costs)
        best_costs = costs[people, best]
        has_rival = (costs < best_costs[:, None] + BEAM_MARGIN).sum(1) > 1
        assignments = {tuple(best)}
        for person in np.flatnonzero(has_rival & (best_costs < NEWCOMER))[:BEAM_WIDTH]:
            barred = costs.copy()
            barred[person, best[person]] = np.inf
            assignments.add(tuple(scipy.optimize.linear_sum_assignment(barred)[1]))
        for assignment in sorted(assignments):
            tracks = np.array(assignment, int)
            yield tracks, costs[people, tracks]

    def extended(self, found: np.ndarray, seen: np.ndarray, tracks: np.ndarray, costs: np.ndarray) -> Self:
        """This hypothesis one frame later, with the people `found` [people, 18] given to `tracks`."""
        shared = seen & self.known[tracks] & (costs < JUMP / 2)[:, None]
        steps = (found - self.points[tracks]) / self.gaps[tracks, None]
        body_steps = _median(steps.real, shared) + 1j * _median(steps.imag, shared)
        velocities, swings = self.velocities.copy(), self.swings.copy()
        velocities[tracks] = (INERTIA * velocities[tracks] + (1 - INERTIA) * body_steps) * shared.any(1)
        swings[tracks] = (steps - velocities[tracks, None]) * shared

        shows = seen.any(1)
        points, known, gaps = self.points.copy(), self.known.copy(), np.minimum(self.gaps + 1, COASTING_FRAMES)
        points[tracks[shows]] = found[shows]
        known[tracks[shows]] = seen[shows]
        gaps[tracks[shows]] = 1
        history = (self.history, tracks.tolist())
        return type(self)(points, known, swings, velocities, gaps, self.cost + costs.sum(), history)


def _median(values: np.ndarray, included: np.ndarray) -> np.ndarray:
    """The median of the included values in each row of [N, J], or 0 if there are none."""
    ordered = np.sort(np.where(included, values, np.inf), axis=1)
    rows, counts = np.arange(len(values)), included.sum(1)
    return np.where(counts > 0, (ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2, 0)


def _distances(found: np.ndarray, seen: np.ndarray, expected: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The mean distance over the joints that both have, in body sizes, or NaN if there is none: [people, P]."""
    shared = seen[:, None] & known
    sizes = np.maximum(_extents(found, seen)[:, None], _extents(expected, known))
    total = (np.abs(found[:, None] - expected) * shared).sum(-1) / np.maximum(sizes, 1e-6)
    return np.where(shared.any(-1), total / np.maximum(shared.sum(-1), 1), np.nan)


def _extents(points: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The greatest distance between two visible joints of each skeleton in [N, 18]."""
    return (np.abs(points[:, :, None] - points[:, None]) * seen[:, :, None] * seen[:, None]).max((1, 2))


def steadied(poses: Poses) -> Poses:
    """Bridge short gaps in each joint, and take out jitter with a Savitzky-Golay filter, which adds no lag."""
    if not poses.ids:
        return poses
    joined = Poses.join([_steadied_track(poses.track(track)) for track in range(len(poses.ids))])
    return Poses(joined.skeletons, poses.size, poses.ids, poses.fps)


def _steadied_track(track: Poses) -> Poses:
    assert track.fps
    given, visible = track.joints[:, 0], track.visible[:, 0]
    joints = np.zeros_like(given)
    window = max(5, round(SMOOTHING_SECONDS * track.fps) | 1)
    for joint in np.flatnonzero(visible.any(0)):
        seen = np.flatnonzero(visible[:, joint])
        for run in np.split(seen, 1 + np.flatnonzero(np.diff(seen) > 1 + GAP_SECONDS * track.fps)):
            span = np.arange(run[0], run[-1] + 1)
            values = np.stack([np.interp(span, run, axis) for axis in given[run, joint].T], axis=1)
            if len(span) >= window:
                values[:, :2] = scipy.signal.savgol_filter(values[:, :2], window, 2, axis=0)
            joints[span, joint] = values
    return Poses(Skeletons.from_dense(joints[:, None]), track.size, track.ids, track.fps)
