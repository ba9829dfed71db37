"""Fill a hole in a picture with patches of the rest of it (Wexler et al. 2007, with Newson et al. 2014's texture term).

Patches are matched coarse to fine on a grid of cells, each a square of pixels, and then pasted at full size.
`H, W` count pixels and `h, w` count cells. A patch is named by its top left cell, (row, column).
"""

import math

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import distance_transform_edt, maximum_filter
from scipy.spatial import KDTree

PATCH = 8  # The side of a patch, in cells.
STRIDE = 2  # Cells from one patch of the hole to the next.
MAX_HOLE_CELLS, MAX_CELLS = 60_000, 300_000  # These bound the time, whatever the size of the picture.
COARSEST_DEPTH = 10  # Matching starts at the size where the middle of the hole is this many cells from its rim,
MIN_CHOICE = 0.5  # or at a larger one if whole patches would number less than this share of the known cells.
TEXTURE_WEIGHT = 4.0  # Of gradient energy against colour. Without it, smooth patches take over.
TRAVEL_COST = np.array([15000.0, 500.0])  # Squared levels for a patch from a picture's length away: down, and across.
LEVEL_PREFERENCE = 30  # Scenes lie in layers, so a level line across the hole counts as this many others.
PLAIN_ROUGHNESS = 2.5  # Levels. A rim smoother than this is plain paper, which needs only shading and grain.
MAX_CORRECTION = 24  # Levels. A larger mismatch at the rim is an object, whose colour must not bleed into the hole.
SEAM_BLUR = (25, 25)  # Cells over which a step in tone between patches is spread,
SEAM_CONTRAST = 20  # where the contrast is under this many levels: near a real edge, it would make a halo.
NEIGHBOURS = [(0, 3), (0, -3), (3, 0), (-3, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]  # In strides.


def fill(picture: np.ndarray, hole: np.ndarray, source: np.ndarray | None = None) -> np.ndarray:
    """Return a copy of `picture`, uint8 [H, W, 3], in which `hole`, bool [H, W], continues its surroundings.

    Only pixels of `source`, bool [H, W], that are outside the hole are read; by default, all of those.
    If there are none, the hole is mid-grey. The same input always gives the same result.
    """
    source = ~hole if source is None else source & ~hole
    result = picture.copy()
    if not hole.any() or not source.any():
        result[hole] = 128
        return result
    x, y, width, height = cv2.boundingRect(hole.astype(np.uint8))
    margin = max(4 * PATCH, math.isqrt(np.count_nonzero(hole)) // 2)
    near = np.s_[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin]
    box = near if source[near].any() else np.s_[:, :]
    hole, source = hole[box], source[box]
    visible = cv2.copyTo(picture[box], source.astype(np.uint8))
    result[box] = cv2.copyTo(_to_bytes(_synthesise(visible, hole, source)), hole.astype(np.uint8), result[box].copy())
    return result


def _synthesise(picture: np.ndarray, hole: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Levels, float32 [H, W, 3], that are right inside the hole. `picture` is black outside `source`."""
    H, W = hole.shape
    rng = np.random.default_rng(0)
    cell = math.ceil(math.sqrt(max(np.count_nonzero(hole) / MAX_HOLE_CELLS, hole.size / MAX_CELLS)))
    coverage = _shrink(source, cell)
    known, missing = coverage > 0.9999, _shrink(hole, cell) > 0
    colours = _membrane(_shrink(picture, cell) / np.maximum(coverage, 1e-6)[..., None], coverage > 0)
    if not _whole_patches(known).any():
        return _enlarge(colours, cell)[:H, :W]
    smooth = cv2.blur(colours, (5, 5))
    rough = cv2.blur(cv2.absdiff(colours, smooth), (3, 3)).max(axis=2) > PLAIN_ROUGHNESS
    rim = known & maximum_filter(missing, PATCH + 1)
    plain = np.argwhere(_whole_patches(known & ~rough))
    if len(plain) and np.count_nonzero(rough & rim) < 3 * PATCH:  # A speck or two, but no line.
        shading, targets = _enlarge(smooth, cell)[:H, :W], _cover(missing, PATCH // 2)
        samples = rng.choice(plain, 2000)
        nearby = KDTree(samples).query(targets, k=40)[1][np.arange(len(targets)), rng.integers(40, size=len(targets))]
        return shading + _paste(picture - shading, targets, samples[nearby], cell)[0]

    gradients = np.abs(cv2.merge(cv2.spatialGradient(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY))))
    texture = _membrane(_shrink(gradients, cell) * (TEXTURE_WEIGHT / 8), ~maximum_filter(~known, 3))
    targets, matches = _match(np.dstack([colours, cv2.blur(texture, (3, 3))]), missing, known, rng)
    pasted, covered = _paste(picture, targets, matches, cell)
    tones = np.where(covered[..., None], _shrink(pasted, cell), colours)
    # Blurring after pasting differs from pasting after blurring by the steps in tone between patches.
    after, before = _tone(tones), _paste(_tone(colours), targets, matches, 1)[0]
    seams = (after - before)[..., :3] * np.exp(-((np.maximum(after, before)[..., 3:] / SEAM_CONTRAST) ** 2))
    mismatch = np.clip(colours - tones - seams, -MAX_CORRECTION, MAX_CORRECTION)
    return pasted + _enlarge(seams + _membrane(mismatch, known & covered), cell)[:H, :W]


def _tone(colours: np.ndarray) -> np.ndarray:
    """The mean colour and the contrast around each cell, float32 [h, w, 4]."""
    mean = cv2.blur(colours, SEAM_BLUR)
    return np.dstack([mean, np.sqrt(np.abs(cv2.blur(colours**2, SEAM_BLUR) - mean**2).mean(axis=2))])


def _match(
    features: np.ndarray, missing: np.ndarray, known: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The patches that cover `missing`, and the known patch that stands for each: both int [N, 2].

    `features` is float32 [h, w, 5]: colour, then texture. Cells that are neither missing nor known are ignored.
    """
    targets = _cover(missing, STRIDE)
    coarse_known = _shrink(known, 2) > 0.5
    coarse_missing = (_shrink(missing, 2) > 0) & ~coarse_known
    deep = distance_transform_edt(missing).max() > COARSEST_DEPTH
    if deep and _whole_patches(coarse_known).sum() > MIN_CHOICE * coarse_known.sum():
        parents, parent_matches = _match(_shrink(features, 2), coarse_missing, coarse_known, rng)
        offsets = 2 * (parent_matches - parents)[KDTree(2 * parents + PATCH // 2).query(targets)[1]]
        field = _Field(features, missing, known, targets, targets + offsets)
        field.vote()
        rounds, searches = (2 if len(targets) > 500 else 4), 1
    else:
        field = _Field(_bridge(features, missing, known), missing, known, targets, targets)
        rounds, searches = 4, 2
    for _ in range(rounds):
        for _ in range(searches):
            field.search(rng)
        field.vote()
    return targets, field.matches


class _Field:
    """A match for each target patch, int [N, 2], and the canvas that they paint. Targets may overhang the edges."""

    def __init__(
        self, features: np.ndarray, missing: np.ndarray, known: np.ndarray, targets: np.ndarray, guesses: np.ndarray
    ) -> None:
        self.canvas = np.pad(_to_bytes(features), ((PATCH, PATCH), (PATCH, PATCH), (0, 0)))
        self.missing, self.size = np.pad(missing, PATCH), max(known.shape)
        self.nearest_whole = np.dstack(distance_transform_edt(~_whole_patches(known), None, False, True))
        self.targets, self.matches, self.costs = targets, self._snap(guesses), np.zeros(len(targets))
        self.cells = _patches(np.arange(self.missing.size).reshape(*self.missing.shape, 1), targets)
        counted = np.pad(known | missing, PATCH).astype(np.uint8) * 255
        self.counted = _patches(np.dstack([counted] * features.shape[2]), targets)
        depth = distance_transform_edt(self.missing)[*(targets + PATCH + PATCH // 2).T]
        self.trust = 1.3 ** -np.minimum(depth, 30)  # What is near the rim leads, and the middle follows.
        tree = KDTree(targets)
        self.neighbours = [tree.query(targets + STRIDE * np.array(step))[1] for step in NEIGHBOURS]

    def search(self, rng: np.random.Generator) -> None:
        """One round of PatchMatch: try random patches, far and near, and then the neighbours' offsets."""
        wanted = _patches(self.canvas, self.targets)
        self.costs[:] = np.inf
        for reach in (0, self.size, self.size // 4, 4, 1):
            self._try(self.matches + rng.integers(-reach, reach + 1, self.matches.shape), wanted)
        for neighbour in self.neighbours:
            self._try(self.targets + (self.matches - self.targets)[neighbour], wanted)

    def vote(self) -> None:
        """Paint each missing cell with the mean of the matches over it, the better ones counting more."""
        weights = np.repeat(self.trust / (self.costs + 10), PATCH**2)
        values = _patches(self.canvas, self.matches).reshape(len(weights), -1)
        cells, where = self.cells.ravel(), np.flatnonzero(self.missing)
        sums = np.array([np.bincount(cells, weights * channel)[where] for channel in values.T])
        self.canvas[self.missing] = np.rint(sums / np.bincount(cells, weights)[where]).T

    def _try(self, candidates: np.ndarray, wanted: np.ndarray) -> None:
        candidates = self._snap(candidates)
        difference = (cv2.absdiff(_patches(self.canvas, candidates), wanted) & self.counted).astype(np.float32)
        travel = ((candidates - self.targets) / self.size) ** 2 @ TRAVEL_COST
        costs = np.einsum("nd,nd->n", difference, difference) / PATCH**2 + travel
        better = costs < self.costs
        self.matches[better], self.costs[better] = candidates[better], costs[better]

    def _snap(self, corners: np.ndarray) -> np.ndarray:
        return self.nearest_whole[*np.clip(corners, 0, np.subtract(self.nearest_whole.shape[:2], 1)).T]


def _cover(missing: np.ndarray, stride: int) -> np.ndarray:
    """The patches on a grid whose middles, all but their outermost cells, touch `missing`: int [N, 2]."""
    touches = cv2.dilate(np.pad(missing, PATCH).astype(np.uint8), np.ones((PATCH - 2,) * 2), anchor=(0, 0))
    return np.argwhere(touches[1::stride, 1::stride]) * stride - PATCH


def _patches(canvas: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Patches, [N, PATCH * PATCH * C], of a canvas, [h, w, C], that is padded by `PATCH` all round."""
    windows = sliding_window_view(canvas, (PATCH, PATCH, canvas.shape[2]))
    return windows[*(corners + PATCH).T].reshape(len(corners), -1)


def _bridge(features: np.ndarray, missing: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A first guess, [h, w, 5]: interpolate along the lines across the hole that are most even on both sides of it."""
    cells, last, reach = np.argwhere(missing), np.subtract(known.shape, 1), 64
    total, weights = features[missing] * 1e-18, np.full((len(cells), 1), 1e-18)
    rays = sliding_window_view(np.pad(known, reach), (2 * reach + 1,) * 2)
    for angle in np.linspace(0, np.pi, 12, endpoint=False):
        ray = np.rint(np.arange(reach)[:, None] * [np.sin(angle), np.cos(angle)]).astype(int)
        ahead, behind = (rays[:, :, *(reach + way).T][missing].argmax(axis=1) for way in (ray, -ray))  # 0: no end.
        beyond = ray[[0, 3, 7], None]
        first = np.where(ahead[:, None] > 0, ray[ahead] + beyond, -ray[behind] - beyond)
        second = np.where(behind[:, None] > 0, -ray[behind] - beyond, first)
        ends = features[*np.moveaxis(np.clip(cells + np.concatenate([first, second]), 0, last), 2, 0)]  # [6, N, 5]
        span = np.where(ahead * behind > 0, ahead + behind, 8 * reach)
        edge = ends[..., 3:].sum(axis=2).min(axis=0)  # A line that runs along an edge outweighs one through blanks.
        weight = (ahead + behind > 0) * ((edge + 10) / (ends.var(axis=0).sum(axis=1) + 100) / span) ** 2
        weight = weight[:, None] * (LEVEL_PREFERENCE if angle == 0 else 1)
        total += weight * (ends[0] + (ends[3] - ends[0]) * (ahead / span)[:, None])
        weights += weight
    features = features.copy()
    features[missing] = total / weights
    return features


def _paste(picture: np.ndarray, targets: np.ndarray, matches: np.ndarray, cell: int) -> tuple[np.ndarray, np.ndarray]:
    """Cross-fade the middles of the matched patches at full size: float32 [H, W, C], and the cells covered, [h, w]."""
    H, W, C = picture.shape
    side, pad = (PATCH - 2) * cell, PATCH * cell
    fade = np.hanning(side + 2)[1:-1].astype(np.float32) ** 2
    window = np.outer(fade, fade)
    colour_window = np.dstack([window] * C)
    total = np.zeros((H + 2 * pad, W + 2 * pad, C), np.float32)
    weights = np.zeros(total.shape[:2], np.float32)
    for (y, x), (v, u) in zip(((targets + 1) * cell + pad).tolist(), ((matches + 1) * cell).tolist(), strict=True):
        total[y : y + side, x : x + side] += colour_window * picture[v : v + side, u : u + side]
        weights[y : y + side, x : x + side] += window
    total, weights = total[pad:-pad, pad:-pad], weights[pad:-pad, pad:-pad]
    return total / np.maximum(weights, 1e-30)[..., None], _shrink(weights, cell) > 0.1


def _membrane(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Interpolate `values`, float32 [h, w, C], smoothly from its `known` cells, relaxing from coarse to fine.

    At coarse sizes `known`, [h, w], is a weight: lines keep all of it and specks lose it, so they tint nothing far off.
    """
    weights = known.astype(np.float32)
    if known.size == 1:
        return values
    coverage = _shrink(weights, 2)
    means = _shrink(values * weights[..., None], 2) / np.maximum(coverage, 1e-12)[..., None]
    result = _enlarge(_membrane(means, np.minimum(2 * coverage, 1)), 2)[: known.shape[0], : known.shape[1]]
    free = np.dstack([1 - weights] * values.shape[2])
    fixed = values * (1 - free)
    for _ in range(2 if known.size > 20_000 else 12):
        result = cv2.blur(fixed + free * result, (3, 3))
    return fixed + free * result


def _whole_patches(known: np.ndarray) -> np.ndarray:
    """Where a patch lies wholly on known cells, bool [h, w]."""
    square = np.ones((PATCH, PATCH), np.uint8)
    return cv2.erode(known.astype(np.uint8), square, anchor=(0, 0), borderValue=0) > 0


def _shrink(image: np.ndarray, factor: int) -> np.ndarray:
    """The mean of each square of `factor` pixels, with the edges repeated to complete the last ones."""
    below, right = -image.shape[0] % factor, -image.shape[1] % factor
    image = np.pad(image, [(0, below), (0, right), (0, 0)][: image.ndim], "edge").astype(np.float32, copy=False)
    return cv2.resize(image, (image.shape[1] // factor, image.shape[0] // factor), interpolation=cv2.INTER_AREA)


def _enlarge(image: np.ndarray, factor: int) -> np.ndarray:
    return cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_LINEAR)


def _to_bytes(image: np.ndarray) -> np.ndarray:
    return np.rint(image).clip(0, 255).astype(np.uint8)
