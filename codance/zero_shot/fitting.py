"""Fitting a scene: stages 2 and 3 in turn, for each DDIM step from the noisiest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from codance.core.errors import CodanceError
from codance.zero_shot.compose import ComposedImage, Composition
from codance.zero_shot.fitted import FitRecord, FittedScene
from codance.zero_shot.generalisable import optimise_embeddings
from codance.zero_shot.inversion import ddim_inversion
from codance.zero_shot.networks import Networks
from codance.zero_shot.null_text import optimise_null_text


@torch.no_grad()
def fit_steps(
    networks: Networks,
    composition: Composition,
    prompt: str,
    record: FitRecord,
    batch_size: int,
    fitted: FittedScene | None,
) -> Iterator[FittedScene]:
    """Fit the embeddings of one DDIM step after another, and yield the fit so far after each.

    It resumes `fitted` if that is given, with the same result, as every random draw depends only on the seed and step.
    """
    settings = record.settings
    timesteps = networks.set_timesteps(settings.steps)
    runs_stage_3 = settings.iterations > 0

    images = [composition.paste()]  # the reference, and then its V variants
    if runs_stage_3:
        rng = np.random.default_rng(settings.seed)
        images += [composition.paste(rng) for _ in range(settings.variants)]
    skeletons = reference_skeleton = None
    if settings.pose_aware:
        skeletons = torch.cat([networks.encode_skeletons(image.poses) for image in images])  # [1 + V, E, h, w]
        reference_skeleton = skeletons[:1]
    empty_text, cond = torch.cat([networks.encode_prompt(""), networks.encode_prompt(prompt)]).split(1)
    trajectories = _invert_images(networks, images, cond, skeletons, batch_size)  # [steps + 1, 1 + V, C, h, w]

    if fitted is None:
        noise = trajectories[0, :1]
        if not settings.invert:
            noise = torch.randn(noise.shape, generator=torch.Generator().manual_seed(settings.seed)).to(noise)
        # Every variant starts from the reference's noise, as every frame will.
        progress = {"null": empty_text, "reference": noise, "paths": noise.repeat(len(images), 1, 1, 1)}
        no_embeddings = cond.new_empty(0, 2, *cond.shape[1:]).cpu()
        fitted = FittedScene(record, images[0], noise.cpu(), no_embeddings, progress)
    uncond = fitted.progress["null"].to(trajectories)  # [1, L, D]: stage 2's latest embedding
    reference_latents = fitted.progress["reference"].to(trajectories)  # [1, C, h, w]: where stage 2 has got to
    latents = fitted.progress["paths"].to(trajectories)  # [1 + V, C, h, w]: where stage 3 has got to

    for step in range(len(fitted.embeddings), settings.steps):
        timestep, targets = timesteps[step], trajectories[step + 1]
        if runs_stage_3 and settings.warm_start and step > 0:
            embeddings = fitted.embeddings[-1].to(uncond)
        else:
            uncond, reference_latents = optimise_null_text(
                networks, settings, uncond, cond, reference_latents, targets[:1], timestep, reference_skeleton
            )
            embeddings = torch.cat([uncond, cond])
        if runs_stage_3:
            rng = np.random.default_rng([settings.seed, step, 1])
            embeddings, latents = optimise_embeddings(
                networks, settings, embeddings, latents, targets, timestep, skeletons, batch_size, rng
            )
        if not embeddings.isfinite().all():
            raise CodanceError(f"step {step + 1}: the fit is not finite; try a lower fit.lr or fit.null_lr")

        is_last = step + 1 == settings.steps
        progress = {} if is_last else {"null": uncond, "reference": reference_latents, "paths": latents}
        fitted = replace(fitted, embeddings=torch.cat([fitted.embeddings, embeddings[None].cpu()]), progress=progress)
        yield fitted


def _invert_images(
    networks: Networks, images: Sequence[ComposedImage], cond: Tensor, skeletons: Tensor | None, batch_size: int
) -> Tensor:
    """Encode and invert the images in batches. Returns their trajectories, [steps + 1, images, C, h, w]."""
    trajectories = []
    for indices in torch.arange(len(images)).split(batch_size):
        latents = networks.encode(np.stack([images[index].picture for index in indices]))
        control = None if skeletons is None else skeletons[indices]
        trajectories.append(ddim_inversion(networks, latents, cond, control))
    return torch.cat(trajectories, dim=1)
