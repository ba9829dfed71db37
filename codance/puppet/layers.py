"""A puppet's layers: its legs, its body and its arms, each whole where another hid it.

A layer is lifted off whatever is filled in behind it, so that laid on that again it gives back the picture.
All images and masks here cover the subject's window.
"""

from typing import NamedTuple

import cv2
import numpy as np

from codance.pose.rigger import ARMS, BodyPart
from codance.puppet.armature import Armature, Limb
from codance.puppet.fill import fill
from codance.puppet.geometry import blurred, depth, grown, nearest_on, smoothstep, spread
from codance.puppet.matting import fringe, lift
from codance.puppet.parts import Parts

CUT_BLUR = 1.5  # pixels: how far the colours of two parts mix on either side of a cut
ANTIALIAS = 0.6  # pixels: the standard deviation of the blur of a cut edge
# In a limb's radius, from its root.
SHOULDER_LENGTH = 0.6  # how far the round end that the body keeps of an arm reaches along it
ROOT_REACH = 2.5  # how far around its root an arm may be shoulder
UNDER_HEM = 3  # how far a leg goes on under the body


class Layer(NamedTuple):
    """One piece of a puppet."""

    colours: np.ndarray  # [H, W, 3], uint8, not premultiplied
    alpha: np.ndarray  # [H, W], float32 from 0 to 1
    limb: Limb | None = None  # None for the body


def peel(background: np.ndarray, parts: Parts, armature: Armature) -> list[Layer]:
    """Take the subject off its filled `background`, and apart. Returns the layers from back to front."""
    picture, mask, outline = parts.picture, parts.labels > 0, parts.outline
    colours, alpha = lift(picture, background, mask, fringe(parts.size))
    subject = Layer(colours, alpha * ~parts.is_neighbour)
    labels, is_line = spread(parts.labels, mask), outline.matches(picture)
    # Each limb has all of the line between it and the next part, but none of that part's own outline.
    is_inner_line = is_line & (depth(mask) > 1.5 * outline.width)
    limbs = [limb for limb in armature.limbs if limb.is_layer]
    own = {limb.part: grown(parts.labels == limb.part, outline.width) & is_inner_line for limb in limbs}
    own = {part: line | (labels == part) for part, line in own.items()}
    arms, legs = [limb for limb in limbs if limb.part in ARMS], [limb for limb in limbs if limb.part not in ARMS]

    is_arm, is_shoulder, is_covered = (np.zeros_like(mask) for _ in range(3))
    for arm in arms:
        offsets = _offsets(arm, mask.shape)
        is_arm |= own[arm.part]
        is_shoulder |= own[arm.part] & _is_shoulder(offsets)
        is_covered |= own[arm.part] & (_opacity(offsets) == 1)
    labels = spread(labels, mask & ~is_arm)
    body = _without_arms(subject, parts, labels, is_arm, is_shoulder, is_covered, is_line)

    is_trunk = ~np.isin(labels, [leg.part for leg in legs])
    layers = [_leg(leg, (labels == leg.part) | (own[leg.part] & ~is_arm), is_trunk, body, parts) for leg in legs]
    is_trunk |= grown(is_trunk & mask, outline.width / 2) & is_line
    layers.append(Layer(body.colours, body.alpha * blurred(is_trunk, ANTIALIAS)))
    return layers + [_arm(arm, own[arm.part], is_arm, subject, body) for arm in arms]


def _without_arms(
    subject: Layer,
    parts: Parts,
    labels: np.ndarray,
    is_arm: np.ndarray,
    is_shoulder: np.ndarray,
    is_covered: np.ndarray,
    is_line: np.ndarray,
) -> Layer:
    """The subject as it would be without its arms, but with the round shoulders that they turn on.

    Args:
        subject: All of it.
        parts: Its parts.
        labels: The nearest part other than an arm, at every pixel.
        is_arm: The arms, and the fringe beside them.
        is_shoulder: What the body keeps of them.
        is_covered: Where they are opaque, so that nothing below shows at rest.
        is_line: Whatever has the colour of the subject's outline.
    """
    mask, outline, band = parts.labels > 0, parts.outline, fringe(parts.size)
    is_seen = mask & (~is_arm | is_shoulder)
    is_guessed = (blurred(grown(is_seen, CUT_BLUR) | parts.has_body, 1.5 * band) > 0.5) & is_arm & mask
    _, pieces = cv2.connectedComponents((is_seen | is_guessed).view(np.uint8))
    is_body = np.isin(pieces, np.unique(pieces[is_seen]))  # a guess that joins nothing would float in the air

    # Each part is filled from itself, and not from its outline or an arm's shadow.
    colours, from_arms = subject.colours, depth(~(is_arm & mask))
    is_hidden = is_body & (from_arms <= CUT_BLUR) & ~is_shoulder & (is_arm | (depth(mask) > 1.5 * outline.width))
    is_source = is_seen & (depth(mask) > outline.width) & (from_arms > band)
    is_plain = ~grown(is_line, 1)
    for part in BodyPart:
        hole, source = is_hidden & (labels == part), is_source & (labels == part)
        if hole.any() and source.any():
            colours = fill(colours, hole, source & is_plain if is_plain[source].mean() > 0.25 else source)
    if outline.width:
        ink = (blurred(depth(is_body) <= outline.width, ANTIALIAS) * (is_hidden | is_covered))[..., None]
        colours = (colours + ink * (outline.colour - colours)).astype(np.uint8)

    is_fringe = ~mask & ~is_covered
    shape = np.maximum(blurred(is_body | is_fringe, ANTIALIAS), is_seen & ~is_covered)
    return Layer(colours, subject.alpha * shape)


def _arm(arm: Limb, is_own: np.ndarray, is_arm: np.ndarray, subject: Layer, body: Layer) -> Layer:
    """An arm's layer, lifted off the body. `is_arm` has both arms."""
    has_body = body.alpha > 0.5
    behind = np.where((has_body & (is_own | ~is_arm))[..., None], body.colours, subject.colours)
    colours, alpha = lift(subject.colours, behind, is_own, CUT_BLUR)
    alpha = np.maximum(alpha, is_own & ~has_body)
    return Layer(colours, subject.alpha * alpha * _opacity(_offsets(arm, is_own.shape)), arm)


def _leg(leg: Limb, is_own: np.ndarray, is_trunk: np.ndarray, body: Layer, parts: Parts) -> Layer:
    """A leg's layer, which goes on under the body, so that no gap opens at the hem."""
    is_solid = body.alpha > 0.5
    from_leg = depth(~(is_own & is_solid))
    rows, columns = np.nonzero(is_trunk & is_solid & (from_leg < UNDER_HEM * leg.radius))
    points = columns + 0.5 + 1j * (rows + 0.5)
    distances = [np.abs(points - nearest_on(points, *leg.joints[bone : bone + 2])) for bone in (0, 1)]
    is_under = np.zeros_like(is_own)
    is_under[rows, columns] = np.minimum(*distances) < leg.radius

    is_shown = is_own | (from_leg <= 2)
    if leg.is_seamless:
        is_shown |= is_trunk & (from_leg < leg.radius / 2)
    is_source = is_own & is_solid & ~grown(is_trunk, fringe(parts.size) + parts.outline.width)
    colours = np.where(is_shown[..., None], body.colours, spread(body.colours, is_source))
    return Layer(colours, body.alpha * blurred(is_shown | is_under, ANTIALIAS), leg)


def _offsets(limb: Limb, shape: tuple[int, ...]) -> np.ndarray:
    """Each pixel's place [H, W] from a limb's root, in its radius, as (along its first bone) + i (across it)."""
    points = (np.arange(shape[1]) + 0.5 + 1j * (np.arange(shape[0])[:, None] + 0.5)).astype(np.complex64)
    turn = np.exp(-1j * np.angle(limb.joints[1] - limb.joints[0])) / limb.radius
    return (points - complex(limb.joints[0])) * complex(turn)


def _is_shoulder(offsets: np.ndarray) -> np.ndarray:
    """The end of an arm that the body keeps too, so that no gap opens as the arm turns."""
    is_round_end = np.hypot(offsets.real / SHOULDER_LENGTH, offsets.imag) < 1
    return is_round_end | ((offsets.real < 0) & (np.abs(offsets) < ROOT_REACH))


def _opacity(offsets: np.ndarray) -> np.ndarray:
    """An arm's opacity, as it fades into the shoulder behind its root. Its corners there fade soonest."""
    distance, behind = np.abs(offsets), -offsets.real
    fade = (1 - smoothstep(behind / 0.8)) * (1 - smoothstep((distance - 1) / 0.3) * smoothstep(4 * behind))
    return np.where(distance < ROOT_REACH, fade, np.float32(1))
