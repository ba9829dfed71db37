"""Segmenting subjects from boxes and points, with SAM 2.1."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
import torch
from PIL import Image
from transformers import Sam2Model, Sam2Processor

from codance.core.errors import CodanceError
from codance.core.fingerprint import checksum
from codance.core.hub import downloading, is_hub_name, loading, locate
from codance.core.hub_names import SAM
from codance.core.progress import check_in
from codance.media.canvas import Size
from codance.media.palette import MAX_LABEL
from codance.subjects.labels import SPECK
from codance.subjects.places import Box, Point


class Segmenter:
    """SAM 2.1. The model loads on first use, so that work which needs no new mask never fetches it."""

    def __init__(self, device: torch.device, name: str = SAM) -> None:
        self.device = device
        self.name = name
        # The last picture's embeddings are kept, since a user clicks on one picture many times.
        self._embedded_picture = ""
        self._embeddings: list[torch.Tensor] = []

    @cached_property
    def _sam(self) -> tuple[Sam2Processor, Sam2Model]:
        is_remote = is_hub_name(self.name)
        source = self.name if is_remote else locate(self.name, [])
        with downloading(self.name) if is_remote else loading(self.name):
            model = Sam2Model.from_pretrained(source, use_safetensors=True)
            for layer in model.vision_encoder.modules():
                layer.register_forward_pre_hook(check_in)  # a picture takes seconds on a CPU
            return Sam2Processor.from_pretrained(source), model.to(self.device)

    @torch.no_grad()
    def __call__(self, picture: np.ndarray, boxes: Sequence[Box], points: Sequence[Point] = ()) -> np.ndarray:
        """Segment a picture, uint8 [H, W, 3], into labels, uint8 [H, W]: one for each box and then each point, from 1.

        A pixel that two subjects claim goes to the one with the higher logit.
        """
        size = Size.of(picture)
        check_places(boxes, points, size)
        processor, _ = self._sam
        embeddings = self._embed(picture)
        if points:
            clicked = self._predict(embeddings, size, input_points=[[[list(point)] for point in points]])
            boxes = [*boxes, *(_box_of_largest(candidates, size) for candidates in clicked)]
        labels = torch.zeros(size, dtype=torch.uint8)
        if not boxes:
            return labels.numpy()

        highest = torch.zeros(size)
        boxed = self._predict(embeddings, size, input_boxes=[[list(box) for box in boxes]])
        for label, candidates in enumerate(boxed, 1):
            coarse = _whole_subject(candidates)[None, None]
            logits = processor.post_process_masks([coarse], [labels.shape], binarize=False)[0][0, 0].cpu()
            labels[logits > highest] = label
            highest = highest.maximum(logits)
        return labels.numpy()

    def _embed(self, picture: np.ndarray) -> list[torch.Tensor]:
        processor, model = self._sam
        identity = f"{picture.shape} {checksum(picture.tobytes())}"
        if identity != self._embedded_picture:
            pixels = processor(Image.fromarray(picture), return_tensors="pt").pixel_values
            self._embeddings = model.get_image_embeddings(pixels.to(self.device))
            self._embedded_picture = identity
        return self._embeddings

    def _predict(self, embeddings: list[torch.Tensor], size: Size, **places: list) -> torch.Tensor:
        """Predict logits, [subjects, 4, h, w] at SAM's resolution: its single mask, and then its three alternatives."""
        processor, model = self._sam
        inputs = processor(original_sizes=[list(size)], **places, return_tensors="pt").to(self.device)
        prompt = {"image_embeddings": embeddings} | {name: inputs[name] for name in places}
        single = model(**prompt, multimask_output=False).pred_masks[0]
        alternatives = model(**prompt, multimask_output=True).pred_masks[0]
        return torch.cat([single, alternatives], dim=1)


def _box_of_largest(candidates: torch.Tensor, size: Size) -> Box:
    """Box the largest of a click's candidate masks, logits [4, h, w], in a picture of `size`, leaving out specks.

    SAM's best-scored mask for a click is often only a hand, and its largest has holes that a box mends.
    """
    largest = candidates[(candidates > 0).sum((1, 2)).argmax()]
    threshold = min(0, largest.max().item())  # so that the mask is never empty
    _, regions = cv2.connectedComponents((largest >= threshold).byte().cpu().numpy())
    areas = np.bincount(regions.ravel())[1:]
    is_large = np.append(False, areas > SPECK * areas.max())
    cells = np.argwhere(is_large[regions])[:, ::-1]  # (x, y)
    scale = np.divide(size, largest.shape)[::-1]
    return tuple(np.concatenate([cells.min(0) * scale, (cells.max(0) + 1) * scale]).tolist())


def _whole_subject(candidates: torch.Tensor) -> torch.Tensor:
    """Choose among a box's candidate masks, logits [4, h, w].

    The first is taken, unless it is only part of another: a person's skin, say, without their clothes.
    """
    masks = candidates > 0
    areas = masks.sum((1, 2))
    shared = (masks & masks[0]).sum((1, 2))
    holds_first = (shared > 0.7 * areas[0]) & (areas > 1.5 * areas[0])
    return candidates[torch.where(holds_first, areas, 0).argmax()]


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
