"""Choosing who dances in a picture: by a mask, by boxes and points, by the prompt, or by finding every person."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from codance.core.errors import CodanceError
from codance.media.canvas import Size
from codance.media.masks import Mask, parse_mask
from codance.media.pictures import Picture, read_picture
from codance.subjects.labels import label_numbers, separated, without_strays
from codance.subjects.masks import Segmenter, check_places
from codance.subjects.places import Box, Point
from codance.subjects.prompt import counting_prompt

# Subjects are told apart at no less than this many pixels, so that their numbers do not depend on the output's size.
WORKING_AREA = 1920 * 1080


class Subjects(NamedTuple):
    """Who dances, and the prompt that goes with them."""

    labels: np.ndarray | None  # uint8, [H, W], in the picture's shape at any size; None if the prompt alone says who
    prompt: str


def choose_subjects(
    picture: np.ndarray,
    segment: Segmenter,
    mask: Picture | None = None,
    boxes: Sequence[Box] = (),
    points: Sequence[Point] = (),
    prompt: str | None = None,
    by_prompt: bool = False,
    max_area: int | None = None,
) -> Subjects:
    """Choose the subjects of a picture, [H, W, 3], and unless a prompt is given, write one that counts them.

    They are those in the mask, at the boxes and points (in the picture's pixels), or named by the prompt; or else every
    person. With `max_area`, the labels of a larger picture may be scaled down, to no fewer than that many pixels.
    """
    ways_given = [mask is not None, bool(boxes or points), by_prompt]
    if ways_given.count(True) > 1:
        raise CodanceError("choose the subjects in one way: by a mask, by boxes and points, or by the prompt")
    if by_prompt:
        if not (prompt and prompt.strip()):
            example = "The red robot is dancing"
            raise CodanceError(f'to choose by the prompt, give one that says who dances, as in "{example}"')
        return Subjects(None, prompt)
    found = label_subjects(picture, segment, mask, boxes, points, max_area)
    return Subjects(found.labels, default_prompt(found) if prompt is None else prompt)


def label_subjects(
    picture: np.ndarray,
    segment: Segmenter,
    mask: Picture | None = None,
    boxes: Sequence[Box] = (),
    points: Sequence[Point] = (),
    max_area: int | None = None,
) -> Mask:
    """Number the subjects in the mask, or at the boxes and points, or else every person. See `choose_subjects`."""
    if mask is not None and (boxes or points):
        raise CodanceError("choose the subjects in one way: by a mask, or by boxes and points")
    area = None if max_area is None else max(max_area, WORKING_AREA)
    if mask is not None:
        found = _from_mask(mask, Size.of(picture), area)
    else:
        found = _segment(picture, segment, boxes, points, area)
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
    if boxes or points:
        scale_x, scale_y = scaled.shape[1] / size.width, scaled.shape[0] / size.height
        boxes = [(x0 * scale_x, y0 * scale_y, x1 * scale_x, y1 * scale_y) for x0, y0, x1, y1 in boxes]
        points = [(min(x * scale_x, scaled.shape[1]), min(y * scale_y, scaled.shape[0])) for x, y in points]
        return Mask(segment(scaled, boxes, points))
    people = segment.find_people(scaled)
    if not people:
        ways = "--box X0,Y0,X1,Y1, --point X,Y, --mask FILE or --by-prompt"
        raise CodanceError(f"found nobody in the picture; say who dances with {ways}")
    return Mask(segment(scaled, people), are_people=True)
