"""Skeletons with their dancers' numbers, to choose among them by eye."""

from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest

import numpy as np

from codance.media.canvas import Fit, Size
from codance.media.pictures import with_numbers
from codance.pose.draw import draw_poses
from codance.pose.keypoints import Poses
from codance.pose.style import DrawingStyle

MAX_SIDE = 1280


def preview_poses(
    poses: Poses, video: Iterable[np.ndarray] | None = None, side: int = MAX_SIDE
) -> Iterator[np.ndarray]:
    """On the dimmed video, or on black."""
    scale = min(1, side / max(poses.size))
    fit = Fit(poses.size, Size(*(max(1, round(each * scale)) for each in poses.size)))
    poses = poses.fitted(fit)
    for number, frame in islice(zip_longest(range(len(poses)), video or ()), len(poses)):
        one = poses[[number]]
        (drawn,) = draw_poses(one, DrawingStyle(extremities=True))
        if frame is not None:
            drawn = np.where(drawn.any(-1, keepdims=True), drawn, fit.picture(frame) // 2)
        corners = {one.ids[track] + 1: one.track(track).bounds() for track in np.flatnonzero(one.present[0])}
        above = min(fit.canvas) / 14
        yield with_numbers(drawn, {k: ((low[0] + high[0]) / 2, low[1] - above) for k, (low, high) in corners.items()})
