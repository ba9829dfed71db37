"""Small ONNX graphs with the inputs and outputs of DWPose's two, whose answers depend on every step of their input.

The detector boxes whatever is bright in its first channel. The estimator puts a standing skeleton, with hands and feet,
around the middle of its crop, and moves each joint by what it sees.
"""

import numpy as np
import torch
from torch import nn

from codance.pose.dwpose import DETECTOR, ESTIMATOR
from codance.pose.keypoints import STANDING
from codance.pose.layouts import COCO_JOINTS


class Detector(nn.Module):
    def forward(self, picture):
        rows = []
        for stride in (8, 16, 32):
            cells = nn.functional.avg_pool2d(picture, stride)[0].flatten(1).T / 255
            grid = cells[:, 0].view(1, 1, 640 // stride, -1)
            fill = nn.functional.avg_pool2d(grid, 5, 1, 2).flatten()[:, None]
            sides = torch.log(torch.tensor([200.0, 330.0]) / stride) + 0.1 * cells[:, 1:]
            is_thing = (cells[:, :1] > 0.8).float() * (
                0.2 + 0.7 * fill + 1e-7 * torch.arange(len(cells)).float()[:, None]
            )
            rows.append(
                torch.cat(
                    [cells[:, 1:], sides, is_thing * float(stride == 16), 1 + 0 * fill, 0 * fill.repeat(1, 79)], 1
                )
            )
        return torch.cat(rows)[None]


class Estimator(nn.Module):
    def __init__(self):
        super().__init__()
        rng, body = np.random.default_rng(0), STANDING[COCO_JOINTS]
        around = np.concatenate([body, body[[15] * 3 + [16] * 3 + [0] * 68 + [9] * 21 + [10] * 21]])
        points = 144 + 110j + 280 * around + np.r_[np.zeros(17), rng.normal(0, 6, (116, 2)) @ [1, 1j]]
        self.places = nn.Buffer(torch.tensor(np.stack([points.real, points.imag])).float())
        self.weights = nn.Buffer(torch.tensor(rng.normal(0, 0.3, (2, 133, 3 * 8 * 6))).float())

    def forward(self, crop):
        x, y = 2 * (self.places + self.weights @ nn.functional.avg_pool2d(crop, 48).flatten())[..., None]
        return tuple(0.9 * torch.exp(-((torch.arange(n) - at) ** 2) / 200)[None] for n, at in ((576, x), (768, y)))


def write_dwpose(folder):
    for name, model, shape in ((DETECTOR, Detector(), (640, 640)), (ESTIMATOR, Estimator(), (384, 288))):
        torch.onnx.export(model, torch.zeros(1, 3, *shape), folder / name, dynamo=False)
    return folder


def blue_patches(height, width, *centres):
    """A picture in which the detector finds someone at each (x, y), if it is given OpenCV's order of channels."""
    y, x = np.indices((height, width))
    picture = np.stack([80 + 60 * np.sin(x / 40), 80 + 60 * np.cos(y / 30), 20 + 0 * x], axis=-1)
    for across, down in centres:
        picture[np.hypot(x - across, y - down) < max(height, width) / 18, 2] = 255
    return picture.astype(np.uint8)
