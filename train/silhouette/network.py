"""A small network that reads a body's size and place from its silhouette."""

from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from codance.pose.silhouette import CROP_SIDE, LANDMARKS, PARTS


class SilhouetteNet(nn.Module):
    """Four convolutional stages and a regression head, with 0.26M parameters."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise([3, 16, 32, 48, 64]):
            self.layers.extend(
                [nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()]
            )
            self.layers.extend([nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()])
        features = 64 * (CROP_SIDE // 16) ** 2
        self.layers.extend([nn.Flatten(), nn.Linear(features, 96), nn.SiLU(), nn.Linear(96, 96), nn.SiLU()])
        self.layers.append(nn.Linear(96, 2 * len(LANDMARKS) + len(PARTS)))

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Locate and measure the subject of each crop.

        Args:
            crops: [B, 3, 64, 64], from 0 to 1, centred on the subject's bounding box. The channels are the subject,
                the other subjects, and whatever lies outside the picture.

        Returns:
            landmarks: [B, 3, 2], the (x, y) of each of `LANDMARKS` from the crop's centre, in crop sides.
            log_sizes: [B, 5]. For each of `PARTS`, the log of the height, in crop sides, of a person of standard
                proportions who has a part of that length.
        """
        landmarks, log_sizes = self.layers(crops).split([2 * len(LANDMARKS), len(PARTS)], dim=1)
        return landmarks.unflatten(1, (len(LANDMARKS), 2)), log_sizes

    def export(self, file: Path) -> None:
        """Write the ONNX model that `codance/pose/silhouette.py` runs, on a crop and its mirror image at a time."""
        crops = torch.zeros(2, 3, CROP_SIDE, CROP_SIDE)
        outputs = ["landmarks", "log_sizes"]
        torch.onnx.export(self.cpu().eval(), (crops,), file, input_names=["crops"], output_names=outputs, dynamo=False)
