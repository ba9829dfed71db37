"""How skeletons are drawn. A model knows only the style it was trained on, so each adapter records its own."""

from typing import Literal

from pydantic import Field, PositiveInt

from codance.core.schema import Schema


class DrawingStyle(Schema):
    """The options of `draw_poses`."""

    radius: float = Field(4.0, gt=0)
    """The radius of joints and limbs, in pixels on a canvas whose short side is 512."""
    min_radius: float = Field(1.0, gt=0)
    """The least radius in pixels, so that limbs show on a small canvas."""
    channels: Literal["rgb", "bgr"] = "rgb"
    """The order of the channels of OpenPose's colours."""
    extremities: bool = False
    """Whether feet and hands are drawn, where the keypoints have them."""
    canvas: tuple[PositiveInt, PositiveInt] | None = None
    """The sides of a canvas to draw on and then resize, turned the way the video is; null draws at the video's size."""
