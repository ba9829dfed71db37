"""A run's settings, from a YAML file and key=value overrides."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator
from ruamel.yaml import YAML

from codance.core.errors import CodanceError
from codance.core.schema import Schema, UserPath, dotted
from codance.core.yaml import read_mapping
from codance.model.config import ModelConfig, SamplingConfig, UnbindConfig
from codance.train.data.config import DataConfig, DropoutConfig

PRESETS = Path(__file__).parents[1] / "presets"
RUN_CONFIG, RUN_LOG = "config.yaml", "log.jsonl"
FROM_INIT = ("backbone", "model.", "sampling.", "data.frames", "data.height", "data.width")


class OptimizerConfig(Schema):
    """AdamW, its learning-rate schedule and the EMA."""

    lr: float = Field(2e-3, gt=0)
    """Peak learning rate. With `init`, the default is 0.0001."""
    warmup_steps: int = Field(20, ge=0)
    """Steps of learning-rate warmup."""
    schedule: Literal["constant", "cosine"] = "cosine"
    """Learning-rate schedule after the warmup."""
    weight_decay: float = Field(0.01, ge=0)
    """AdamW weight decay."""
    max_grad_norm: float = Field(1.0, ge=0)
    """Gradients are clipped to this norm; 0 does not clip."""
    ema: float = Field(0, ge=0, lt=1)
    """EMA decay, such as 0.999. Above 0, the saved adapter is the EMA of the weights."""


class LossConfig(Schema):
    """The flow-matching loss."""

    shift: float = Field(3.0, gt=0)
    """Timestep shift in training; higher values sample noisier timesteps."""
    weighting: Literal["uniform", "bell"] = "uniform"
    """Loss weighting over timesteps; `bell` is UniAnimate-DiT's."""


class ValidationConfig(Schema):
    """A run's sample videos. None of these keys is stored with the adapter."""

    jobs: UserPath | None = None
    """A manifest of your own pictures and dances, as `codance batch` takes. Each gets a sample video too."""
    steps: int | None = Field(None, gt=0)
    """Denoising steps of a sample video; null means `sampling.steps`."""
    guidance_scale: float | None = Field(None, ge=1)
    """The classifier-free guidance scale of a sample video; null means `sampling.guidance_scale`."""


class TrainConfig(Schema):
    """Every setting of a training run."""

    backbone: str = "nano"
    """A Wan2.1 or VACE: a hub name, a folder in diffusers' or Wan's layout, or ComfyUI's file of its DiT."""
    init: str | None = None
    """An adapter or checkpoint to start from. It brings its backbone, `model`, `sampling`, window and frame size."""
    output: UserPath = Path("runs/codance")
    """Folder for the log, checkpoints, samples and adapter."""
    steps: int = Field(300, ge=0)
    """Optimiser steps; 0 writes the untrained adapter."""
    batch_size: int = Field(8, gt=0)
    """Global batch size; a multiple of the number of ranks."""
    micro_batch_size: int = Field(8, gt=0)
    """Most samples in one forward pass on one rank; gradients accumulate up to `batch_size`."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seed for weight initialisation, data order and noise."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Dtype of the frozen backbone and of compute. Trained weights are always float32."""
    activation_checkpointing: bool = False
    """Recompute the blocks and the pose encoder in the backward pass, to save memory."""
    kept_attention_gb: float = Field(4, ge=0)
    """With `activation_checkpointing`, GB of self-attention outputs to keep, not recompute. ZeRO-3 keeps none."""
    fp8: bool = False
    """Store the frozen blocks' matrices in fp8, which halves their memory. It needs `activation_checkpointing`."""
    int8: bool = False
    """Multiply in 8 bits in the frozen blocks, forwards and backwards. It excludes `fp8`."""
    compile: bool | None = None
    """Compile the blocks, which takes a minute or so. null compiles a full-size Wan if there is a compiler."""
    zero_stage: int = Field(2, ge=1, le=3)
    """DeepSpeed ZeRO stage, used under a launcher."""
    offload: Literal["none", "optimizer", "all"] = "none"
    """What DeepSpeed keeps in host memory; `all` adds the weights, and needs `zero_stage=3`."""
    checkpoint_every: int = Field(100, ge=0)
    """Steps between checkpoints; 0 writes none."""
    keep_checkpoints: int = Field(2, gt=0)
    """Number of checkpoints to keep; older ones are deleted."""
    held_out_every: int = Field(50, gt=0)
    """Steps between measurements of the held-out loss. The start and the last step are measured too."""
    held_out_samples: int = Field(32, ge=0)
    """Samples in each measurement of the held-out loss."""
    sample_every: int = Field(100, ge=0)
    """Steps between sample videos, which are also made before the first step and at the last; 0 makes none."""
    samples: int = Field(2, ge=0)
    """Sample videos made each time, from held-out clips if there are any."""
    wandb: str | None = Field(None, pattern=r"^([\w.-]+/)?[\w. -]+$")
    """The W&B `project` or `entity/project` to send the config, log and samples to; null sends nothing."""
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    unbind: UnbindConfig = UnbindConfig()
    dropout: DropoutConfig = DropoutConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    sampling: SamplingConfig = SamplingConfig()
    validation: ValidationConfig = ValidationConfig()

    @model_validator(mode="after")
    def _can_train(self) -> Self:
        if not (self.model.lora.rank or self.model.pose or self.model.mask):
            raise ValueError("nothing to train: the LoRA and both encoders are off")
        if self.offload == "all" and self.zero_stage != 3:
            raise ValueError("offload=all needs zero_stage=3")
        if self.fp8 and self.int8:
            raise ValueError("choose one of fp8=true, which stores in 8 bits, and int8=true, which multiplies in them")
        if self.fp8 and (self.zero_stage == 3 or not self.activation_checkpointing):
            raise ValueError("fp8=true needs activation_checkpointing=true, and zero_stage 1 or 2")
        return self

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> Self:
        """Read a command line: an optional config file or preset, and key=value overrides."""
        files, overrides = [], {}
        for argument in arguments:
            if argument.startswith("-"):
                raise CodanceError(f"{argument}: settings are written key=value, as in steps=100")
            if re.match(r"[\w.-]+=", argument):
                key, _, text = argument.partition("=")
                overrides[key.lower()] = cls.read_override(key, text)
            else:
                files.append(argument)
        if len(files) > 1:
            raise CodanceError(f"expected one config file and then key=value, not {' and '.join(files)}")
        if not files:
            return cls.from_flat(overrides, "config")

        file = _find(files[0])
        values = read_yaml(file)
        if file.name == RUN_CONFIG and file.with_name(RUN_LOG).exists():
            values["output"] = file.parent  # wherever the run has moved to
        if overrides.get("init"):
            values = {key: value for key, value in values.items() if not key.startswith(FROM_INIT)}
        return cls.from_flat(values | overrides, files[0])

    def with_defaults(self, defaults: dict[str, Any]) -> Self:
        """Return a copy in which the keys that were not set take `defaults`, given by dotted key."""
        return self.from_flat(defaults | dict(dotted(self.model_dump(mode="json", exclude_unset=True))), "config")

    def to_yaml(self) -> str:
        """Return every key and its value, as a config file."""
        yaml, text = YAML(), io.StringIO()
        yaml.dump(self.model_dump(mode="json"), text)
        return text.getvalue()


def read_yaml(path: Path) -> dict[str, Any]:
    """Return a config file's values by dotted key. An empty section is skipped."""
    values = read_mapping(path)
    sections = {key.rsplit(".", depth)[0] for key, _ in TrainConfig.leaves() for depth in (1, 2) if "." in key}
    pairs = [(key.lower(), value) for key, value in dotted(values) if value is not None or key.lower() not in sections]
    repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
    if repeated:
        raise CodanceError(f"{path}: '{repeated[0]}' is given twice")
    return dict(pairs)


def preset_names() -> str:
    """Return the shipped presets' names, with commas between."""
    return ", ".join(sorted(file.stem for file in PRESETS.glob("*.yaml")))


def _find(name: str) -> Path:
    preset = PRESETS / f"{name}.yaml"
    if not Path(name).is_file() and not preset.is_file():
        raise CodanceError(f"{name}: no such file, and not one of the presets {preset_names()}")
    return Path(name) if Path(name).is_file() else preset
