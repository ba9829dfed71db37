"""Finding and segmenting subjects. This module does not import torch, which work with a given mask never needs."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from codance.core.errors import CodanceError
from codance.core.hub_names import SAM
from codance.media.canvas import Size
from codance.media.palette import MAX_LABEL
from codance.subjects.places import Box, Point

if TYPE_CHECKING:
    import torch

    from codance.subjects.sam import Sam


class Segmenter:
    """DETR and SAM 2.1, on `device` or else on this rank's. Each loads on its first use."""

    def __init__(self, device: "torch.device | None" = None, name: str = SAM) -> None:
        self.device, self.name = device, name

    def __call__(self, picture: np.ndarray, boxes: Sequence[Box], points: Sequence[Point] = ()) -> np.ndarray:
        """From a picture, uint8 [H, W, 3], to labels, uint8 [H, W]: one for each box and then each point, from 1."""
        check_places(boxes, points, Size.of(picture))
        return self._sam(picture, boxes, points)

    def find_people(self, picture: np.ndarray) -> list[Box]:
        """The boxes of the people in a picture, uint8 [H, W, 3], from left to right."""
        from codance.distributed.devices import local_device
        from codance.subjects.detector import find_people

        return find_people(picture, self.device or local_device())

    @cached_property
    def _sam(self) -> "Sam":
        from codance.distributed.devices import local_device
        from codance.subjects.sam import Sam

        return Sam(self.name, self.device or local_device())


def check_places(boxes: Sequence[Box], points: Sequence[Point], size: Size) -> None:
    """Refuse too many boxes and points, or any that lies outside a picture of `size`."""
    if len(boxes) + len(points) > MAX_LABEL:
        raise CodanceError(f"{len(boxes) + len(points)} subjects is over the limit of {MAX_LABEL}")
    for x, y in points:
        if not (0 <= x <= size.width and 0 <= y <= size.height):
            raise CodanceError(f"the point {x:g},{y:g} is outside the {size} picture")
    for left, top, right, bottom in boxes:
        if not (min(right, size.width) - max(left, 0) > 1 and min(bottom, size.height) - max(top, 0) > 1):
            raise CodanceError(
                f"the box {left:g},{top:g},{right:g},{bottom:g} holds nothing of the {size} picture; "
                "give left,top,right,bottom in pixels"
            )
