"""The config of a run's data: which clips it trains on, how they are windowed and mixed, and condition dropout."""

from pydantic import Field

from codance.core.schema import Schema, UserPath
from codance.model.config import Probability


class DataConfig(Schema):
    """The `data.*` keys: the datasets, the size of a sample, and the cache."""

    animation: UserPath | None = None
    """The dataset of dance clips with poses and masks, made by `codance prepare`."""
    text: UserPath | None = None
    """A dataset of captioned clips to mix in, made by `codance prepare --task text`. Null trains on animation alone."""
    p_animation: float = Field(0.8, gt=0, le=1)
    """The probability that a sample comes from `data.animation` and not from `data.text`."""
    p_region: Probability = 0
    """The probability that a step runs the DiT only on the tokens near the dancers. The others run whole frames."""
    composed: float = Field(0, ge=0, le=100)
    """How many group clips to compose for each solo training clip, by placing solo clips side by side."""
    different_dances: Probability = 0.2
    """The probability that a composed group's dancers come from different clips, each with its own skeleton."""
    frames: int = Field(9, gt=0)
    """The number of frames in a training window. It is 1 more than a multiple of the VAE's time stride, 4 in Wan."""
    min_frames: int = Field(9, gt=0)
    """A clip shorter than `data.frames` is one shorter window if it has this many frames, and is left out otherwise."""
    height: int = Field(96, gt=0)
    """Frames are resized to an area of about `data.height` x `data.width` pixels. Each clip keeps its aspect ratio."""
    width: int = Field(160, gt=0)
    """With `data.height`, sets the area of a frame in pixels."""
    held_out: float = Field(0.05, ge=0, lt=1)
    """The fraction of animation clips held out for validation, rounded up. At least one is left to train on."""
    cache: UserPath | None = None
    """The folder for cached latents and text embeddings. Null means `cache/` in each dataset."""
    workers: int = Field(0, ge=0)
    """Threads on each rank that load samples and draw skeletons ahead of the step. 0 loads them in the main thread."""


class DropoutConfig(Schema):
    """The `dropout.*` keys: how often each condition is dropped in training, as classifier-free guidance needs."""

    pose: Probability = 0.05
    """The probability of dropping an animation sample's pose."""
    mask: Probability = 0.1
    """The probability of dropping an animation sample's mask."""
    reference: Probability = 0.1
    """The probability of dropping a sample's reference picture. A text sample is then pure text-to-video."""
    text: Probability = 0.1
    """The probability of replacing a sample's caption with the empty prompt."""
