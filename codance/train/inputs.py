"""All that a run starts from, read and checked before any large model loads."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from codance.core.errors import CodanceError
from codance.core.fingerprint import fingerprint
from codance.core.schema import dotted
from codance.data.dataset import Dataset, Task
from codance.distributed.ranks import Ranks
from codance.model.adapter import Adapter
from codance.model.adapter_config import AdapterConfig
from codance.model.reference_pose import ReferencePose
from codance.train.config import OptimizerConfig, TrainConfig, preset_names
from codance.train.data.mixture import Mixture
from codance.train.data.windows import ClipWindows, dataset_windows
from codance.wan.backbone import Backbone

logger = logging.getLogger(__name__)

WAN_FPS = 16.0
FINE_TUNING_LR = 1e-4  # a new adapter's learning rate would undo what `init` has learnt
FINE_TUNING_P_REGION = 0.9  # so that an adapter that was trained on regions does not forget them
WIDTH_THAT_NEEDS_A_PRESET = 1024  # the defaults are nano's, and its learning rate is far too high for a DiT this wide


@dataclass(frozen=True)
class Inputs:
    """A run's backbone and clips, checked against its config. No weights are loaded."""

    backbone: Backbone
    clips: dict[ClipWindows, Path]  # each with the folder that it is cached in
    mixture: Mixture
    fps: float  # of all the clips
    frames: int  # in all the datasets, whether any window holds them or not
    reference_pose: ReferencePose | None = None  # of an import that is being fine-tuned

    def adapter_config(self, config: TrainConfig, drops_tokens: bool) -> AdapterConfig:
        """Return the config that is stored with the run's adapter and checkpoints."""
        return AdapterConfig(
            backbone=self.backbone.id,
            model=config.model,
            sampling=config.sampling,
            fps=self.fps,
            frames=config.data.frames,
            height=config.data.height,
            width=config.data.width,
            reference_pose=self.reference_pose is not None,
            drops_tokens=drops_tokens,
        )

    def data_fingerprint(self, contents: dict[ClipWindows, str]) -> str:
        """Identify the clips, given a fingerprint of each, and any choice of held-out ones. Runs store the result."""
        held_out = set(self.mixture.held_out) if self.mixture.is_chosen else set()
        return fingerprint([*contents.values(), *(each for windows, each in contents.items() if windows in held_out)])


def inherit(config: TrainConfig, init: Adapter) -> TrainConfig:
    """Return `config` with the defaults for fine-tuning the adapter `init`.

    Its backbone, sampling settings and window size become defaults, as does a lower learning rate. Its `model.*` keys
    cannot be overridden. An import's one caption stops being the default prompt once training has shown it others.
    """
    stored = init.config
    if init.is_stock:
        raise CodanceError(f"init={config.init} is a backbone and no adapter; give it as backbone, with a VACE preset")
    model_keys = dict(dotted({"model": stored.model.flat()}))
    window: dict[str, float] = {"frames": stored.frames, "height": stored.height, "width": stored.width}
    window |= {"p_region": FINE_TUNING_P_REGION} if stored.drops_tokens else {}
    sampling = stored.sampling.flat() | ({"prompt": None} if config.steps and stored.most_subjects else {})
    other_keys = dict(dotted({"backbone": stored.backbone.name, "sampling": sampling, "data": window}))
    config = config.with_defaults(model_keys | other_keys)

    clashes = [f"{key}={value}" for key, value in model_keys.items() if config.flat()[key] != value]
    if clashes:
        raise CodanceError(f"init={config.init} has {', '.join(clashes)}, which the config contradicts")

    given_keys = config.optimizer.model_fields_set
    if "lr" in given_keys:
        return config
    # `model_construct` keeps `lr` out of the keys that the user gave, so that it still counts as a default.
    values: dict[str, Any] = config.optimizer.model_dump() | {"lr": FINE_TUNING_LR}
    return config.model_copy(update={"optimizer": OptimizerConfig.model_construct(given_keys, **values)})


def check_inputs(config: TrainConfig, start: Adapter | None, ranks: Ranks) -> Inputs:
    """Open the datasets and find the backbone, or raise a `CodanceError` if the run cannot work.

    `start` is the adapter that training goes on from: a checkpoint's, or that of `init`.
    """
    if config.batch_size % ranks.world_size:
        raise CodanceError(
            f"batch_size={config.batch_size} is global, so it must be a multiple of {ranks.world_size} ranks"
        )
    if config.steps and not config.data.animation:
        raise CodanceError("nothing to train on; give data.animation=DATASET, made by `codance prepare`")
    datasets = [_open_dataset(folder, task) for task in get_args(Task) for folder in config.data.folders(task)]
    fps = _frame_rate(datasets, start)

    backbone = start.find_backbone(config.backbone) if start else Backbone(config.backbone)
    if config.steps and backbone.width >= WIDTH_THAT_NEEDS_A_PRESET and "lr" not in config.optimizer.model_fields_set:
        raise CodanceError(f"the defaults would ruin a run on {backbone.name}; name a config first: {preset_names()}")

    clips: dict[ClipWindows, Path] = {}
    windowed = [dataset_windows(dataset, config.data, backbone.geometry) for dataset in datasets]
    for each in windowed:
        clips |= dict.fromkeys(each.clips, config.data.cache or each.dataset.folder / "cache")
        if ranks.is_first:
            for message in each.too_short:
                logger.info("Left out %s", message)
    animation, text = ([each for each in windowed if each.dataset.record.task == task] for task in get_args(Task))
    frames = sum(record.frames for each in windowed for record in each.records.values())
    return Inputs(
        backbone,
        clips,
        Mixture.of(animation, text, config.data),
        fps,
        frames,
        start.load_reference_pose(backbone) if start else None,
    )


def _open_dataset(folder: Path, task: Task) -> Dataset:
    if "," in str(folder) and not folder.exists():
        raise CodanceError(f"{folder}: no such folder; several datasets are written data.{task}=[{folder}]")
    dataset = Dataset.open(folder)
    if dataset.record.task != task:
        raise CodanceError(f"data.{task}={folder} was prepared with --task {dataset.record.task}, not --task {task}")
    return dataset


def _frame_rate(datasets: list[Dataset], start: Adapter | None) -> float:
    """Return the datasets' common frame rate. A run of no steps may have no dataset."""
    if not datasets:
        return start.config.fps if start else WAN_FPS
    if len({dataset.record.fps for dataset in datasets}) > 1:
        mismatch = " but ".join(f"{dataset.folder} is at {dataset.record.fps:g} fps" for dataset in datasets)
        raise CodanceError(f"{mismatch}; prepare them with one --fps")
    return datasets[0].record.fps
