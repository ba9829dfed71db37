"""An adapter's folder: the LoRA under diffusers' key names, the encoders, and a config."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from diffusers import WanPipeline
from pydantic import PositiveFloat, PositiveInt
from safetensors.torch import load_file, save_file
from torch import Tensor

from codance.core.errors import CodanceError
from codance.core.files import atomic
from codance.core.hub import loading, locate, shipped
from codance.core.schema import Record
from codance.model import reference_pose, stock_vace
from codance.model.config import LoraSettings, ModelConfig, SamplingConfig
from codance.model.encoders import ReferencePoseEncoder
from codance.model.network import CoDanceModel, lora_config
from codance.model.reference_pose import ReferencePose
from codance.wan.backbone import ALIASES, Backbone, BackboneId, is_backbone
from codance.wan.layouts.diffusers_folder import INDEX
from codance.wan.loading import Placement
from codance.wan.speed.lora_merge import LoraDelta

CONFIG, LORA, ENCODERS = "config.json", "pytorch_lora_weights.safetensors", "encoders.safetensors"
LORA_PREFIX = "transformer."


class AdapterConfig(Record):
    """An adapter's `config.json`: its backbone, its architecture, and how to sample with it."""

    format_version: int = 4
    backbone: BackboneId
    model: ModelConfig
    sampling: SamplingConfig
    fps: PositiveFloat
    frames: PositiveInt  # of the windows that it was trained on
    height: PositiveInt  # with `width`, their area in pixels
    width: PositiveInt
    reference_pose: bool = False  # whether it has UniAnimate-DiT's encoder of that, and resizes for CLIP as that does
    drops_tokens: bool = False  # whether it was trained on regions, and so can be sampled on them
    most_subjects: PositiveInt | None = None  # in any clip that it was trained on, where that is known


@dataclass(frozen=True)
class Adapter:
    """All that CoDance trains, on the host: the LoRA and the encoders."""

    config: AdapterConfig
    weights: dict[str, Tensor]  # by the names of `CoDanceModel.trainable`
    name: str = "the adapter"  # in messages

    @classmethod
    def read(cls, name: str | Path) -> Self:
        """Read `nano`, a hub name, or the folder of an adapter, a checkpoint or a finished run.

        A VACE, by any name that `Backbone` takes, gives an adapter that has no weights and adds nothing.
        """
        folder = shipped("adapters", name)
        if folder is None and not is_backbone(str(name)):
            folder = locate(str(name), [CONFIG, LORA, ENCODERS, INDEX])
        if folder is None or is_backbone(str(folder)):
            return cls._for_stock_vace(Backbone(name))
        if (folder / "adapter" / CONFIG).is_file():
            folder /= "adapter"
        elif newest := max(folder.glob("checkpoints/step-*"), default=None):
            raise CodanceError(f"{name}: the run has not finished; give its newest checkpoint, {newest}")
        if not (folder / CONFIG).is_file():
            raise CodanceError(f"{name}: not an adapter or a finished run, as it has no {CONFIG}")
        config = AdapterConfig.read(folder / CONFIG)
        weights: dict[str, Tensor] = {}
        for file in filter(Path.exists, (folder / LORA, folder / ENCODERS)):
            with loading(file):
                weights |= load_file(file)
        return cls(config, weights, str(name))

    @classmethod
    def _for_stock_vace(cls, backbone: Backbone) -> Self:
        if not backbone.is_vace:
            advice = "train an adapter on it, or give a VACE such as vace-1.3b"
            raise CodanceError(f"{backbone.name}: this Wan cannot follow a dance by itself; {advice}")
        # The fingerprint would take a download, and any weights of this architecture will do.
        identity = BackboneId(name=backbone.name, architecture=backbone.architecture, fingerprint="")
        model, sampling = stock_vace.MODEL, stock_vace.SAMPLING
        return cls(
            AdapterConfig(backbone=identity, model=model, sampling=sampling, **stock_vace.WINDOW), {}, backbone.name
        )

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

    def locate_backbone(self, moved_to: str | Path | None = None) -> Backbone:
        """The backbone that the adapter names, or the one at `moved_to`. Only its config files are read."""
        name = self.config.backbone.name
        if moved_to and name not in ALIASES.get(str(moved_to), ()):
            name = str(moved_to)
        try:
            return Backbone(name)
        except CodanceError as error:
            raise CodanceError(f"{error} (the backbone of {self.name}; give `backbone` if it has moved)") from error

    def find_backbone(self, moved_to: str | Path | None = None) -> Backbone:
        """Locate the backbone, and check that it has the right weights and a place for each of the adapter's."""
        backbone = self.locate_backbone(moved_to)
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
