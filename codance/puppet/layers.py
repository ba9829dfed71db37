"""A puppet's layers: its legs, its body and its arms, each whole where another hid it.

A layer is lifted off whatever is filled in behind it, so that laid on that again it gives back the picture.
"""

from typing import NamedTuple

import cv2
import numpy as np

from codance.pose.rigger import ARMS, BodyPart
from codance.puppet.armature import Armature, Limb
from codance.puppet.fill import fill
from codance.puppet.geometry import blurred, depth, grown, nearest_on, smoothstep, spread
from codance.puppet.outline import Outline
from codance.puppet.parts import Parts

# Colours are in levels of 255.
DISTINCT = 30  # colours that differ by less say little about how much of each a pixel holds
CUT_BLUR = 1.5  # pixels: how far the colours of two parts mix on either side of a cut
UNSEEN = 8  # a pixel beside a subject that differs from the fill by less holds nothing of it


class Layer(NamedTuple):
    """One piece of a puppet, over its whole window."""

    colours: np.ndarray  # [H, W, 3], not premultiplied
    alpha: np.ndarray  # [H, W], float32 from 0 to 1
    limb: Limb | None  # None for the body


def fringe(size: float) -> float:
    """How many pixels a mask's edge may be off by, for a subject of this size."""
    return max(2.5, size / 200)


def peel(picture: np.ndarray, background: np.ndarray, parts: Parts, armature: Armature) -> list[Layer]:
    """Take a subject apart, from back to front. `picture` and the filled `background` cover its window."""
    mask, band = parts.labels > 0, fringe(parts.size)
    colours, alpha = lift(picture, background, mask, band)
    labels, inside = spread(parts.labels, mask), depth(mask)
    outline, is_line = parts.outline, parts.outline.matches(picture)

    def own(part: BodyPart) -> np.ndarray:
        """A part's pixels, with all of the line between it and the next."""
        return (labels == part) | (grown((labels == part) & mask, outline.width) & is_line)

    arms = {limb.part: own(limb.part) for limb in armature.limbs[:2] if limb.is_layer}
    is_arm = np.any([np.zeros_like(mask), *arms.values()], axis=0)
    shoulders = np.zeros_like(mask)
    for limb in armature.limbs[:2]:
        if limb.is_layer:
            shoulders |= arms[limb.part] & _shoulder(limb, mask.shape)

    # The subject without its arms.
    is_seen = mask & (~is_arm | shoulders)
    is_body = _smoothed_body(is_seen, parts.has_body & is_arm, is_arm & mask, band)
    is_hidden = is_body & grown(is_arm & mask, CUT_BLUR) & ~shoulders
    body_labels = spread(labels, mask & ~is_arm)
    body_colours = _filled(
        colours,
        is_hidden,
        is_seen & (inside > outline.width) & ~grown(is_arm & mask, band),
        body_labels,
        is_line,
        outline,
        is_body,
    )
    is_edge = ~mask & ~(is_arm & ~shoulders)
    body_alpha = alpha * np.maximum(blurred(is_body | is_edge, 0.6), is_seen)

    layers = []
    legs = [limb for limb in armature.limbs[2:] if limb.is_layer]
    is_trunk = ~np.isin(body_labels, [limb.part for limb in legs])
    for limb in legs:
        is_leg = body_labels == limb.part
        layers.append(_leg(limb, is_leg | (own(limb.part) & ~is_arm), is_trunk, body_colours, body_alpha, parts))
    if legs:
        is_trunk |= grown(is_trunk & mask, outline.width / 2) & is_line
    layers.append(Layer(body_colours, body_alpha * blurred(is_trunk, 0.6), None))
    for limb in armature.limbs[:2]:
        if limb.is_layer:
            others = is_arm & ~arms[limb.part]
            behind = np.where((is_body & ~others)[..., None], body_colours, colours)
            arm_colours, arm_alpha = lift(colours, behind, arms[limb.part], CUT_BLUR)
            arm_alpha = np.maximum(arm_alpha, arms[limb.part] & ~is_body)
            layers.append(Layer(arm_colours, alpha * arm_alpha * _fade_at_root(limb, shoulders), limb))
    return layers


def lift(picture: np.ndarray, behind: np.ndarray, mask: np.ndarray, band: float) -> tuple[np.ndarray, np.ndarray]:
    """Matte the thing in `mask` [H, W] off what is `behind` it, both uint8 [H, W, 3]. Returns its colours and alpha.

    Within `band` pixels of the mask's edge, each pixel is taken as a mix of the thing's nearest colour and what is
    behind. So no halo of the old background travels with the thing, and none of the thing stays.
    """
    distance = np.where(mask, depth(mask) - 0.5, 0.5 - depth(~mask))
    is_mixed = np.abs(distance) < band
    distance = distance[is_mixed]
    seen, back = picture[is_mixed].astype(np.float32), behind[is_mixed].astype(np.float32)
    is_core = mask & ~is_mixed
    front = spread(picture, is_core if is_core.any() else mask)[is_mixed].astype(np.float32)

    difference, contrast = seen - back, front - back
    prior = smoothstep(0.5 + distance / 2)
    estimate = ((difference * contrast).sum(-1) + DISTINCT**2 * prior) / ((contrast**2).sum(-1) + DISTINCT**2)
    # A thin line has a colour of its own, and needs at least the alpha that keeps that colour in range.
    least = ((np.abs(difference) - UNSEEN) / np.where(difference > 0, 255 - back, back).clip(min=DISTINCT)).max(-1)
    share = np.maximum(estimate * smoothstep(1 + distance / band), least)
    share = np.maximum(share, smoothstep(0.3 + distance / band)).clip(0, 1)

    colours, alpha = picture.copy(), mask.astype(np.float32)
    colours[is_mixed] = (back + difference / share.clip(min=1e-3)[:, None]).clip(0, 255).round()
    alpha[is_mixed] = share
    return colours, alpha


def _shoulder(limb: Limb, shape: tuple[int, ...]) -> np.ndarray:
    """The round end of an arm, which the body keeps too, so that no gap opens as the arm turns: bool [H, W]."""
    offsets = _offsets(limb, shape)
    return (np.hypot(offsets.real / 0.7, offsets.imag) < limb.radius) | (
        (offsets.real < 0) & (np.abs(offsets) < 2.5 * limb.radius)
    )


def _fade_at_root(limb: Limb, shoulders: np.ndarray) -> np.ndarray:
    """An arm's opacity [H, W], as it fades into the shoulder that the body keeps."""
    offsets = _offsets(limb, shoulders.shape) / limb.radius
    behind_root = np.where(offsets.real < 0, np.abs(offsets), 0)
    fade = smoothstep(1 + offsets.real / 0.8) * (
        1 - smoothstep((behind_root - 1) / 0.3) * smoothstep(-4 * offsets.real)
    )
    return np.where(np.abs(offsets) < 2.5, fade, 1).astype(np.float32)


def _offsets(limb: Limb, shape: tuple[int, ...]) -> np.ndarray:
    """Each pixel's place [H, W] from a limb's root, as (along its first bone) + i (across it)."""
    points = (np.arange(shape[1]) + 0.5 + 1j * (np.arange(shape[0])[:, None] + 0.5)).astype(np.complex64)
    return (points - complex(limb.joints[0])) * complex(np.exp(-1j * np.angle(limb.joints[1] - limb.joints[0])))


def _smoothed_body(is_seen: np.ndarray, is_guessed: np.ndarray, is_arm: np.ndarray, band: float) -> np.ndarray:
    """The body's shape: all that `is_seen` of it, and a smooth guess at what is behind the arms."""
    hidden = blurred(grown(is_seen, 1.5) | is_guessed, 1.5 * band) > 0.5
    body = is_seen | (hidden & is_arm)
    # A guess that joins nothing would float in the air.
    count, pieces = cv2.connectedComponents(body.view(np.uint8))
    return (np.bincount(pieces[is_seen], minlength=count) > 0)[pieces] & body


def _filled(
    colours: np.ndarray,
    is_hidden: np.ndarray,
    is_source: np.ndarray,
    labels: np.ndarray,
    is_line: np.ndarray,
    outline: Outline,
    is_body: np.ndarray,
) -> np.ndarray:
    """The body's colours, with what `is_hidden` filled in from the same part, and outlined where it is an edge."""
    colours = colours.copy()
    is_source = is_source & ~is_hidden
    for part in set(BodyPart) - set(ARMS):
        hole, source = is_hidden & (labels == part), is_source & (labels == part)
        plain = source & ~grown(is_line, 1)
        if hole.any() and source.any():
            colours = fill(colours, hole, plain if plain.sum() > source.sum() / 4 else source)
    if outline.width:
        ink = (blurred(depth(is_body) <= outline.width, 0.6) * is_hidden)[..., None]
        colours = (colours + ink * (outline.colour - colours)).astype(np.uint8)
    return colours


def _leg(
    limb: Limb, is_leg: np.ndarray, is_trunk: np.ndarray, colours: np.ndarray, alpha: np.ndarray, parts: Parts
) -> Layer:
    """A leg's layer, which goes on for a little way under the body, so that no gap opens at the hem."""
    is_solid = alpha > 0.5
    rows, columns = np.nonzero(is_trunk & is_solid & grown(is_leg & is_solid, 3 * limb.radius))
    points = columns + 0.5 + 1j * (rows + 0.5)
    distances = [np.abs(points - nearest_on(points, *limb.joints[bone : bone + 2])) for bone in (0, 1)]
    is_under = np.zeros_like(is_leg)
    is_under[rows, columns] = np.minimum(*distances) < limb.radius
    is_shown = grown(is_leg, 2)
    if limb.part in parts.seamless:
        is_shown |= is_trunk & grown(is_leg & is_solid, limb.radius / 2)
    continued = np.where(
        is_shown[..., None],
        colours,
        spread(colours, is_leg & is_solid & ~grown(is_trunk, fringe(parts.size) + parts.outline.width)),
    )
    return Layer(continued, alpha * blurred(is_shown | is_under, 0.6), limb)
