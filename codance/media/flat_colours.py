"""Recovering the flat colours that a mask was painted in, through JPEG noise and soft edges.

Distances between colours are the largest difference in any channel, in levels from 0 to 255.
"""

from typing import NamedTuple

import cv2
import numpy as np
import scipy
from scipy import ndimage
from skimage.measure import label as connected_regions

from codance.media.palette import CHARACTER_COLOURS, PEOPLE_COLOURS

SMOOTH = 16  # the most that a pixel inside a painted area differs from its neighbours
CLUSTER_RADIUS = 14  # shades this close are one colour
PEAK_RADIUS = 5
MATCH_RADIUS = 28  # a pixel this close to a colour is of that colour
RIM_RADIUS = 40  # under the distance between any two of codance's own colours
MAX_CLUSTERS = 256
MAX_SAMPLES = 100_000
JPEG_BLOCK = 16  # pixels over which JPEG may smear a colour


class FlatColours(NamedTuple):
    """A picture as areas of flat colour on a background."""

    colours: np.ndarray  # uint8, [N, 3], without the background
    noise: np.ndarray  # [N], how far each may be from the colour that was painted
    indices: np.ndarray  # [H, W], 0 for the background and 1 to N for the colours


def find_flat_colours(rgb: np.ndarray, background: np.ndarray) -> FlatColours | None:
    """Split uint8 [H, W, 3] into flat colours on the colour `background`, [3]. Returns None if it is not made so."""
    codes, shade_of = np.unique(_encode(rgb), return_inverse=True)
    shades, shade_of = _decode(codes), shade_of.reshape(rgb.shape[:2])
    if _encode(background) in codes and 1 < len(codes) <= MAX_CLUSTERS:
        exact = _exact_colours(shades, shade_of, background, local_range(rgb) == 0)
        if exact is not None:
            return exact

    denoised = cv2.medianBlur(rgb, 3)
    is_smooth = local_range(denoised) <= SMOOTH
    colours = np.vstack([background, _cluster(_sample(denoised[is_smooth]), background)])
    matched = _match(shades, colours)[shade_of]
    if (matched >= 0).mean() < 0.5 or (matched == 0).mean() < 0.01:
        return None
    colours = colours[~_find_fringes(colours, matched, is_smooth)]
    indices = _assign(rgb, colours, _match(shades, colours)[shade_of], is_smooth)
    if indices is None:
        return None
    flat = _measure(rgb, indices)
    return flat if _explains(flat, rgb, background) else None


def local_range(pixels: np.ndarray) -> np.ndarray:
    """Measure how much each 3x3 neighbourhood of uint8 [H, W, 3] varies. Returns [H, W]."""
    return max_channel(cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)))


def max_channel(rgb: np.ndarray) -> np.ndarray:
    """Take the largest of three channels, [..., 3] to [...]. NumPy's `max` is ten times slower on so short an axis."""
    return np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])


def nearest_values(values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Fill [H, W] values from the nearest pixel that is known."""
    rows, columns = ndimage.distance_transform_edt(~is_known, return_distances=False, return_indices=True)
    return values[rows, columns]


def _encode(rgb: np.ndarray) -> np.ndarray:
    """Pack [..., 3] colours into one integer each."""
    wide = rgb.astype(np.int32)
    return wide[..., 0] << 16 | wide[..., 1] << 8 | wide[..., 2]


def _decode(codes: np.ndarray) -> np.ndarray:
    return (codes[:, None] >> np.array([16, 8, 0]) & 255).astype(np.uint8)


def _exact_colours(
    shades: np.ndarray, shade_of: np.ndarray, background: np.ndarray, is_flat: np.ndarray
) -> FlatColours | None:
    """Take a lossless mask with hard edges as it is, however thin its subjects or close its colours.

    shades: [N, 3], every colour in it; shade_of: [H, W], each pixel's index among them.
    """
    is_subject = (shades != background).any(1)
    colours = shades[is_subject]
    indices = np.where(is_subject, is_subject.cumsum(), 0)[shade_of]
    fills_an_area = np.bincount(indices[is_flat], minlength=len(colours) + 1)[1:] > 0
    if not fills_an_area.all():
        # A colour that fills no area is the shade of a soft edge, unless it is as bright as any and mixes no others.
        brightness = max_channel(colours)
        thin = np.flatnonzero(~fills_an_area)
        if len(np.unique(brightness[thin])) > 1 or brightness[thin[0]] < brightness.max():
            return None
        is_ours = np.isin(_encode(colours), _encode(np.vstack([CHARACTER_COLOURS, PEOPLE_COLOURS])))
        if any(not is_ours[each] and _is_blend(colours[each], np.delete(colours, each, axis=0)) for each in thin):
            return None
    return FlatColours(colours, np.zeros(len(colours)), indices)


def _sample(pixels: np.ndarray) -> np.ndarray:
    """Draw at most `MAX_SAMPLES` of [N, 3] pixels, the same ones each time."""
    if len(pixels) <= MAX_SAMPLES:
        return pixels
    return pixels[np.random.default_rng(0).integers(len(pixels), size=MAX_SAMPLES)]


def _cluster(pixels: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Find the painted colours among smooth pixels, [N, 3], as the peaks of their histogram."""
    codes, counts = np.unique(_encode(pixels), return_counts=True)
    shades = _decode(codes).astype(np.int16)
    is_free = max_channel(np.abs(shades - background)) > MATCH_RADIUS
    peaks: list[np.ndarray] = []
    sharpness = []
    while is_free.any() and len(peaks) < MAX_CLUSTERS:
        peak = shades[(counts * is_free).argmax()]
        members = is_free & (max_channel(np.abs(shades - peak)) <= CLUSTER_RADIUS)
        peak = np.median(shades[members].repeat(counts[members], axis=0), axis=0).round()
        distances = max_channel(np.abs(shades - peak))
        # Near a painted colour most pixels are at the peak. Along a gradient they are spread evenly.
        sharpness.append(counts[distances <= PEAK_RADIUS].sum() / counts[distances <= CLUSTER_RADIUS].sum())
        peaks.append(peak)
        is_free &= ~members & (distances > CLUSTER_RADIUS)

    kept: list[int] = []
    for index, peak in enumerate(peaks):
        is_apart = all(np.abs(peak - peaks[other]).max() > CLUSTER_RADIUS for other in kept)
        others = np.array([background, *peaks[:index], *peaks[index + 1 :]])
        if is_apart and (sharpness[index] > 0.6 or not _is_blend(peak, others)):
            kept.append(index)
    return np.array(peaks, np.uint8).reshape(-1, 3)[kept]


def _is_blend(colour: np.ndarray, others: np.ndarray) -> bool:
    """Tell whether a colour, [3], lies between two of the others, [N, 3], as the shades of a soft edge do."""
    starts = others.astype(np.float32)[:, None]  # [N, 1, 3]
    spans = starts.swapaxes(0, 1) - starts  # [N, N, 3]
    lengths = np.linalg.norm(spans, axis=-1).clip(1)
    along = ((colour - starts) * spans).sum(-1) / lengths
    aside = np.linalg.norm(starts + spans * (along / lengths)[..., None] - colour, axis=-1)
    is_between = (along > CLUSTER_RADIUS) & (along < lengths - CLUSTER_RADIUS)
    return bool((is_between & (aside < CLUSTER_RADIUS)).any())


def _match(shades: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Return the index of the nearest colour to each shade, [N, 3], or -1 where none is near."""
    distances, nearest = scipy.spatial.KDTree(colours).query(shades, p=np.inf)
    return np.where(distances <= MATCH_RADIUS, nearest, -1).astype(np.int16)


def _find_fringes(colours: np.ndarray, matched: np.ndarray, is_smooth: np.ndarray) -> np.ndarray:
    """Mark the colours that are only the smear of JPEG, or of a soft brush, at the edge of a larger area.

    colours: [N, 3], with the background first; matched: [H, W], the result of `_match` for each pixel.
    """
    cores = np.where(is_smooth, matched, 0).clip(0)
    areas = np.bincount(cores.ravel(), minlength=len(colours))
    islands = connected_regions(matched != 0)
    is_on_island = np.zeros((len(colours), islands.max() + 1), bool)
    is_on_island[cores, islands] = True
    reach = np.ones((JPEG_BLOCK + 1, JPEG_BLOCK + 1), np.uint8)

    is_fringe = areas == 0
    is_fringe[0] = False
    for index, bounds in enumerate(ndimage.find_objects(cores), 1):
        if bounds is None:
            continue
        window = tuple(slice(max(0, axis.start - JPEG_BLOCK), axis.stop + JPEG_BLOCK) for axis in bounds)
        is_near = np.zeros(len(colours), bool)
        is_near[cores[window][cv2.dilate((cores[window] == index).astype(np.uint8), reach) > 0]] = True
        is_joined = is_on_island @ is_on_island[index]  # whether each colour shares an island with this one
        is_near[0] = is_joined[0] = False
        distances = max_channel(np.abs(colours.astype(int) - colours[index]))

        # JPEG shifts the colour of an area's rim a little, and that of a thin line along it a lot.
        is_rim = (is_near & (areas > 2 * areas[index]) & (distances < RIM_RADIUS)).any()
        is_much_larger = areas > 4 * areas[index]
        is_thin = not cv2.erode((matched[window] == index).astype(np.uint8), np.ones((7, 7), np.uint8)).any()
        is_line = is_thin and (is_near & is_much_larger).any()
        # A soft brush fades one colour into another, or into the background.
        parents = colours[(is_near | is_joined) & is_much_larger]
        is_fade = _is_blend(colours[index], np.vstack([colours[0], parents]))
        is_fringe[index] = is_rim or is_line or is_fade
    return is_fringe


def _assign(rgb: np.ndarray, colours: np.ndarray, matched: np.ndarray, is_smooth: np.ndarray) -> np.ndarray | None:
    """Give each pixel the index of its colour, of which the first is the background. Returns [H, W].

    matched: [H, W], the result of `_match` for each pixel. Returns None if there is nothing but background.
    """
    # An edge between two colours can pass through a third, so a match counts only if it reaches a smooth area.
    is_sure = _reaches(matched.clip(0), is_smooth & (matched > 0))
    if not is_sure.any():
        return None
    indices = nearest_values(matched, is_sure)

    # Any other pixel goes to the nearest subject, if it is more than halfway from the background to that colour.
    is_edge = ~is_sure & (matched != 0)
    background = colours[0].astype(np.float32)
    towards = colours[indices[is_edge]] - background
    is_subject = is_sure.copy()
    is_subject[is_edge] = 2 * ((rgb[is_edge] - background) * towards).sum(-1) > (towards**2).sum(-1)
    return indices * _reaches(is_subject, is_sure)


def _measure(rgb: np.ndarray, indices: np.ndarray) -> FlatColours:
    """Measure each area's colour in its middle, where edges disturb it least, and leave out empty indices."""
    colours, noise = [], []
    renumbered = np.zeros(indices.max() + 1, np.int16)
    for index, window in enumerate(ndimage.find_objects(indices), 1):
        if window is None:
            continue
        is_own = np.pad(indices[window] == index, 1).astype(np.uint8)
        depth = cv2.distanceTransform(is_own, cv2.DIST_L1, 3)[1:-1, 1:-1]
        pixels = _sample(rgb[window][depth >= depth.max() / 2])
        colour = np.median(pixels, axis=0).round()
        colours.append(colour)
        noise.append(2 * max_channel(np.abs(pixels - colour)).mean())
        renumbered[index] = len(colours)
    return FlatColours(np.array(colours, np.uint8), np.array(noise), renumbered[indices])


def _explains(flat: FlatColours, rgb: np.ndarray, background: np.ndarray) -> bool:
    """Tell whether the background and the subjects are both mostly of their colours, as a photograph's are not."""
    errors = max_channel(cv2.absdiff(rgb, np.vstack([background, flat.colours])[flat.indices]))
    is_subject = flat.indices > 0
    backdrop = max_channel(rgb[~is_subject])
    is_one_shade = np.bincount(backdrop // 4).max() >= 0.3 * len(backdrop)
    return bool(is_one_shade and np.median(errors[is_subject]) <= MATCH_RADIUS)


def _reaches(values: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Mark the connected regions of equal, non-zero [H, W] values that hold a seed."""
    regions = connected_regions(values)
    has_seed = np.zeros(regions.max() + 1, bool)
    has_seed[regions[seeds]] = True
    has_seed[0] = False
    return has_seed[regions]
