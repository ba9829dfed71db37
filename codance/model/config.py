"""What an adapter is made of and how it is used."""

from typing import Annotated, Literal

from pydantic import Field

from codance.core.errors import CodanceError
from codance.core.schema import Schema
from codance.pose.style import DrawingStyle

Condition = Literal["pose", "mask", "reference"]
Share = Annotated[float, Field(ge=0, le=1)]


class LoraSettings(Schema):
    rank: int = Field(16, ge=0)
    """Of the LoRA on self- and cross-attention; 0 trains none."""
    alpha: float | None = Field(None, gt=0)
    """The update is scaled by alpha / rank; null means the rank."""
    feed_forward: bool = True
    """Whether the feed-forward layers get a LoRA too."""
    image_attention: bool = True
    """Whether the keys and values of an image-to-video backbone's CLIP tokens do."""
    output: bool = False
    """Whether the output projection does."""


class ModelConfig(Schema):
    lora: LoraSettings = LoraSettings()
    pose: bool = True
    """The pose shift encoder."""
    mask: bool = True
    """The mask encoder (spatial rebind)."""
    text: bool = True
    """The prompt (semantic rebind); when off, every prompt is empty."""
    reference: bool = True
    """The reference picture's latent."""
    encoder_channels: int = Field(32, gt=0)
    """The width that the pose and mask encoders start at."""
    encoder_growth: int = Field(1, ge=1, le=4)
    """What each stride after the first multiplies that width by."""
    full_size_layers: int = Field(0, ge=0)
    """Layers of each encoder that come before its first stride."""
    latent_size_layers: int = Field(0, ge=0)
    """Layers of the pose encoder that come after its last."""
    drawing: DrawingStyle = DrawingStyle()

    def check_can_choose(self, by_prompt: bool) -> None:
        if by_prompt and not self.text:
            raise CodanceError("this adapter was trained without prompts, so choose its subjects by a mask or boxes")


class UnbindConfig(Schema):
    pose: bool = True
    """Pose Unbind: move and scale the skeleton."""
    features: bool = True
    """Feature Unbind: move and duplicate the pose features."""
    probability: Share = 0.8
    """The share of animation samples that are unbound; the rest stay aligned."""
    one_for_all: Share = 0.8
    """The share of unbound samples in which a group that dances in unison keeps only one of its skeletons."""
    min_scale: float = Field(0.5, gt=0, le=1)
    """The smallest scale of an unbound skeleton."""
    max_scale: float = Field(1.5, ge=1)
    """The largest, where it stays in view."""
    max_copies: int = Field(2, ge=0)
    """The most duplicates that Feature Unbind superimposes."""


class SamplingConfig(Schema):
    steps: int = Field(8, gt=0)
    """Denoising steps."""
    scheduler: Literal["backbone", "euler"] = "backbone"
    """The backbone's own, which for Wan is UniPC, or Euler's on evenly spaced timesteps."""
    shift: float | None = Field(None, gt=0)
    """Of the sampler's timesteps; null keeps the backbone's."""
    guidance_scale: float = Field(1.5, ge=1)
    """1 skips the negative pass."""
    negative_prompt: str = ""
    """The negative pass's prompt."""
    negative_drops: tuple[Condition, ...] = ("pose",)
    """What the negative pass goes without, of pose, mask and reference."""
    retarget: bool = False
    """Whether each subject gets a skeleton of its own by default, as a model that was never unbound needs."""
