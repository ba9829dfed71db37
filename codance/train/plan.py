"""What a run will need, from its config, its data and the backbone's shapes. No weight is read."""

import math
from collections import Counter
from dataclasses import dataclass

import torch

from codance.distributed.ranks import Ranks
from codance.model.adapter import Adapter
from codance.model.network import CoDanceModel
from codance.train.config import TrainConfig
from codance.train.cost import estimate_cost
from codance.train.data.windows import ClipWindows
from codance.train.engines import BUCKET, LIVE_WEIGHTS, training_optimizations
from codance.train.inputs import check_inputs, inherit
from codance.train.objective import FlowMatching, Objective
from codance.train.run import Run
from codance.wan.backbone import CLIP_TOKENS, Backbone
from codance.wan.speed.fp8 import bytes_saved_by_fp8

FLOAT32_BYTES = 4
RUNTIME_BYTES = 1e9  # an allowance for the libraries, and on a GPU for CUDA's and NCCL's own buffers
SLACK_BYTES, SLACK_FRACTION = 1.5e9, 0.1  # of what a pass takes and frees, how much more an allocator may hold on to


@dataclass(frozen=True)
class Plan:
    """A run's size and cost."""

    clips: Counter[str]  # by task
    windows: int
    largest: ClipWindows  # the clip with the most tokens
    tokens: int  # of one of its samples
    trainable: int  # parameters
    memory: dict[str, float]  # bytes on each GPU, by what holds them
    cache_bytes: float
    checkpoint_bytes: int
    flops: float  # of one step, over all GPUs

    def lines(self) -> list[str]:
        """As `codance plan` prints it."""
        clips = " and ".join(f"{count:,} {task} clips" for task, count in self.clips.items())
        shape = " x ".join(map(str, (self.largest.frames, *self.largest.size)))
        rows = {
            "data": f"{clips}, in {self.windows:,} windows",
            "tokens per sample": f"{self.tokens:,} at most ({shape})",
            "trainable parameters": f"{self.trainable:,}",
            "memory per GPU": _size(sum(self.memory.values())),
            **{f"  {part}": _size(size) for part, size in self.memory.items()},
            "cache size": _size(self.cache_bytes),
            "checkpoint size": _size(self.checkpoint_bytes),
            "operations per step": f"{self.flops / 1e12:,.3f} TFLOP over all GPUs",
        }
        return [f"{name:<26}{value}" for name, value in rows.items()]


def plan_run(config: TrainConfig, gpus: int = 1, objective: Objective | None = None) -> Plan:
    """Check a run as `train` would, and estimate its needs. One GPU is a plain process, unless it offloads.

    The `objective` is run on tensors without values, so it must not read one, as `.item()` does.
    """
    is_launched = gpus > 1 or config.offload != "none"
    Run(config.output)  # refuses a folder that training would
    start = Adapter.read(config.init) if config.init else None
    config = inherit(config, start) if start else config
    inputs = check_inputs(config.model_copy(update={"steps": config.steps or 1}), start, Ranks(world_size=gpus))
    backbone, clips = inputs.backbone, list(inputs.clips)

    def tokens(clip: ClipWindows) -> int:
        return backbone.geometry.tokens(clip.frames, *clip.size)

    largest, samples = max(clips, key=tokens), min(config.micro_batch_size, config.batch_size // gpus)
    model = CoDanceModel.on_meta_device(backbone, config.model, getattr(torch, config.precision))
    trainable = sum(weight.numel() for weight in model.trainable().values())
    memory = _weights_memory(model, trainable, config, gpus if is_launched else None)
    objective = objective or FlowMatching(config.loss)
    cost = estimate_cost(model, training_optimizations(config, is_launched), objective, backbone, largest, samples)

    # Between passes, a plain process's update needs as much as the gradients to work in.
    activations = max(cost.peak_bytes, 0 if is_launched else FLOAT32_BYTES * trainable)
    transient = activations + memory.get("gathered weights", 0)
    slack = min(transient, SLACK_BYTES + SLACK_FRACTION * transient)
    animation = [clip for clip in clips if clip.task == "animation"]
    return Plan(
        clips=Counter(clip.task for clip in clips),
        windows=sum(len(clip.starts) for clip in clips),
        largest=largest,
        tokens=tokens(largest),
        trainable=trainable,
        memory=memory | {"activations": activations, "allocator's slack": slack, "runtime": RUNTIME_BYTES},
        cache_bytes=_cache_bytes(clips, backbone) + config.data.composed * _cache_bytes(animation, backbone),
        checkpoint_bytes=FLOAT32_BYTES * trainable * (1 + _optimizer_copies(config)),
        flops=cost.flops * config.batch_size / samples,
    )


def _optimizer_copies(config: TrainConfig) -> int:
    """How many values the optimiser holds for each trained weight: Adam's two moments, and any EMA."""
    return 3 if config.optimizer.ema else 2


def _weights_memory(model: CoDanceModel, trainable: int, config: TrainConfig, ranks: int | None) -> dict[str, float]:
    """The bytes on each GPU that outlast a pass, under DeepSpeed on so many `ranks`. None is a plain process."""
    frozen_weights = [weight for weight in model.parameters() if not weight.requires_grad]
    frozen = sum(weight.nbytes for weight in frozen_weights)
    if config.fp8:
        frozen -= bytes_saved_by_fp8(model.transformer)
    trained = FLOAT32_BYTES * trainable
    memory: dict[str, float] = {
        "frozen weights": frozen,
        "trained weights": trained,
        "gradients": trained,
        "optimiser": trained * _optimizer_copies(config),
    }
    if ranks is None:
        return memory

    shard = 1 / ranks if config.offload == "none" else 0
    memory["optimiser"] = (memory["optimiser"] + trained) * shard  # it updates a copy of its shard of the weights
    if config.zero_stage >= 2:
        memory["gradients"] *= shard
    memory["gradients"] += FLOAT32_BYTES * min(BUCKET, trainable)
    if config.zero_stage == 3:
        shard = 0 if config.offload == "all" else 1 / ranks
        parameters = trainable + sum(weight.numel() for weight in frozen_weights)
        memory["frozen weights"], memory["trained weights"] = frozen * shard, trained * shard
        memory["gathered weights"] = (frozen + trained) * min(1, LIVE_WEIGHTS / parameters)
    return memory


def _cache_bytes(clips: list[ClipWindows], backbone: Backbone) -> int:
    """Less the poses and captions, which are small."""
    total, image_tokens = 0, CLIP_TOKENS * (backbone.transformer_config.get("image_dim") or 0)
    for clip in clips:
        window = FLOAT32_BYTES * math.prod(backbone.geometry.latent_shape(clip.frames, clip.size))
        reference = FLOAT32_BYTES * (math.prod(backbone.reference_shape(clip.frames, clip.size)) + image_tokens)
        total += window * len(clip.starts) + (reference + clip.size.area) * (clip.references or len(clip.starts))
    return total


def _size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
