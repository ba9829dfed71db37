"""Showing several videos at once."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from codance.media.pictures import GENERATED

TITLE_HEIGHT, MARGIN = 24, 2  # in pixels


def side_by_side(videos: Mapping[str, np.ndarray]) -> list[Image.Image]:
    """Set uint8 videos [T, H, W, 3] of one length and height in a row, each under its title."""
    frames = zip(*videos.values(), strict=True)
    return [Image.fromarray(np.hstack(list(map(_titled, videos, pictures)))) for pictures in frames]


def write_gif(path: Path, frames: Sequence[Image.Image], fps: float) -> None:
    """Write a GIF that loops, tagged as generated. All frames have the first one's colours, so that none flickers."""
    palette = frames[0].quantize(255)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0, comment=GENERATED)


def _titled(title: str, pixels: np.ndarray) -> np.ndarray:
    panel = ImageOps.expand(Image.fromarray(pixels), (MARGIN, TITLE_HEIGHT, MARGIN, 0), "white")
    ImageDraw.Draw(panel).text((panel.width / 2, TITLE_HEIGHT / 2), title, "black", anchor="mm", font_size=16)
    return np.array(panel)
