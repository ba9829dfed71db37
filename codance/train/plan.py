"""What a run will need, from its config, its data and the backbone's shapes. No weight is read."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial

import torch
from numpy.polynomial import Polynomial

from codance.distributed.ranks import Ranks
from codance.model.adapter import Adapter
from codance.model.network import CoDanceModel
from codance.train.config import TrainConfig
from codance.train.cost import estimate_cost
from codance.train.data.buckets import WindowCost, make_buckets
from codance.train.data.regions import TokenNeed, find_regions
from codance.train.data.windows import ClipWindows
from codance.train.engines import BUCKET, LIVE_WEIGHTS, training_optimizations
from codance.train.inputs import check_inputs, inherit
from codance.train.objective import FlowMatching, Objective
from codance.train.run import Run
from codance.wan.backbone import CLIP_TOKENS, Backbone, Geometry
from codance.wan.speed.fp8 import bytes_saved_by_fp8

FLOAT32_BYTES = 4
MAX_MEASURED_CLIPS = 128
RUNTIME_BYTES = 1e9  # an allowance for the libraries, and on a GPU for CUDA's and NCCL's own buffers
SLACK_BYTES, SLACK_FRACTION = 1.5e9, 0.1  # of what a pass takes and frees, how much more an allocator may hold on to


@dataclass(frozen=True)
class Plan:
    """A run's size and cost."""

    clips: Counter[str]  # by task
    windows: int
    largest: ClipWindows  # the clip with the most tokens
    tokens: int  # of one of its samples
    mean_tokens: float  # that a sample runs, over all steps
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
            **({"  on average": f"{self.mean_tokens:,.0f}, on regions"} if self.mean_tokens < self.tokens else {}),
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
    new_model = partial(CoDanceModel.on_meta_device, backbone, config.model, getattr(torch, config.precision))
    model = new_model()
    trainable = sum(weight.numel() for weight in model.trainable().values())
    memory = _weights_memory(model, trainable, config, gpus if is_launched else None)
    objective = objective or FlowMatching(config.loss)
    arguments = (training_optimizations(config, is_launched), objective, backbone, largest, samples)
    cost = estimate_cost(model, *arguments)

    # A pass's operations are quadratic in its tokens, so three counts give those of every budget.
    flops, mean_tokens = float(cost.flops), float(tokens(largest))
    if budgets := _region_budgets(clips, config, backbone.geometry):
        counts = [tokens(largest) // 3, 2 * tokens(largest) // 3, tokens(largest)]
        curve = Polynomial.fit(
            counts, [estimate_cost(new_model(), *arguments, count).flops for count in counts[:2]] + [cost.flops], deg=2
        )
        flops += sum(share * (curve(budget) - cost.flops) for budget, share in budgets)
        mean_tokens += sum(share * (budget - tokens(largest)) for budget, share in budgets)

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
        mean_tokens=mean_tokens,
        trainable=trainable,
        memory=memory | {"activations": activations, "allocator's slack": slack, "runtime": RUNTIME_BYTES},
        cache_bytes=_cache_bytes(clips, backbone) + config.data.composed * _cache_bytes(animation, backbone),
        checkpoint_bytes=FLOAT32_BYTES * trainable * (1 + _optimizer_copies(config)),
        flops=flops * config.batch_size / samples,
    )


def _region_budgets(clips: list[ClipWindows], config: TrainConfig, geometry: Geometry) -> list[tuple[int, float]]:
    """Each number of tokens that steps on regions run, with the share of all steps that do.

    It is measured on some of the clips, and not on the groups that will be composed of them.
    """
    if not config.data.p_region:
        return []
    animation = [clip for clip in clips if clip.task == "animation"]
    costs = []
    for clip in animation[:: math.ceil(len(animation) / MAX_MEASURED_CLIPS)]:
        total = geometry.tokens(clip.frames, *clip.size)
        costs += [WindowCost(1, total, TokenNeed(*need)) for need in find_regions(clip, geometry)["needs"].tolist()]
    share = config.data.p_region * (config.data.p_animation if config.data.text else 1) / len(costs)
    return [(each.budget, share * each.probability) for each in make_buckets(costs, config.unbind.is_on) if each.budget]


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
