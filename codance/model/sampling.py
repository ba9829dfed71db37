"""The sampler, which the pipeline, validation videos and benchmarks all call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from codance.wan.speed.shortcuts import NO_SHORTCUTS, Extrapolator, Shortcuts

Cond = TypeVar("Cond")

RunBoth = Callable[[Callable[[], Tensor], Callable[[], Tensor]], tuple[Tensor, Tensor]]
"""Runs the conditional and the unconditional pass, and returns both velocities."""


@dataclass(frozen=True)
class Guidance:
    """How the conditional and the unconditional velocity are combined."""

    scale: float  # 1 is no guidance

    def __call__(self, v_cond: Tensor, v_uncond: Tensor) -> Tensor:
        """The guided velocity. All are [B, C, T, H, W]."""
        return v_uncond + self.scale * (v_cond - v_uncond)


class Known(NamedTuple):
    """Parts of a video that are given, and not generated."""

    latents: Tensor  # [1, C, T, H, W], clean
    where: Tensor  # [1, 1, T, H, W], bool


def one_after_the_other(cond: Callable[[], Tensor], uncond: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
    """The `RunBoth` of a single process."""
    return cond(), uncond()


def classifier_free_guidance(
    velocity: Callable[[Cond], Tensor],
    cond: Cond,
    uncond: Cond | None,
    guidance: Guidance,
    run_both: RunBoth = one_after_the_other,
) -> Tensor:
    """The guided velocity [B, C, T, H, W]. With no `uncond`, or a scale of 1, there is only the conditional pass."""
    if uncond is None or guidance.scale == 1:
        return velocity(cond)
    return guidance(*run_both(partial(velocity, cond), partial(velocity, uncond)))


@torch.no_grad()
def sample(
    model: Callable[[Tensor, Tensor, Cond], Tensor],
    noise: Tensor,
    cond: Cond,
    uncond: Cond | None,
    scheduler: Any,
    steps: int,
    guidance: Guidance,
    *,
    known: Known | None = None,
    shortcuts: Shortcuts = NO_SHORTCUTS,
    run_both: RunBoth = one_after_the_other,
    on_step_end: Callable[[int, Tensor, Tensor], Tensor] | None = None,
) -> Tensor:
    """Denoise `noise` [1, C, T, H, W] into clean latents of the same shape.

    Args:
        model: From latents, timesteps [1] and a condition to the velocity.
        noise: Where sampling starts.
        cond: What the video should show.
        uncond: What guidance steers away from, or None for no guidance.
        scheduler: One of diffusers' flow-matching schedulers.
        steps: How many steps to take.
        guidance: How to combine the two passes.
        known: Cells that go straight from their noise to these latents, whatever the model predicts.
        shortcuts: Which steps to make cheaper.
        run_both: Lets several ranks take a pass of guidance each.
        on_step_end: Given the step from 0, its timestep and the new latents, returns the latents to go on with.
    """
    scheduler.set_timesteps(steps, device=noise.device)
    scheduler.set_begin_index(0)  # or it would look its place up by the timestep, and the first two may be equal
    latents, extrapolator = noise, Extrapolator()
    for step, (timestep, sigma) in enumerate(zip(scheduler.timesteps, scheduler.sigmas.tolist(), strict=False)):
        if shortcuts.is_extrapolated(step, steps):
            velocity = extrapolator.velocity(latents, sigma)
        else:
            away_from = uncond if shortcuts.is_guided(step, steps) else None
            predict = partial(model, latents, timestep[None])
            velocity = classifier_free_guidance(predict, cond, away_from, guidance, run_both)
            extrapolator.record(latents, sigma, velocity)
        if known is not None:
            velocity = torch.where(known.where, (latents - known.latents) / sigma, velocity)
        latents = scheduler.step(velocity, timestep, latents).prev_sample
        if on_step_end:
            latents = on_step_end(step, timestep, latents)
    return latents
