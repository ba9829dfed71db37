"""Boxes around subjects, as (left, top, right, bottom) in pixels."""

import numpy as np
import torch
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from codance.core.hub import loading
from codance.pose.keypoints import Poses

DETECTOR = "facebook/detr-resnet-50"
MIN_SCORE = 0.9

Box = tuple[float, float, float, float]


def skeleton_boxes(poses: Poses, frame: int) -> list[Box]:
    """One for each track in the frame, widened to take in the hair, hands and feet that lie past the joints."""
    boxes = []
    one = poses[[frame]]
    for track in np.flatnonzero(one.present[0]):
        points = one.joints[0, track, one.visible[0, track], :2]
        margin = np.ptp(points, axis=0).max() * np.array([-0.08, -0.14, 0.08, 0.08])
        corners = np.concatenate([points.min(0), points.max(0)]) + margin
        boxes.append(tuple(corners.clip(0, poses.size[::-1] * 2).tolist()))
    return boxes


@torch.no_grad()
def find_people(picture: np.ndarray, device: torch.device, detector: str = DETECTOR) -> list[Box]:
    """From left to right."""
    with loading(detector):
        processor = AutoImageProcessor.from_pretrained(detector)
        model = AutoModelForObjectDetection.from_pretrained(detector, use_safetensors=True).to(device)
    outputs = model(**processor(picture, input_data_format="channels_last", return_tensors="pt").to(device))
    (found,) = processor.post_process_object_detection(outputs, MIN_SCORE, [picture.shape[:2]])
    return sorted(map(tuple, found["boxes"][found["labels"] == model.config.label2id["person"]].tolist()))
