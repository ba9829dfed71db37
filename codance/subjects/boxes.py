"""Boxes around subjects, as (left, top, right, bottom) in pixels."""

import math
import re
from collections.abc import Sequence
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import torch
from torchvision.ops import nms
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from codance.core.errors import CodanceError
from codance.core.hub import loading
from codance.core.models import DETR
from codance.pose.keypoints import BODY, Poses

MIN_SCORE = 0.9
MAX_OVERLAP = 0.7  # beyond which two boxes are of one person

Box = tuple[float, float, float, float]
Point = tuple[float, float]


class PlaceError(CodanceError, ValueError):
    """As a `ValueError`, it gains its row and column when a manifest is parsed."""


def parse_places(given: Sequence[Any], count: int) -> list[Any]:
    """Boxes of four numbers or points of two, each as text or a list."""
    places = []
    for each in [given] if len(given) and isinstance(given[0], Real) else given:
        try:
            numbers = tuple(map(float, re.findall(r"[^\s,;()[\]]+", each) if isinstance(each, str) else each))
        except (ValueError, TypeError):
            numbers = ()
        if len(numbers) != count or not all(map(math.isfinite, numbers)):
            wanted = "four numbers, X0,Y0,X1,Y1" if count == 4 else "two numbers, X,Y"
            raise PlaceError(f"{each}: expected {wanted}")
        places.append(numbers)
    return places


def skeleton_boxes(poses: Poses, frame: int) -> list[Box]:
    """One for each track in the frame, widened to take in the hair, hands and feet that lie past the joints."""
    boxes = []
    one = poses[[frame]]
    for track in np.flatnonzero(one.present[0]):
        points = one.joints[0, track, :BODY][one.visible[0, track, :BODY], :2]
        margin = np.ptp(points, axis=0).max() * np.array([-0.08, -0.14, 0.08, 0.08])
        corners = np.concatenate([points.min(0), points.max(0)]) + margin
        boxes.append(tuple(corners.clip(0, poses.size[::-1] * 2).tolist()))
    return boxes


@torch.no_grad()
def find_people(picture: np.ndarray, device: torch.device) -> list[Box]:
    """From left to right."""
    processor, model = _detector(device)
    outputs = model(**processor(picture, input_data_format="channels_last", return_tensors="pt").to(device))
    (found,) = processor.post_process_object_detection(outputs, MIN_SCORE, [picture.shape[:2]])
    boxes, scores = (found[key][found["labels"] == model.config.label2id["person"]] for key in ("boxes", "scores"))
    return sorted(map(tuple, boxes[nms(boxes, scores, MAX_OVERLAP)].tolist()), key=lambda box: box[0] + box[2])


@cache
def _detector(device: torch.device) -> tuple[Any, Any]:
    with loading(DETR):
        model = AutoModelForObjectDetection.from_pretrained(DETR, use_safetensors=True)
        return AutoImageProcessor.from_pretrained(DETR), model.to(device)
