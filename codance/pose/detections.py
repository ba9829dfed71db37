"""What every keypoint reader produces, before people are told apart, and the limits on it."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from codance.media.canvas import Size
from codance.media.timing import MAX_FRAMES
from codance.pose.keypoints import BODY

MAX_PEOPLE = 256  # in one frame
MAX_SKELETONS = 2_000_000  # in all frames together
MAX_CELLS = 200_000_000  # frames times dancers, which is the size in bytes of `Poses.present`
NO_ID = -1


class BadKeypoints(Exception):
    """A fault in the content of a keypoint file. Whoever knows the file's name reports it as a `CodanceError`."""


class UnknownFormat(BadKeypoints):
    """The content is not laid out as any format that we read."""

    def __init__(self, detail: str) -> None:
        super().__init__(f"not keypoints in a known format: {detail}")


@dataclass(frozen=True)
class Frame:
    """The people that a detector found in one frame."""

    people: np.ndarray = field(default_factory=lambda: np.zeros((0, BODY, 3), np.float32))  # [P, 18 or 62, 3]
    ids: list[int] = field(default_factory=list)  # a tracker's id for each, or `NO_ID`
    size: Size | None = None
    fps: float | None = None

    @classmethod
    def of(
        cls, people: np.ndarray, ids: list[int] | None = None, size: Size | None = None, fps: float | None = None
    ) -> Self:
        """A frame from whole bodies [P, 62, 3]. If nobody has feet or hands, no room is kept for them."""
        if not people[:, BODY:].any():
            people = people[:, :BODY].copy()
        return cls(people, [NO_ID] * len(people) if ids is None else ids, size, fps)


def check_limits(frames: int = 0, people: int = 0, skeletons: int = 0, dancers: int = 0) -> None:
    """Refuse too many frames, people in one frame, skeletons in all, or dancers for that many frames."""
    if frames > MAX_FRAMES:
        raise BadKeypoints(f"longer than the limit of {MAX_FRAMES:,} frames")
    if people > MAX_PEOPLE:
        raise BadKeypoints(f"{people} people in a frame is over the limit of {MAX_PEOPLE}")
    if skeletons > MAX_SKELETONS:
        raise BadKeypoints(f"over the limit of {MAX_SKELETONS:,} skeletons")
    if frames * dancers > MAX_CELLS:
        raise BadKeypoints(f"{frames:,} frames x {dancers:,} dancers is over the limit of {MAX_CELLS:,}")
