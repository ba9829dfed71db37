"""Renders `picture.svg` to the example's picture and mask. Only this script needs `pip install resvg_py`."""

import io
from pathlib import Path

import numpy as np
import resvg_py
from PIL import Image

from codance.example import MASK, PICTURE

DRAWING = Path(__file__).with_name("picture.svg")
SUBJECTS = ("subject-1", "subject-2", "subject-3")
GROUPS = ("background", *SUBJECTS)


def render(*groups: str) -> Image.Image:
    """The drawing with only these groups showing, as RGBA."""
    style = "".join(f"#{group} {{ display: none }}" for group in GROUPS if group not in groups)
    png = resvg_py.svg_to_bytes(svg_path=str(DRAWING), style_sheet=style, skip_system_fonts=True)
    return Image.open(io.BytesIO(png))


def main() -> None:
    """Write the picture, and a mask that is 0 on the background and k on subject k."""
    picture = render(*GROUPS).convert("RGB")
    labels = np.zeros((picture.height, picture.width), np.uint8)
    for label, subject in enumerate(SUBJECTS, 1):
        labels[np.asarray(render(subject).getchannel("A")) > 127] = label
    picture.save(PICTURE, optimize=True)
    Image.fromarray(labels).save(MASK, optimize=True)


if __name__ == "__main__":
    main()
