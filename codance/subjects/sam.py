"""Segmenting subjects from boxes and points, with SAM 2.1."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from PIL import Image
from transformers import Sam2Model, Sam2Processor

from codance.core.fingerprint import checksum
from codance.core.hub import downloading, is_hub_name, loading, locate
from codance.core.progress import check_in
from codance.media.canvas import Size
from codance.subjects.labels import SPECK
from codance.subjects.places import Box, Point


class Sam:
    """SAM 2.1, by hub name or folder, loaded on `device`."""

    def __init__(self, name: str, device: torch.device) -> None:
        is_remote = is_hub_name(name)
        source = name if is_remote else locate(name, [])
        with downloading(name) if is_remote else loading(name):
            self.model = Sam2Model.from_pretrained(source, use_safetensors=True).to(device)
            self.processor = Sam2Processor.from_pretrained(source)
        for layer in self.model.vision_encoder.modules():
            layer.register_forward_pre_hook(check_in)  # a picture takes seconds on a CPU
        self.device = device
        # The last picture's embeddings are kept, since a user clicks on one picture many times.
        self._embedded_picture = ""
        self._embeddings: list[torch.Tensor] = []

    @torch.no_grad()
    def __call__(self, picture: np.ndarray, boxes: Sequence[Box], points: Sequence[Point] = ()) -> np.ndarray:
        """As `Segmenter.__call__`. A pixel that two subjects claim goes to the one with the higher logit."""
        size = Size.of(picture)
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
            logits = self.processor.post_process_masks([coarse], [labels.shape], binarize=False)[0][0, 0].cpu()
            labels[logits > highest] = label
            highest = highest.maximum(logits)
        return labels.numpy()

    def _embed(self, picture: np.ndarray) -> list[torch.Tensor]:
        identity = f"{picture.shape} {checksum(picture.tobytes())}"
        if identity != self._embedded_picture:
            pixels = self.processor(Image.fromarray(picture), return_tensors="pt").pixel_values
            self._embeddings = self.model.get_image_embeddings(pixels.to(self.device))
            self._embedded_picture = identity
        return self._embeddings

    def _predict(self, embeddings: list[torch.Tensor], size: Size, **places: list) -> torch.Tensor:
        """Predict logits, [subjects, 4, h, w] at SAM's resolution: its single mask, and then its three alternatives."""
        inputs = self.processor(original_sizes=[list(size)], **places, return_tensors="pt").to(self.device)
        prompt = {"image_embeddings": embeddings} | {name: inputs[name] for name in places}
        single = self.model(**prompt, multimask_output=False).pred_masks[0]
        alternatives = self.model(**prompt, multimask_output=True).pred_masks[0]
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
