"""DWPose: YOLOX finds the people, and RTMPose their joints. Both were given OpenCV's order of channels."""

import logging
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from huggingface_hub import try_to_load_from_cache

from codance.core.errors import CodanceError, ModelUnavailable
from codance.core.hub import is_hub_name, loading, locate
from codance.pose.keypoints import WHOLE_BODY
from codance.pose.layouts import from_layout

logger = logging.getLogger(__name__)

DETECTOR, ESTIMATOR = "yolox_l.onnx", "dw-ll_ucoco_384.onnx"
DETECTOR_SIDE, STRIDES, GREY = 640, (8, 16, 32), 114
MIN_SCORE, MAX_OVERLAP = 0.3, 0.45
CROP, MARGIN = np.array([288, 384]), 1.25  # as (x, y)
MEAN, STD = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
BINS_PER_PIXEL = 2


class DWPose:
    """Loads its models on first use, so that work which has keypoints never fetches them."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.name, self.gpu = name, (device.index or 0) if device.type == "cuda" else None

    @property
    def is_on_disk(self) -> bool:
        """Whether its files are on this machine, so that using it downloads nothing."""
        if is_hub_name(self.name):
            return all(isinstance(try_to_load_from_cache(self.name, file), str) for file in (DETECTOR, ESTIMATOR))
        return all(Path(self.name, file).expanduser().is_file() for file in (DETECTOR, ESTIMATOR))

    def load(self) -> list[Any]:
        if isinstance(self._sessions, CodanceError):
            raise ModelUnavailable(f"{self._sessions} (DWPose; --dwpose takes a folder with its two .onnx files)")
        return self._sessions

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        """person x joint x (x, y, confidence), from left to right."""
        (detector, estimator), bgr = self.load(), np.ascontiguousarray(picture[..., ::-1])
        boxes = sorted(find_boxes(detector, bgr), key=lambda box: box[0] + box[2])
        return np.reshape([from_layout(find_joints(estimator, bgr, box)) for box in boxes], (-1, WHOLE_BODY, 3))

    @cached_property
    def _sessions(self) -> list[Any] | CodanceError:
        """A failure is remembered, so that a thousand clips do not each wait for it."""
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        providers: list[Any] = ["CPUExecutionProvider"]
        if self.gpu is not None and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": self.gpu}))
        try:
            folder = locate(self.name, [DETECTOR, ESTIMATOR])
            with loading(self.name):
                sessions = [
                    onnxruntime.InferenceSession(folder / f, providers=providers) for f in (DETECTOR, ESTIMATOR)
                ]
        except CodanceError as error:
            return error
        if "CUDAExecutionProvider" in sessions[0].get_providers():
            logger.info("DWPose runs on cuda:%d", self.gpu)
        else:
            logger.info("DWPose runs on the CPU%s", "" if self.gpu is None else "; install codance[cuda] for the GPU")
        return sessions


def find_boxes(detector: Any, bgr: np.ndarray) -> np.ndarray:
    """person x (left, top, right, bottom)"""
    scale = DETECTOR_SIDE / max(bgr.shape[:2])
    height, width = (max(1, int(side * scale)) for side in bgr.shape[:2])
    square = np.full((DETECTOR_SIDE, DETECTOR_SIDE, 3), GREY, np.uint8)
    square[:height, :width] = cv2.resize(bgr, (width, height), interpolation=cv2.INTER_LINEAR)
    ((found,),) = _run(detector, square)
    cells = _cells()
    centres = (found[:, :2] + cells[:, :2]) * cells[:, 2:] / scale
    sides = np.exp(found[:, 2:4]) * cells[:, 2:] / scale
    corners, is_person = centres - sides / 2, found[:, 4] * found[:, 5]
    kept = list(cv2.dnn.NMSBoxes(np.hstack([corners, sides + 1]), is_person, MIN_SCORE, MAX_OVERLAP))
    return np.hstack([corners, corners + sides])[kept]


def find_joints(estimator: Any, bgr: np.ndarray, box: np.ndarray) -> np.ndarray:
    """COCO-WholeBody's 133 x (x, y, confidence)"""
    zoom = (CROP / (MARGIN * (box[2:] - box[:2]))).min()
    shift = CROP / 2 - zoom * (box[:2] + box[2:]) / 2
    crop = cv2.warpAffine(bgr, np.column_stack([zoom * np.eye(2), shift]), CROP.tolist(), flags=cv2.INTER_LINEAR)
    axes = [axis[0] for axis in _run(estimator, (crop - MEAN) / STD)]
    points = np.stack([axis.argmax(1) for axis in axes], axis=1) / BINS_PER_PIXEL
    return np.column_stack([(points - shift) / zoom, np.minimum(*(axis.max(1) for axis in axes))])


@cache
def _cells() -> np.ndarray:
    """The (x, y, stride) of each of the detector's outputs."""
    return np.array([(x, y, s) for s in STRIDES for y, x in np.ndindex(DETECTOR_SIDE // s, DETECTOR_SIDE // s)])


def _run(session: Any, picture: np.ndarray) -> list[np.ndarray]:
    return session.run(None, {session.get_inputs()[0].name: picture.transpose(2, 0, 1)[None].astype(np.float32)})
