"""Pictures as uint8 RGB, and masks as uint8 labels in which 0 stays still."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps, UnidentifiedImageError
from scipy import ndimage
from scipy.spatial.distance import pdist

from codance.core.errors import CodanceError, first_line
from codance.core.files import atomic, list_folder

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff"}
MAX_LABEL = 64

Picture = str | Path | Image.Image | np.ndarray


def read_picture(picture: Picture) -> np.ndarray:
    """Upright, with anything transparent on white."""
    if isinstance(picture, np.ndarray) and picture.dtype == np.uint8 and picture.shape[2:] == (3,):
        return picture
    rgba = _open(picture)
    return np.array(Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba).convert("RGB"))


def read_mask(mask: Picture) -> np.ndarray:
    """From small numbers, flat colours on black, white on black with any edge, or a cut-out's alpha."""
    if isinstance(mask, np.ndarray) and mask.dtype.kind in "biu":
        mask = mask.astype(np.uint8)
    rgba = np.array(_open(mask))
    is_opaque = rgba[..., 3] >= 128
    rgb = rgba[..., :3] * is_opaque[..., None]
    brightness = rgb.max(-1)
    # Where there is more black than is clear, an eraser has been used on an ordinary mask.
    if not is_opaque.all() and (not brightness.any() or (~is_opaque).sum() > (is_opaque & (brightness == 0)).sum()):
        return is_opaque.astype(np.uint8)
    if brightness.max() <= MAX_LABEL and (rgb.min(-1) == brightness).all():
        return brightness
    if (labels := _by_flat_colour(rgb)) is not None:
        return labels
    if (np.abs(brightness / brightness.max() - 0.5) < 0.35).mean() > 0.25:
        name = mask if isinstance(mask, str | Path) else "the mask"
        raise CodanceError(f"{name}: looks like a picture, not a mask; subjects are white or coloured on black")
    return (brightness > brightness.max() // 2).astype(np.uint8)


def is_cut_out(picture: Picture) -> bool:
    return bool(np.array(_open(picture))[..., 3].min() < 128)


def write_picture(path: Path, pixels: np.ndarray) -> None:
    with atomic(path) as partial:
        Image.fromarray(pixels).save(partial)


def with_numbers(picture: np.ndarray, places: dict[int, tuple[float, float]]) -> np.ndarray:
    """Each at its (x, y), or as near as keeps it in view."""
    image, size = Image.fromarray(picture), max(12, min(picture.shape[:2]) // 12)
    for number, place in places.items():
        x, y = np.clip(place, size / 2, np.array(image.size) - size / 2)
        style = {"anchor": "mm", "font_size": size, "stroke_width": 1 + size // 12, "stroke_fill": "black"}
        ImageDraw.Draw(image).text((x, y), str(number), "white", **style)  # type: ignore[arg-type]
    return np.array(image)


def list_pictures(folder: Path) -> list[Path]:
    return [entry for entry in list_folder(folder) if entry.suffix.lower() in PICTURE_SUFFIXES]


def _by_flat_colour(rgb: np.ndarray) -> np.ndarray | None:
    """The shades of a soft edge and stray pixels fill no area of their own, and go to the nearest colour that does."""
    codes = rgb @ np.array([1 << 16, 1 << 8, 1])
    flat = np.union1d(0, codes[ndimage.maximum_filter(codes, 3) == ndimage.minimum_filter(codes, 3)])
    is_stray = ~np.isin(codes, flat)
    if len(flat) > MAX_LABEL + 1 or codes.min() > 0:
        return None
    if is_stray.any():
        colours = flat[:, None] >> np.array([16, 8, 0]) & 255
        # Not white with a soft edge, a photograph, or the near-equal shades of a JPEG.
        if len(flat) < 3 or is_stray.mean() > 0.1 or pdist(colours, "chebyshev").min() < 16:
            return None
        codes = codes[tuple(ndimage.distance_transform_edt(is_stray, return_distances=False, return_indices=True))]
    return np.searchsorted(flat, codes).astype(np.uint8)


def _open(picture: Picture) -> Image.Image:
    if not isinstance(picture, str | Path | Image.Image):
        picture = np.asarray(picture)
        if picture.ndim < 2 or picture.shape[2:] not in ((), (3,), (4,)):
            raise CodanceError(f"expected a picture of height x width x 3, not the shape {picture.shape}")
        if picture.dtype.kind == "f":
            picture = (picture.clip(0, 1) * 255).round().astype(np.uint8)
        return _upright_rgba(Image.fromarray(picture))
    if isinstance(picture, Image.Image):
        return _upright_rgba(picture)
    try:
        with Image.open(picture) as opened:
            return _upright_rgba(opened)
    except UnidentifiedImageError as error:
        raise CodanceError(f"{picture}: not a picture in a known format, such as PNG or JPEG") from error
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise CodanceError(f"{picture}: {first_line(error)}") from error


def _upright_rgba(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey to white. Values that fit in a byte are labels.
        values = np.array(image)
        image = Image.fromarray((values >> 8 if values.max() > 255 else values).astype(np.uint8))
    return image.convert("RGBA")
