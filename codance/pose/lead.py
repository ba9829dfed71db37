"""Whom the subjects follow when nobody is chosen: the lead dancer, and whoever leads before and after their time."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from codance.pose.keypoints import Poses

MIN_TURN_SECONDS = 1.0  # a shorter absence at either end is the detector's, and nobody takes over for it


class Part(NamedTuple):
    """The one track that a subject dances."""

    track: Poses
    handovers: tuple[int, ...] = ()  # the frames at which another dancer takes it over

    @classmethod
    def of_the_lead(cls, dance: Poses) -> Self:
        """The lead dancer's part. Before they enter and after they leave, as across a cut, another dancer leads."""
        turns, pending = {}, [(0, len(dance))]
        while pending:
            start, stop = pending.pop()
            lead = dance[start:stop].lead()
            shown = start + np.flatnonzero(lead.present)
            first, last = start, stop
            if len(shown) and _has_a_dancer(dance[start : shown[0]]):
                first = shown[0]
                pending.append((start, first))
            if len(shown) and _has_a_dancer(dance[shown[-1] + 1 : stop]):
                last = shown[-1] + 1
                pending.append((last, stop))
            turns[int(first)] = lead[first - start : last - start]
        starts = sorted(turns)
        joints = np.concatenate([turns[start].joints for start in starts])
        return cls(Poses(joints, dance.size, turns[0].ids, dance.fps), tuple(starts[1:]))

    def mirrored(self) -> Self:
        """The same part, with left and right swapped."""
        return self._replace(track=self.track.mirrored())

    def turns(self, start: int, stop: int) -> list[Poses]:
        """Frames `start` to `stop` of the track, in one piece for each dancer."""
        edges = [start, *(frame for frame in self.handovers if start < frame < stop), stop]
        return [self.track[first:last] for first, last in pairwise(edges)]


def _has_a_dancer(poses: Poses) -> bool:
    """Whether anyone shows for long enough to take a turn."""
    return len(poses) > 0 and poses.present.sum(axis=0).max() >= MIN_TURN_SECONDS * (poses.fps or 1)
