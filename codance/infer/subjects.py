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
    mask: np.ndarray | None
    prompt: str


def choose_subjects(
    picture: np.ndarray,
    mask: Picture | None,
    boxes: Sequence[Box],
    prompt: str | None,
    by_prompt: bool,
    device: torch.device,
) -> Subjects:
    """Those in the mask, in the boxes or in the prompt, or else every person. The default prompt counts them."""
    if (mask is not None) + bool(boxes) + by_prompt > 1:
        raise CodanceError("choose the subjects in one way: by a mask, by boxes or by the prompt")
    if by_prompt:
        if not (prompt and prompt.strip()):
            raise CodanceError(
                'to choose by the prompt, give one that says who dances, as in "The red robot is dancing"'
            )
        return Subjects(None, prompt)
    if mask is not None:
        labels = read_mask(mask)
        if not Size.of(labels).has_shape_of(Size.of(picture)):
            raise CodanceError(
                f"the mask is {Size.of(labels)}, which is not the shape of the {Size.of(picture)} picture"
            )
    elif found := boxes or find_people(picture, device):
        labels = Segmenter(device)(picture, found)
    else:
        raise CodanceError(
            "found nobody in the picture; say who dances with --box X0,Y0,X1,Y1, --mask FILE or --by-prompt"
        )
    if not labels.any():
        raise CodanceError("the mask is empty, so nothing would move; subjects are white or coloured on black")
    nouns = ("person", "people") if mask is None and not boxes else ("character", "characters")
    return Subjects(labels, counting_prompt(count_subjects(labels), *nouns) if prompt is None else prompt)
