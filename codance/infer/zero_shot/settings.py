"""The method's stages. Every baseline and ablation is a choice of these."""

from collections.abc import Iterator, Sequence
from typing import Self

from pydantic import Field

from codance.core.errors import CodanceError
from codance.core.schema import Schema


class FitSettings(Schema):
    steps: int = Field(20, ge=1, le=100)
    """DDIM steps, of inversion and sampling alike."""
    guidance_scale: float = Field(7.5, ge=1)
    """Of fitting and sampling alike."""
    invert: bool = True
    """Off, frames start from random noise."""
    pose_aware: bool = True
    """Whether ControlNet is on while inverting and fitting."""
    null_iterations: int = Field(25, ge=0)
    """Of stage 2, which fits the null embedding at each step."""
    null_lr: float = Field(0.03, gt=0)
    """Adam's rate there."""
    variants: int = Field(16, ge=1, le=256)
    """Compositions with each person scaled, turned and moved."""
    iterations: int = Field(20, ge=0)
    """Of stage 3, which fits both embeddings to the reference and the variants at each step."""
    variants_per_iteration: int = Field(3, ge=1)
    """Drawn at random."""
    variant_weight: float = Field(1, ge=0)
    """Of their mean error, against the reference's."""
    lr: float = Field(0.1, gt=0)
    """Adam's rate in stage 3."""
    warm_start: bool = True
    """Whether stage 3 starts each step from the last step's embeddings, so that stage 2 runs only for the first."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Of the variants, and of any random noise."""


class ConsistencySettings(Schema):
    strength: float = Field(25, ge=0)
    """Of stage 4, on latents of Stable Diffusion's 4 x 64 x 64. It grows with their size, and 0 is off."""
    background_weight: float = Field(100, ge=0)
    """Of the background's error."""
    keypoint_weight: float = Field(2000, ge=0)
    """Of the error at the joints. Only the ratio of the two matters."""


class Settings(Schema):
    fit: FitSettings = FitSettings()
    consistency: ConsistencySettings = ConsistencySettings()
    batch_size: int = Field(4, ge=1)
    """The most pictures at once, each with both branches of guidance. It changes memory, not the result."""

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> Self:
        """Presets and key=value pairs, of which later ones win."""
        return cls.from_flat(dict(_pairs(arguments)), "settings")


PRESETS = {
    "paper": "fit.steps=50 fit.null_iterations=50 fit.null_lr=0.01 fit.iterations=100 "
    "fit.variants_per_iteration=16 fit.warm_start=false consistency.strength=10",
    "stages-2-3": "consistency.strength=0",
    "stage-2": "stages-2-3 fit.iterations=0",
    "null-text": "stage-2 fit.pose_aware=false",
    "ddim": "null-text fit.null_iterations=0",
}


def _pairs(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals and key.lower() not in PRESETS:
            raise CodanceError(f"{argument}: expected key=value, or one of the presets {', '.join(PRESETS)}")
        yield from [(key, value)] if equals else _pairs(PRESETS[key.lower()].split())
