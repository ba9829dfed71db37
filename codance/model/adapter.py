"""An adapter's folder: the LoRA under diffusers' key names, the encoders, and a config."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from diffusers import WanPipeline
from safetensors.torch import load_file, save_file
from torch import Tensor

from codance.core.errors import CodanceError
from codance.core.files import atomic
from codance.core.hub import loading
from codance.model import reference_pose
from codance.model.adapter_config import CONFIG, ENCODERS, LORA, AdapterConfig, find_adapter
from codance.model.config import LoraSettings
from codance.model.encoders import ReferencePoseEncoder
from codance.model.network import CoDanceModel, lora_config
from codance.model.reference_pose import ReferencePose
from codance.wan.backbone import Backbone
from codance.wan.loading import Placement
from codance.wan.speed.lora_merge import LoraDelta

LORA_PREFIX = "transformer."


@dataclass(frozen=True)
class Adapter:
    """All that CoDance trains, on the host: the LoRA and the encoders."""

    config: AdapterConfig
    weights: dict[str, Tensor]  # by the names of `CoDanceModel.trainable`
    name: str = "the adapter"  # in messages

    @classmethod
    def read(cls, name: str | Path) -> Self:
        """Read an adapter by any name that `find_adapter` takes. That of a stock VACE has no weights."""
        config, folder = find_adapter(name)
        if folder is None:
            return cls(config, {}, config.backbone.name)
        weights: dict[str, Tensor] = {}
        for file in filter(Path.exists, (folder / LORA, folder / ENCODERS)):
            with loading(file):
                weights |= load_file(file)
        return cls(config, weights, str(name))

    @property
    def is_stock(self) -> bool:
        """Whether it stands for a backbone that is used as it is."""
        return not self.config.backbone.fingerprint

    def write(self, folder: Path) -> None:
        """Write the adapter's folder atomically. Stock diffusers can load its LoRA file."""
        lora = {key.removeprefix(LORA_PREFIX): w for key, w in self.weights.items() if key.startswith(LORA_PREFIX)}
        encoders = {key: w for key, w in self.weights.items() if not key.startswith(LORA_PREFIX)}
        with atomic(folder) as partial:
            self.config.write(partial / CONFIG)
            if lora:
                settings = lora_config(self.config.model.lora).to_dict()
                settings["target_modules"] = sorted(settings["target_modules"])  # a set, whose order varies
                WanPipeline.save_lora_weights(partial, lora, transformer_lora_adapter_metadata=settings)
            if encoders:
                save_file(encoders, partial / ENCODERS)

    def find_backbone(self, moved_to: str | Path | None = None) -> Backbone:
        """Locate the backbone, and check that it has the right weights and a place for each of the adapter's."""
        backbone = self.config.locate_backbone(moved_to, self.name)
        if not (self.is_stock and backbone.is_vace):
            backbone.check_is(self.config.backbone, self.name)
        self.check_fits(backbone)
        return backbone

    def places(self, backbone: Backbone) -> dict[str, Tensor]:
        """A tensor of the right shape for each weight that an adapter of this config has."""
        places: dict[str, Tensor] = dict(CoDanceModel.on_meta_device(backbone, self.config.model).trainable())
        if self.config.reference_pose:
            places |= ReferencePoseEncoder(backbone.geometry).state_dict(prefix=reference_pose.PREFIX)
        return places

    def check_fits(self, backbone: Backbone) -> None:
        """Refuse a tensor that is missing, unknown or of another shape than the backbone needs. No weight loads."""
        places = self.places(backbone)
        shared = places.keys() & self.weights.keys()
        faults = {
            "missing": places.keys() - shared,
            "unknown": self.weights.keys() - shared,
            "of another shape": {key for key in shared if places[key].shape != self.weights[key].shape},
        }
        if found := [f"{len(keys)} {fault}, such as {min(keys)}" for fault, keys in faults.items() if keys]:
            raise CodanceError(f"the tensors of {self.name} do not fit {backbone.name}: {'; '.join(found)}")

    def load_without_lora(
        self,
        backbone: Backbone,
        dtype: torch.dtype,
        place: Placement | None = None,
        fp8: bool = False,
        offsets: dict[str, Tensor] | None = None,
    ) -> CoDanceModel:
        """The model for sampling, with this adapter's encoders. `optimize` then adds `lora_deltas` to its DiT."""
        config = self.config.model.model_copy(update={"lora": LoraSettings(rank=0)})
        model = CoDanceModel.load(backbone, config, dtype, place, fp8, offsets).eval()
        set_weights(model, self.weights)
        return model

    def lora_deltas(self) -> list[LoraDelta]:
        """The LoRA's change to each layer of the DiT."""
        lora, deltas = self.config.model.lora, []
        for key, down in self.weights.items():
            if key.endswith(".lora_A.weight"):
                layer = key.removeprefix(LORA_PREFIX).removesuffix(".lora_A.weight")
                up = self.weights[key.replace(".lora_A.", ".lora_B.")].float() * (lora.alpha or lora.rank) / lora.rank
                deltas.append(LoraDelta(layer, down.float(), up))
        return deltas

    def load_reference_pose(self, backbone: Backbone) -> ReferencePose | None:
        """The encoder of the picture's own skeleton, if it has one."""
        if not self.config.reference_pose:
            return None
        encoder = ReferencePoseEncoder(backbone.geometry)
        encoder.load_state_dict({key: self.weights[reference_pose.PREFIX + key] for key in encoder.state_dict()})
        return ReferencePose(encoder, self.config.model.drawing)


@torch.no_grad()
def set_weights(model: CoDanceModel, weights: dict[str, Tensor]) -> None:
    """Copy an adapter's weights into the model's trainable parameters."""
    for key, parameter in model.trainable().items():
        parameter.copy_(weights[key])
