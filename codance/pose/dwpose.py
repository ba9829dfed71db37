"""DWPose: YOLOX finds the people, and RTMPose their joints. Both are ONNX models that take BGR pictures."""

import logging
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import huggingface_hub
import numpy as np

from codance.core.errors import CodanceError, ModelMissing, ModelUnavailable
from codance.core.hub import is_hub_name, loading, locate
from codance.pose.keypoints import WHOLE_BODY
from codance.pose.layouts import from_layout

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

DETECTOR = "yolox_l.onnx"
ESTIMATOR = "dw-ll_ucoco_384.onnx"

# YOLOX
DETECTOR_SIDE = 640  # of its square input, in pixels
STRIDES = (8, 16, 32)  # of its three grids of predictions
PADDING_GREY = 114
MIN_SCORE = 0.3
NMS_IOU = 0.45

# RTMPose
CROP_SIZE = np.array([288, 384])  # its input's width and height, in pixels
BOX_MARGIN = 1.25  # a person's box is enlarged by this factor
MEAN = np.array([123.675, 116.28, 103.53])
STD = np.array([58.395, 57.12, 57.375])
BINS_PER_PIXEL = 2  # it classifies x and y into bins (SimCC)


class DWPose:
    """A whole-body pose estimator, by hub name or folder, on `device` or else on this rank's.

    It loads its models on first use, so that work which has keypoints never fetches them, or imports torch.
    """

    def __init__(self, name: str, device: "torch.device | None" = None) -> None:
        self.name, self.device = name, device

    @property
    def is_on_disk(self) -> bool:
        """Whether its files are on this machine, so that using it downloads nothing."""
        if is_hub_name(self.name):
            cached = (huggingface_hub.try_to_load_from_cache(self.name, file) for file in (DETECTOR, ESTIMATOR))
            return all(isinstance(path, str) for path in cached)
        return all(Path(self.name, file).expanduser().is_file() for file in (DETECTOR, ESTIMATOR))

    def load(self) -> list[Any]:
        """Return the ONNX Runtime sessions of the detector and the estimator, or raise `ModelUnavailable`."""
        if isinstance(self._sessions, CodanceError):
            kind = ModelMissing if isinstance(self._sessions, ModelMissing) else ModelUnavailable
            raise kind(f"{self._sessions} (DWPose; --dwpose takes a folder with its two .onnx files)")
        return self._sessions

    def try_again(self) -> None:
        """Forget that loading has failed, if it has, so that the next use loads again."""
        if isinstance(vars(self).get("_sessions"), CodanceError):
            del self._sessions

    def __call__(self, picture: np.ndarray, insist: bool = False) -> np.ndarray:
        """Find everyone in an RGB picture, uint8 [H, W, 3], from left to right.

        Returns [people, WHOLE_BODY, 3]: each joint's x and y in pixels, and its confidence. With `insist`, a picture in
        which nobody is detected is taken to be all one person, which is how a cartoon gets a pose.
        """
        detector, estimator = self.load()
        bgr = np.ascontiguousarray(picture[..., ::-1])
        boxes = sorted(find_boxes(detector, bgr), key=lambda box: box[0] + box[2])
        if insist and not boxes:
            boxes = [np.array([0, 0, *picture.shape[1::-1]])]
        people = [from_layout(find_joints(estimator, bgr, box)) for box in boxes]
        return np.reshape(people, (-1, WHOLE_BODY, 3))

    @cached_property
    def _sessions(self) -> list[Any] | CodanceError:
        """Load both models. An error is returned, and so cached, so that a thousand clips do not each wait for it."""
        import onnxruntime

        from codance.distributed.devices import local_device

        onnxruntime.disable_telemetry_events()
        device = self.device or local_device()
        gpu = (device.index or 0) if device.type == "cuda" else None
        providers: list[Any] = ["CPUExecutionProvider"]
        if gpu is not None and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": gpu}))
        try:
            folder = locate(self.name, [DETECTOR, ESTIMATOR])
            with loading(self.name):
                sessions = [
                    onnxruntime.InferenceSession(folder / file, providers=providers) for file in (DETECTOR, ESTIMATOR)
                ]
        except CodanceError as error:
            return error
        if "CUDAExecutionProvider" in sessions[0].get_providers():
            logger.info("DWPose runs on cuda:%d", gpu)
        elif gpu is None:
            logger.info("DWPose runs on the CPU")
        else:
            logger.info("DWPose runs on the CPU; install codance[cuda] for the GPU")
        return sessions


def find_boxes(detector: Any, bgr: np.ndarray) -> np.ndarray:
    """Run YOLOX on a picture, uint8 [H, W, 3]. Returns [people, 4]: left, top, right and bottom, in its pixels."""
    scale = DETECTOR_SIDE / max(bgr.shape[:2])
    height, width = (max(1, int(side * scale)) for side in bgr.shape[:2])
    letterboxed = np.full((DETECTOR_SIDE, DETECTOR_SIDE, 3), PADDING_GREY, np.uint8)
    letterboxed[:height, :width] = cv2.resize(bgr, (width, height), interpolation=cv2.INTER_LINEAR)

    # For each cell: the centre's offset, the logarithm of the size, objectness, and the classes with "person" first.
    (output,) = _run(detector, letterboxed)
    predictions = output[0]  # [cells, 5 + classes]
    positions, strides = np.hsplit(_grid_cells(), [2])
    centres = (predictions[:, :2] + positions) * strides / scale
    sizes = np.exp(predictions[:, 2:4]) * strides / scale
    scores = predictions[:, 4] * predictions[:, 5]
    top_left = centres - sizes / 2
    # YOLOX's own non-maximum suppression counts the pixels at both ends of a side.
    kept = list(cv2.dnn.NMSBoxes(np.hstack([top_left, sizes + 1]), scores, MIN_SCORE, NMS_IOU))
    return np.hstack([top_left, top_left + sizes])[kept]


def find_joints(estimator: Any, bgr: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Run RTMPose on one box of `find_boxes`. Returns COCO-WholeBody's [133, 3]: x and y in pixels, and confidence."""
    top_left, bottom_right = box[:2], box[2:]
    scale = (CROP_SIZE / (BOX_MARGIN * (bottom_right - top_left))).min()
    offset = CROP_SIZE / 2 - scale * (top_left + bottom_right) / 2
    to_crop = np.column_stack([scale * np.eye(2), offset])
    crop = cv2.warpAffine(bgr, to_crop, CROP_SIZE.tolist(), flags=cv2.INTER_LINEAR)

    x_scores, y_scores = (output[0] for output in _run(estimator, (crop - MEAN) / STD))  # each [133, bins]
    points_in_crop = np.stack([x_scores.argmax(1), y_scores.argmax(1)], axis=1) / BINS_PER_PIXEL
    confidence = np.minimum(x_scores.max(1), y_scores.max(1))
    return np.column_stack([(points_in_crop - offset) / scale, confidence])


@cache
def _grid_cells() -> np.ndarray:
    """The column, row and stride of each of the detector's predictions, as [cells, 3]."""
    cells = []
    for stride in STRIDES:
        side = DETECTOR_SIDE // stride
        cells += [(column, row, stride) for row, column in np.ndindex(side, side)]
    return np.array(cells)


def _run(session: Any, picture: np.ndarray) -> list[np.ndarray]:
    """Run an ONNX model on one picture [H, W, 3]. Each output has a batch axis of 1."""
    batch = picture.transpose(2, 0, 1)[None].astype(np.float32)
    return session.run(None, {session.get_inputs()[0].name: batch})
