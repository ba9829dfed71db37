"""Reading masks. In memory a mask is uint8 labels, [H, W]: 0 stays still, and 1 to 64 are the subjects."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from codance.core.errors import CodanceError
from codance.media.flat_colours import FlatColours, find_flat_colours, local_range, max_channel, nearest_values
from codance.media.palette import MAX_LABEL, match_palette, order_by_value
from codance.media.pictures import Picture, read_rgba, stored_as

logger = logging.getLogger(__name__)

BLACK = np.zeros(3, np.uint8)
WHITE = np.full(3, 255, np.uint8)
DAB_AREA = 0.05  # a stray mark has less than this share of the largest subject's area,
DAB_SIDE = 0.1  # and less than a square whose side is this share of the mask's shorter side


class Mask(NamedTuple):
    """A mask's labels, and what its form says about them."""

    labels: np.ndarray  # uint8, [H, W]
    is_ours: bool = False  # in codance's colours, where a subject that lies in several pieces is still one
    are_people: bool = False  # codance found the subjects as people
    is_numeric: bool = False  # the file holds the labels themselves


def read_mask(mask: Picture, max_area: int | None = None) -> np.ndarray:
    """Read a mask as uint8 labels, [H, W]. `parse_mask` describes the forms that it may have."""
    return parse_mask(mask, max_area).labels


def parse_mask(mask: Picture, max_area: int | None = None) -> Mask:
    """Read a mask of labels up to 64, of flat colours on black or white, of black on a colour, or a picture's alpha.

    codance's own colours keep their numbers, and other colours are numbered by value. With `max_area`, a larger mask
    is subsampled to about that many pixels.
    """
    name = str(mask) if isinstance(mask, str | Path) else "the mask"
    if isinstance(mask, np.ndarray) and mask.dtype.kind in "biu":
        mask = mask.astype(np.uint8)
    rgba = read_rgba(mask, max_area)
    file_format, mode = stored_as(mask)
    is_opaque = rgba[..., 3] >= 128
    rgb = rgba[..., :3] * is_opaque[..., None]
    brightness = max_channel(rgb)

    if _is_alpha_mask(rgb, is_opaque, brightness):
        return _from_alpha(rgb, is_opaque, name)

    labels = _numeric_labels(rgb, brightness)
    if labels is not None:
        if labels.max() > 1 and file_format == "JPEG":
            raise CodanceError(f"{name}: is nearly black; if it holds labels, JPEG has blurred them, so save it as PNG")
        return Mask(labels, is_numeric=True)

    flat = find_flat_colours(rgb, _background_colour(rgb))
    if flat is not None:
        found = _from_colours(flat, name, is_indexed=mode == "P")
        is_coloured = (flat.colours.min(axis=1) < flat.colours.max(axis=1)).any()
        if is_coloured and not found.is_ours and (~is_opaque).sum() > DAB_AREA * np.count_nonzero(found.labels):
            logger.warning(
                "%s: what is transparent is taken as erased; if it marks the subjects, paint them white on black", name
            )
        return found

    # What is left is a matte of one colour with wide soft edges, or no mask at all.
    if (np.abs(brightness / brightness.max() - 0.5) < 0.35).mean() > 0.25:
        raise CodanceError(f"{name}: looks like a picture, not a mask; subjects are white or coloured on black")
    is_bright = brightness > brightness.max() // 2
    return Mask((~is_bright if _is_background(is_bright) else is_bright).astype(np.uint8))


def is_cut_out(picture: Picture) -> bool:
    """Tell whether any part of a picture is transparent."""
    return not read_opaque(picture).all()


def read_opaque(picture: Picture) -> np.ndarray:
    """Read where a picture is opaque, as bool [H, W]. In a cut-out that is the figure, however much it fills."""
    return read_rgba(picture)[..., 3] >= 128


def check_subject_count(count: int, name: str) -> None:
    """Refuse more subjects than there are labels. `name` says where they are."""
    if count > MAX_LABEL:
        raise CodanceError(f"{name}: {count} subjects is over the limit of {MAX_LABEL}")


def _is_alpha_mask(rgb: np.ndarray, is_opaque: np.ndarray, brightness: np.ndarray) -> bool:
    """Tell whether transparency marks the subjects, and is not just where an eraser was used on an ordinary mask.

    Such a mask has more black than is clear, and the rest of it is labels or flat colours.
    """
    if is_opaque.all():
        return False
    black_area = (is_opaque & (brightness == 0)).sum()
    if not brightness.any() or (~is_opaque).sum() > black_area:
        return True
    return bool(brightness.max() > MAX_LABEL and find_flat_colours(rgb, BLACK) is None)


def _from_alpha(rgb: np.ndarray, is_opaque: np.ndarray, name: str) -> Mask:
    """Take the side that holds less of the border as one label, unless what is opaque is in codance's own colours."""
    flat = find_flat_colours(rgb, BLACK)
    if flat is not None:
        match = match_palette(flat.colours, np.zeros(len(flat.colours)))
        if match is not None and match.numbers.all():
            return _from_colours(flat, name)
    is_background_opaque = _border(is_opaque).mean() > 0.5  # as ComfyUI's mask editor leaves it
    return Mask((~is_opaque if is_background_opaque else is_opaque).astype(np.uint8))


def _numeric_labels(rgb: np.ndarray, brightness: np.ndarray) -> np.ndarray | None:
    """Return the grey values if they are labels. Every label is a subject, however small; a dab of paint is not."""
    is_label = (brightness <= MAX_LABEL) & (rgb[..., 0] == rgb[..., 1]) & (rgb[..., 1] == rgb[..., 2])
    if is_label.all():
        return brightness
    areas = np.bincount(brightness[is_label], minlength=MAX_LABEL + 1)
    if areas[0] < 0.1 * brightness.size or not _is_dab((~is_label).sum(), areas[1:].max(), brightness.shape):
        return None
    # Labels fill areas, unlike the faint noise around a small white subject. Paint is far brighter than any label.
    is_flat = local_range(rgb) == 0
    is_subject = is_label & (brightness > 0)
    is_paint = (brightness > 2 * MAX_LABEL) | (rgb[..., 0] != rgb[..., 2]) | (rgb[..., 0] != rgb[..., 1])
    if is_flat[is_subject].mean() < 0.5 or not is_paint[~is_label].all():
        return None
    return nearest_values(brightness, is_label)


def _is_dab(area: np.ndarray, largest_area: int, shape: tuple[int, ...]) -> np.ndarray:
    """Tell, for each area in pixels, whether it is too small to be a subject in a mask of this (H, W)."""
    return (area < DAB_AREA * largest_area) & (area < (DAB_SIDE * min(shape)) ** 2)


def _background_colour(rgb: np.ndarray) -> np.ndarray:
    """Return the colour, [3], that surrounds the subjects. It is black, unless white or a backdrop's colour does."""
    if _is_background(max_channel(~rgb) <= 8):
        return WHITE
    edge = np.median(_border(rgb), axis=0).round().astype(np.uint8)
    is_a_subjects = match_palette(edge[None], np.zeros(1)) is not None
    if edge.max() <= MAX_LABEL or is_a_subjects:
        return BLACK
    # Only around black figures: coloured ones on a plain backdrop are more likely the picture itself.
    distances = max_channel(np.abs(rgb.astype(np.int16) - edge))
    figures = max_channel(rgb)[distances > edge.max() // 2]
    has_black_figures = len(figures) > 0 and (figures <= MAX_LABEL).mean() > 0.9
    return edge if has_black_figures and _is_background(distances <= 8) else BLACK


def _border(pixels: np.ndarray) -> np.ndarray:
    """Return the outermost of pixels [H, W, ...]. The bottom edge is left out, as subjects often stand on it."""
    return np.concatenate([pixels[0], pixels[:, 0], pixels[:, -1]])


def _is_background(is_colour: np.ndarray) -> bool:
    """Tell whether a colour, [H, W], surrounds the rest."""
    if is_colour.all():
        return False
    share = _border(is_colour).mean()
    has_corners = is_colour[[0, 0, -1, -1], [0, -1, 0, -1]].all()
    return bool(share > 0.75 or (has_corners and share > 0.5))


def _from_colours(flat: FlatColours, name: str, is_indexed: bool = False) -> Mask:
    """Number the colours: codance's own as they were written, and then any others by value, leaving out dabs.

    An indexed picture in other colours holds a data set's labels, as in DAVIS or Pascal VOC, and so has no dabs.
    """
    areas = np.bincount(flat.indices.ravel(), minlength=len(flat.colours) + 1)[1:]
    is_dab = _is_dab(areas, areas.max(), flat.indices.shape)

    # A small subject in one of our colours is no dab. A dab's colour in turn does not count against the palette.
    is_exact = flat.noise == 0
    numbers = np.zeros(len(flat.colours), int)
    for is_candidate in (~is_dab | is_exact, ~is_dab):
        match = match_palette(flat.colours[is_candidate], flat.noise[is_candidate])
        if match is not None and match.numbers[~is_dab[is_candidate]].any():
            numbers[is_candidate] = match.numbers
            break
    is_ours = bool(numbers.any())
    is_dab &= numbers == 0
    if is_indexed and not is_ours and is_exact.all():
        is_dab[:] = False
    check_subject_count(int((~is_dab).sum()), name)

    last = numbers.max()
    free = [*range(last + 1, MAX_LABEL + 1), *(number for number in range(1, last) if number not in numbers)]
    others = np.flatnonzero(~is_dab & (numbers == 0))
    numbers[others[order_by_value(flat.colours[others])]] = free[: len(others)]

    labels = np.append(0, numbers).astype(np.uint8)[flat.indices]
    if is_dab.any():
        logger.warning("%s: ignored a stray mark that is too small to be a subject", name)
        labels = nearest_values(labels, np.append(True, ~is_dab)[flat.indices])
    return Mask(labels, is_ours, are_people=is_ours and match is not None and match.are_people)
