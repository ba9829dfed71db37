"""Who dances in a picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from codance.core.errors import CodanceError
from codance.media.canvas import Size
from codance.media.masks import read_mask
from codance.media.pictures import Picture, read_rgba
from codance.subjects.boxes import Box, Point, find_people
from codance.subjects.labels import coloured, label_numbers, separated
from codance.subjects.masks import Segmenter
from codance.subjects.prompt import counting_prompt


class Subjects(NamedTuple):
    labels: np.ndarray | None  # one for each subject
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
    """Those in the mask, at the boxes and points or in the prompt, or else every person. The prompt counts them."""
    if (mask is not None) + bool(boxes or points) + by_prompt > 1:
        raise CodanceError("choose the subjects in one way: by a mask, by boxes and points, or by the prompt")
    if by_prompt:
        if not (prompt and prompt.strip()):
            example = "The red robot is dancing"
            raise CodanceError(f'to choose by the prompt, give one that says who dances, as in "{example}"')
        return Subjects(None, prompt)
    if mask is not None:
        labels = read_mask(mask)
        # In our own colours, a lone subject that something cuts in two is still one.
        if not (isinstance(mask, str | Path) and (read_rgba(mask)[..., :3] == coloured(labels))[labels > 0].all()):
            labels = separated(labels)
        if not (size := Size.of(labels)).has_shape_of(Size.of(picture)):
            raise CodanceError(f"the mask is {size}, which is not the shape of the {Size.of(picture)} picture")
    elif boxes or points:
        labels = segment(picture, boxes, points)
    elif found := find_people(picture, segment.device):
        labels = segment(picture, found)
    else:
        ways = "--box X0,Y0,X1,Y1, --point X,Y, --mask FILE or --by-prompt"
        raise CodanceError(f"found nobody in the picture; say who dances with {ways}")
    if not labels.any():
        raise CodanceError("the mask is empty, so nothing would move; subjects are white or coloured on black")
    nouns = ("character", "characters") if mask is not None or boxes or points else ("person", "people")
    return Subjects(labels, counting_prompt(len(label_numbers(labels)), *nouns) if prompt is None else prompt)
