"""Labels, uint8 [H, W], in which each subject has a number: telling subjects apart, and showing them."""

import cv2
import numpy as np
from scipy import ndimage

from codance.media.masks import check_subject_count
from codance.media.palette import CHARACTER_COLOURS, PEOPLE_COLOURS
from codance.media.pictures import with_numbers

SPECK = 0.1  # a region with less than this share of the largest region's area is not a subject of its own
STRAY_AREA = 0.02  # a stray piece has less than this share of the area of its subject's largest piece,
STRAY_GAP = 0.2  # and is further from the rest than this share of the subject's longer side


def label_numbers(labels: np.ndarray) -> list[int]:
    """List the subjects' numbers in ascending order. There may be gaps."""
    return (np.flatnonzero(np.bincount(labels.ravel())[1:]) + 1).tolist()


def separated(labels: np.ndarray, name: str = "the mask") -> np.ndarray:
    """Give each large region of a one-label mask its own number, from left to right. Specks join the nearest."""
    if len(label_numbers(labels)) != 1:
        return labels
    _, regions, statistics, centres = cv2.connectedComponentsWithStats(labels)
    areas, centres = statistics[1:, cv2.CC_STAT_AREA], centres[1:]
    subjects = centres[areas > SPECK * areas.max()]
    check_subject_count(len(subjects), name)
    if len(subjects) == 1:
        return labels
    subjects = _left_to_right(subjects, tolerance=max(1, labels.shape[1] / 500))
    nearest = np.linalg.norm(centres[:, None] - subjects, axis=-1).argmin(1)
    return np.array([0, *nearest + 1], np.uint8)[regions]


def without_strays(labels: np.ndarray) -> np.ndarray:
    """Erase tiny pieces that lie far from the rest of their subject, and would make it seem larger than it is."""
    labels = labels.copy()
    for number, window in _windows(labels).items():
        is_subject = labels[window] == number
        _, regions, statistics, _ = cv2.connectedComponentsWithStats(is_subject.astype(np.uint8))
        areas = statistics[1:, cv2.CC_STAT_AREA]
        starts = statistics[1:, [cv2.CC_STAT_LEFT, cv2.CC_STAT_TOP]]
        ends = starts + statistics[1:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]]
        is_large = areas >= STRAY_AREA * areas.max()
        low, high = starts[is_large].min(0), ends[is_large].max(0)
        gaps = np.maximum(low - ends, starts - high).max(1)
        is_stray = gaps > STRAY_GAP * (high - low).max()
        labels[window][np.append(False, is_stray)[regions]] = 0
    return labels


def coloured(labels: np.ndarray, are_people: bool = False) -> np.ndarray:
    """Paint each subject in its number's colour on black, [H, W, 3], to be edited in any paint program.

    With `are_people`, the colours also say that the default prompt should call the subjects people.
    """
    palette = PEOPLE_COLOURS if are_people else CHARACTER_COLOURS
    return np.vstack([np.zeros(3, np.uint8), palette])[labels]


def preview_labels(picture: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Tint and number each subject in a picture, [H, W, 3], of the labels' size, and dim the rest."""
    tinted = cv2.addWeighted(picture, 0.55, coloured(labels), 0.45, 0)
    dimmed = cv2.convertScaleAbs(picture, alpha=0.4)
    return with_numbers(np.where(labels[..., None] > 0, tinted, dimmed), label_centres(labels))


def label_centres(labels: np.ndarray) -> dict[int, tuple[float, float]]:
    """The middle of each subject in `labels` [H, W], as (x, y), by its number."""
    centres = {}
    for number, (rows, columns) in _windows(labels).items():
        y, x = np.median(np.nonzero(labels[rows, columns] == number), axis=1)
        centres[number] = (columns.start + x, rows.start + y)
    return centres


def _windows(labels: np.ndarray) -> dict[int, tuple[slice, slice]]:
    """Find the rows and columns that bound each subject, in one pass over the labels."""
    return {number: window for number, window in enumerate(ndimage.find_objects(labels), 1) if window is not None}


def _left_to_right(centres: np.ndarray, tolerance: float) -> np.ndarray:
    """Sort (x, y) centres, [N, 2], by x. Those in one column, to within `tolerance` pixels, go from the top down."""
    centres = centres[centres[:, 0].argsort()]
    columns = np.append(0, np.cumsum(np.diff(centres[:, 0]) > tolerance))
    return centres[np.lexsort((centres[:, 1], columns))]
