"""Finding the people in a picture, with DETR."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torchvision.ops import nms
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from codance.core.hub import loading
from codance.core.hub_names import DETR
from codance.core.progress import check_in
from codance.subjects.places import Box

MIN_SCORE = 0.9  # the detector's confidence in a person
MAX_OVERLAP = 0.7  # the IoU beyond which two boxes are of one person


@torch.no_grad()
def find_people(picture: np.ndarray, device: torch.device) -> list[Box]:
    """Detect the people in a picture, uint8 [H, W, 3], with DETR. Returns their boxes from left to right."""
    processor, model = _detector(device)
    outputs = model(**processor(picture, input_data_format="channels_last", return_tensors="pt").to(device))
    (found,) = processor.post_process_object_detection(outputs, MIN_SCORE, [picture.shape[:2]])
    is_person = found["labels"] == model.config.label2id["person"]
    boxes, scores = found["boxes"][is_person], found["scores"][is_person]
    distinct = boxes[nms(boxes, scores, MAX_OVERLAP)]
    return sorted(map(tuple, distinct.tolist()), key=lambda box: box[0] + box[2])


@cache
def _detector(device: torch.device) -> tuple[Any, Any]:
    with loading(DETR):
        model = AutoModelForObjectDetection.from_pretrained(DETR, use_safetensors=True)
        for layer in model.modules():
            layer.register_forward_pre_hook(check_in)  # a picture takes seconds on a CPU
        return AutoImageProcessor.from_pretrained(DETR), model.to(device)
