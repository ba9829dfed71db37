"""The sampler, which the pipeline, validation videos and benchmarks all call."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from codance.wan.speed.shortcuts import NO_SHORTCUTS, Extrapolator, Shortcuts

Condition = TypeVar("Condition")

RunBoth = Callable[[Callable[[], Tensor], Callable[[], Tensor]], tuple[Tensor, Tensor]]
"""Runs the conditional and the unconditional pass, and returns both velocities."""


def one_after_the_other(cond: Callable[[], Tensor], uncond: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
    """The `RunBoth` of a single process."""
    return cond(), uncond()


def classifier_free_guidance(
    velocity: Callable[[Condition], Tensor],
    cond: Condition,
    uncond: Condition | None,
    guidance_scale: float,
    run_both: RunBoth = one_after_the_other,
) -> Tensor:
    """The guided velocity [B, C, T, H, W]. With no `uncond`, or a scale of 1, there is only the conditional pass."""
    if uncond is None or guidance_scale == 1:
        return velocity(cond)
    v_cond, v_uncond = run_both(partial(velocity, cond), partial(velocity, uncond))
    return v_uncond + guidance_scale * (v_cond - v_uncond)


@torch.no_grad()
def sample(
    model: Callable[[Tensor, Tensor, Condition], Tensor],
    noise: Tensor,
    cond: Condition,
    uncond: Condition | None,
    scheduler: Any,
    steps: int,
    guidance_scale: float,
    *,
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
        guidance_scale: 1 is no guidance.
        shortcuts: Which steps to make cheaper.
        run_both: Lets several ranks take a pass of guidance each.
        on_step_end: Given the step from 0, its timestep and the new latents, returns the latents to go on with.
    """
    scheduler.set_timesteps(steps, device=noise.device)
    latents, extrapolator = noise, Extrapolator()
    for step, (timestep, sigma) in enumerate(zip(scheduler.timesteps, scheduler.sigmas.tolist(), strict=False)):
        if shortcuts.is_extrapolated(step, steps):
            velocity = extrapolator.velocity(latents, sigma)
        else:
            scale = guidance_scale if shortcuts.is_guided(step, steps) else 1
            velocity = classifier_free_guidance(partial(model, latents, timestep[None]), cond, uncond, scale, run_both)
            extrapolator.record(latents, sigma, velocity)
        latents = scheduler.step(velocity, timestep, latents).prev_sample
        if on_step_end:
            latents = on_step_end(step, timestep, latents)
    return latents
