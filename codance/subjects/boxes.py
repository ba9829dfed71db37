"""Boxes around subjects, as (left, top, right, bottom) in pixels."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torchvision.ops import nms
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from codance.core.hub import loading
from codance.core.hub_names import DETR
from codance.pose.keypoints import BODY, Poses
from codance.subjects.places import Box

MIN_SCORE = 0.9  # the detector's confidence in a person
MAX_OVERLAP = 0.7  # the IoU beyond which two boxes are of one person
SKELETON_MARGINS = np.array([-0.08, -0.14, 0.08, 0.08])  # added to a box's sides, as shares of its longer side


def skeleton_boxes(poses: Poses, frame: int) -> list[Box]:
    """Box each track that is present in a frame, with a margin for the hair, hands and feet past the joints."""
    pose = poses[[frame]]
    height, width = poses.size
    boxes = []
    for track in np.flatnonzero(pose.present[0]):
        points = pose.joints[0, track, :BODY][pose.visible[0, track, :BODY], :2]
        longer_side = np.ptp(points, axis=0).max()
        corners = np.concatenate([points.min(0), points.max(0)]) + longer_side * SKELETON_MARGINS
        boxes.append(tuple(corners.clip(0, (width, height, width, height)).tolist()))
    return boxes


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
        return AutoImageProcessor.from_pretrained(DETR), model.to(device)
