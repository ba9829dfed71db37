"""Keeping a retargeted skeleton inside its picture."""

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from codance.media.canvas import Size
from codance.pose.keypoints import BODY, FEET, HANDS, NECK

# Each arm and leg: the joint that it hangs from, its own joints, and the hand or foot that its last one carries.
CHAINS = ((2, [3, 4], HANDS[1]), (5, [6, 7], HANDS[0]), (8, [9, 10], FEET[1:]), (11, [12, 13], FEET[:1]))
SHORTEST = 0.5  # of its length: an arm or leg that would have to be shorter moves the body instead
MARGIN = 1.0  # pixels
EASING_SECONDS = 0.5


def keep_body_in_view(points: np.ndarray, visible: np.ndarray, canvas: Size, fps: float) -> np.ndarray:
    """Bring every visible joint of the body onto the canvas. points: [T, J] as x + iy; visible: [T, J].

    An arm or leg that reaches over the edge keeps its direction and is foreshortened, as if it turned towards the
    camera. Where that is not enough, the whole skeleton eases away from the edge.
    """
    drawn_in = points.copy()
    for root, joints, _ in CHAINS:
        shortened = points[:, [root]] + SHORTEST * (points[:, joints] - points[:, [root]])
        drawn_in[:, joints] = np.where(visible[:, [root]], shortened, points[:, joints])
    points = points + _shift_into_view(drawn_in[:, :BODY], visible[:, :BODY], canvas, fps)[:, None]

    for root, joints, extremity in CHAINS:
        reach = points[:, joints] - points[:, [root]]
        room = share_that_fits(points[:, [root]], reach, canvas)
        share = np.where(visible[:, joints] & visible[:, [root]], room, 1).min(axis=1, keepdims=True)
        change = (share - 1) * reach
        points[:, joints] += change
        if points.shape[1] > BODY:
            points[:, extremity] += change[:, -1:]
    return points


def keep_head_in_view(points: np.ndarray, visible: np.ndarray, canvas: Size, fps: float) -> np.ndarray:
    """For a subject that the picture cuts off, whose limbs are meant to reach out of it. Shapes are as above.

    What starts out of the picture may stay out.
    """
    head, head_shows = points[:, [0, NECK]], visible[:, [0, NECK]]
    start = head[head_shows.argmax(axis=0), [0, 1]]
    starts_in_view = (start.real >= 0) & (start.real <= canvas.width) & (start.imag >= 0)
    return points + _shift_into_view(head, head_shows & starts_in_view, canvas, fps)[:, None]


def _shift_into_view(points: np.ndarray, visible: np.ndarray, canvas: Size, fps: float) -> np.ndarray:
    """A smooth shift [T], as x + iy, that is no larger than it takes. If the joints cannot all fit, the top ones do."""
    window = 2 * round(EASING_SECONDS * fps / 2) + 1

    def eased(push: np.ndarray) -> np.ndarray:
        """A smooth envelope of `push`. It does not look ahead at the start, where the skeleton is on its subject."""
        envelope = uniform_filter1d(maximum_filter1d(push.clip(min=0), window), window)
        return envelope * np.minimum(1, np.arange(len(push)) / window)

    shifts = []
    for values, side in ((points.real, canvas.width), (points.imag, canvas.height)):
        least = MARGIN - values.min(axis=1, where=visible, initial=np.inf)
        most = side - MARGIN - values.max(axis=1, where=visible, initial=-np.inf)
        shifts.append(np.maximum(least, np.minimum(most, eased(least) - eased(-most))))
    return shifts[0] + 1j * shifts[1]


def share_that_fits(start: np.ndarray, reach: np.ndarray, canvas: Size) -> np.ndarray:
    """How much of the way from `start` [T, 1] along `reach` [T, N] is on the canvas, from 0 to 1, as [T, N]."""
    shares = []
    for begin, step, side in ((start.real, reach.real, canvas.width), (start.imag, reach.imag, canvas.height)):
        room = np.where(step > 0, side - MARGIN - begin, begin - MARGIN)
        shares.append(room / np.maximum(np.abs(step), 1e-6))
    return np.minimum(*shares).clip(0, 1)
