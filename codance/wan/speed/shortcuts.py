"""What the `fast` option leaves out of sampling. These change the result."""

from collections import deque
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Shortcuts:
    """Which steps are cheaper. Each field is a fraction of the steps, and the defaults leave nothing out."""

    steps: float = 1  # of the adapter's steps that are taken
    guided: float = 1  # of those, from the first, that have classifier-free guidance
    extrapolate_after: float = 1  # after which the model runs only on alternate steps

    def step_count(self, steps: int) -> int:
        """How many steps to take in place of the adapter's `steps`."""
        return max(1, round(self.steps * steps))

    def is_guided(self, step: int, steps: int) -> bool:
        """Whether this step, counted from 0, has an unconditional pass."""
        return step < self.guided * steps

    def is_extrapolated(self, step: int, steps: int) -> bool:
        """Whether this step skips the model. The last never does."""
        return step % 2 == 1 and max(2, self.extrapolate_after * steps) <= step < steps - 1


NO_SHORTCUTS = Shortcuts()
FAST = Shortcuts(steps=0.5, guided=0.4, extrapolate_after=0.4)


class Extrapolator:
    """Stands in for the model on a skipped step, by extrapolating x0 linearly from the last two predictions."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, Tensor]] = deque(maxlen=2)

    def record(self, latents: Tensor, sigma: float, velocity: Tensor) -> None:
        """Remember a prediction of the model's. Tensors are [B, C, T, H, W], and sigma is from 0 to 1."""
        self._recent.append((sigma, latents - sigma * velocity))

    def velocity(self, latents: Tensor, sigma: float) -> Tensor:
        """The velocity that leads from `latents` to the extrapolated x0."""
        (earlier_sigma, earlier), (later_sigma, later) = self._recent
        clean = earlier.lerp(later, (sigma - earlier_sigma) / (later_sigma - earlier_sigma))
        return (latents - clean) / sigma
