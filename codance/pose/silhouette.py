"""Measuring subjects from their masks alone, for those whose pose is not known.

A mask's height says little about a subject that is seated, cut off or half hidden. The shape of what shows says more.
`train/silhouette/` has the small network that reads it, and trains that on procedurally drawn figures.
"""

from functools import cache

import cv2
import numpy as np
import onnxruntime
from einops import reduce
from PIL import Image
from scipy import ndimage

from codance.core.hub import SHIPPED
from codance.pose.body import Body

WEIGHTS = SHIPPED / "silhouette.onnx"
CROP_SIDE = 64  # pixels
CROP_MARGIN = 1.25  # the crop's side over the longer side of the mask's bounding box
LANDMARKS = ("neck", "hips", "feet")  # "feet" is between the ankles, at the height of the lower one
PARTS = ("trunk", "shoulders", "arms", "legs", "head")
SPECK = 0.03  # of a subject's largest piece: smaller ones do not widen its bounding box
TRUNK_CORRECTION = 0.96  # real people's hips are higher than those of the figures that the network learnt from
BELOW_MASK = 0.02  # of a body's height: a landmark that is further below its mask is hidden or cut off


def measure_masks(labels: np.ndarray) -> dict[int, Body]:
    """The body of each subject in `labels` ([H, W], uint8, 0 for the background), by its number."""
    bodies = {}
    for number, window in enumerate(ndimage.find_objects(labels), 1):
        if window is None:
            continue
        corner = np.array([window[1].start, window[0].start])
        low, high = corner + _bounding_box(labels[window] == number)
        centre, side = (low + high) / 2, CROP_MARGIN * (high - low).max()
        crop = _crop(labels, number, centre, side)

        # The mean of the answers for the crop and for its mirror image.
        landmarks, log_sizes = _network().run(None, {"crops": np.stack([crop, crop[..., ::-1]])})
        landmarks[1, :, 0] *= -1
        places = centre + side * landmarks.mean(0)
        sizes = dict(zip(PARTS, (side * np.exp(log_sizes.mean(0))).tolist(), strict=True))
        sizes["trunk"] *= TRUNK_CORRECTION
        lowest = high[1] + BELOW_MASK * sizes["trunk"]
        anchors = {
            name: complex(x, y) for name, (x, y) in zip(LANDMARKS, places, strict=True) if y <= lowest or name == "neck"
        }
        bodies[number] = Body(sizes, anchors)
    return bodies


@cache
def _network() -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # it is tiny, and a pool of threads would not survive a data loader's fork
    return onnxruntime.InferenceSession(WEIGHTS, options, providers=["CPUExecutionProvider"])


def _bounding_box(mask: np.ndarray) -> np.ndarray:
    """[[left, top], [right, bottom]] of a boolean mask, without its specks."""
    pieces = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:]  # left, top, width, height, area
    pieces = pieces[pieces[:, 4] >= SPECK * pieces[:, 4].max()]
    return np.stack([pieces[:, :2].min(axis=0), (pieces[:, :2] + pieces[:, 2:4]).max(axis=0)])


def _crop(labels: np.ndarray, number: int, centre: np.ndarray, side: float) -> np.ndarray:
    """The network's input for one subject, as [3, 64, 64]: the subject, the others, and what is outside the picture."""
    outside, fine_side = 255, 4 * CROP_SIDE
    box = (*(centre - side / 2), *(centre + side / 2))
    square = Image.fromarray(labels).transform((fine_side,) * 2, Image.Transform.EXTENT, box, fillcolor=outside)
    fine = np.array(square)
    channels = np.stack([fine == number, (fine > 0) & (fine != number) & (fine != outside), fine == outside])
    return reduce(channels.astype(np.float32), "c (h i) (w j) -> c h w", "mean", h=CROP_SIDE, w=CROP_SIDE)
