"""The sampler's steps, and what the `fast` preset leaves out of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Shortcuts:
    """By default, none."""

    steps: float = 1  # the share of the adapter's that are taken
    guided: float = 1  # the share of those, from the first, that have a negative pass
    reuse_after: float = 1  # past this share, every other step carries on from the two predictions before it

    def count(self, steps: int) -> int:
        return max(1, round(self.steps * steps))

    def is_guided(self, step: int, steps: int) -> bool:
        return step < self.guided * steps

    def is_reused(self, step: int, steps: int) -> bool:
        return step % 2 == 1 and max(2, self.reuse_after * steps) <= step < steps - 1


FAST = Shortcuts(steps=0.5, guided=0.4, reuse_after=0.4)


def denoise(
    latents: Tensor, scheduler: Any, shortcuts: Shortcuts, predict: Callable[[Tensor, Tensor, bool], Tensor]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each timestep with the latents after it, which may be changed in place. `predict` is told whether to guide."""
    steps, recent = len(scheduler.timesteps), list[tuple[float, Tensor]]()
    for step, (timestep, sigma) in enumerate(zip(scheduler.timesteps, scheduler.sigmas.tolist(), strict=False)):
        if shortcuts.is_reused(step, steps):
            (first, earlier), (second, later) = recent
            velocity = (latents - earlier.lerp(later, (sigma - first) / (second - first))) / sigma
        else:
            velocity = predict(latents, timestep, shortcuts.is_guided(step, steps))
            recent = [*recent[-1:], (sigma, latents - sigma * velocity)]
        latents = scheduler.step(velocity, timestep, latents).prev_sample
        yield timestep, latents
