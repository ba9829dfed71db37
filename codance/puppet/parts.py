"""Cutting a subject into its body parts. The rigger says roughly where they are, and the picture's edges exactly."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import scipy

from codance.pose.keypoints import ANKLES, MIRRORED
from codance.pose.rigger import ARMS, LEGS, BodyPart, Cutout
from codance.puppet.geometry import blurred, grown, smoothstep, spread
from codance.puppet.outline import Outline
from codance.puppet.window import Window

# A tall subject's arms are only a few of the rigger's pixels wide, so it has a closer look at the upper body.
UPPER_BODY = [3, 4, 6, 7, 8, 11]  # its lowest joints
BELOW_HANDS = 0.13  # of a subject's size: how far below those the closer look ends
CLOSER_LOOK = 0.8  # an upper body that is a larger share of the subject needs none
CLOSE_WEIGHT = 0.7  # against the first look
WORKING_SIDE = 512  # pixels. A larger subject's cuts are found at this size.
UNSURE = 0.96  # the picture's edges decide a pixel whose likeliest part has less than this probability
EDGE_CONTRAST = 9.0  # in levels of 255: a step in colour that halves the bond between two pixels
CUT_SMOOTHING = 0.004  # of a subject's size
TAIL = 0.02  # of a subject's area
REACH = 0.03  # of a subject's size: how far a cut may move to find an edge


@dataclass(frozen=True)
class Parts:
    """A subject's pixels, by body part. The arrays cover its `window`."""

    window: Window
    picture: np.ndarray  # [H, W, 3], uint8
    labels: np.ndarray  # [H, W], uint8: a `BodyPart`, or 0 outside the subject
    has_body: np.ndarray  # [H, W], bool: the subject as it would be without its arms
    certainty: dict[BodyPart, float]  # the rigger's, of each arm's extent, from 0 to 1
    is_neighbour: np.ndarray  # [H, W], bool: the other subjects
    size: float  # the longer side of its bounding box, in pixels
    is_cut_off: bool  # whether its legs go on below the picture
    outline: Outline

    @classmethod
    def cut(cls, picture: np.ndarray, labels: np.ndarray, number: int, joints: np.ndarray) -> Self:
        """Cut subject `number` of `labels` [H, W] in a picture [H, W, 3], along the bones between its `joints` [14]."""
        is_subject = labels == number
        size = max(cv2.boundingRect(is_subject.view(np.uint8))[2:])
        is_cut_off = bool(is_subject[-1].any() and joints[ANKLES].imag.max() > len(labels) - 0.02 * size)
        window = Window.around(is_subject, is_cut_off)
        own_picture, mask = window.of(picture), window.subject(is_subject)
        is_neighbour = window.of((labels > 0) & ~is_subject)
        outline = Outline.find(own_picture, mask, size)
        if outline.outer:
            mask |= (blurred(grown(mask, outline.outer), 1) > 0.5) & ~is_neighbour

        scale = min(1, WORKING_SIDE / size)
        shape = (max(1, round(mask.shape[1] * scale)), max(1, round(mask.shape[0] * scale)))
        small_mask = cv2.resize(mask.astype(np.float32), shape, interpolation=cv2.INTER_AREA) > 0
        small_picture = cv2.resize(own_picture, shape, interpolation=cv2.INTER_AREA)
        shares = _ask_the_rigger(picture, labels, number, joints, window, shape)
        of_arms = {arm: shares[small_mask, arm - 1] for arm in ARMS}
        certainty = {arm: float(own @ own / (own.sum() + 1e-6)) for arm, own in of_arms.items()}
        shares[..., :-1] = _snapped_to_edges(shares[..., :-1], small_picture, small_mask, REACH * size * scale)
        shares = cv2.resize(blurred(shares, CUT_SMOOTHING * size * scale), mask.shape[::-1])

        parts = ((shares[..., :-1].argmax(axis=-1) + 1) * mask).astype(np.uint8)
        parts = _without_islands(parts)
        # Only the body is extended beyond the picture. An arm would swing its extension into view.
        parts[np.isin(parts, ARMS) & window.outside(picture)] = 0
        has_body = (parts > 0) & (~np.isin(parts, ARMS) | (shares[..., -1] > 0.5))
        return cls(window, own_picture, parts, has_body, certainty, is_neighbour, size, is_cut_off, outline)


def _ask_the_rigger(
    picture: np.ndarray, labels: np.ndarray, number: int, joints: np.ndarray, window: Window, shape: tuple[int, int]
) -> np.ndarray:
    """The probabilities [h, w, 7] of `Cutout.parts` over the window, at a `shape` of (w, h)."""
    shares = _in_window(Cutout.of(picture, labels, number), joints, window, shape, len(picture))
    _, top, width, height = cv2.boundingRect((labels == number).view(np.uint8))
    size = max(width, height)
    waist = round(joints[UPPER_BODY].imag.max() + BELOW_HANDS * size)
    if top < waist < min(top + CLOSER_LOOK * size, len(picture)):
        close = _in_window(Cutout.of(picture[:waist], labels[:waist], number), joints, window, shape, waist)
        rows = np.linspace(window.top, window.bottom, shape[1])[:, None, None]
        shares += CLOSE_WEIGHT * smoothstep((waist - rows) / (0.04 * size)) * (close - shares)
    return shares


def facing_us(joints: np.ndarray) -> np.ndarray:
    """`joints` [14], with left and right swapped if the subject has its back to us."""
    is_turned = joints[[2, 8]].real.sum() > joints[[5, 11]].real.sum()
    return joints[MIRRORED[: len(joints)]] if is_turned else joints


def _in_window(cutout: Cutout, joints: np.ndarray, window: Window, shape: tuple[int, int], bottom: int) -> np.ndarray:
    """The rigger's probabilities [h, w, 7] over the window, at a `shape` of (w, h). `bottom` is the picture's."""
    shares = cutout.parts(joints)
    cells = len(shares)
    covered = cv2.resize(cutout.pixels[3], (cells, cells), interpolation=cv2.INTER_AREA)
    shares = spread(shares, covered > 0.1)  # it was never taught what lies beside a subject
    x = window.left + (np.arange(shape[0]) + 0.5) * (window.right - window.left) / shape[0]
    y = window.top + (np.arange(shape[1]) + 0.5) * (window.bottom - window.top) / shape[1]
    columns = ((x - cutout.centre.real) / cutout.side + 0.5) * cells - 0.5
    rows = ((np.minimum(y, bottom - 1) - cutout.centre.imag) / cutout.side + 0.5) * cells - 0.5
    places = np.dstack(np.meshgrid(columns, rows)).astype(np.float32)
    channels = [cv2.remap(each, places, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE) for each in shares.T.mT]
    return np.dstack(channels)


def _snapped_to_edges(shares: np.ndarray, picture: np.ndarray, mask: np.ndarray, reach: float) -> np.ndarray:
    """Smooth the parts' probabilities [h, w, 6] along the picture's flat regions, but not across its edges.

    This is Grady's random walker with a prior. `reach` is the length in pixels over which it smooths a flat region.
    """
    likeliest = shares.argmax(axis=-1).astype(np.uint8)
    is_border = cv2.morphologyEx(likeliest, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
    is_free = mask & (grown(is_border & mask, reach / 2) | (shares.max(axis=-1) < UNSURE))
    if not is_free.any():
        return shares
    colours, numbers = blurred(picture, 0.6), np.cumsum(mask).reshape(mask.shape) - 1
    starts, ends, bonds = [], [], []
    for one, other in ((np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1], np.s_[1:])):
        is_pair = mask[one] & mask[other]
        contrast = np.abs(colours[one][is_pair] - colours[other][is_pair]).max(axis=-1) / EDGE_CONTRAST
        starts.append(numbers[one][is_pair])
        ends.append(numbers[other][is_pair])
        bonds.append(reach**2 / (1 + contrast**4) + 0.5)
    pairs = (np.concatenate(starts), np.concatenate(ends))
    graph = scipy.sparse.csr_array((np.concatenate(bonds), pairs), shape=(mask.sum(),) * 2)
    graph = graph + graph.T

    free, prior = is_free[mask], shares[mask]
    system = scipy.sparse.diags_array(graph.sum(axis=1)[free] + 1) - graph[free][:, free]
    solver = scipy.sparse.linalg.splu(system.tocsc(), "MMD_AT_PLUS_A", options={"SymmetricMode": True})
    shares = shares.copy()
    shares[is_free] = solver.solve(prior[free] + graph[free][:, ~free] @ prior[~free])
    return spread(shares, mask)


def _without_islands(parts: np.ndarray) -> np.ndarray:
    """Leave each part one piece, and give all else to whatever it grows from."""
    is_kept = np.zeros(parts.shape, bool)
    for part in BodyPart:
        is_kept |= _largest_piece(parts == part)

    # A piece joins the part with which it shares the longest border. One that touches none joins the nearest.
    count, pieces, boxes, _ = cv2.connectedComponentsWithStats(((parts > 0) & ~is_kept).view(np.uint8))
    joined = np.where(parts > 0, spread(parts, is_kept), 0)
    for number in range(1, count):
        left, top, width, height, _ = boxes[number]
        box = np.s_[max(0, top - 1) : top + height + 1, max(0, left - 1) : left + width + 1]
        piece = pieces[box] == number
        around = parts[box][is_kept[box] & (cv2.dilate(piece.view(np.uint8), np.ones((3, 3))) > 0)]
        is_large_trunk = (parts[box][piece] == BodyPart.TRUNK).sum() > TAIL * np.count_nonzero(parts)
        if is_large_trunk and np.isin(around, LEGS).any():  # a tail or a cape, which shows from behind a leg
            joined[box][piece] = BodyPart.TRUNK
        elif len(around):
            # Whatever touches the body stays with it. An arm may divide the trunk, but cannot take half of it along.
            is_body = ~np.isin(around, (*ARMS, *LEGS))
            joined[box][piece] = np.bincount(around[is_body] if is_body.any() else around).argmax()
    return joined


def _largest_piece(mask: np.ndarray) -> np.ndarray:
    count, pieces, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return pieces == 1 + statistics[1:, cv2.CC_STAT_AREA].argmax() if count > 1 else mask
