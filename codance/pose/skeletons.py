"""Sparse storage for keypoints, so that memory follows the skeletons that exist and not frames times tracks."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Skeletons:
    """The N filled cells of a table of T frames by P tracks, sorted by frame and then by track."""

    joints: np.ndarray  # [N, J, 3]: x, y, confidence
    frames: np.ndarray  # [N], each below T
    tracks: np.ndarray  # [N], each below P
    frame_count: int
    track_count: int

    @classmethod
    def from_dense(cls, joints: np.ndarray) -> Self:
        """The skeletons of joints [T, P, J, 3] that are not all zeros."""
        frames, tracks = np.nonzero(joints.any((2, 3)))
        return cls(joints[frames, tracks], frames, tracks, joints.shape[0], joints.shape[1])

    def to_table(self, values: np.ndarray) -> np.ndarray:
        """Spread values [N, ...], one for each skeleton, over [T, P, ...], with zeros in the empty cells."""
        table = np.zeros((self.frame_count, self.track_count, *values.shape[1:]), values.dtype)
        table[self.frames, self.tracks] = values
        return table

    def select(self, rows: np.ndarray) -> Self:
        """The same table with only some skeletons, chosen by index or by a mask [N]."""
        return replace(self, joints=self.joints[rows], frames=self.frames[rows], tracks=self.tracks[rows])

    def in_order(self) -> Self:
        """The same skeletons, sorted again after their frames or tracks have changed."""
        order = np.lexsort((self.tracks, self.frames))
        is_sorted = (np.diff(order) > 0).all()
        return self if is_sorted else self.select(order)

    def at_frames(self, frames: np.ndarray) -> Self:
        """A table whose n-th frame is `frames[n]` of this one. A frame may be repeated."""
        starts = np.searchsorted(self.frames, frames)
        counts = np.searchsorted(self.frames, frames, side="right") - starts
        new_frames = np.repeat(np.arange(len(frames)), counts)
        new_starts = np.cumsum(counts) - counts
        rows = np.arange(len(new_frames)) + np.repeat(starts - new_starts, counts)
        return replace(self.select(rows), frames=new_frames, frame_count=len(frames))
