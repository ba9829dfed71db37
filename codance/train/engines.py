"""The two things that can turn losses into updates: plain PyTorch, and DeepSpeed under a launcher."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from codance.core.ranks import Ranks
from codance.model.network import CoDanceModel
from codance.train.config import TrainConfig

MOMENTS = ("exp_avg", "exp_avg_sq")


class TorchEngine:
    def __init__(self, model: CoDanceModel, config: TrainConfig) -> None:
        self.module: Any = model
        self.parameters = model.trainable()
        self.max_grad_norm = config.optimizer.max_grad_norm
        self.adamw = torch.optim.AdamW(self.parameters.values(), weight_decay=config.optimizer.weight_decay)

    def backward(self, loss: Tensor) -> None:
        """`loss` is this micro-batch's part of the sum over all ranks."""
        loss.backward()

    def step(self, rate: float) -> float:
        """Returns the gradient's norm before clipping."""
        for group in self.adamw.param_groups:
            group["lr"] = rate
        return self._update()

    def weights(self) -> dict[str, Tensor]:
        """Whole, whatever the sharding. Every rank must call it."""
        return {key: self._weight(p).to("cpu", copy=True) for key, p in self.parameters.items()}

    def moments(self) -> dict[str, Tensor]:
        """Adam's, whole. Every rank must call it."""
        pairs = ((key, p, name) for key, p in self.parameters.items() for name in MOMENTS)
        return {f"{key}/{name}": self._moment(p, name).to("cpu", copy=True) for key, p, name in pairs}

    def set_moments(self, moments: dict[str, Tensor], step: int) -> None:
        """The optimiser must have taken a step, since that is what creates its state."""
        for key, parameter in self.parameters.items():
            for name in MOMENTS:
                self._set_moment(parameter, name, moments[f"{key}/{name}"].to(parameter.device))
        for state in self.adamw.state.values():
            state["step"].fill_(step)

    def _update(self) -> float:
        norm = nn.utils.clip_grad_norm_(self.parameters.values(), self.max_grad_norm or math.inf)
        self.adamw.step()
        self.adamw.zero_grad()
        return norm.item()

    def _weight(self, parameter: nn.Parameter) -> Tensor:
        return parameter.detach()

    def _moment(self, parameter: nn.Parameter, name: str) -> Tensor:
        return self.adamw.state[parameter][name]

    def _set_moment(self, parameter: nn.Parameter, name: str, value: Tensor) -> None:
        self.adamw.state[parameter][name].copy_(value)


class DeepSpeedEngine(TorchEngine):
    def __init__(self, model: CoDanceModel, config: TrainConfig, ranks: Ranks) -> None:
        import deepspeed

        super().__init__(model, config)
        # DeepSpeed would otherwise spend minutes compiling this, and fail without a C++ compiler.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        self.shards, self.rank_count = deepspeed.utils, ranks.count
        # No `bf16` section: it would cast the trained weights, and what Wan keeps in float32. The model autocasts.
        settings = {
            "train_micro_batch_size_per_gpu": config.micro_batch_size,
            "managed_gradient_accumulation": False,  # the number of micro-batches varies with a step's buckets
            "gradient_clipping": self.max_grad_norm,
            "zero_optimization": {"stage": config.zero_stage},
        }
        self.module, *_ = deepspeed.initialize(model=model, optimizer=self.adamw, config=settings)

    def backward(self, loss: Tensor) -> None:
        self.module.backward(loss * self.rank_count, scale_wrt_gas=False)  # DeepSpeed averages over ranks

    def _update(self) -> float:
        self.module.step()
        norm = float(self.module.get_global_grad_norm())
        return norm if norm >= 0 else math.nan  # its mark for an overflow is -1

    def _weight(self, parameter: nn.Parameter) -> Tensor:
        return self.shards.safe_get_full_fp32_param(parameter).detach()

    def _moment(self, parameter: nn.Parameter, name: str) -> Tensor:
        return self.shards.safe_get_full_optimizer_state(parameter, name)

    def _set_moment(self, parameter: nn.Parameter, name: str, value: Tensor) -> None:
        self.shards.safe_set_full_optimizer_state(parameter, value, name)


def start_engine(model: CoDanceModel, config: TrainConfig, ranks: Ranks) -> TorchEngine:
    return DeepSpeedEngine(model, config, ranks) if ranks.launched else TorchEngine(model, config)
