"""Which clips a run trains on, and how they are cut and mixed."""

from pydantic import Field

from codance.core.schema import Schema, UserPath
from codance.model.config import Probability


class DataConfig(Schema):
    animation: UserPath | None = None
    """A dataset from `codance prepare`."""
    text: UserPath | None = None
    """A dataset from `codance prepare --task text`; null trains on animation alone."""
    p_animation: float = Field(0.8, gt=0, le=1)
    """The share of samples that come from `data.animation`."""
    composed: float = Field(0, ge=0, le=100)
    """Groups to compose for each solo clip in training."""
    different_dances: Probability = 0.2
    """The share of composed groups whose dancers come from different clips, which teaches who follows whom."""
    frames: int = Field(9, gt=0)
    """The length of a window: 1 more than a multiple of 4."""
    min_frames: int = Field(9, gt=0)
    """A clip shorter than a window trains whole if it has this many frames, and is left out otherwise."""
    height: int = Field(96, gt=0)
    """With `data.width`, the area of a frame. Each clip keeps its own shape."""
    width: int = Field(160, gt=0)
    """See `data.height`."""
    held_out: float = Field(0.05, ge=0, lt=1)
    """The share of animation clips never trained on: at least one of two or more, unless this is 0."""
    cache: UserPath | None = None
    """Where latents and embeddings are kept; null means `cache/` in each dataset."""
    workers: int = Field(0, ge=0)
    """Threads per rank that load samples and draw skeletons ahead of the step."""


class DropoutConfig(Schema):
    pose: Probability = 0.05
    """The share of animation samples without their pose."""
    mask: Probability = 0.1
    """The share of animation samples without their mask."""
    reference: Probability = 0.1
    """The share of samples without their reference; a text sample is then pure text-to-video."""
    text: Probability = 0.1
    """The share of samples with an empty prompt."""
