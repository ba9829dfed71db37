"""The two things that can turn losses into updates: plain PyTorch, and DeepSpeed under a launcher."""

import contextlib
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from codance.distributed.ranks import Ranks, local_device
from codance.model.adapter import set_weights
from codance.model.network import CoDanceModel
from codance.train.config import TrainConfig
from codance.wan.backbone import Backbone

MOMENTS = ("exp_avg", "exp_avg_sq")
BUCKET = 50_000_000  # values that DeepSpeed reduces or gathers at once; its default would take 2 GB
LIVE_WEIGHTS = 1_000_000_000  # that ZeRO-3 may hold whole


class TorchEngine:
    def __init__(self, model: CoDanceModel, config: TrainConfig, ranks: Ranks) -> None:
        self.model, self.ranks = model, ranks
        self.module: Any = model
        self.parameters = model.trainable()
        self.max_grad_norm = config.optimizer.max_grad_norm
        self.adamw = torch.optim.AdamW(self.parameters.values(), weight_decay=config.optimizer.weight_decay)
        self.averages, self.has_stepped = config.optimizer.ema > 0, False
        if self.averages:
            self.adamw.register_step_post_hook(partial(_update_average, decay=config.optimizer.ema))

    @staticmethod
    def place(weight: nn.Parameter, config: TrainConfig) -> None:
        """Puts a frozen weight where it will live, as soon as it has been read."""
        weight.data = weight.data.to(local_device())

    def backward(self, loss: Tensor) -> None:
        """`loss` is this micro-batch's part of the sum over all ranks."""
        loss.backward()

    def step(self, rate: float) -> float:
        """Returns the gradient's norm before clipping."""
        for group in self.adamw.param_groups:
            group["lr"] = rate
        self.has_stepped = True
        return self._update()

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        self.model.eval()
        yield
        self.model.train()

    def weights(self) -> dict[str, Tensor]:
        """The adapter's: whole and on the first rank alone, whatever the sharding. Every rank must call it."""
        return self._collect("average" if self.averages and self.has_stepped else "weight")

    def state(self) -> dict[str, Tensor]:
        """What resuming needs beside `weights`, gathered likewise."""
        names = (*MOMENTS, "weight") if self.averages else MOMENTS
        return {f"{key}/{name}": tensor for name in names for key, tensor in self._collect(name).items()}

    def set_state(self, state: dict[str, Tensor], weights: dict[str, Tensor], step: int) -> None:
        """The optimiser must have taken a step, since that is what creates its state."""
        for key, parameter in self.parameters.items():
            values = {name: state[f"{key}/{name}"] for name in MOMENTS}
            for name, value in (values | {"average": weights[key]} if self.averages else values).items():
                self._set(parameter, name, value.to(parameter.device))
        for each in self.adamw.state.values():
            each["step"].fill_(step)

    def _collect(self, name: str) -> dict[str, Tensor]:
        whole = ((key, self._get(parameter, name)) for key, parameter in self.parameters.items())
        return {key: tensor.detach().to("cpu", copy=True) for key, tensor in whole if self.ranks.is_first}

    def _update(self) -> float:
        norm = nn.utils.clip_grad_norm_(self.parameters.values(), self.max_grad_norm or math.inf)
        self.adamw.step()
        self.adamw.zero_grad()
        return norm.item()

    def _get(self, parameter: nn.Parameter, name: str) -> Tensor:
        return parameter if name == "weight" else self.adamw.state[parameter][name]

    def _set(self, parameter: nn.Parameter, name: str, value: Tensor) -> None:
        self.adamw.state[parameter][name].copy_(value)


class DeepSpeedEngine(TorchEngine):
    def __init__(self, model: CoDanceModel, config: TrainConfig, ranks: Ranks) -> None:
        super().__init__(model, config, ranks)
        self.shards = _deepspeed().utils
        self.module, *_ = _deepspeed().initialize(model=model, optimizer=self.adamw, config=_settings(config))

    @staticmethod
    def place(weight: nn.Parameter, config: TrainConfig) -> None:
        if config.zero_stage == 3:
            _deepspeed().zero.Init(nn.ParameterList([weight]), config_dict_or_path=_settings(config))
        else:
            TorchEngine.place(weight, config)

    def backward(self, loss: Tensor) -> None:
        self.module.backward(loss * self.ranks.world_size, scale_wrt_gas=False)  # DeepSpeed averages over ranks

    def _update(self) -> float:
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
    """Around a newly loaded model, whose adapter has these weights or else is untrained."""
    engine = DeepSpeedEngine if ranks.launched else TorchEngine
    dtype, place = getattr(torch, config.precision), partial(engine.place, config=config)
    model = CoDanceModel.load(backbone, config.model, dtype, place, config.fp8)
    if weights:
        set_weights(model, weights)
    # ZeRO-3 gathers weights between a block's layers, which leaves nothing to fuse.
    is_sharded = ranks.launched and config.zero_stage == 3
    model.set_up(bool(config.compile) if is_sharded else config.compile, config.kept_bytes)
    ranks.barrier()  # DeepSpeed's own groups would give a node that reads slowly only ten minutes
    return engine(model.to(local_device()).train(), config, ranks)


@torch.no_grad()
def _update_average(adamw: torch.optim.Optimizer, *_: object, decay: float) -> None:
    """It is kept in Adam's state, which ZeRO shards and offloads. Like the moments, it owes nothing to its start."""
    for weight in (weight for group in adamw.param_groups for weight in group["params"] if weight.grad is not None):
        state = adamw.state[weight]
        if "average" not in state:
            state["average"] = torch.zeros_like(weight)
        state["average"].lerp_(weight, (1 - decay) / (1 - decay ** state["step"].item()))


def _deepspeed() -> Any:
    import deepspeed

    # It would otherwise spend minutes compiling this, and fail without a C++ compiler.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed


def _settings(config: TrainConfig) -> dict[str, Any]:
    zero: dict[str, Any] = {"stage": config.zero_stage, "stage3_max_live_parameters": LIVE_WEIGHTS}
    zero |= {"reduce_bucket_size": BUCKET, "allgather_bucket_size": BUCKET}
    for part in {"none": [], "optimizer": ["optimizer"], "all": ["optimizer", "param"]}[config.offload]:
        zero[f"offload_{part}"] = {"device": "cpu", "pin_memory": torch.cuda.is_available()}
    # No `bf16` section: it would cast the trained weights, and what Wan keeps in float32. The model autocasts.
    return {
        "train_micro_batch_size_per_gpu": config.micro_batch_size,
        "managed_gradient_accumulation": False,  # the number of micro-batches varies with a step's buckets
        "gradient_clipping": config.optimizer.max_grad_norm,
        "zero_force_ds_cpu_optimizer": False,  # which would need a compiler
        "zero_optimization": zero,
    }
