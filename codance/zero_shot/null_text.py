"""Stage 2, second half: null-text optimisation (Mokady et al.).

Inversion runs without classifier-free guidance, so guided sampling strays from its trajectory. At each timestep, the
unconditional embedding is optimised until the guided step lands on the trajectory again.
"""

import torch
from torch import Tensor

from codance.zero_shot.networks import Networks, classifier_free_guidance
from codance.zero_shot.settings import FitSettings


@torch.no_grad()
def optimise_null_text(
    networks: Networks,
    settings: FitSettings,
    uncond: Tensor,
    cond: Tensor,
    latents: Tensor,
    target: Tensor,
    timestep: Tensor,
    skeleton: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Optimise the unconditional embedding for one timestep. Returns it, and the latents that it leads to.

    Args:
        networks: The frozen model.
        settings: Gives the iterations, the learning rate and the guidance scale.
        uncond: [1, L, D], the embedding to start from.
        cond: [1, L, D], the prompt's embedding, which stays as it is.
        latents: [1, C, h, w], where sampling of the reference has got to.
        target: [1, C, h, w], the next latents on the reference's inversion trajectory.
        timestep: A scalar, from 0 to 999.
        skeleton: [1, E, h, w], the reference's pose, or None to turn ControlNet off.
    """
    cond_prediction = networks.predict(latents, timestep, cond, skeleton)

    def next_latents(uncond: Tensor) -> Tensor:
        uncond_prediction = networks.predict(latents, timestep, uncond, skeleton)
        prediction = classifier_free_guidance(cond_prediction, uncond_prediction, settings.guidance_scale)
        return networks.scheduler.step(prediction, timestep, latents).prev_sample

    uncond = uncond.clone().requires_grad_()
    optimizer = torch.optim.Adam([uncond], lr=settings.null_lr)
    with torch.enable_grad():
        for _ in range(settings.null_iterations):
            optimizer.zero_grad()
            # A sum, since Adam ignores the scale of the loss and a mean's gradient would underflow in float16.
            loss = (next_latents(uncond) - target).square().sum()
            loss.backward()
            optimizer.step()
    uncond = uncond.detach()
    return uncond, next_latents(uncond)
