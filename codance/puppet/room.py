"""Keeping a puppet in its picture. Points are x + iy, in the pixels of its window."""

from typing import NamedTuple, Self

import cv2
import numpy as np
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from codance.media.canvas import Size
from codance.pose.in_view import share_that_fits
from codance.pose.rigger import ARMS
from codance.puppet.parts import Parts

HAND = 0.4  # of the forearm's length
SHORTEST_ARM = 0.55  # of its length. An arm that would have to be shorter leaves the picture.
EASING_SECONDS = 0.15


class Room(NamedTuple):
    """The picture around a puppet, and how far its body can go in each direction before it leaves that, in pixels."""

    left: float
    right: float
    above: float
    corner: complex  # of the puppet's window, in the picture
    picture: Size

    @classmethod
    def around(cls, parts: Parts, picture: Size) -> Self:
        """Measure it for a subject at rest."""
        left, top, width, _ = cv2.boundingRect(((parts.labels > 0) & ~np.isin(parts.labels, ARMS)).view(np.uint8))
        left, top = left + parts.window.left, top + parts.window.top
        return cls(left, picture.width - left - width, top, parts.window.corner, picture)

    def arm_share(self, joints: np.ndarray, stretch: np.ndarray, fps: float) -> np.ndarray:
        """By how much to foreshorten an arm in each frame, to keep its elbow and hand in the picture: [T].

        joints: [T, 3], as it is posed; stretch: [T], its length so far against that at rest.
        """
        reach = np.stack([joints[:, 1], joints[:, 2] + HAND * (joints[:, 2] - joints[:, 1])], axis=1) - joints[:, :1]
        share = share_that_fits(joints[:, :1] + self.corner, reach, self.picture).min(axis=1)
        window = round(EASING_SECONDS * fps) | 1
        share = uniform_filter1d(minimum_filter1d(share, window), window)
        return np.maximum(share, (SHORTEST_ARM / stretch).clip(max=1))
