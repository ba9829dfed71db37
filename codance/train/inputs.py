"""All that a run starts from, read and checked before any large model loads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from codance.core.errors import CodanceError
from codance.core.schema import dotted
from codance.data.dataset import Dataset, Task
from codance.distributed.ranks import Ranks
from codance.model.adapter import Adapter, AdapterConfig
from codance.train.config import OptimizerConfig, TrainConfig, preset_names
from codance.train.data.windows import ClipWindows, dataset_windows
from codance.wan.backbone import Backbone

WAN_FPS = 16.0
FINE_TUNING_LR = 1e-4  # that of a new adapter would undo what `init` has learnt
WIDTH_THAT_NEEDS_A_PRESET = 1024


@dataclass(frozen=True)
class Inputs:
    backbone: Backbone
    clips: dict[ClipWindows, Path]  # with the folder each is cached in
    fps: float

    def adapter_config(self, config: TrainConfig) -> AdapterConfig:
        data = config.data
        return AdapterConfig(
            backbone=self.backbone.id, model=config.model, sampling=config.sampling,
            fps=self.fps, frames=data.frames, height=data.height, width=data.width,
        )  # fmt: skip


def inherit(config: TrainConfig, init: Adapter) -> TrainConfig:
    """An imported adapter's reference-pose encoder is left behind: unbinding is at odds with it."""
    given = init.config
    model = dict(dotted({"model": given.model.flat()}))
    window = {"frames": given.frames, "height": given.height, "width": given.width}
    rest = {"backbone": given.backbone.name, "sampling": given.sampling.flat(), "data": window}
    config = config.with_defaults(model | dict(dotted(rest)))
    if clashes := [f"{key}={value}" for key, value in model.items() if config.flat()[key] != value]:
        raise CodanceError(f"init={config.init} has {', '.join(clashes)}, which the config contradicts")
    if "lr" in (given_keys := config.optimizer.model_fields_set):
        return config
    # Still a default, and not a value that was given.
    values: dict[str, Any] = config.optimizer.model_dump() | {"lr": FINE_TUNING_LR}
    return config.model_copy(update={"optimizer": OptimizerConfig.model_construct(given_keys, **values)})


def check_inputs(config: TrainConfig, start: Adapter | None, ranks: Ranks) -> Inputs:
    if config.batch_size % ranks.world_size:
        raise CodanceError(
            f"batch_size={config.batch_size} is global, so it must be a multiple of {ranks.world_size} ranks"
        )
    if config.steps and not config.data.animation:
        raise CodanceError("nothing to train on; give data.animation=DATASET, made by `codance prepare`")
    folders: dict[Task, Path | None] = {"animation": config.data.animation, "text": config.data.text}
    datasets = [_open(folder, task) for task, folder in folders.items() if folder]
    if len({dataset.record.fps for dataset in datasets}) > 1:
        rates = " but ".join(f"{dataset.folder} is at {dataset.record.fps:g} fps" for dataset in datasets)
        raise CodanceError(f"{rates}; prepare both with one --fps")

    backbone = start.find_backbone(config.backbone) if start else Backbone(config.backbone)
    if config.steps and backbone.width >= WIDTH_THAT_NEEDS_A_PRESET and "lr" not in config.optimizer.model_fields_set:
        raise CodanceError(f"the defaults would ruin a run on {backbone.name}; name a config first: {preset_names()}")
    cuts: dict[ClipWindows, Path] = {}
    for dataset in datasets:
        usable, too_short = dataset_windows(dataset, config.data, backbone.geometry)
        cuts |= dict.fromkeys(usable, config.data.cache or dataset.folder / "cache")
        for line in too_short if ranks.is_first else ():
            tqdm.write(f"Left out {line}")
    return Inputs(backbone, cuts, datasets[0].record.fps if datasets else start.config.fps if start else WAN_FPS)


def _open(folder: Path, task: Task) -> Dataset:
    dataset = Dataset.open(folder)
    if dataset.record.task != task:
        raise CodanceError(f"data.{task}={folder} was prepared with --task {dataset.record.task}, not --task {task}")
    return dataset
