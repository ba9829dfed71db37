"""Telling from its content that a video or picture is as codance wrote it, for outputs that have no checksum on record.

An editor that saves a file again drops codance's comment, adds metadata of its own, or lays the file out differently.
"""

from pathlib import Path

from PIL import Image

from codance.core.ownership import files_in
from codance.media.pictures import GENERATED

MP4_LAYOUT = [b"ftyp", b"moov", b"free", b"mdat"]
ENCODER_SETTING = b"mbtree=0"  # x264 lists its settings at the start of the video data, and this is not its default
ENCODER_SETTINGS_BYTES = 2**16


def is_generated_video(file: Path) -> bool:
    """Whether an MP4 has codance's comment, encoder settings and layout, and nothing after them."""
    if not file.is_file():
        return False
    size, position = file.stat().st_size, 0
    starts = {}
    with file.open("rb") as video:
        for kind in MP4_LAYOUT:
            video.seek(position)
            header = video.read(8)
            if header[4:] != kind:
                return False
            starts[kind] = position
            position += int.from_bytes(header[:4], "big")
        video.seek(0)
        head = video.read(starts[b"mdat"] + ENCODER_SETTINGS_BYTES)
    return position == size and GENERATED.encode() in head and ENCODER_SETTING in head


def is_generated_frames(folder: Path) -> bool:
    """Whether a folder holds only `00000.png`, `00001.png` and so on, each with codance's comment as its metadata."""
    names = files_in(folder)
    if not names or set(names) != {f"{number:05}.png" for number in range(len(names))}:
        return False
    return all(png_size(folder / name, {"Comment": GENERATED}) for name in names)


def png_size(file: Path, metadata: dict[str, str]) -> tuple[int, int] | None:
    """Return the (height, width) of an RGB PNG that has exactly this metadata, or None for any other file."""
    try:
        with Image.open(file, formats=["PNG"]) as image:
            is_plain = image.mode == "RGB" and image.info == metadata
            if is_plain and file.read_bytes()[-8:-4] == b"IEND":
                return image.height, image.width
    except (OSError, Image.DecompressionBombError):
        pass
    return None
