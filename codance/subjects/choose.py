"""Choosing who dances in a picture: by a mask, by boxes and points, by the prompt, or by looking for them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from codance.core.errors import CodanceError, ModelUnavailable
from codance.media.canvas import Size
from codance.media.masks import Mask, parse_mask
from codance.media.pictures import Picture, read_picture
from codance.pose.motion import Motion
from codance.subjects.figures import find_figures
from codance.subjects.labels import label_numbers, separated, without_strays
from codance.subjects.masks import Segmenter, check_places
from codance.subjects.places import Box, Point
from codance.subjects.prompt import counting_prompt

logger = logging.getLogger(__name__)

# Subjects are told apart at no less than this many pixels, so that their numbers do not depend on the output's size.
WORKING_AREA = 1920 * 1080


@dataclass(frozen=True)
class Subjects:
    """What a user says of who dances: those in the mask, at the boxes and points, or named by the prompt.

    With none of those, they are every person, or else the figures in a cut-out or on plain paper.
    """

    mask: Picture | None = None
    boxes: Sequence[Box] = ()  # in the picture's pixels, as the points are
    points: Sequence[Point] = ()
    prompt: str | None = None
    by_prompt: bool = False
    pose: Motion | None = None  # the picture's keypoints
    drawings_first: bool = False  # look for people only if the picture is not a cut-out or a drawing

    def __post_init__(self) -> None:
        if [self.mask is not None, bool(self.boxes or self.points), self.by_prompt].count(True) > 1:
            raise CodanceError("choose the subjects in one way: by a mask, by boxes and points, or by the prompt")
        if self.by_prompt and not (self.prompt and self.prompt.strip()):
            example = "The red robot is dancing"
            raise CodanceError(f'to choose by the prompt, give one that says who dances, as in "{example}"')


def label_subjects(
    image: Picture, picture: np.ndarray, subjects: Subjects, segment: Segmenter, max_area: int | None = None
) -> Mask:
    """Number the subjects of `image`, which `picture` [H, W, 3] was read from.

    With `max_area`, the labels of a larger picture may be scaled down, to no fewer than that many pixels.
    """
    area = None if max_area is None else max(max_area, WORKING_AREA)
    if subjects.mask is not None:
        found = _from_mask(subjects.mask, Size.of(picture), area)
    elif subjects.boxes or subjects.points:
        found = _segment(picture, segment, subjects.boxes, subjects.points, area)
    else:
        found = _find_unasked(image, read_picture(picture, area), segment, subjects.drawings_first)
    if not found.labels.any():
        raise CodanceError("the mask is empty, so nothing would move; subjects are white or coloured on black")
    return found if found.is_numeric else found._replace(labels=without_strays(found.labels))


def default_prompt(mask: Mask) -> str:
    """Write the prompt that counts a mask's subjects, such as "Two people are dancing"."""
    count = len(label_numbers(mask.labels))
    if mask.are_people:
        return counting_prompt(count, "person", "people")
    return counting_prompt(count, "character", "characters")


def _from_mask(mask: Picture, picture_size: Size, max_area: int | None) -> Mask:
    found = parse_mask(mask, max_area)
    size = Size.of(found.labels)
    if not size.has_shape_of(picture_size):
        is_scaled = max_area is not None and size.area >= max_area
        shape = f"{size.width / size.height:.2f} times as wide as it is high" if is_scaled else size
        raise CodanceError(f"the mask is {shape}, which is not the shape of the {picture_size} picture")
    if found.is_ours:
        return found
    name = str(mask) if isinstance(mask, str | Path) else "the mask"
    return found._replace(labels=separated(found.labels, name))


def _segment(
    picture: np.ndarray, segment: Segmenter, boxes: Sequence[Box], points: Sequence[Point], max_area: int | None
) -> Mask:
    size = Size.of(picture)
    check_places(boxes, points, size)
    scaled = read_picture(picture, max_area)
    scale_x, scale_y = scaled.shape[1] / size.width, scaled.shape[0] / size.height
    boxes = [(x0 * scale_x, y0 * scale_y, x1 * scale_x, y1 * scale_y) for x0, y0, x1, y1 in boxes]
    points = [(min(x * scale_x, scaled.shape[1]), min(y * scale_y, scaled.shape[0])) for x, y in points]
    return Mask(segment(scaled, boxes, points))


def _find_unasked(image: Picture, picture: np.ndarray, segment: Segmenter, drawings_first: bool) -> Mask:
    """Every person, or the figures of a cut-out or a drawing. Each is the answer when the other is not there."""
    figures = find_figures(image, picture)
    if not (figures and figures.is_crisp and drawings_first):
        try:
            if people := segment.find_people(picture):
                return Mask(segment(picture, people), are_people=True)
        except ModelUnavailable as error:
            if not (figures and drawings_first):
                raise
            logger.warning("The subjects are whatever differs from the backdrop, as %s", error)
    if figures is None:
        raise CodanceError(
            "found nobody in the picture; say who dances with --box X0,Y0,X1,Y1, --point X,Y or --mask FILE"
        )
    return Mask(separated(figures.mask.astype(np.uint8), "the picture"))
