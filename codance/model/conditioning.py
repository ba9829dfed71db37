"""What the model is told about a clip. Training and sampling both build it here, so they cannot drift apart.

F counts frames and T latent frames. [H, W] is in pixels and [h, w] on the latent grid.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self, get_args

import numpy as np
import torch
from torch import Tensor, nn

from codance.distributed.devices import to_device
from codance.model.config import Condition, ModelConfig, UnbindConfig
from codance.model.tokens import IN_PLACE, Shifts, choose_tokens, kept_cells, needed_tokens
from codance.model.unbind import PoseUnbind
from codance.pose.draw import draw_poses
from codance.pose.keypoints import Poses
from codance.wan.backbone import TEXT_LENGTH, Geometry
from codance.wan.vae import Reference


class Region(NamedTuple):
    """Asks for a pass on only some of a clip's tokens."""

    cells: np.ndarray  # [T, h, w], bool: where the subjects move
    token_budget: int  # how many tokens to keep, if the clip has so many


class Controls(NamedTuple):
    """VACE's control for one clip, each [2C + 1, T, h, w]. VACE draws a body where its skeleton is."""

    aligned: Tensor  # for skeletons that stand on their subjects
    blank: Tensor  # for those that are unbound or dropped


@dataclass(frozen=True)
class Conditioning:
    """A batch of conditions. Every field has the batch as its first axis; only the tensors move to the device.

    A dropped pose or mask still goes through its encoder and is then multiplied by zero, since ZeRO needs every rank
    to use every weight.
    """

    text: Tensor  # [B, 512, C_text], padded with zeros
    text_lengths: list[int]  # without the padding
    reference: Tensor  # [B, C, 1, h, w], or on image-to-video [B, 4 + C, T, h, w]
    image_tokens: Tensor  # [B, 257, C_clip], or empty for a backbone without CLIP
    skeletons: Tensor  # [B, F, H, W, 3], uint8
    is_drawn: np.ndarray  # [B, H, W], true wherever any frame of `skeletons` is not black
    shifts: list[Shifts]  # Feature Unbind's
    has_pose: Tensor  # [B], bool
    mask: Tensor  # [B, H, W], bool
    has_mask: Tensor  # [B], bool
    kept_tokens: Tensor  # [B, K], the indices of the tokens that the DiT runs on; K is 0 for whole frames
    is_kept: Tensor  # [B, 1, T, h, w], bool: the latent cells of those tokens, or all of them; on VACE, 1 + T frames
    control: Tensor  # VACE's [B, 2C + 1, T, h, w], or [B, 0] for another backbone

    @classmethod
    def collate(cls, parts: Sequence[Self]) -> Self:
        """Join batches of one size into one."""
        return cls(**{field.name: _concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)})

    def to(self, device: torch.device) -> Self:
        """A copy whose tensors are on `device`."""
        moved: dict[str, Any] = {
            name: to_device(value, device) for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return replace(self, **moved)


class Conditioner(nn.Module):
    """Builds one clip's `Conditioning`. It has no weights, and is a module so that `eval()` turns unbinding off."""

    def __init__(self, config: ModelConfig, geometry: Geometry, unbind: UnbindConfig | None = None) -> None:
        super().__init__()
        self.config, self.geometry = config, geometry
        self.unbind = PoseUnbind(unbind or UnbindConfig(), geometry.space_stride)

    def forward(
        self,
        text: Tensor,
        reference: Reference,
        poses: Poses,
        mask: np.ndarray | None,
        drop: Collection[Condition] = (),
        rng: np.random.Generator | None = None,
        region: Region | None = None,
        controls: Controls | None = None,
    ) -> Conditioning:
        """Return a batch of one.

        Args:
            text: [L, C_text], without padding.
            reference: The encoded picture.
            poses: F frames on the clip's canvas.
            mask: [H, W], above 0 on the subjects; or None if the prompt alone chooses them.
            drop: The conditions to leave out.
            rng: The sample's own generator, which unbinding draws from in training.
            region: None runs whole frames.
            controls: For VACE, and for no other backbone.
        """
        self._check(text, reference, poses, mask, drop)
        has_pose = self.config.pose and "pose" not in drop
        has_mask = self.config.mask and "mask" not in drop and mask is not None
        if not self.config.reference or "reference" in drop:
            reference = Reference(torch.zeros_like(reference.latents), torch.zeros_like(reference.tokens))
        shown, shifts = self.unbind(poses, rng) if has_pose else (poses, IN_PLACE)
        kept_tokens = np.zeros(0, np.int64)
        if region is not None:
            shown, shifts, kept_tokens = self._within_budget(region, poses, shown, shifts)
        if has_pose:
            skeletons = draw_poses(shown, self.config.drawing)
        else:
            skeletons = np.zeros((len(poses), *poses.size, 3), np.uint8)
        is_kept = torch.from_numpy(kept_cells(kept_tokens, len(poses), poses.size, self.geometry))
        control = torch.zeros(0)
        if controls is not None:
            is_aligned = "pose" not in drop and shown is poses and shifts == IN_PLACE
            control = controls.aligned if is_aligned else controls.blank
            reference = reference._replace(latents=reference.latents[:, :1])
            is_kept = nn.functional.pad(is_kept, (0, 0, 0, 0, 1, 0), value=True)
        return Conditioning(
            text=nn.functional.pad(text, (0, 0, 0, TEXT_LENGTH - len(text)))[None],
            text_lengths=[len(text)],
            reference=reference.latents[None],
            image_tokens=reference.tokens[None],
            skeletons=torch.from_numpy(skeletons)[None],
            is_drawn=skeletons.max(axis=0).any(axis=-1)[None],
            shifts=[shifts],
            has_pose=torch.tensor([has_pose]),
            mask=torch.from_numpy(np.zeros(poses.size, bool) if mask is None else mask > 0)[None],
            has_mask=torch.tensor([has_mask]),
            kept_tokens=torch.from_numpy(kept_tokens)[None],
            is_kept=is_kept[None, None],
            control=control[None],
        )

    def _within_budget(
        self, region: Region, aligned: Poses, unbound: Poses, shifts: Shifts
    ) -> tuple[Poses, Shifts, np.ndarray]:
        """The skeletons to show, their shifts, and the tokens to keep.

        Unbinding gives way to the budget: Feature Unbind's copies are left out first, and then nothing is moved.
        """
        choices = [(unbound, shifts[:count]) for count in range(len(shifts), 0, -1)] + [(aligned, IN_PLACE)]
        for poses, places in choices:
            needed = needed_tokens(region.cells, poses, self.geometry, places)
            if needed.sum() <= region.token_budget:
                break
        return poses, places, choose_tokens(needed, region.token_budget)

    def _check(
        self, text: Tensor, reference: Reference, poses: Poses, mask: np.ndarray | None, drop: Collection[Condition]
    ) -> None:
        """Each of these mistakes would otherwise be broadcast, cut or ignored without a word."""
        if unknown := set(drop) - set(get_args(Condition)):
            raise ValueError(f"cannot drop {sorted(unknown)}; the conditions are {get_args(Condition)}")
        if text.ndim != 2 or len(text) > TEXT_LENGTH:
            raise ValueError(f"expected text of shape [L, C] with L up to {TEXT_LENGTH}, not {tuple(text.shape)}")
        if self.geometry.frames(self.geometry.latent_frames(len(poses))) != len(poses):
            raise ValueError(f"{len(poses)} frames of poses do not fill whole latent frames")
        if mask is not None and mask.shape != poses.size:
            raise ValueError(f"the mask has the shape {mask.shape}, but the poses' canvas {tuple(poses.size)}")
        grid = self.geometry.latent_shape(len(poses), poses.size)[2:]
        if reference.latents.shape[2:] != grid:
            raise ValueError(f"the reference's latent grid is {tuple(reference.latents.shape[2:])}, not {grid}")


def _concatenate(values: list[Any]) -> Any:
    first = values[0]
    if isinstance(first, Tensor):
        return torch.cat(values)
    if isinstance(first, np.ndarray):
        return np.concatenate(values)
    if isinstance(first, list):
        return [item for value in values for item in value]
    raise TypeError(f"cannot collate a {type(first).__name__}; a condition is a tensor, an array or a list")
