"""Keeping weights on the host, and on the device only while they run.

diffusers' group offloading does the like, but it replaces each block's `forward`, and its device is fixed when it is
applied, where a pipeline's `to` may come later.
"""

import contextlib
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from codance.infer.memory import MemoryPlan


class Offloader:
    """Moves a pipeline's models as its `MemoryPlan` says."""

    def __init__(self, plan: MemoryPlan, models: list[nn.Module], blocks: list[nn.Module]) -> None:
        """`blocks` are those parts of `models` that `block_on_device` will be used for."""
        self.plan, self.models, self.device = plan, models, torch.device("cpu")
        self.blocks = blocks if plan.offload_blocks else []

    def add(self, model: nn.Module, blocks: nn.ModuleList) -> None:
        """Take on a model that has just loaded, and whose loop over `blocks` is not ours."""
        self.models.append(model)
        if self.plan.offload_blocks:
            self.blocks += blocks
            for index, block in enumerate(blocks):
                blocks[index] = OffloadedBlock(block, self)

    def move_to(self, device: torch.device) -> None:
        """Make `device` the one to run on, and move whatever is not offloaded."""
        self.device = device
        if not self.plan.offload_models:
            for model in self.models:
                model.to(device)

    def model_on_device(self, model: nn.Module) -> contextlib.AbstractContextManager:
        """A context within which `model` can run."""
        if not self.plan.offload_models:
            return contextlib.nullcontext()
        return self._on_device(_tensors([model]) - _tensors(self.blocks))

    def block_on_device(self, block: nn.Module) -> contextlib.AbstractContextManager:
        """A context within which `block` can run, inside that of its model."""
        return self._on_device(_tensors([block])) if self.plan.offload_blocks else contextlib.nullcontext()

    @contextlib.contextmanager
    def _on_device(self, tensors: set[Tensor]) -> Iterator[None]:
        """The host keeps its copies, so nothing has to come back."""
        on_host = {tensor: tensor.data for tensor in tensors}
        try:
            for tensor in tensors:
                tensor.data = tensor.data.to(self.device)
            yield
        finally:
            for tensor, data in on_host.items():
                tensor.data = data
            torch.clear_autocast_cache()


class OffloadedBlock(nn.Module):
    """A block of a model whose loop we do not own, such as umT5, which comes to the device for each call."""

    def __init__(self, block: nn.Module, offloader: Offloader) -> None:
        super().__init__()
        self.block, self.offloader = block, offloader

    def forward(self, *inputs: object, **named: object) -> object:
        """Whatever the block takes and returns."""
        with self.offloader.block_on_device(self.block):
            return self.block(*inputs, **named)


def _tensors(modules: Iterable[nn.Module]) -> set[Tensor]:
    return {tensor for module in modules for tensor in (*module.parameters(), *module.buffers())}
