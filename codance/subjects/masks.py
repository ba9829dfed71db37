"""From boxes to masks, with SAM 2.1."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
import torch
from PIL import Image
from transformers import Sam2Model, Sam2Processor

from codance.core.errors import CodanceError
from codance.core.hub import loading
from codance.media.canvas import Size
from codance.media.pictures import MAX_LABEL
from codance.subjects.boxes import Box

SAM = "facebook/sam2.1-hiera-tiny"


class Segmenter:
    """Loads its model on first use, so that work which needs no new mask never fetches one."""

    def __init__(self, device: torch.device, name: str = SAM) -> None:
        self.device, self.name = device, name

    @cached_property
    def _sam(self) -> tuple[Sam2Processor, Sam2Model]:
        with loading(self.name):
            model = Sam2Model.from_pretrained(self.name, use_safetensors=True)
            return Sam2Processor.from_pretrained(self.name), model.to(self.device)

    @torch.no_grad()
    def __call__(self, picture: np.ndarray, boxes: Sequence[Box]) -> np.ndarray:
        """Label k is the subject of box k - 1. A pixel that two claim goes to the surer."""
        check_boxes(boxes, Size.of(picture))
        processor, model = self._sam
        inputs = processor(Image.fromarray(picture), input_boxes=[[list(box) for box in boxes]], return_tensors="pt")
        inputs = inputs.to(self.device)
        prompt = {
            "image_embeddings": model.get_image_embeddings(inputs.pixel_values),
            "input_boxes": inputs.input_boxes,
        }
        guesses = torch.cat([model(**prompt, multimask_output=many).pred_masks[0] for many in (False, True)], dim=1)
        coarse = torch.stack([_whole_subject(each) for each in guesses])
        (logits,) = processor.post_process_masks([coarse[:, None]], inputs["original_sizes"], binarize=False)
        surest, subject = logits[:, 0].max(0)
        return torch.where(surest > 0, subject + 1, 0).byte().cpu().numpy()


def _whole_subject(guesses: torch.Tensor) -> torch.Tensor:
    """SAM's first guess, unless that is only part of another: a person's skin, say, without their clothes."""
    masks = guesses > 0
    areas, shared = masks.sum((1, 2)), (masks & masks[0]).sum((1, 2))
    holds_first = (shared > 0.7 * areas[0]) & (areas > 1.5 * areas[0])
    return guesses[(areas * holds_first).argmax()]


def check_boxes(boxes: Sequence[Box], size: Size) -> None:
    if len(boxes) > MAX_LABEL:
        raise CodanceError(f"{len(boxes)} subjects is over the limit of {MAX_LABEL}")
    for left, top, right, bottom in boxes:
        if not (min(right, size.width) - max(left, 0) > 1 and min(bottom, size.height) - max(top, 0) > 1):
            raise CodanceError(
                f"the box {left:g},{top:g},{right:g},{bottom:g} holds nothing of the {size} picture; "
                "give left,top,right,bottom in pixels"
            )


def count_subjects(labels: np.ndarray) -> int:
    """Its labels; or in a mask of one label, its separate regions, less specks."""
    if (count := np.count_nonzero(np.unique(labels))) != 1:
        return int(count)
    areas = cv2.connectedComponentsWithStats(labels)[2][1:, cv2.CC_STAT_AREA]
    return int((areas > 0.1 * areas.max()).sum())
