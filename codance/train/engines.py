"""The two things that can turn losses into updates: plain PyTorch, and DeepSpeed under a launcher."""

import contextlib
import logging
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from codance.distributed.devices import local_device, training_dtype
from codance.distributed.ranks import Ranks
from codance.model.adapter import set_weights
from codance.model.network import CoDanceModel
from codance.train.config import TrainConfig
from codance.wan.backbone import Backbone
from codance.wan.speed.int8 import Int8
from codance.wan.speed.optimize import Optimizations, optimize

logger = logging.getLogger(__name__)

MOMENTS = ("exp_avg", "exp_avg_sq")  # Adam's
EMA = "average"  # the key in Adam's state
BUCKET = 50_000_000  # values that DeepSpeed reduces or gathers at once; its default would take 2 GB
LIVE_WEIGHTS = 1_000_000_000  # that ZeRO-3 may hold whole


class TorchEngine:
    """A model with its AdamW, in one process.

    `model` is the `CoDanceModel`, and `module` is what a pass must call, which under DeepSpeed wraps it.
    """

    def __init__(self, model: CoDanceModel, config: TrainConfig, ranks: Ranks) -> None:
        self.model, self.ranks = model, ranks
        self.module: Any = model
        self.parameters = model.trainable()
        self.max_grad_norm, self.ema_decay = config.optimizer.max_grad_norm, config.optimizer.ema
        self.adamw = torch.optim.AdamW(self.parameters.values(), weight_decay=config.optimizer.weight_decay)
        self._has_ema = False
        if self.ema_decay:
            # It must run within the optimiser's step: ZeRO 1 and 2 index the state once, as their first step ends.
            self.adamw.register_step_post_hook(self._update_ema)

    @staticmethod
    def place(weight: nn.Parameter, config: TrainConfig) -> None:
        """Put a frozen weight where it will live, as soon as it has been read."""
        weight.data = weight.data.to(local_device())

    def backward(self, loss: Tensor) -> None:
        """Accumulate the gradient of `loss`, a scalar that is this micro-batch's part of the sum over all ranks."""
        loss.backward()

    def step(self, lr: float) -> float:
        """Clip the gradient, take AdamW's step, update any EMA, and clear the gradient. Returns the unclipped norm."""
        for group in self.adamw.param_groups:
            group["lr"] = lr
        return self._clip_and_step()

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """A context within which the model is in eval mode."""
        self.model.eval()
        try:
            yield
        finally:
            self.model.train()

    def weights(self, averaged: bool = True) -> dict[str, Tensor]:
        """The adapter's weights, or if `averaged` any EMA: whole, and on the first rank alone. Every rank calls it."""
        return self._collect(EMA if averaged and self._has_ema else "weight")

    def state(self) -> dict[str, Tensor]:
        """What resuming needs beside `weights`, gathered likewise."""
        names = (*MOMENTS, "weight") if self.ema_decay else MOMENTS
        return {f"{key}/{name}": tensor for name in names for key, tensor in self._collect(name).items()}

    def set_state(self, state: dict[str, Tensor], weights: dict[str, Tensor], step: int) -> None:
        """Restore what `state` and `weights` returned. The optimiser must have taken a step, to have a state."""
        for key, parameter in self.parameters.items():
            values = {name: state[f"{key}/{name}"] for name in MOMENTS}
            if self.ema_decay:
                values[EMA] = weights[key]
            for name, value in values.items():
                self._set(parameter, name, value.to(parameter.device))
        for each in self.adamw.state.values():
            each["step"].fill_(step)

    @torch.no_grad()
    def _update_ema(self, adamw: torch.optim.Optimizer, *_: object) -> None:
        """Update the bias-corrected EMA of the weights, which is kept in Adam's state so that ZeRO shards it."""
        weights = [weight for group in adamw.param_groups for weight in group["params"] if weight.grad is not None]
        for weight in weights:  # under ZeRO, each is a flat shard of this rank's
            state = adamw.state[weight]
            if EMA not in state:
                state[EMA] = torch.zeros_like(weight)
            state[EMA].lerp_(weight, (1 - self.ema_decay) / (1 - self.ema_decay ** state["step"].item()))
        self._has_ema = True

    def _collect(self, name: str) -> dict[str, Tensor]:
        collected = {}
        for key, parameter in self.parameters.items():
            whole = self._get(parameter, name)  # a collective under ZeRO
            if self.ranks.is_first:
                collected[key] = whole.detach().to("cpu", copy=True)
        return collected

    def _clip_and_step(self) -> float:
        norm = nn.utils.clip_grad_norm_(self.parameters.values(), self.max_grad_norm or math.inf)
        self.adamw.step()
        self.adamw.zero_grad()
        return norm.item()

    def _get(self, parameter: nn.Parameter, name: str) -> Tensor:
        return parameter if name == "weight" else self.adamw.state[parameter][name]

    def _set(self, parameter: nn.Parameter, name: str, value: Tensor) -> None:
        self.adamw.state[parameter][name].copy_(value)


class DeepSpeedEngine(TorchEngine):
    """The same, on every rank of a launched job, sharded by ZeRO."""

    def __init__(self, model: CoDanceModel, config: TrainConfig, ranks: Ranks) -> None:
        super().__init__(model, config, ranks)
        self.shards = _deepspeed().utils
        self.module, *_ = _deepspeed().initialize(model=model, optimizer=self.adamw, config=deepspeed_config(config))

    @staticmethod
    def place(weight: nn.Parameter, config: TrainConfig) -> None:
        """Under ZeRO-3, keep only this rank's shard of the weight."""
        if config.zero_stage == 3:
            _deepspeed().zero.Init(nn.ParameterList([weight]), config_dict_or_path=deepspeed_config(config))
        else:
            TorchEngine.place(weight, config)

    def backward(self, loss: Tensor) -> None:
        """DeepSpeed averages gradients over the ranks, and they are to be summed."""
        self.module.backward(loss * self.ranks.world_size, scale_wrt_gas=False)

    def _clip_and_step(self) -> float:
        self.module.step()
        norm = float(self.module.get_global_grad_norm())
        return norm if norm >= 0 else math.nan  # its mark for an overflow is -1

    def _get(self, parameter: nn.Parameter, name: str) -> Tensor:
        if name == "weight":
            return self.shards.safe_get_full_fp32_param(parameter)
        return self.shards.safe_get_full_optimizer_state(parameter, name)

    def _set(self, parameter: nn.Parameter, name: str, value: Tensor) -> None:
        self.shards.safe_set_full_optimizer_state(parameter, value, name)


def start_engine(
    backbone: Backbone, weights: dict[str, Tensor] | None, config: TrainConfig, ranks: Ranks
) -> TorchEngine:
    """Load the model, with an adapter that has these `weights` or else is untrained, and put an engine around it."""
    engine = DeepSpeedEngine if ranks.launched else TorchEngine
    dtype, place = training_dtype(config.precision, local_device()), partial(engine.place, config=config)
    if dtype != getattr(torch, config.precision) and ranks.is_first:
        logger.warning("This GPU has no fast attention in bfloat16, so training runs in float32")
    model = CoDanceModel.load(backbone, config.model, dtype, place, config.fp8)
    if weights:
        set_weights(model, weights)
    optimize(model.transformer, training_optimizations(config, ranks.launched))
    ranks.barrier()  # DeepSpeed's own groups would give a node that reads slowly only ten minutes
    return engine(model.to(local_device()).train(), config, ranks)


def training_optimizations(config: TrainConfig, is_launched: bool) -> Optimizations:
    """How a run's DiT is optimized, in one process or under DeepSpeed."""
    compile, kept_bytes = config.compile, config.kept_attention_gb * 1e9
    if config.zero_stage == 3:
        kept_bytes = 0  # keeping needs the recomputation to run the same operations, and ZeRO-3's gathering varies
        if is_launched:
            compile = bool(compile)  # it gathers weights between a block's layers, which leaves nothing to fuse
    return Optimizations(
        fp8=config.fp8,
        int8=Int8(products=config.int8),
        checkpointing=config.activation_checkpointing,
        kept_attention_bytes=kept_bytes,
        compile=compile,
    )


def deepspeed_config(config: TrainConfig) -> dict[str, Any]:
    """DeepSpeed's settings for a run."""
    zero: dict[str, Any] = {
        "stage": config.zero_stage,
        "stage3_max_live_parameters": LIVE_WEIGHTS,
        "reduce_bucket_size": BUCKET,
        "allgather_bucket_size": BUCKET,
    }
    on_host = {"device": "cpu", "pin_memory": torch.cuda.is_available()}
    if config.offload != "none":
        zero["offload_optimizer"] = dict(on_host)
    if config.offload == "all":
        zero["offload_param"] = dict(on_host)
    # No `bf16` section: it would cast the trained weights, and what Wan keeps in float32. The model autocasts.
    return {
        "train_micro_batch_size_per_gpu": config.micro_batch_size,
        "managed_gradient_accumulation": False,  # the number of micro-batches varies with a step's buckets
        "gradient_clipping": config.optimizer.max_grad_norm,
        "zero_force_ds_cpu_optimizer": False,  # which would need a compiler
        "zero_optimization": zero,
    }


def _deepspeed() -> Any:
    import deepspeed

    # It would otherwise spend minutes compiling this, and fail without a C++ compiler. It has no setting for that.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed
