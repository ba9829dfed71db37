"""Stage 3: generalisable embeddings.

Null-text optimisation gives back the reference, but its colours do not survive a new pose. So both embeddings are
optimised to reproduce the reference and also variants of it, each from the same noise and under its own skeletons.
"""

import numpy as np
import torch
from torch import Tensor

from codance.zero_shot.networks import Networks
from codance.zero_shot.settings import FitSettings


@torch.no_grad()
def optimise_embeddings(
    networks: Networks,
    settings: FitSettings,
    embeddings: Tensor,
    latents: Tensor,
    targets: Tensor,
    timestep: Tensor,
    skeletons: Tensor | None,
    batch_size: int,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """Optimise both embeddings for one timestep. Returns them, and the latents that they lead to for every image.

    Image 0 is the reference, and the other V are its variants.

    Args:
        networks: The frozen model.
        settings: Gives the iterations, the learning rate, the guidance scale and the variants' weight.
        embeddings: [2, L, D], the (uncond, cond) to start from.
        latents: [1 + V, C, h, w], where sampling of each image has got to.
        targets: [1 + V, C, h, w], the next latents on each image's inversion trajectory.
        timestep: A scalar, from 0 to 999.
        skeletons: [1 + V, E, h, w], each image's pose, or None to turn ControlNet off.
        batch_size: The most images in one call of the UNet. Gradients are accumulated over the calls.
        rng: Draws the variants of each iteration.
    """

    def next_latents(embeddings: Tensor, indices: Tensor) -> Tensor:
        control = None if skeletons is None else skeletons[indices]
        stepped, _ = networks.guided_step(latents[indices], timestep, embeddings, control, settings.guidance_scale)
        return stepped

    variant_count = min(settings.variants_per_iteration, settings.variants)
    embeddings = embeddings.clone().requires_grad_()
    optimizer = torch.optim.Adam([embeddings], lr=settings.lr)
    with torch.enable_grad():
        for _ in range(settings.iterations):
            optimizer.zero_grad()
            variants = 1 + rng.choice(settings.variants, variant_count, replace=False)
            for indices in torch.tensor([0, *variants]).split(batch_size):
                weights = torch.where(indices == 0, 1, settings.variant_weight / variant_count).to(targets)
                # Sums, since Adam ignores the scale of the loss and a mean's gradient would underflow in float16.
                losses = (next_latents(embeddings, indices) - targets[indices]).square().sum((1, 2, 3))
                (weights @ losses).backward()
            optimizer.step()
    embeddings = embeddings.detach()

    batches = torch.arange(len(latents)).split(batch_size)
    return embeddings, torch.cat([next_latents(embeddings, indices) for indices in batches])
