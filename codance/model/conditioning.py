"""What the model is told about a clip. Training and sampling both build it here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from codance.distributed.ranks import send
from codance.model.config import Condition, ModelConfig, UnbindConfig
from codance.model.unbind import IN_PLACE, PoseUnbind, Shifts
from codance.pose.draw import draw_poses
from codance.pose.keypoints import Poses
from codance.wan.backbone import TEXT_LENGTH, Geometry
from codance.wan.vae import Reference


@dataclass(frozen=True)
class Conditioning:
    """A batch. An absent pose or mask still passes through its encoder, so every rank uses every weight."""

    text: Tensor  # batch x 512 x channel
    reference: Tensor  # batch x channel x time x height x width
    image_tokens: Tensor  # batch x token x channel
    skeletons: Tensor  # uint8, batch x time x height x width x 3
    mask: Tensor  # bool, batch x height x width
    has_pose: Tensor  # bool, batch
    has_mask: Tensor  # bool, batch
    inked: np.ndarray  # bool, height x width: where any of the skeletons is drawn
    shifts: list[Shifts]
    text_length: int  # of the longest prompt

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        tensors = {name: torch.cat([getattr(part, name) for part in parts]) for name in _TENSORS}
        shifts = [shifts for part in parts for shifts in part.shifts]
        inked = np.logical_or.reduce([part.inked for part in parts])
        return cls(**tensors, inked=inked, shifts=shifts, text_length=max(part.text_length for part in parts))

    def to(self, device: torch.device) -> Self:
        moved: dict[str, Any] = {name: send(getattr(self, name), device) for name in _TENSORS}
        return replace(self, **moved)


_TENSORS = [field.name for field in fields(Conditioning) if field.type is Tensor]


class Conditioner(nn.Module):
    """Has no weights. It is a module so that `eval()` switches unbinding off."""

    def __init__(self, config: ModelConfig, geometry: Geometry, unbind: UnbindConfig | None = None) -> None:
        super().__init__()
        self.config = config
        self.unbind = PoseUnbind(unbind or UnbindConfig(), geometry.space_stride)

    def forward(
        self,
        text: Tensor,
        reference: Reference,
        poses: Poses,
        mask: np.ndarray | None,
        drop: Collection[Condition] = (),
        rng: np.random.Generator | None = None,
    ) -> Conditioning:
        """One clip's, from poses and a mask that are on its canvas."""
        has_pose = self.config.pose and "pose" not in drop
        has_mask = self.config.mask and "mask" not in drop and mask is not None
        has_reference = self.config.reference and "reference" not in drop
        if has_pose:
            poses, shifts = self.unbind(poses, rng)
            skeletons = draw_poses(poses, self.config.drawing)
        else:
            skeletons, shifts = np.zeros((len(poses), *poses.size, 3), np.uint8), IN_PLACE
        return Conditioning(
            text=nn.functional.pad(text, (0, 0, 0, TEXT_LENGTH - len(text)))[None],
            reference=reference.latents[None] * has_reference,
            image_tokens=reference.tokens[None] * has_reference,
            skeletons=torch.from_numpy(skeletons)[None],
            mask=torch.from_numpy(np.zeros(poses.size, bool) if mask is None else mask > 0)[None],
            has_pose=torch.tensor([has_pose]),
            has_mask=torch.tensor([has_mask]),
            inked=skeletons.max(0).any(-1),
            shifts=[shifts],
            text_length=len(text),
        )
