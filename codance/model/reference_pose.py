"""UniAnimate-DiT's conditioning on the reference picture's own skeleton. Only imports and their fine-tunes have it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from codance.core.fingerprint import fingerprint
from codance.model.encoders import ReferencePoseEncoder
from codance.pose.draw import draw_poses
from codance.pose.keypoints import Poses
from codance.pose.style import DrawingStyle
from codance.wan.vae import Reference

PREFIX = "reference_pose_encoder."  # of its tensors in an adapter


@dataclass(frozen=True)
class ReferencePose:
    """The encoder, which stays frozen in fine-tuning, with the style that it reads."""

    encoder: ReferencePoseEncoder
    drawing: DrawingStyle

    @torch.no_grad()
    def added_to(self, reference: Reference, pose: Poses) -> Reference:
        """The `reference` of a picture whose subjects stand as in the one frame of `pose`."""
        skeleton = torch.from_numpy(draw_poses(pose, self.drawing)[0])
        return reference._replace(latents=reference.latents + self.encoder(skeleton))

    def weights(self) -> dict[str, Tensor]:
        """By their names in an adapter."""
        return self.encoder.state_dict(prefix=PREFIX)

    def fingerprint(self) -> str:
        """A digest of all that `added_to` depends on."""
        return fingerprint(self.drawing.flat(), *(weight.numpy().tobytes() for weight in self.weights().values()))
