"""Who dances in a picture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from codance.core.errors import CodanceError
from codance.media.canvas import Size
from codance.media.pictures import Picture, read_mask
from codance.subjects.boxes import Box, find_people
from codance.subjects.masks import Segmenter, count_subjects
from codance.subjects.prompt import counting_prompt


class Subjects(NamedTuple):
    mask: np.ndarray
    prompt: str


def choose_subjects(picture: np.ndarray, mask: Picture | None, boxes: Sequence[Box], device: torch.device) -> Subjects:
    """Those in the mask, or in the boxes, or else every person; with a prompt that counts them."""
    if mask is not None and boxes:
        raise CodanceError("give a mask or boxes, not both")
    if mask is not None:
        labels = read_mask(mask)
        if not Size.of(labels).has_shape_of(Size.of(picture)):
            raise CodanceError(
                f"the mask is {Size.of(labels)}, which is not the shape of the {Size.of(picture)} picture"
            )
    elif found := boxes or find_people(picture, device):
        labels = Segmenter(device)(picture, found)
    else:
        raise CodanceError("found nobody in the picture; say who dances with --box X0,Y0,X1,Y1 or --mask FILE")
    if not labels.any():
        raise CodanceError("the mask is empty, so nothing would move; subjects are white or coloured on black")
    nouns = ("person", "people") if mask is None and not boxes else ("character", "characters")
    return Subjects(labels, counting_prompt(count_subjects(labels), *nouns))
