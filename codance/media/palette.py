"""The colours of a mask file, and the subject's number that each stands for.

In the masks that codance writes, a colour alone gives its subject's number, and says whether the subjects were found
as people. Neither is lost when an editor erases other subjects, drops the metadata or saves a JPEG.
"""

import colorsys
from collections.abc import Iterator
from functools import cmp_to_key
from typing import NamedTuple

import numpy as np

MAX_LABEL = 64

# Any two differ by at least 42 in a channel. All are equally bright, so none looks like the soft edge of another.
_HEX_COLOURS = (
    "267af8 7af826 f8267a f8ce26 26f8f8 ce50f8 f87a26 26f8a4 2626f8 cef87a f87ace 7acef8 f87a7a f82626 f8ce7a 7aa4f8 "
    "cef826 f826ce f8a47a 2650f8 a47af8 f8a426 7af87a 7af8ce f82650 f87aa4 f826a4 f87af8 a426f8 f8f850 f826f8 26f850 "
    "f87a50 a4f850 f8f87a f8a450 26f87a f8507a f85050 f850a4 7a50f8 f8ce50 26a4f8 ce7af8 7af8a4 f85026 ce26f8 f850ce "
    "f850f8 26f826 a4f87a 26cef8 26f8ce 7af850 a4f826 cef850 7a7af8 f8f826 7a26f8 a450f8 7af8f8 50f826 50f850 50f87a "
)
CHARACTER_COLOURS = np.frombuffer(bytes.fromhex(_HEX_COLOURS), np.uint8).reshape(MAX_LABEL, 3)
PEOPLE_COLOURS = CHARACTER_COLOURS - 16  # a difference in brightness, which JPEG keeps best

SAME_VALUE = 4  # levels by which JPEG may shift a channel of a large flat area


class PaletteMatch(NamedTuple):
    """How a mask's colours fit one of codance's palettes."""

    numbers: np.ndarray  # [N], a subject's number for each colour, or 0 where the colour is not in the palette
    are_people: bool


def match_palette(colours: np.ndarray, noise: np.ndarray) -> PaletteMatch | None:
    """Find the palette that holds at least half of a mask's colours, [N, 3], if there is one.

    noise: [N], how many levels each colour may be off by, beyond `SAME_VALUE`.
    """
    best, best_rank = None, (0, 0.0)
    for palette, are_people, is_fixed in _palettes():
        distances = np.abs(colours[:, None].astype(int) - palette).max(-1)  # [N, palette]
        nearest, errors = distances.argmin(1), distances.min(1)
        is_closest = distances.argmin(0)[nearest] == np.arange(len(colours))
        fits = is_closest & (errors <= SAME_VALUE + noise)
        count = int(fits.sum())
        if 2 * count < len(colours):
            continue
        # Any colour is near one of so many. Without a close fit, a good part of the subjects must be there.
        subjects = nearest[fits].max() + 1 if is_fixed else len(palette)
        is_sure = is_fixed and errors[fits].max() <= SAME_VALUE
        if not is_sure and subjects > max(4, 2 * count):
            continue
        rank = (count, -float(errors[fits].mean()))
        if rank > best_rank:
            best, best_rank = PaletteMatch(np.where(fits, nearest + 1, 0), are_people), rank
    return best


def order_by_value(colours: np.ndarray) -> list[int]:
    """Return the indices that sort colours, [N, 3], by red, green and then blue, ignoring what JPEG may change."""

    def compare(first: int, second: int) -> int:
        difference = colours[first].astype(int) - colours[second]
        clear = difference[np.abs(difference) > SAME_VALUE]
        return int(clear[0]) if len(clear) else 0

    exact_order = np.lexsort(colours.T[::-1]).tolist()
    return sorted(exact_order, key=cmp_to_key(compare))


def _palettes() -> Iterator[tuple[np.ndarray, bool, bool]]:
    """Yield (colours in order of number, whether they mean people, whether they are the same for any count)."""
    yield CHARACTER_COLOURS, False, True
    yield PEOPLE_COLOURS, True, True
    # Stored masks may also hold a hue wheel that is divided evenly among their subjects, numbered by value.
    for count in range(1, MAX_LABEL + 1):
        wheel = sorted(colorsys.hsv_to_rgb((0.6 + step / count) % 1, 0.8, 1) for step in range(count))
        yield (np.array(wheel) * 255).round().astype(np.uint8), False, False
