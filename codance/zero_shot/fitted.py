"""A fitted scene: all that rendering needs but the dances, in one safetensors file."""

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
from codance.zero_shot.compose import Still
from codance.zero_shot.settings import FitSettings


class FitRecord(Record):
    model: str
    model_fingerprint: str
    scene_fingerprint: str
    settings: FitSettings


@dataclass(frozen=True)
class FittedScene:
    record: FitRecord
    reference: Still
    noise: Tensor  # 1 x channel x height x width
    embeddings: Tensor  # step x (null, prompt) x token x channel, for the steps that are fitted
    progress: dict[str, Tensor]  # what the next step starts from, until all are

    @property
    def is_finished(self) -> bool:
        return len(self.embeddings) == self.record.settings.steps

    @classmethod
    def read(cls, file: str | Path) -> Self:
        with loading(file), safe_open(file, "pt") as opened:
            record = FitRecord.from_json((opened.metadata() or {}).get("codance", ""), file)
            tensors = {key: tensor.clone() for key, tensor in load_file(file).items()}
            picture, labels, joints = (tensors.pop(key).numpy() for key in ("picture", "labels", "joints"))
            reference = Still(picture, labels, Poses(joints, Size.of(picture), tuple(range(joints.shape[1]))))
            return cls(record, reference, tensors.pop("noise"), tensors.pop("embeddings"), tensors)

    def write(self, file: str | Path) -> None:
        still = self.reference
        arrays = {"picture": still.picture, "labels": still.labels, "joints": still.poses.joints}
        tensors = {"noise": self.noise, "embeddings": self.embeddings, **self.progress}
        tensors = {key: tensor.cpu().clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}
        with atomic(Path(file)) as partial:
            tensors |= {key: torch.tensor(array).contiguous() for key, array in arrays.items()}
            save_file(tensors, partial, {"codance": self.record.model_dump_json()})

    def check_is(self, wanted: FitRecord, origin: object) -> None:
        """Settings that were not given are this one's own."""
        ours, theirs = self.record.settings.flat(), wanted.settings.model_dump(exclude_unset=True)
        if self.record.model_fingerprint != wanted.model_fingerprint:
            difference = f"for another model or ControlNet ({self.record.model})"
        elif self.record.scene_fingerprint != wanted.scene_fingerprint:
            difference = "to other pictures, places or prompt"
        elif keys := [key for key in theirs if ours[key] != theirs[key]]:
            difference = "with " + ", ".join(f"fit.{key}={ours[key]}" for key in keys)
        else:
            return
        raise CodanceError(f"{origin}: was fitted {difference}; give another --fitted or --out for a new fit")
