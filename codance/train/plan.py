"""What a run will need, from its config, its data and the backbone's shapes. No weight is read."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial

from numpy.polynomial import Polynomial

from codance.core.errors import listed
from codance.core.memory import describe_size
from codance.distributed.devices import local_device, training_dtype
from codance.distributed.ranks import Ranks
from codance.model.adapter import Adapter
from codance.model.network import CoDanceModel
from codance.train.config import TrainConfig
from codance.train.cost import estimate_cost
from codance.train.data.buckets import WindowCost, make_buckets
from codance.train.data.mixture import Weights
from codance.train.data.regions import TokenNeed, find_regions
from codance.train.data.windows import ClipWindows
from codance.train.engines import training_optimizations
from codance.train.inputs import check_inputs, inherit
from codance.train.memory import FLOAT32_BYTES, checkpoint_bytes, device_memory, host_memory, trainable_count
from codance.train.objective import FlowMatching, Objective
from codance.train.run import Run
from codance.train.validation import read_jobs
from codance.wan.backbone import CLIP_TOKENS, Backbone, Geometry

MAX_MEASURED_CLIPS = 128
# The FLOPs that this module counts for a sample of `wan2.1-t2v-1.3b`, over the 2.05 s that it took in a whole run.
H100_FLOPS = 963e12 / 2.05


@dataclass(frozen=True)
class Plan:
    """A run's size and cost."""

    clips: Counter[str]  # by task
    windows: int
    held_out: list[str]  # the names of those clips
    footage_seconds: float  # in all the datasets
    held_out_seconds: float
    unused_seconds: float  # in clips that are too short, or in no window
    epochs: float  # how often the average window of a dance clip is drawn
    largest: ClipWindows  # the clip with the most tokens
    tokens: int  # of one of its samples
    mean_tokens: float  # that a sample runs, over all steps
    trainable: int  # parameters
    memory: dict[str, float]  # bytes on each GPU, by what holds them
    host_bytes: float  # for each GPU
    cache_bytes: float
    checkpoint_bytes: int
    flops: float  # of one step, over all GPUs
    h100_hours: float  # of all steps, if the GPUs are H100s that never wait for each other

    def lines(self) -> list[str]:
        """As `codance plan` prints it."""
        clips = " and ".join(f"{count:,} {task} clip{'' if count == 1 else 's'}" for task, count in self.clips.items())
        shape = " x ".join(map(str, (self.largest.frames, *self.largest.size)))
        rows = {
            "data": f"{clips}, in {self.windows:,} windows",
            "held out": f"{_duration(self.held_out_seconds)}: {listed(self.held_out)}" if self.held_out else "nothing",
            "footage left unused": f"{_duration(self.unused_seconds)} of {_duration(self.footage_seconds)}",
            "epochs": f"{self.epochs:,.1f}",
            "tokens per sample": f"{self.tokens:,} at most ({shape})",
            **({"  on average": f"{self.mean_tokens:,.0f}, on regions"} if self.mean_tokens < self.tokens else {}),
            "trainable parameters": f"{self.trainable:,}",
            "memory per GPU": describe_size(sum(self.memory.values())),
            **{f"  {part}": describe_size(size) for part, size in self.memory.items()},
            "host memory per GPU": describe_size(self.host_bytes),
            "cache size": describe_size(self.cache_bytes),
            "checkpoint size": describe_size(self.checkpoint_bytes),
            "operations per step": f"{self.flops / 1e12:,.3f} TFLOP over all GPUs",
            "hours on H100s": f"about {self.h100_hours:,.1f}" if self.h100_hours >= 0.1 else "under 0.1",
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
    backbone, clips, mixture = inputs.backbone, list(inputs.clips), inputs.mixture
    read_jobs(config)

    def tokens(clip: ClipWindows) -> int:
        return backbone.geometry.tokens(clip.frames, *clip.size)

    largest, samples = max(clips, key=tokens), min(config.micro_batch_size, config.batch_size // gpus)
    new_model = partial(
        CoDanceModel.on_meta_device, backbone, config.model, training_dtype(config.precision, local_device())
    )
    model = new_model()
    ranks = gpus if is_launched else None
    objective = objective or FlowMatching(config.loss)
    arguments = (
        training_optimizations(config, is_launched),
        objective,
        backbone,
        largest.frames,
        largest.size,
        samples,
    )
    cost = estimate_cost(new_model(), *arguments)

    # A pass's operations are quadratic in its tokens, so three counts give those of every budget.
    flops, mean_tokens = float(cost.flops), float(tokens(largest))
    if budgets := _region_budgets(mixture.animation, config, backbone.geometry):
        counts = [tokens(largest) // 3, 2 * tokens(largest) // 3, tokens(largest)]
        curve = Polynomial.fit(
            counts, [estimate_cost(new_model(), *arguments, count).flops for count in counts[:2]] + [cost.flops], deg=2
        )
        flops += sum(share * (curve(budget) - cost.flops) for budget, share in budgets)
        mean_tokens += sum(share * (budget - tokens(largest)) for budget, share in budgets)

    leading_tokens = backbone.tokens(largest.frames, largest.size) - tokens(largest)
    animation = [clip for clip in clips if clip.task == "animation"]
    step_flops = flops * config.batch_size / samples
    dance_share = (config.data.p_animation if config.data.text else 1) / (1 + config.data.composed)
    return Plan(
        clips=Counter(clip.task for clip in clips),
        windows=sum(len(clip.starts) for clip in clips),
        held_out=[each.clip.folder.name for each in mixture.held_out],
        footage_seconds=inputs.frames / inputs.fps,
        held_out_seconds=sum(clip.frames_used for clip in mixture.held_out) / inputs.fps,
        unused_seconds=(inputs.frames - sum(clip.frames_used for clip in clips)) / inputs.fps,
        epochs=config.steps * config.batch_size * dance_share / sum(len(clip.starts) for clip in mixture.animation),
        largest=largest,
        tokens=tokens(largest) + leading_tokens,
        mean_tokens=mean_tokens + leading_tokens,
        trainable=trainable_count(model),
        memory=device_memory(model, config, ranks, cost.peak_bytes),
        host_bytes=host_memory(model, backbone, config, ranks),
        cache_bytes=_cache_bytes(clips, backbone) + config.data.composed * _cache_bytes(animation, backbone),
        checkpoint_bytes=checkpoint_bytes(model, config),
        flops=step_flops,
        h100_hours=config.steps * step_flops / (gpus * H100_FLOPS) / 3600,
    )


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.1f} min"


def _region_budgets(weights: Weights, config: TrainConfig, geometry: Geometry) -> list[tuple[int, float]]:
    """Each number of tokens that steps on regions run, with the share of all steps that do.

    It is measured on some of the clips, and not on the groups that will be composed of them.
    """
    if not config.data.p_region:
        return []
    costs = []
    for clip in list(weights)[:: math.ceil(len(weights) / MAX_MEASURED_CLIPS)]:
        total = geometry.tokens(clip.frames, *clip.size)
        needs = find_regions(clip, geometry)["needs"].tolist()
        costs += [WindowCost(weights[clip], total, TokenNeed(*need)) for need in needs]
    share = config.data.p_region * (config.data.p_animation if config.data.text else 1)
    share /= sum(cost.probability for cost in costs)
    return [(each.budget, share * each.probability) for each in make_buckets(costs, config.unbind.is_on) if each.budget]


def _cache_bytes(clips: list[ClipWindows], backbone: Backbone) -> int:
    """Less the poses and captions, which are small."""
    total, image_tokens = 0, CLIP_TOKENS * (backbone.transformer_config.get("image_dim") or 0)
    for clip in clips:
        window = FLOAT32_BYTES * math.prod(backbone.geometry.latent_shape(clip.frames, clip.size))
        if backbone.is_vace and clip.task == "animation":
            window *= 2  # with its skeletons' latents
        reference = FLOAT32_BYTES * (math.prod(backbone.reference_shape(clip.frames, clip.size)) + image_tokens)
        total += window * len(clip.starts) + (reference + clip.size.area) * (clip.references or len(clip.starts))
    return total
