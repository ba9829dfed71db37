"""Finding the figures in a cut-out, on plain paper, or on any backdrop of one colour, with no network."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from codance.media.canvas import Size
from codance.media.flat_colours import max_channel
from codance.media.pictures import Picture, read_rgba
from codance.subjects.labels import SPECK

MIN_CLEAR = 0.1  # of a cut-out. A picture with less transparency has only rounded corners or the like.
# Colours are in levels of 255.
GRAIN, INK = 10, 24  # paper differs from its own smooth shading by less than the first, and ink by more than the second
MIN_PLAIN_BORDER = 0.88  # the share of the picture's border that is paper
SHADING_SIDE, SHADING_BLUR = 96, 4  # pixels: the size at which the paper's shading is followed, and its smoothness
GAP = 0.008  # of the picture's longer side: a gap in an outline that is narrower is closed
MAX_RULE_WIDTH, MIN_RULE_LENGTH = 0.012, 0.8  # of the picture's longer side, and of the side that it runs along
MAX_FAINT = 0.04  # of the figures' area: with more of it in soft shadows or pale clothes, their edge is unsure


class Figures(NamedTuple):
    """What stands out from the paper."""

    mask: np.ndarray  # bool [H, W], with all that an outline encloses
    is_crisp: bool  # as a drawing is, and a photograph seldom


def find_figures(image: Picture, picture: np.ndarray) -> Figures | None:
    """What is opaque in `image`, or else stands out from the paper in `picture` [H, W, 3], which was read from it.

    The paper may be unevenly lit. Returns None for a picture that is neither a cut-out nor on paper.
    """
    is_opaque = read_rgba(image, Size.of(picture).area)[..., 3] >= 128
    if MIN_CLEAR < 1 - is_opaque.mean() < 1:
        return Figures(is_opaque, is_crisp=True)
    contrast = max_channel(cv2.absdiff(picture, _paper(picture)))
    is_rule = _rules(contrast > GRAIN)
    if is_rule.any():  # a pen's stroke that crosses a faint rule is darker than that
        contrast[is_rule & (contrast <= 1.3 * np.quantile(contrast[is_rule], 0.85))] = 0
    border = np.concatenate([contrast[0], contrast[-1], contrast[:, 0], contrast[:, -1]])
    if (border <= INK).mean() < MIN_PLAIN_BORDER:
        return None
    mask = _enclosed(contrast > INK)
    if not mask.any():
        return None
    is_faint = _enclosed(cv2.medianBlur(contrast, 3) > GRAIN) & (cv2.dilate(mask.view(np.uint8), np.ones((7, 7))) == 0)
    return Figures(mask, bool(is_faint.sum() <= MAX_FAINT * mask.sum()))


def _paper(picture: np.ndarray) -> np.ndarray:
    """The picture as it would be with nothing drawn on it. Its shading is followed inwards from the border."""
    size = Size.of(picture)
    small = cv2.resize(picture, size.within(SHADING_SIDE)[::-1], interpolation=cv2.INTER_AREA).astype(np.float32)
    usual = np.median(np.concatenate([small[0], small[-1], small[:, 0], small[:, -1]]), axis=0)
    paper = np.broadcast_to(usual, small.shape)
    for _ in range(8):
        weights = (np.abs(small - paper).max(axis=-1, keepdims=True) < GRAIN).astype(np.float32)
        sums = cv2.GaussianBlur(np.dstack([small * weights, weights]), (0, 0), SHADING_BLUR)
        paper = (sums[..., :3] + 1e-3 * paper) / (sums[..., 3:] + 1e-3)
    return cv2.resize(paper.round().astype(np.uint8), size[::-1])


def _rules(is_ink: np.ndarray) -> np.ndarray:
    """Thin straight lines across most of the page, such as its rules, a frame or the ground: bool [H, W]."""
    width = 2 * round(MAX_RULE_WIDTH * max(is_ink.shape) / 2) + 1
    rules = np.zeros_like(is_ink)
    for ink, found in ((is_ink, rules), (is_ink.T, rules.T)):
        ink = np.ascontiguousarray(ink).view(np.uint8)
        across = np.ones((width, 1), np.uint8)
        is_thin = ink > cv2.morphologyEx(ink, cv2.MORPH_OPEN, across)
        # A rule may slant or wobble by its own width, and the figure may hide some of it.
        is_rule_row = cv2.dilate(ink, across).mean(axis=1) > MIN_RULE_LENGTH
        is_rule_row &= cv2.dilate(is_thin.view(np.uint8), across).mean(axis=1) > MIN_RULE_LENGTH / 2
        found |= is_thin & ndimage.binary_dilation(is_rule_row, iterations=width)[:, None]
    return rules


def _enclosed(is_ink: np.ndarray) -> np.ndarray:
    """The large shapes that ink [H, W] covers or surrounds. Lone specks, as a JPEG has around lines, are not ink."""
    gap = 2 * round(GAP * max(is_ink.shape) / 2) + 1
    brush = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (gap, gap))
    is_lone = cv2.boxFilter(is_ink.view(np.uint8), -1, (3, 3), normalize=False) < 3
    closed = cv2.morphologyEx((is_ink & ~is_lone).view(np.uint8), cv2.MORPH_CLOSE, brush)
    _, shapes, statistics, _ = cv2.connectedComponentsWithStats(ndimage.binary_fill_holes(closed).view(np.uint8))
    areas = statistics[1:, cv2.CC_STAT_AREA]
    return np.append(False, areas > SPECK * areas.max(initial=0))[shapes]
