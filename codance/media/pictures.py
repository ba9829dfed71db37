"""Reading and writing pictures. In memory a picture is uint8 sRGB, [H, W, 3], as a viewer would show it."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageDraw, ImageOps, PngImagePlugin, UnidentifiedImageError
from pillow_heif import register_heif_opener

from codance.core.errors import CodanceError, first_line
from codance.core.files import atomic, check_size, list_folder
from codance.media.profiles import colour_profile

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".heif", ".avif"}
ANIMATED_SUFFIXES = {".png", ".apng", ".webp", ".avif", ".avifs"}  # may hold one frame or many
FORMATS = ["PNG", "JPEG", "WEBP", "BMP", "TIFF", "HEIF", "AVIF", "GIF", "PPM"]  # Pillow hands some others to programs
MAX_PIXELS = 120_000_000
MAX_BYTES = 2**30
GENERATED = "AI-generated with codance"

Picture = str | Path | Image.Image | np.ndarray

register_heif_opener()


def read_picture(picture: Picture, max_area: int | None = None) -> np.ndarray:
    """Read a file, Pillow image or array as uint8 sRGB, [H, W, 3]: upright, with anything transparent on white.

    With `max_area`, a larger picture is scaled down to about that many pixels, and never to fewer.
    """
    is_rgb_array = isinstance(picture, np.ndarray) and picture.dtype == np.uint8 and picture.shape[2:] == (3,)
    if isinstance(picture, np.ndarray) and is_rgb_array and max_area is None:
        return picture
    image = _to_srgb(_open(picture, max_area, Image.Resampling.LANCZOS))
    if image.mode == "RGB" and not image.has_transparency_data:
        return np.array(image)
    rgba = _to_rgba(image)
    return np.array(Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba).convert("RGB"))


def read_rgba(picture: Picture, max_area: int | None = None) -> np.ndarray:
    """Read a picture's stored values as uint8, [H, W, 4]: upright, and ignoring its colour profile.

    With `max_area`, a larger picture is subsampled to about that many pixels, so that no values are blended.
    """
    return np.array(_to_rgba(_open(picture, max_area, Image.Resampling.NEAREST)))


def write_picture(path: Path, pixels: np.ndarray, generated: bool = False) -> None:
    """Write [H, W] or [H, W, C] pixels atomically. With `generated`, a PNG's metadata says that a model made it."""
    metadata = PngImagePlugin.PngInfo()
    if generated:
        metadata.add_text("Comment", GENERATED)
    with atomic(path) as partial:
        Image.fromarray(pixels).save(partial, pnginfo=metadata)


def with_numbers(picture: np.ndarray, places: dict[int, tuple[float, float]]) -> np.ndarray:
    """Draw each number on a copy of the picture, at its (x, y) in pixels or as near as keeps it in view."""
    image = Image.fromarray(picture)
    draw = ImageDraw.Draw(image)
    lines = max(12, len(places) // 3)  # of text that would fill the shorter side; a crowd needs smaller numbers
    font_size = max(12, min(image.size) // lines)
    outline = 1 + font_size // 12
    for number, place in places.items():
        x, y = np.clip(place, font_size / 2, np.array(image.size) - font_size / 2)
        draw.text(
            (x, y), str(number), "white", anchor="mm", font_size=font_size, stroke_width=outline, stroke_fill="black"
        )
    return np.array(image)


def list_pictures(folder: Path) -> list[Path]:
    """List a folder's still pictures in natural order, with 2 before 10."""
    files = (entry for entry in list_folder(folder) if entry.suffix.lower() in PICTURE_SUFFIXES)
    return [file for file in files if not is_animated(file)]


def is_animated(path: Path) -> bool:
    """Tell from its header whether a file is a WebP, PNG or AVIF of several frames."""
    if path.suffix.lower() not in ANIMATED_SUFFIXES or not path.is_file():
        return False
    try:
        with open_picture_file(path) as image, decoding(path):
            return image.format in ("PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False)
    except CodanceError:
        return False  # reading it as a picture will name the fault


def stored_as(picture: Picture) -> tuple[str | None, str | None]:
    """Return Pillow's names for a picture's file format and pixel mode, such as ("PNG", "P"). An array has neither."""
    if isinstance(picture, str | Path):
        with open_picture_file(Path(picture)) as image:
            return image.format, image.mode
    if isinstance(picture, Image.Image):
        return picture.format, picture.mode
    return None, None


def open_picture_file(path: Path) -> Image.Image:
    """Open a picture and check it against the limits, without decoding it. The caller closes it."""
    with decoding(path):
        check_size(path, MAX_BYTES)
        image = Image.open(path, formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise _too_large(path)
    return image


@contextlib.contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn whatever Pillow's decoders raise for a bad file into a `CodanceError` that names it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except UnidentifiedImageError as error:
        raise CodanceError(f"{path}: damaged, or not a picture in a known format, such as PNG or JPEG") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:  # each decoder has its own
        if getattr(error, "errno", None):
            raise CodanceError(f"{path}: {first_line(error)}") from error
        raise CodanceError(f"{path}: damaged or cut short ({first_line(error)})") from error


def _too_large(path: Path) -> CodanceError:
    return CodanceError(f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels")


def _open(picture: Picture, max_area: int | None, resample: Image.Resampling) -> Image.Image:
    """Decode a picture, scale it down to `max_area`, and turn it upright. Its `info` has any colour profile."""
    if isinstance(picture, Image.Image):
        image = ImageOps.exif_transpose(_scaled_down(picture, max_area, resample))
        image.info["icc_profile"] = colour_profile(picture, None)
        return image
    if not isinstance(picture, str | Path):
        return _scaled_down(_from_array(np.asarray(picture)), max_area, resample)
    path = Path(picture)
    with open_picture_file(path) as image, decoding(path):
        image.info["icc_profile"] = colour_profile(image, path)
        image.draft(None, _reduced_size(image, max_area))  # a JPEG can be decoded at 1/2, 1/4 or 1/8 of its size
        ImageOps.exif_transpose(image, in_place=True)
        return _scaled_down(image, max_area, resample)


def _from_array(pixels: np.ndarray) -> Image.Image:
    """Wrap [H, W], [H, W, 3] or [H, W, 4] pixels. Floats run from 0 to 1."""
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise CodanceError(f"expected a picture of height x width x 3, not the shape {pixels.shape}")
    if pixels.dtype.kind == "f":
        pixels = (pixels.clip(0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(pixels)


def _reduced_size(image: Image.Image, max_area: int | None) -> tuple[int, int]:
    """Return the (width, height) that keeps the image's shape and has just `max_area` pixels, if that is smaller."""
    if max_area is None or image.width * image.height <= max_area:
        return image.size
    scale = math.sqrt(max_area / (image.width * image.height))
    return math.ceil(image.width * scale), math.ceil(image.height * scale)


def _scaled_down(image: Image.Image, max_area: int | None, resample: Image.Resampling) -> Image.Image:
    size = _reduced_size(image, max_area)
    if size == image.size:
        return image
    if resample == Image.Resampling.NEAREST:
        return image.resize(size, resample)
    has_colour_key = "transparency" in image.info
    if image.mode not in ("RGB", "RGBA", "CMYK", "L") or has_colour_key:
        image = _to_rgba(image)  # palette indices and 16-bit values cannot be filtered
    return image.resize(size, resample, reducing_gap=2)


def _to_srgb(image: Image.Image) -> Image.Image:
    """Apply the colour profile: phones write Display P3, and printers CMYK. One that does not fit is ignored."""
    profile = image.info.get("icc_profile")
    if not profile or image.mode not in ("RGB", "RGBA", "CMYK", "P", "PA"):
        return image
    if image.has_transparency_data or image.palette:
        image = image.convert("RGBA")
    mode = "RGBA" if image.mode == "RGBA" else "RGB"
    srgb = ImageCms.createProfile("sRGB")
    try:
        return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode=mode) or image
    except ImageCms.PyCMSError:
        return image


def _to_rgba(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        values = np.array(image)
        if values.max() <= 1:
            image = _from_array(values)
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey to white. Values that fit in a byte are labels, and are kept.
        values = np.array(image)
        if values.max() > 255:
            values = values >> 8
        image = Image.fromarray(values.astype(np.uint8))
    return image.convert("RGBA")
