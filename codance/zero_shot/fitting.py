"""Stages 2 and 3: embeddings with which guided sampling retraces the inversion of the reference and its variants."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from codance.core.errors import CodanceError
from codance.zero_shot.compose import Composition
from codance.zero_shot.fitted import FitRecord, FittedScene
from codance.zero_shot.networks import Networks
from codance.zero_shot.settings import FitSettings


@torch.no_grad()
def fit_steps(
    networks: Networks, composition: Composition, prompt: str, record: FitRecord, batch: int, start: FittedScene | None
) -> Iterator[FittedScene]:
    """The scene after each further step. Every draw is a function of the seed and the step."""
    settings, timesteps = record.settings, networks.timesteps(record.settings.steps)
    rng = np.random.default_rng(settings.seed)
    variants = settings.variants if settings.iterations else 0
    stills = [composition.paste(), *(composition.paste(rng) for _ in range(variants))]
    skeletons = torch.cat([networks.skeletons(still.poses) for still in stills]) if settings.pose_aware else None
    fitter = _Fitter(networks, settings, skeletons, batch)
    plain = torch.cat([networks.embed(""), networks.embed(prompt)])
    paths = torch.cat([
        networks.invert(networks.encode(np.stack([stills[n].picture for n in part])), plain[1:], fitter.control(part))
        for part in torch.arange(len(stills)).split(batch)
    ], dim=1)  # fmt: skip

    noise = paths[0, :1]
    if not settings.invert:
        noise = torch.randn(noise.shape, generator=torch.Generator().manual_seed(settings.seed)).to(noise)
    # Every path starts from the reference's noise, as every frame will.
    progress = {"null": plain[:1], "reference": noise, "paths": noise.repeat(len(stills), 1, 1, 1)}
    fitted = start or FittedScene(record, stills[0], noise.cpu(), plain.new_empty(0, *plain.shape).cpu(), progress)
    null, reference, latents = (fitted.progress[key].to(noise) for key in progress)

    for step in range(len(fitted.embeddings), settings.steps):
        timestep, targets = timesteps[step], paths[step + 1]
        if settings.iterations and settings.warm_start and step:
            embeddings = fitted.embeddings[-1].to(null)
        else:
            null, reference = fitter.fit_null(null, plain[1:], reference, timestep, targets[:1])
            embeddings = torch.cat([null, plain[1:]])
        if settings.iterations:
            rng = np.random.default_rng([settings.seed, step, 1])
            embeddings, latents = fitter.fit_both(embeddings, latents, timestep, targets, rng)
        if not embeddings.isfinite().all():
            raise CodanceError(f"step {step + 1}: the fit is not finite; try a lower fit.lr or fit.null_lr")
        progress = {"null": null, "reference": reference, "paths": latents} if step + 1 < settings.steps else {}
        embeddings = torch.cat([fitted.embeddings, embeddings[None].cpu()])
        yield (fitted := replace(fitted, embeddings=embeddings, progress=progress))


@dataclass(frozen=True)
class _Fitter:
    """Errors are sums of squares. Adam does not mind their scale, and a mean's gradient would vanish in float16."""

    networks: Networks
    settings: FitSettings
    skeletons: Tensor | None  # the reference's, and then the variants'
    batch: int

    def control(self, paths: Tensor | slice) -> Tensor | None:
        return None if self.skeletons is None else self.skeletons[paths]

    def fit_null(
        self, null: Tensor, text: Tensor, latents: Tensor, timestep: Tensor, target: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The embedding, and where it takes the reference."""
        networks, skeleton = self.networks, self.control(slice(1))
        prompted = networks.predict(latents, timestep, text, skeleton)

        def landing(null: Tensor) -> Tensor:
            unprompted = networks.predict(latents, timestep, null, skeleton)
            prediction = unprompted.lerp(prompted, self.settings.guidance_scale)
            return networks.forwards.step(prediction, timestep, latents).prev_sample

        def errors(null: Tensor) -> Iterator[Tensor]:
            yield (landing(null) - target).square().sum()

        null = _descend(null, errors, self.settings.null_iterations, self.settings.null_lr)
        return null, landing(null)

    def fit_both(
        self, embeddings: Tensor, latents: Tensor, timestep: Tensor, targets: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """The embeddings, and where they take each path."""
        settings, count = self.settings, min(self.settings.variants_per_iteration, self.settings.variants)

        def landing(embeddings: Tensor, paths: Tensor) -> Tensor:
            skeletons = self.control(paths)
            return self.networks.step(latents[paths], timestep, embeddings, skeletons, settings.guidance_scale)[0]

        def errors(embeddings: Tensor) -> Iterator[Tensor]:
            drawn = torch.tensor([0, *(1 + rng.choice(settings.variants, count, replace=False))])
            for paths in drawn.split(self.batch):
                weights = torch.where(paths == 0, 1, settings.variant_weight / count).to(targets)
                yield weights @ (landing(embeddings, paths) - targets[paths]).square().sum((1, 2, 3))

        embeddings = _descend(embeddings, errors, settings.iterations, settings.lr)
        batches = torch.arange(len(latents)).split(self.batch)
        return embeddings, torch.cat([landing(embeddings, paths) for paths in batches])


@torch.enable_grad()
def _descend(start: Tensor, errors: Callable[[Tensor], Iterator[Tensor]], iterations: int, rate: float) -> Tensor:
    value = start.clone().requires_grad_()
    adam = torch.optim.Adam([value], rate)
    for _ in range(iterations):
        adam.zero_grad()
        for error in errors(value):
            error.backward()
        adam.step()
    return value.detach()
