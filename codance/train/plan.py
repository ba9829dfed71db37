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
from codance.train.engines import BUCKET, LIVE_WEIGHTS
from codance.train.inputs import check_inputs, inherit
from codance.train.run import Run
from codance.wan.backbone import CLIP_TOKENS, Backbone
from codance.wan.loading import saved_by_fp8

RUNTIME_BYTES = 1e9  # an allowance for the libraries, and on a GPU for CUDA's and NCCL's own buffers
SLACK_BYTES, SLACK_SHARE = 1.5e9, 0.1  # of what a pass takes and frees, how much more an allocator may hold on to


@dataclass(frozen=True)
class Plan:
    clips: Counter[str]  # by task
    windows: int
    largest: ClipWindows
    tokens: int
    trainable: int
    memory: dict[str, float]  # bytes on each GPU, by what holds them
    cache_bytes: float
    checkpoint_bytes: int
    operations: float  # of one step, over all GPUs

    def lines(self) -> list[str]:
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
            "operations per step": f"{self.operations / 1e12:,.3f} TFLOP over all GPUs",
        }
        return [f"{name:<26}{value}" for name, value in rows.items()]


def plan(config: TrainConfig, gpus: int) -> Plan:
    """One GPU is a plain process, unless it offloads."""
    is_launched = gpus > 1 or config.offload != "none"
    Run(config.output)
    start = Adapter.read(config.init) if config.init else None
    config = inherit(config, start) if start else config
    inputs = check_inputs(config.model_copy(update={"steps": config.steps or 1}), start, Ranks(world_size=gpus))
    backbone, cuts = inputs.backbone, list(inputs.cuts)

    def tokens(cut: ClipWindows) -> int:
        return backbone.geometry.tokens(cut.frames, *cut.size)

    largest, samples = max(cuts, key=tokens), min(config.micro_batch_size, config.batch_size // gpus)
    model = CoDanceModel.on_meta_device(backbone, config.model, getattr(torch, config.precision))
    model.set_up(compile=False, kept_bytes=config.kept_bytes)
    trainable = sum(weight.numel() for weight in model.trainable().values())
    memory = _weights_memory(model, trainable, config, gpus if is_launched else 0)
    cost = estimate_cost(model, backbone, largest, samples, config.fp8)
    # Between passes, a plain update needs as much as the gradients to work in.
    activations = max(cost.peak_bytes, 0 if is_launched else 4 * trainable)
    passing = activations + memory.get("gathered weights", 0)
    slack = min(passing, SLACK_BYTES + SLACK_SHARE * passing)
    animation = [cut for cut in cuts if cut.task == "animation"]
    return Plan(
        clips=Counter(cut.task for cut in cuts),
        windows=sum(len(cut.starts) for cut in cuts),
        largest=largest,
        tokens=tokens(largest),
        trainable=trainable,
        memory=memory | {"activations": activations, "allocator's slack": slack, "runtime": RUNTIME_BYTES},
        cache_bytes=_cache_bytes(cuts, backbone) + config.data.composed * _cache_bytes(animation, backbone),
        checkpoint_bytes=4 * trainable * (3 + bool(config.optimizer.ema)),
        operations=cost.operations * config.batch_size / samples,
    )


def _weights_memory(model: CoDanceModel, trainable: int, config: TrainConfig, ranks: int) -> dict[str, float]:
    """With no ranks, of a plain process."""
    weights = [weight for weight in model.parameters() if not weight.requires_grad]
    frozen: float = sum(weight.nbytes for weight in weights)
    if config.fp8:
        frozen -= saved_by_fp8(model.transformer)
    copy = 4.0 * trainable
    trained, gradients, optimiser = copy, copy, copy * (2 + bool(config.optimizer.ema))
    if ranks:
        share = 0 if config.offload != "none" else 1 / ranks
        optimiser = (optimiser + copy) * share  # it updates a copy of its part of the weights
        gradients = (copy if config.zero_stage == 1 else copy * share) + 4 * min(BUCKET, trainable)
    memory = {"frozen weights": frozen, "trained weights": trained, "gradients": gradients, "optimiser": optimiser}
    if not ranks or config.zero_stage < 3:
        return memory
    share = 0 if config.offload == "all" else 1 / ranks
    gathered = (frozen + trained) * min(1, LIVE_WEIGHTS / (trainable + sum(weight.numel() for weight in weights)))
    return memory | {"frozen weights": frozen * share, "trained weights": trained * share, "gathered weights": gathered}


def _cache_bytes(cuts: list[ClipWindows], backbone: Backbone) -> int:
    """Less the poses and captions, which are small."""
    total, image_tokens = 0, CLIP_TOKENS * (backbone.transformer_config.get("image_dim") or 0)
    for cut in cuts:
        window = backbone.geometry.latent_shape(cut.frames, cut.size)
        reference = backbone.reference_shape(cut.frames, cut.size)
        each_reference = 4 * (math.prod(reference) + image_tokens) + cut.size.area
        total += 4 * math.prod(window) * len(cut.starts) + each_reference * (cut.references or len(cut.starts))
    return total


def _size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
