"""Deciding which tracks are one dancer and which are strangers, from where and when they end and start.

Tracks come from a tracker's ids, or from `follow`. A tracker gives a new id to someone whom it lost, so its tracks are
linked. `follow` gives a newcomer the track of whoever has left, so its tracks are first cut, and then linked.
"""

from collections import OrderedDict
from dataclasses import dataclass, replace

import numpy as np
import scipy

from codance.media.canvas import Size
from codance.pose.keypoints import BODY, CHILDREN, MIN_CONFIDENCE, PARENTS, STANDING, limb_lengths
from codance.pose.skeletons import Skeletons

# Distances are in body heights.
SPEED, MAX_REACH = 0.4, 1.0  # how far someone who is out of sight may stray in a second, and at most
ABSENCE_SECONDS = 0.3  # a shorter gap is a detector's slip
COASTING_SECONDS = 3  # for which someone who is out of sight may keep their velocity
VELOCITY_FRAMES = 5  # over which that velocity is measured
EDGE = 0.12  # the share of the canvas's width, at each side, from which someone may walk out
MIN_SHARED_LIMBS = 4  # to compare two skeletons' sizes
# A tracker may report someone under both ids for a few frames as it hands over.
MAX_HANDOVER_FRAMES, HANDOVER_DISTANCE = 5, 0.05
MAX_REMEMBERED = 512  # dancers, the most recently seen
TYPICAL_FPS = 30  # to judge gaps by, in keypoints that have no rate
_STANDING_LENGTHS = np.abs(STANDING[CHILDREN] - STANDING[PARENTS]).astype(np.float32)
_IMPOSSIBLE = 1e6  # the cost of a link that is ruled out


@dataclass(frozen=True)
class _Tolerance:
    """How unlike someone's last skeleton their next one may be."""

    reach: float  # the distance, before `SPEED` adds to it
    size_ratio: float
    seconds: float
    allows_cuts: bool  # whether size and place may jump between adjacent frames, as at a cut in the video
    allows_exits: bool  # whether they may walk out of the picture and come back


# A new id is itself a sign of a new person, so it takes more to overrule it.
_NEW_ID = _Tolerance(reach=0.35, size_ratio=1.4, seconds=4, allows_cuts=False, allows_exits=False)
_NO_IDS = _Tolerance(reach=0.5, size_ratio=1.7, seconds=np.inf, allows_cuts=True, allows_exits=True)


def link_changed_ids(skeletons: Skeletons, size: Size | None, fps: float | None) -> Skeletons:
    """Move each track that carries on from an earlier one into that one. Tracks keep their indices."""
    return _linked(skeletons, _Sightings(skeletons, size, fps, _NEW_ID))


def separate_strangers(skeletons: Skeletons, size: Size | None, fps: float | None) -> Skeletons:
    """Give a new track, after the existing ones, to each stranger who took over somebody else's."""
    sightings = _Sightings(skeletons, size, fps, _NO_IDS)
    before, after = sightings.by_track[:-1], sightings.by_track[1:]
    is_cut = (sightings.tracks[before] == sightings.tracks[after]) & (sightings.costs(before, after) >= _IMPOSSIBLE)
    cuts = np.sort(sightings.rows[after[is_cut]])
    if len(cuts):
        skeletons = _cut_at(skeletons, cuts)
        sightings = _Sightings(skeletons, size, fps, _NO_IDS)
    return _linked(skeletons, sightings)


class _Sightings:
    """The M skeletons that show a limb, in order of time. Methods take arrays of indices into them."""

    def __init__(self, skeletons: Skeletons, size: Size | None, fps: float | None, tolerance: _Tolerance) -> None:
        self.size, self.fps, self.tolerance = size, fps or TYPICAL_FPS, tolerance
        lengths = limb_lengths(skeletons.joints)
        self.rows = np.flatnonzero(lengths.any(1))  # [M], among the skeletons
        self.frames, self.tracks = skeletons.frames[self.rows], skeletons.tracks[self.rows]
        self.lengths = lengths[self.rows]  # [M, 17]
        self.heights = self.lengths.sum(1) / ((self.lengths > 0) @ _STANDING_LENGTHS)  # [M], in pixels
        bodies = skeletons.joints[self.rows, :BODY]
        self.seen = bodies[..., 2] >= MIN_CONFIDENCE  # [M, 18]
        self.points = (bodies[..., 0] + 1j * bodies[..., 1]) * self.seen
        self.centres = self.points.sum(1) / self.seen.sum(1)

        self.by_track = np.argsort(self.tracks, kind="stable")
        sorted_tracks = self.tracks[self.by_track]
        track_starts = np.searchsorted(sorted_tracks, sorted_tracks)
        earlier = self.by_track[np.maximum(np.arange(len(self.rows)) - VELOCITY_FRAMES, track_starts)]
        elapsed = np.maximum(self.frames[self.by_track] - self.frames[earlier], 1)
        self.velocities = np.zeros(len(self.rows), complex)  # [M], in pixels a frame
        self.velocities[self.by_track] = self.shifts(earlier, self.by_track) / elapsed

    def shifts(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """How far the body moved, as x + iy in pixels: the mean over the joints that both have, if there are any."""
        shared = self.seen[before] & self.seen[after]
        by_joints = ((self.points[after] - self.points[before]) * shared).sum(-1) / np.maximum(shared.sum(-1), 1)
        return np.where(shared.any(-1), by_joints, self.centres[after] - self.centres[before])

    def costs(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The cost of taking two sightings for one person, which grows with distance and time, or `_IMPOSSIBLE`."""
        tolerance = self.tolerance
        frames = self.frames[after] - self.frames[before]
        seconds = frames / self.fps
        was_absent = (frames - 1) / self.fps > ABSENCE_SECONDS

        shifts = self.shifts(before, after)
        coasted = self.velocities[before] * np.minimum(frames, COASTING_SECONDS * self.fps)
        pixels = np.minimum(np.abs(shifts), np.abs(shifts - coasted))
        distances = pixels / np.maximum(self.heights[before], self.heights[after])
        is_near = distances <= np.minimum(tolerance.reach + SPEED * seconds, MAX_REACH)
        is_same = is_near & (self._size_ratios(before, after) <= tolerance.size_ratio) & (seconds <= tolerance.seconds)
        if tolerance.allows_cuts:
            is_same |= ~was_absent & (distances <= MAX_REACH)
        if self.size is not None:
            # On a narrow canvas, the two sides are less than a body's height apart.
            is_same &= ~(was_absent & (pixels > self.size.width / 2))
            if not tolerance.allows_exits:
                x = self.centres[before].real / self.size.width
                is_same &= ~(was_absent & (np.minimum(x, 1 - x) < EDGE))
        return np.where(is_same, distances + SPEED * np.minimum(seconds, COASTING_SECONDS), _IMPOSSIBLE)

    def _size_ratios(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The larger skeleton's size over the smaller's, by the limbs that both show; 1 if those are too few."""
        shared = (self.lengths[before] > 0) & (self.lengths[after] > 0)
        one, other = (self.lengths[before] * shared).sum(-1), (self.lengths[after] * shared).sum(-1)
        ratios = np.maximum(one, other) / np.maximum(np.minimum(one, other), 1e-6)
        return np.where(shared.sum(-1) >= MIN_SHARED_LIMBS, ratios, 1)


def _cut_at(skeletons: Skeletons, cuts: np.ndarray) -> Skeletons:
    """Start a new track at each of the rows `cuts`, which takes the rest of the track that the row was in."""
    tracks = skeletons.tracks.copy()
    tracks[cuts] = skeletons.track_count + np.arange(len(cuts))
    by_track = np.argsort(skeletons.tracks, kind="stable")
    is_start = np.isin(by_track, cuts) | (np.diff(skeletons.tracks[by_track], prepend=-1) != 0)
    latest_start = np.maximum.accumulate(np.where(is_start, np.arange(len(by_track)), 0))
    tracks[by_track] = tracks[by_track[latest_start]]
    return replace(skeletons, tracks=tracks, track_count=skeletons.track_count + len(cuts))


def _linked(skeletons: Skeletons, sightings: _Sightings) -> Skeletons:
    """Move every track into its dancer's first track. Of two skeletons that then share a frame, one is kept."""
    dancers = _find_dancers(sightings, skeletons.track_count)
    if (dancers == np.arange(skeletons.track_count)).all():
        return skeletons.in_order()
    linked = replace(skeletons, tracks=dancers[skeletons.tracks])
    confidence = linked.joints[:, :BODY, 2].sum(1)
    order = np.lexsort((-confidence, linked.tracks, linked.frames))
    cells = linked.frames[order] * linked.track_count + linked.tracks[order]
    return linked.select(order[np.diff(cells, prepend=-1) != 0])


def _find_dancers(sightings: _Sightings, track_count: int) -> np.ndarray:
    """For each track [P], the first track of the same dancer. Tracks that start together are matched together."""
    dancers = np.arange(track_count)
    sorted_tracks = sightings.tracks[sightings.by_track]
    tracks = np.split(sightings.by_track, np.flatnonzero(np.diff(sorted_tracks)) + 1) if len(sorted_tracks) else []
    starting_at: dict[int, list[np.ndarray]] = {}
    for track in tracks:
        starting_at.setdefault(int(sightings.frames[track[0]]), []).append(track)

    last_seen: OrderedDict[int, int] = OrderedDict()  # each dancer's latest sighting, oldest first
    done = 0
    for frame, newcomers in sorted(starting_at.items()):
        upto = int(np.searchsorted(sightings.frames, frame))
        for sighting, dancer in enumerate(dancers[sightings.tracks[done:upto]].tolist(), done):
            last_seen[dancer] = sighting
            last_seen.move_to_end(dancer)
        done = upto
        while len(last_seen) > MAX_REMEMBERED:
            last_seen.popitem(last=False)
        if not last_seen:
            continue

        known = list(last_seen)
        firsts = np.array([track[0] for track in newcomers])
        costs = sightings.costs(np.array(list(last_seen.values()))[None], firsts[:, None])  # [newcomers, known]
        for index in np.flatnonzero((costs < _IMPOSSIBLE).any(1)):
            costs[index, np.isin(known, _seen_beside(newcomers[index], sightings, dancers))] = _IMPOSSIBLE
        for index, choice in zip(*scipy.optimize.linear_sum_assignment(costs), strict=True):
            if costs[index, choice] < _IMPOSSIBLE:
                dancers[sightings.tracks[firsts[index]]] = known[choice]
    return dancers


def _seen_beside(track: np.ndarray, sightings: _Sightings, dancers: np.ndarray) -> np.ndarray:
    """The dancers who share frames with a track's sightings, other than as a brief duplicate of it."""
    frames = sightings.frames[track]
    during = np.arange(*np.searchsorted(sightings.frames, [frames[0], frames[-1] + 1]))
    others = during[np.isin(sightings.frames[during], frames)]
    owners = dancers[sightings.tracks[others]]
    present, inverse, counts = np.unique(owners, return_inverse=True, return_counts=True)
    is_brief = counts <= MAX_HANDOVER_FRAMES
    brief = others[is_brief[inverse]]
    own = track[np.searchsorted(frames, sightings.frames[brief])]
    is_apart = np.abs(sightings.shifts(own, brief)) > HANDOVER_DISTANCE * sightings.heights[own]
    return np.union1d(present[~is_brief], dancers[sightings.tracks[brief[is_apart]]])
