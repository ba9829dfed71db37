"""A video of the skeletons with their dancers' numbers, to choose among them by eye."""

from collections.abc import Iterable, Iterator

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
    """Yield each frame, uint8 [H, W, 3] of at most `side` pixels a side, drawn on the dimmed video or on black."""
    scale = min(1, side / max(poses.size))
    fit = Fit(poses.size, Size(*(max(1, round(length * scale)) for length in poses.size)))
    poses = poses.fitted(fit)
    backgrounds = iter(() if video is None else video)
    for number in range(len(poses)):
        pose = poses[[number]]
        (drawn,) = draw_poses(pose, DrawingStyle(extremities=True))
        background = next(backgrounds, None)
        if background is not None:
            drawn = np.where(drawn.any(-1, keepdims=True), drawn, fit.picture(background) // 2)
        yield with_numbers(drawn, _label_positions(pose))


def _label_positions(pose: Poses) -> dict[int, tuple[float, float]]:
    """An (x, y) just above each dancer in one frame, by the dancer's number."""
    positions = {}
    for track in np.flatnonzero(pose.present[0]):
        (left, top), (right, _) = pose.track(track).bounds()
        positions[pose.ids[track] + 1] = ((left + right) / 2, top - min(pose.size) / 14)
    return positions
