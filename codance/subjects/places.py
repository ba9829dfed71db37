"""Boxes and points that users give to choose subjects, in the pixels of the upright picture."""

import math
import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

from codance.core.errors import CodanceError

Box = tuple[float, float, float, float]
Point = tuple[float, float]


class PlaceError(CodanceError, ValueError):
    """A malformed box or point. It is a `ValueError` so that pydantic adds its row and column in a manifest."""


def parse_places(given: Sequence[Any], count: int) -> list[Any]:
    """Parse boxes (`count` 4) or points (`count` 2), each text or a list of numbers. One may stand alone."""
    is_single = len(given) > 0 and isinstance(given[0], Real)
    places = [given] if is_single else given
    return [_parse_place(place, count) for place in places]


def _parse_place(place: Any, count: int) -> tuple[float, ...]:
    parts = re.findall(r"[^\s,;()[\]]+", place) if isinstance(place, str) else place
    try:
        numbers = tuple(float(part) for part in parts)
    except (ValueError, TypeError):
        numbers = ()
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        expected = "four numbers, X0,Y0,X1,Y1" if count == 4 else "two numbers, X,Y"
        raise PlaceError(f"{place}: expected {expected}")
    return numbers
