"""Where the output's frame lies on the user's picture, so that no subject is cropped away."""

import math

import cv2
import numpy as np

from codance.media.canvas import Fit, Size, choose_canvas

MAX_AREA_RATIO = 2.5  # to a model's own area, up to which it generates a result at the size that is asked for
SUBJECT_MARGIN = 0.15  # of their height: the room that a crop leaves beside the subjects, where the picture has it
UNKNOWN_SUBJECTS_MARGIN = 0.05  # of the picture: what a crop may take from each side when there is no mask


def working_canvas(result: Size, native_area: int, multiple: int) -> Size:
    """The canvas on which a model makes a result of this size: the smallest that holds it, or else one of its own area.

    A model draws nonsense far above the area that it was trained at, so such a result is enlarged from that.
    """
    if result.area > MAX_AREA_RATIO * native_area:
        return choose_canvas(result, native_area, multiple)
    return Size(*(math.ceil(side / multiple) * multiple for side in result))


def frame_subjects(picture: Size, canvas: Size, labels: np.ndarray | None) -> Fit:
    """The central crop if that holds every subject, and else one that does. `labels` has the picture's shape."""
    whole = np.array([picture.width, picture.height] * 2)

    def holding(box: np.ndarray) -> Fit:
        return Fit(picture, canvas, keep=tuple(box.tolist()))

    if labels is None:
        return holding(whole * np.repeat([UNKNOWN_SUBJECTS_MARGIN, 1 - UNKNOWN_SUBJECTS_MARGIN], 2))
    left, top, width, height = cv2.boundingRect(labels)
    box = np.array([left, top, left + width, top + height]) * picture.width / labels.shape[1]
    margin = SUBJECT_MARGIN * (box[3] - box[1]) * np.array([-1, -0.5, 1, 0.5])
    centred, tight, roomy = Fit(picture, canvas), holding(box), holding((box + margin).clip(0, whole))
    # A margin is not worth moving the crop for, or repeating the picture's edges, unless the subjects alone need that.
    if tight.scale < centred.scale:
        return roomy
    return roomy if tight.offset != centred.offset and roomy.scale == centred.scale else tight


def frame_picture(picture: Size, canvas: Size) -> Fit:
    """All of the picture, with its edges repeated where the canvas has another shape."""
    return Fit(picture, canvas, keep=(0, 0, picture.width, picture.height))


def on_canvas_instead(fit: Fit, canvas: Size) -> Fit:
    """All that `fit` shows, centred on another canvas."""
    return fit if canvas == fit.canvas else fit.then(Fit(fit.canvas, canvas, (0, 0, *fit.canvas[::-1]), zoom=True))


def frame_region(region: np.ndarray, fit: Fit, multiple: int, max_enlargement: float = math.inf) -> Fit:
    """The box around a `region` [T, h, w] of `fit`'s canvas, as a picture of its own with that canvas's area.

    The box is widened, within the picture, if that is needed to enlarge it by no more than `max_enlargement`.
    """
    left, top, width, height = cv2.boundingRect(region.any(axis=0).astype(np.uint8))
    corners = np.array([(left, top), (left + width, top + height)]) * fit.canvas.width / region.shape[2]
    whole = np.array(fit.source[::-1])
    corners = ((corners - fit.offset) / fit.scale).clip(0, whole)
    sides = corners[1] - corners[0]
    least_area = fit.canvas.area / (fit.scale * max_enlargement) ** 2
    if sides.prod() < least_area:
        sides = np.minimum(sides * math.sqrt(least_area / sides.prod()), whole)
        sides = np.minimum(np.maximum(sides, least_area / sides[::-1]), whole)  # one side may have met the edges
        corners = (corners.mean(axis=0) - sides / 2).clip(0, whole - sides) + np.stack([(0, 0), sides])
    box_width, box_height = np.ceil(sides).astype(int).tolist()
    canvas = choose_canvas(Size(box_height, box_width), fit.canvas.area, multiple)
    return Fit(fit.source, canvas, keep=tuple(corners.ravel().tolist()), zoom=True)
