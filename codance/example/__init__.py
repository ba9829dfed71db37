"""An example of our own: a picture of three characters, its mask, and a dance for them."""

from pathlib import Path

PICTURE = Path(__file__).with_name("picture.png")
MASK = Path(__file__).with_name("mask.png")  # 0 on the background, and 1, 2 and 3 on the characters from left to right
