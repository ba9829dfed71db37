"""Settings of MultiDance-Zero's stages. Every baseline and ablation is a choice of these."""

from collections.abc import Iterator, Sequence
from typing import Self

from pydantic import Field

from codance.core.errors import CodanceError
from codance.core.schema import Schema


class FitSettings(Schema):
    """Stages 1 to 3: DDIM inversion, null-text optimisation, and generalisable embeddings."""

    steps: int = Field(20, ge=1, le=100)
    """DDIM steps, for both inversion and sampling."""
    guidance_scale: float = Field(7.5, ge=1)
    """Classifier-free guidance scale, for both fitting and sampling."""
    invert: bool = True
    """Whether frames start from the DDIM inversion of the reference, or else from random noise."""
    pose_aware: bool = True
    """Whether ControlNet is on while inverting and fitting."""
    null_iterations: int = Field(25, ge=0)
    """Iterations of stage 2, which fits the null embedding at each step."""
    null_lr: float = Field(0.03, gt=0)
    """Adam learning rate in stage 2."""
    variants: int = Field(16, ge=1, le=256)
    """Number of augmented compositions, with each person scaled, turned and moved."""
    iterations: int = Field(20, ge=0)
    """Iterations of stage 3, which fits both embeddings to the reference and the variants at each step."""
    variants_per_iteration: int = Field(3, ge=1)
    """Variants drawn at random for each iteration of stage 3."""
    variant_weight: float = Field(1, ge=0)
    """Weight of the variants' mean error, relative to the reference's."""
    lr: float = Field(0.1, gt=0)
    """Adam learning rate in stage 3."""
    warm_start: bool = True
    """Whether stage 3 starts each step from the last step's embeddings, so that stage 2 runs only for the first."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Seed for the variants and any random noise."""


class ConsistencySettings(Schema):
    """Stage 4: consistency guidance during sampling."""

    strength: float = Field(25, ge=0)
    """Strength of stage 4's guidance for 4 x 64 x 64 latents. It is scaled up with their size; 0 turns it off."""
    background_weight: float = Field(100, ge=0)
    """Weight of the background's error."""
    keypoint_weight: float = Field(2000, ge=0)
    """Weight of the error at the joints. Only its ratio to `background_weight` matters."""


class ZeroShotSettings(Schema):
    """Every setting of zero-shot animation."""

    fit: FitSettings = FitSettings()
    consistency: ConsistencySettings = ConsistencySettings()
    batch_size: int = Field(4, ge=1)
    """The most pictures at once, each with both branches of guidance. It changes memory, not the result."""

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> Self:
        """Read presets and key=value pairs, of which later ones win."""
        values = {key.lower(): cls.read_override(key, text) for key, text in _pairs(arguments)}
        return cls.from_flat(values, "settings")


PRESETS = {
    "paper": "fit.steps=50 fit.null_iterations=50 fit.null_lr=0.01 fit.iterations=100 "
    "fit.variants_per_iteration=16 fit.warm_start=false consistency.strength=10",
    "quick": "fit.steps=10 fit.iterations=16",
    "stages-2-3": "consistency.strength=0",
    "stage-2": "stages-2-3 fit.iterations=0",
    "null-text": "stage-2 fit.pose_aware=false",
    "ddim": "null-text fit.null_iterations=0",
}


def _pairs(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each (key, text), with presets expanded."""
    for argument in arguments:
        if "=" in argument:
            key, _, text = argument.partition("=")
            yield key, text
        elif argument.lower() in PRESETS:
            yield from _pairs(PRESETS[argument.lower()].split())
        else:
            raise CodanceError(f"{argument}: expected key=value, or one of the presets {', '.join(PRESETS)}")
