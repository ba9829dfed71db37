"""The config of a run's data: which clips it trains on, how they are windowed and mixed, and condition dropout."""

from pathlib import Path
from typing import Self

from pydantic import Field, PositiveFloat, model_validator

from codance.core.schema import Schema, UserPath, UserPaths
from codance.model.config import Probability


class DataConfig(Schema):
    """The `data.*` keys: the datasets, the size of a sample, and the cache."""

    animation: UserPaths | None = None
    """The dataset of dance clips with poses and masks, made by `codance prepare`; or several, as in `[a, b]`."""
    text: UserPaths | None = None
    """One or several datasets of captioned clips to mix in, made by `codance prepare --task text`."""
    animation_weights: tuple[PositiveFloat, ...] | None = None
    """How often each of `data.animation` is drawn, as in `[3, 1]`. Null draws each in proportion to its size."""
    text_weights: tuple[PositiveFloat, ...] | None = None
    """The same for `data.text`."""
    max_video_weight: float | None = Field(3, ge=1)
    """A source video is drawn at most so many times as often as its dataset's median one. Null sets no limit."""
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
    min_leftover: float = Field(0, ge=0, lt=1)
    """Frames left over after a clip's whole windows get an overlapping one if they are over this fraction of one."""
    height: int = Field(96, gt=0)
    """Frames are resized to an area of about `data.height` x `data.width` pixels. Each clip keeps its aspect ratio."""
    width: int = Field(160, gt=0)
    """With `data.height`, sets the area of a frame in pixels."""
    held_out: float = Field(0.05, ge=0, lt=1)
    """The fraction of each dataset's videos to hold out, unless its `held-out.txt` names them. 0 holds out none."""
    cache: UserPath | None = None
    """The folder for cached latents and text embeddings. Null means `cache/` in each dataset."""
    workers: int = Field(0, ge=0)
    """Threads on each rank that load samples and draw skeletons ahead of the step. 0 loads them in the main thread."""

    @model_validator(mode="after")
    def _has_a_weight_for_each(self) -> Self:
        for task, weights in (("animation", self.animation_weights), ("text", self.text_weights)):
            if weights is not None and len(weights) != len(self.folders(task)):
                raise ValueError(f"{task}_weights has {len(weights)} for {len(self.folders(task))} datasets")
        return self

    def folders(self, task: str) -> list[Path]:
        """The datasets of the task `animation` or `text`."""
        given = self.animation if task == "animation" else self.text
        return [given] if isinstance(given, Path) else list(given or ())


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
