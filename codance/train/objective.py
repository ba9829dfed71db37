"""What training minimises.

An objective is any callable `objective(model, batch) -> dict[str, Tensor]`. Each value is a term of the loss for each
sample, as [B]. The trainer sums the terms, averages them over the step's samples and ranks, and logs them.
`docs/extending.md` has a worked example.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from einops import rearrange, reduce
from torch import Tensor

from codance.model.conditioning import Conditioning
from codance.model.flow import TIMESTEPS, add_noise, bell_weights, shift_sigmas
from codance.train.config import LossConfig
from codance.train.data.batches import Batch

Model = Callable[[Tensor, Tensor, Conditioning], Tensor]
"""`CoDanceModel.forward`, or DeepSpeed around it: from noisy latents, timesteps and conditions to velocity."""

Objective = Callable[[Model, Batch], dict[str, Tensor]]


@dataclass(frozen=True)
class Prediction:
    """One pass of the model over a batch. All but `sigmas` are float32 [B, C, T, H, W], on the latent grid."""

    sigmas: Tensor  # [B], the noise levels, from 0 to 1
    noisy: Tensor  # what the model was given
    velocity: Tensor  # what it predicted
    target: Tensor  # the true velocity, noise - data

    @property
    def clean(self) -> Tensor:
        """The clean latents that the prediction implies, often called x0. `batch.latents` are the true ones."""
        return self.noisy - rearrange(self.sigmas, "b -> b 1 1 1 1") * self.velocity


class FlowMatching:
    """The default objective: the mean squared error of the velocity. To add a term, extend `losses`."""

    def __init__(self, config: LossConfig) -> None:
        self.config = config

    def __call__(self, model: Model, batch: Batch) -> dict[str, Tensor]:
        """Run the model once, and return each term of the loss as [B]."""
        return self.losses(self.predict(model, batch), batch)

    def predict(self, model: Model, batch: Batch) -> Prediction:
        """Noise the batch's latents, and run the model on them."""
        sigmas = shift_sigmas(batch.quantiles, self.config.shift)
        noisy = add_noise(batch.latents, batch.noise, sigmas)
        # Timesteps stay in float32, as bfloat16 cannot tell 987 from 988.
        velocity = model(noisy, TIMESTEPS * sigmas, batch.conditioning)
        target = batch.noise - batch.latents
        # Tokens that were dropped count as right, so that no term of the loss needs to know of them.
        return Prediction(sigmas, noisy, velocity.where(batch.conditioning.is_kept, target), target)

    def losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        """Each term of the loss by its name, as [B]."""
        error = reduce((prediction.velocity - prediction.target).square(), "b c t h w -> b", "mean")
        if self.config.weighting == "bell":
            error = error * bell_weights(prediction.sigmas, self.config.shift)
        return {"flow": error}


def describe_objective(objective: Objective) -> str:
    """The name of its class or function, with its plain settings. A run resumes only with an objective like its own."""
    function = objective.func if isinstance(objective, partial) else objective
    settings = objective.keywords if isinstance(objective, partial) else getattr(objective, "__dict__", {})
    plain = [f"{key}={value!r}" for key, value in sorted(settings.items()) if isinstance(value, int | float | str)]
    return getattr(function, "__name__", type(function).__name__) + (f"({', '.join(plain)})" if plain else "")


def total_loss(terms: dict[str, Tensor], batch: Batch) -> Tensor:
    """The sum [B] of an objective's terms.

    A term that is already a mean over the batch is refused, since the run would then depend on its micro-batches.
    """
    if not terms:
        raise ValueError("the objective returned no term")
    for name, term in terms.items():
        if term.shape != (len(batch),):
            raise ValueError(
                f"the term '{name}' has the shape {tuple(term.shape)}; give one value for each sample, [B]"
            )
    first, *others = terms.values()
    return sum(others, first)
