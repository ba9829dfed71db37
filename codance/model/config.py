"""What an adapter is made of and how it is used."""

from typing import Annotated, Literal

from pydantic import Field

from codance.core.errors import CodanceError
from codance.core.schema import Schema
from codance.pose.style import DrawingStyle

Condition = Literal["pose", "mask", "reference"]
Probability = Annotated[float, Field(ge=0, le=1)]


class LoraSettings(Schema):
    """Which layers of the DiT get a LoRA, and how large it is."""

    rank: int = Field(16, ge=0)
    """The rank of the LoRA on self- and cross-attention; 0 trains no LoRA."""
    alpha: float | None = Field(None, gt=0)
    """The update is scaled by alpha / rank; null means the rank."""
    feed_forward: bool = True
    """Whether the feed-forward layers get a LoRA too."""
    image_attention: bool = True
    """Whether the projections of CLIP's image tokens get a LoRA, on an image-to-video backbone."""
    output: bool = False
    """Whether the DiT's output projection gets a LoRA."""


class ModelConfig(Schema):
    """An adapter's architecture."""

    lora: LoraSettings = LoraSettings()
    pose: bool = True
    """Whether the model has the pose shift encoder."""
    mask: bool = True
    """Whether the model has the mask encoder (spatial rebind)."""
    text: bool = True
    """Whether the model gets the prompt (semantic rebind); when off, every prompt is empty."""
    reference: bool = True
    """Whether the model gets the reference picture's latent."""
    encoder_channels: int = Field(32, gt=0)
    """The channels of the pose and mask encoders' first layers."""
    encoder_growth: int = Field(1, ge=1, le=4)
    """The factor by which each strided layer after the first multiplies the channels."""
    full_size_layers: int = Field(0, ge=0)
    """Convolutions at full resolution in each encoder, before its first strided one."""
    latent_size_layers: int = Field(0, ge=0)
    """Convolutions at latent resolution in the pose encoder, after its last strided one."""
    drawing: DrawingStyle = DrawingStyle()

    def check_can_choose(self, by_prompt: bool) -> None:
        """Refuse to choose subjects by the prompt if the model never saw one."""
        if by_prompt and not self.text:
            raise CodanceError("this adapter was trained without prompts, so choose its subjects by a mask or boxes")


class UnbindConfig(Schema):
    """How training moves skeletons away from their dancers."""

    pose: bool = True
    """Pose Unbind: move and scale the skeleton."""
    features: bool = True
    """Feature Unbind: move and duplicate the pose features."""
    probability: Probability = 0.8
    """The probability that an animation sample is unbound; the rest stay aligned."""
    one_for_all: Probability = 0.8
    """The probability that an unbound group that dances in unison keeps only one of its skeletons."""
    min_scale: float = Field(0.5, gt=0, le=1)
    """The smallest scale of an unbound skeleton."""
    max_scale: float = Field(1.5, ge=1)
    """The largest scale of an unbound skeleton, as far as it stays in view."""
    max_copies: int = Field(2, ge=0)
    """The most duplicates that Feature Unbind superimposes."""

    @property
    def is_on(self) -> bool:
        """Whether any skeleton is ever moved."""
        return (self.pose or self.features) and self.probability > 0


class SamplingConfig(Schema):
    """An adapter's defaults for sampling."""

    steps: int = Field(8, gt=0)
    """Denoising steps."""
    scheduler: Literal["backbone", "euler"] = "backbone"
    """The sampler: the backbone's own, which for Wan is UniPC, or Euler on evenly spaced timesteps."""
    shift: float | None = Field(None, gt=0)
    """The sampler's timestep shift; null keeps the backbone's."""
    guidance_scale: float = Field(1.5, ge=1)
    """The classifier-free guidance scale; 1 skips the unconditional pass."""
    prompt: str | None = None
    """The default prompt; null counts the subjects, as in "Two people are dancing"."""
    negative_prompt: str = ""
    """The prompt of the unconditional pass."""
    negative_drops: tuple[Condition, ...] = ("pose",)
    """The conditions that the unconditional pass drops, of pose, mask and reference."""
    retarget: bool = False
    """Whether each subject gets a skeleton of its own by default, as a model that was never unbound needs."""
    background: Literal["keep", "generate"] = "generate"
    """Whether a video keeps the picture's own background by default, or generates whole frames."""
