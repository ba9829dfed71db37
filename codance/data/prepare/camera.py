"""Measuring how fast a clip's camera moves, from the background alone."""

import cv2
import numpy as np

from codance.media.canvas import Fit
from codance.media.frames import TimedFrame
from codance.pose.keypoints import Poses
from codance.subjects.boxes import skeleton_boxes

GREY_SIDE = 320  # pixels along the long side
SAMPLES_A_SECOND = 4
MAX_CORNERS, MIN_CORNERS = 200, 8
CORNER_QUALITY, CORNER_SPACING = 0.01, 6
MIN_CORNER_STRENGTH = 2e-4  # below which a corner is noise on a plain wall
DANCER_MARGIN = 0.1  # of a skeleton's box, for skirts, hair and shadows


class CameraMeter:
    """Measures a clip a frame at a time, by following the corners that lie outside its `poses`."""

    def __init__(self, poses: Poses, fps: float) -> None:
        self._poses = poses.fitted(Fit(poses.size, poses.size.within(GREY_SIDE)))
        self._fps, self._stride = fps, max(1, round(fps / SAMPLES_A_SECOND))
        self._distance = 0.0  # in pixels, up to the last sample
        self._last_number, self._last_grey = 0, np.zeros(0)

    def add(self, number: int, frame: TimedFrame) -> None:
        """Take in the clip's frame of this number, from 0."""
        if number % self._stride:
            return
        grey = frame.grey(self._poses.size)
        if number > 0:
            self._distance += _displacement(
                self._last_grey, grey, _background(self._poses[[self._last_number, number]])
            )
        self._last_number, self._last_grey = number, grey

    def speed(self) -> float:
        """The camera's mean speed, as a fraction of the frame's height a second. A plain backdrop counts as still."""
        seconds = max(1, self._last_number) / self._fps
        return round(self._distance / self._poses.size.height / seconds, 4)


def _background(poses: Poses) -> np.ndarray:
    """255 where no dancer is in any frame of `poses`, and 0 elsewhere, as uint8 [h, w]."""
    background = np.full(poses.size, 255, np.uint8)
    for frame in range(len(poses)):
        for left, top, right, bottom in skeleton_boxes(poses, frame):
            margin = DANCER_MARGIN * (bottom - top)
            rows, columns = ((max(0, round(a - margin)), round(b + margin)) for a, b in ((top, bottom), (left, right)))
            background[slice(*rows), slice(*columns)] = 0
    return background


def _displacement(grey: np.ndarray, later: np.ndarray, background: np.ndarray) -> float:
    """How far the background has moved between two frames, in pixels: the median over its corners.

    The median ignores passers-by, and also sees a zoom or a roll.
    """
    is_textured = cv2.cornerMinEigenVal(grey, 3) > MIN_CORNER_STRENGTH
    corners = cv2.goodFeaturesToTrack(grey, MAX_CORNERS, CORNER_QUALITY, CORNER_SPACING, mask=background * is_textured)
    if corners is None:
        return 0.0
    moved, is_found, _ = cv2.calcOpticalFlowPyrLK(grey, later, corners, None, winSize=(15, 15))
    distances = np.linalg.norm(moved - corners, axis=-1)[is_found > 0]
    return float(np.median(distances)) if len(distances) >= MIN_CORNERS else 0.0
