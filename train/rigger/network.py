"""A small U-Net that finds a character's joints, its true size, and which of its pixels belong to which part."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from codance.pose.body import PART_LIMBS
from codance.pose.rigger import CROP_SIDE, RIG_JOINTS, BodyPart

# The bones whose nearness tells the second head where the parts are: the head, trunk, arms and legs.
BONES = [(1, 0), (2, 8), (5, 11), (2, 3), (3, 4), (5, 6), (6, 7), (8, 9), (9, 10), (11, 12), (12, 13)]
BONE_REACH = 0.05  # crop sides
CELLS = CROP_SIDE // 4


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (kernel - 1) // 2
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class RiggerNet(nn.Module):
    """An encoder with attention at its coarsest level, a head for the joints, and one for the parts."""

    cells: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.to_64 = convolution(6, 32, kernel=4, stride=2)
        self.to_32 = nn.Sequential(convolution(32, 48, stride=2), Residual(convolution(48, 48)))
        self.to_16 = nn.Sequential(convolution(48, 96, stride=2), Residual(convolution(96, 96), convolution(96, 96)))
        self.to_8 = convolution(96, 128, stride=2)
        self.positions = nn.Parameter(0.2 * torch.randn(64, 128))
        layer = nn.TransformerEncoderLayer(128, 4, 384, dropout=0, batch_first=True, norm_first=True)
        self.attention = nn.TransformerEncoder(layer, 4, nn.LayerNorm(128), enable_nested_tensor=False)
        self.from_8, self.at_16 = nn.Conv2d(128, 96, 1), Residual(convolution(96, 96), convolution(96, 96))
        self.from_16, self.at_32 = nn.Conv2d(96, 48, 1), Residual(convolution(48, 48))
        self.joints_out = nn.Conv2d(48, 3 * RIG_JOINTS, 1)
        self.sizes_out = nn.Linear(128, len(PART_LIMBS))

        self.with_bones = nn.Sequential(
            convolution(48 + len(BONES), 48, kernel=1),
            Residual(convolution(48, 48, dilation=2)),
            Residual(convolution(48, 48)),
            nn.Conv2d(48, 32, 1),
        )
        self.parts_out = nn.Sequential(convolution(32, 32), nn.Conv2d(32, len(BodyPart) + 1, 1))
        steps = (torch.arange(CELLS) + 0.5) / CELLS - 0.5
        self.register_buffer("cells", torch.stack(torch.meshgrid(steps, steps, indexing="xy")), persistent=False)

    def forward(self, crops: Tensor, given_joints: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Rig the subject of each crop.

        Args:
            crops: [B, 6, 128, 128], from 0 to 1, centred on the subject's bounding box. The channels are its colours
                on black, its mask, the other subjects, and whatever lies outside the picture.
            given_joints: [B, 14, 2], which the parts are to follow. No other output depends on them.

        Returns:
            joints: [B, 14, 2], as (x, y) from the crop's centre, in crop sides.
            log_sizes: [B, 5]. For each of `PART_LIMBS`, the log of the height, in crop sides, of a person of standard
                proportions who has a part of that length.
            parts: [B, 7, 64, 64]. The logits of each `BodyPart`, and then of the body being behind an arm.
            heat: [B, 14, 32 * 32], the log probability of each joint being in each cell.
        """
        at_64 = self.to_64(crops)
        at_32 = self.to_32(at_64)
        at_16 = self.to_16(at_32)
        tokens = self.attention(self.to_8(at_16).flatten(2).transpose(1, 2) + self.positions)  # [B, 64, 128]
        at_8 = tokens.transpose(1, 2).unflatten(2, (8, 8))
        at_16 = self.at_16(at_16 + interpolate(self.from_8(at_8), scale_factor=2))
        at_32 = self.at_32(at_32 + interpolate(self.from_16(at_16), scale_factor=2))

        # Each cell votes for a place, which may lie outside the crop.
        votes = self.joints_out(at_32).float().flatten(2).unflatten(1, (RIG_JOINTS, 3))  # [B, 14, 3, cells]
        heat = votes[:, :, 0].log_softmax(-1)
        joints = (heat.exp()[:, :, None] * (self.cells.flatten(1) + 0.1 * votes[:, :, 1:])).sum(-1)

        guided = self.with_bones(torch.cat([at_32, self._nearness(given_joints).to(at_32.dtype)], dim=1))
        parts = self.parts_out(at_64 + interpolate(guided, scale_factor=2))
        return joints, self.sizes_out(tokens.mean(1)).float(), parts.float().contiguous(), heat

    def _nearness(self, joints: Tensor) -> Tensor:
        """How near each cell is to each bone, from 0 to 1: [B, 11, 32, 32]."""
        start, end = (joints[:, list(ends), :, None, None] for ends in zip(*BONES, strict=True))
        bone, offset = end - start, self.cells - start  # [B, 11, 2, ...]
        along = (offset * bone).sum(2, keepdim=True) / (bone.square().sum(2, keepdim=True) + 1e-6)
        distance = (offset - along.clamp(0, 1) * bone).square().sum(2).sqrt()
        return 2 * torch.exp(-distance / BONE_REACH)

    def export(self, file: Path) -> None:
        """Write the ONNX model that `codance/pose/rigger.py` runs, on a crop and its mirror image at a time."""
        example = (torch.zeros(2, 6, CROP_SIDE, CROP_SIDE), torch.zeros(2, RIG_JOINTS, 2))
        names = {"input_names": ["crops", "given_joints"], "output_names": ["joints", "log_sizes", "parts", "heat"]}
        torch.onnx.export(self.eval(), example, file, dynamo=False, **names)  # type: ignore[arg-type]
