"""A fitted scene: all that rendering needs except the dances, in one safetensors file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from codance.core.errors import CodanceError
from codance.core.files import atomic
from codance.core.hub import loading
from codance.core.schema import Record
from codance.media.canvas import Size
from codance.pose.keypoints import Poses
from codance.zero_shot.compose import ComposedImage
from codance.zero_shot.settings import FitSettings


class FitRecord(Record):
    """What a fit was made from: the model, the scene and the settings. It is stored in the file's metadata."""

    model: str
    model_fingerprint: str
    scene_fingerprint: str
    settings: FitSettings


@dataclass(frozen=True)
class FittedScene:
    """The result of stages 1 to 3, or of as many of their DDIM steps as are done."""

    record: FitRecord
    reference: ComposedImage
    noise: Tensor  # [1, C, h, w]: the latents that every frame starts from
    embeddings: Tensor  # [steps done, 2, L, D]: (uncond, cond) for each DDIM step, from the noisiest
    progress: dict[str, Tensor]  # what `fit_steps` resumes from; empty once it has finished

    @property
    def is_finished(self) -> bool:
        """Whether every DDIM step has its embeddings."""
        return len(self.embeddings) == self.record.settings.steps

    @classmethod
    def read(cls, file: str | Path) -> Self:
        """Read what `write` stored, onto the CPU."""
        with loading(file), safe_open(file, "pt") as opened:
            metadata = opened.metadata() or {}
            record = FitRecord.from_json(metadata.get("codance", ""), file)
            tensors = {key: tensor.clone() for key, tensor in load_file(file).items()}
            picture = tensors.pop("picture").numpy()
            labels = tensors.pop("labels").numpy()
            joints = tensors.pop("joints").numpy()  # [1, people, joints, 3]
            poses = Poses(joints, Size.of(picture), tuple(range(joints.shape[1])))
            noise = tensors.pop("noise")
            embeddings = tensors.pop("embeddings")
            return cls(record, ComposedImage(picture, labels, poses), noise, embeddings, progress=tensors)

    def write(self, file: str | Path) -> None:
        """Replace `file` atomically with this fit."""
        tensors = {
            "noise": self.noise,
            "embeddings": self.embeddings,
            **self.progress,
            "picture": torch.tensor(self.reference.picture),
            "labels": torch.tensor(self.reference.labels),
            "joints": torch.tensor(self.reference.poses.joints),
        }
        # safetensors takes only contiguous tensors that have no memory in common.
        tensors = {key: tensor.cpu().clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}
        with atomic(Path(file)) as partial:
            save_file(tensors, partial, {"codance": self.record.model_dump_json()})

    def check_matches(self, requested: FitRecord, origin: object) -> None:
        """Raise an error that names `origin` unless this is the requested fit. Only explicit settings are compared."""
        stored = self.record.settings.flat()
        given = requested.settings.model_dump(exclude_unset=True)
        differing_keys = [key for key in given if stored[key] != given[key]]
        if self.record.model_fingerprint != requested.model_fingerprint:
            difference = f"for another model or ControlNet ({self.record.model})"
        elif self.record.scene_fingerprint != requested.scene_fingerprint:
            difference = "to other pictures, places or prompt"
        elif differing_keys:
            difference = "with " + ", ".join(f"fit.{key}={stored[key]}" for key in differing_keys)
        else:
            return
        raise CodanceError(f"{origin}: was fitted {difference}; give another --fitted or --out for a new fit")
