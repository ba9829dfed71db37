"""A picture's colour space as an ICC profile, whether its file holds one or only names the space by number."""

import struct
from functools import cache
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageCms
from PIL.PngImagePlugin import ChunkStream

from codance.media import hdr
from codance.media.containers import open_container

TO_SRGB = {hdr.P3_PRIMARIES: hdr.P3_TO_BT709, hdr.BT2020_PRIMARIES: hdr.BT2020_TO_BT709}
PNG_SIGNATURE_BYTES = 8


def colour_profile(image: Image.Image, path: Path | None) -> bytes | None:
    """The ICC profile of a picture that was opened from `path`, or None if it is to be taken as sRGB."""
    if profile := image.info.get("icc_profile"):
        return profile
    primaries, transfer = _code_points(image, path) or (None, None)
    if primaries not in TO_SRGB or transfer in (hdr.HLG, hdr.PQ):
        return None
    return _srgb_with(primaries)


def _code_points(image: Image.Image, path: Path | None) -> tuple[int, int] | None:
    """The primaries and the transfer, as ITU-T H.273 numbers them, from a HEIC's or AVIF's nclx or a PNG's cICP."""
    if nclx := image.info.get("nclx_profile"):
        return nclx["color_primaries"], nclx["transfer_characteristics"]
    if path and image.format == "AVIF":
        try:
            with open_container(path) as container:
                codec = container.streams.video[0].codec_context
                return codec.color_primaries, codec.color_trc
        except (av.FFmpegError, IndexError):
            return None  # Pillow reads some that FFmpeg does not
    if path and image.format == "PNG":
        with path.open("rb") as file:
            file.seek(PNG_SIGNATURE_BYTES)
            while True:
                kind, start, length = ChunkStream(file).read()
                if kind == b"cICP" and length == 4:
                    primaries, transfer = file.read(2)
                    return primaries, transfer
                if kind in (b"IDAT", b"IEND"):
                    break
                file.seek(start + length + 4)  # past its checksum
    return None


@cache
def _srgb_with(primaries: int) -> bytes:
    """sRGB's profile with other primaries. That is what Display P3 is."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    # The tag table gives each colorant's place, and its X, Y and Z follow a header of 8 bytes.
    places = [struct.unpack_from(">I", profile, profile.index(tag) + 4)[0] + 8 for tag in (b"rXYZ", b"gXYZ", b"bXYZ")]
    colorants = np.array([struct.unpack_from(">3i", profile, place) for place in places])
    for place, colorant in zip(places, TO_SRGB[primaries].T @ colorants, strict=True):
        struct.pack_into(">3i", profile, place, *map(round, colorant))
    return bytes(profile)
