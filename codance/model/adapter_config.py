"""Finding an adapter and reading its config. This module does not import torch, so a dry run never waits for it."""

from pathlib import Path

from pydantic import PositiveFloat, PositiveInt

from codance.core.errors import CodanceError
from codance.core.hub import locate, shipped
from codance.core.schema import Record
from codance.model import stock_vace
from codance.model.config import ModelConfig, SamplingConfig
from codance.wan.backbone import ALIASES, Backbone, BackboneId, is_backbone
from codance.wan.layouts.diffusers_folder import INDEX

CONFIG, LORA, ENCODERS = "config.json", "pytorch_lora_weights.safetensors", "encoders.safetensors"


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

    def locate_backbone(self, moved_to: str | Path | None, adapter_name: str) -> Backbone:
        """The backbone that the config names, or the one at `moved_to`. Only its config files are read."""
        name = self.backbone.name
        if moved_to and name not in ALIASES.get(str(moved_to), ()):
            name = str(moved_to)
        try:
            return Backbone(name)
        except CodanceError as error:
            note = f"the backbone of {adapter_name}; give `backbone` if it has moved"
            raise CodanceError(f"{error} ({note})") from error


def find_adapter(name: str | Path) -> tuple[AdapterConfig, Path | None]:
    """The config and folder of `nano`, a hub name, or the folder of an adapter, a checkpoint or a finished run.

    A VACE, by any name that `Backbone` takes, gives the config of an adapter that adds nothing, and no folder.
    """
    folder = shipped("adapters", name)
    if folder is None and not is_backbone(str(name)):
        folder = locate(str(name), [CONFIG, LORA, ENCODERS, INDEX])
    if folder is None or is_backbone(str(folder)):
        return _for_stock_vace(Backbone(name)), None
    if (folder / "adapter" / CONFIG).is_file():
        folder /= "adapter"
    elif newest := max(folder.glob("checkpoints/step-*"), default=None):
        raise CodanceError(f"{name}: the run has not finished; give its newest checkpoint, {newest}")
    if not (folder / CONFIG).is_file():
        raise CodanceError(f"{name}: not an adapter or a finished run, as it has no {CONFIG}")
    return AdapterConfig.read(folder / CONFIG), folder


def _for_stock_vace(backbone: Backbone) -> AdapterConfig:
    if not backbone.is_vace:
        advice = "train an adapter on it, or give a VACE such as vace-1.3b"
        raise CodanceError(f"{backbone.name}: this Wan cannot follow a dance by itself; {advice}")
    # The fingerprint would take a download, and any weights of this architecture will do.
    identity = BackboneId(name=backbone.name, architecture=backbone.architecture, fingerprint="")
    return AdapterConfig(backbone=identity, model=stock_vace.MODEL, sampling=stock_vace.SAMPLING, **stock_vace.WINDOW)
