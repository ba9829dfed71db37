"""The memory that a run needs, on each GPU and on the host, from shapes alone."""

import math

import torch

from codance.core.memory import check_host_memory
from codance.distributed.devices import local_device, training_dtype
from codance.distributed.ranks import Ranks
from codance.model.network import CoDanceModel
from codance.train.config import TrainConfig
from codance.train.engines import BUCKET, LIVE_WEIGHTS
from codance.wan.backbone import Backbone
from codance.wan.loading import staging_bytes
from codance.wan.speed.fp8 import bytes_saved_by_fp8

FLOAT32_BYTES = 4
RUNTIME_BYTES = 1e9  # an allowance for the libraries, and on a GPU for CUDA's and NCCL's own buffers
HOST_RUNTIME_BYTES = 2e9  # the same on the host of a GPU, with the batches that are loaded ahead
SLACK_BYTES, SLACK_FRACTION = 1.5e9, 0.1  # of what a pass takes and frees, how much more an allocator may hold on to


def device_memory(model: CoDanceModel, config: TrainConfig, ranks: int | None, peak_bytes: int) -> dict[str, float]:
    """The bytes on each GPU, by what holds them, under DeepSpeed on so many `ranks`. None is a plain process.

    `model` is on the meta device, and `peak_bytes` is what one of its passes takes.
    """
    memory = weights_memory(model, config, ranks)
    # Between passes, a plain process's update needs as much as the gradients to work in.
    activations = max(peak_bytes, FLOAT32_BYTES * trainable_count(model) if ranks is None else 0)
    transient = activations + memory.get("gathered weights", 0)
    slack = min(transient, SLACK_BYTES + SLACK_FRACTION * transient)
    return memory | {"activations": activations, "allocator's slack": slack, "runtime": RUNTIME_BYTES}


def weights_memory(model: CoDanceModel, config: TrainConfig, ranks: int | None) -> dict[str, float]:
    """The part of `device_memory` that outlasts a pass."""
    frozen_weights, trainable = [each for each in model.parameters() if not each.requires_grad], trainable_count(model)
    frozen = sum(weight.nbytes for weight in frozen_weights)
    if config.fp8:
        frozen -= bytes_saved_by_fp8(model.transformer)
    trained = FLOAT32_BYTES * trainable
    memory: dict[str, float] = {
        "frozen weights": frozen,
        "trained weights": trained,
        "gradients": trained,
        "optimiser": trained * optimizer_copies(config),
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


def host_memory(model: CoDanceModel, backbone: Backbone, config: TrainConfig, ranks: int | None) -> float:
    """The bytes that each rank needs on the host of its GPU: for what is offloaded, and at the worst moment besides.

    That is either reading the largest tensor, or reading a checkpoint in order to resume.
    """
    without_offload = config.model_copy(update={"offload": "none"})
    offloaded = sum(weights_memory(model, without_offload, ranks).values()) - sum(
        weights_memory(model, config, ranks).values()
    )
    return HOST_RUNTIME_BYTES + offloaded + max(staging_bytes(backbone), checkpoint_bytes(model, config))


def check_host_can_train(backbone: Backbone, config: TrainConfig, ranks: Ranks) -> None:
    """Refuse a run that this machine's memory cannot hold. With no GPU, that has to hold the weights too."""
    device, world_size = local_device(), ranks.world_size if ranks.launched else None
    model = CoDanceModel.on_meta_device(backbone, config.model, training_dtype(config.precision, device))
    if device == torch.device("cpu"):
        need = RUNTIME_BYTES + math.fsum(weights_memory(model, config, world_size).values())
        check_host_memory(need, "no GPU was found, so the host has to hold the whole model")
    else:
        check_host_memory(
            host_memory(model, backbone, config, world_size), "offload less, or use fewer ranks on a node"
        )


def checkpoint_bytes(model: CoDanceModel, config: TrainConfig) -> int:
    """The size of a checkpoint."""
    return FLOAT32_BYTES * trainable_count(model) * (1 + optimizer_copies(config))


def trainable_count(model: CoDanceModel) -> int:
    """How many parameters are trained."""
    return sum(weight.numel() for weight in model.trainable().values())


def optimizer_copies(config: TrainConfig) -> int:
    """How many values the optimiser holds for each trained weight: Adam's two moments, and any EMA."""
    return 3 if config.optimizer.ema else 2
