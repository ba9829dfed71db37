"""Training samples: a random figure in the network's crop, perhaps cut off or half hidden, with its true rig."""

from typing import NamedTuple

import cv2
import numpy as np
from figures import DARK, TOP, TRIMS, Figure, Shape, mannequin, oval, tube
from painting import COLUMNS, ROWS, SIDE, Painting, paint
from skeletons import Dice, random_skeleton

from codance.data.synthetic import figures as plain
from codance.data.synthetic.dance import REST_LIMBS, Dance
from codance.pose.keypoints import NECK, STANDING
from codance.pose.rigger import CROP_MARGIN, CROP_SIDE, RIG_JOINTS, BodyPart


class Sample(NamedTuple):
    """What the network is shown, and what it should answer."""

    crop: np.ndarray  # [6, CROP_SIDE, CROP_SIDE], uint8, with the channels of `RiggerNet.forward`
    parts: np.ndarray  # [6, 64, 64], uint8: how much of each cell shows each `BodyPart`, up to 255
    body: np.ndarray  # [64, 64], uint8: how much of it the figure would cover without its arms
    joints: np.ndarray  # [14, 2], from the crop's centre, in crop sides
    log_sizes: np.ndarray  # [5]


class Model(NamedTuple):
    """A figure that is ready to paint, in body heights from its neck."""

    shapes: list[Shape]
    joints: np.ndarray  # [14], x + iy
    sizes: np.ndarray  # [5]
    is_drawing: bool = False
    silhouette: float = 0.05  # the probability that it is painted in one flat colour


def random_sample(seed: int) -> Sample:
    """The sample with this number."""
    dice = Dice(seed)
    between, chance = dice.between, dice.chance
    model = _random_model(dice)
    points = np.concatenate([shape.outline for shape in model.shapes if not shape.is_decal])
    low, high = complex(points.real.min(), points.imag.min()), complex(points.real.max(), points.imag.max())

    # The picture's edges, and whatever stands in front.
    margins = [between(0, 0.2) if chance(0.3) else 9 for _ in range(4)]
    left = -between(0.03, 0.3) if chance(0.04) else low.real - margins[0]
    right = between(0.03, 0.3) if chance(0.04) else high.real + margins[1]
    top = between(low.imag, 0) if chance(0.05) else low.imag - margins[2]
    bottom = between(0.08, high.imag) if chance(0.24) else high.imag + margins[3]
    desk = between(0.15, max(0.2, high.imag - 0.1)) if chance(0.04) else 9
    neighbour = []
    if chance(0.2):
        is_beside, scale = chance(0.55), between(0.85, 1.4)
        place = complex(between(-0.2, 0.2), between(0.4, 0.9))
        if is_beside:
            place = complex(dice.sign() * between(0.3, 0.6), between(-0.15, 0.15))
        neighbour = [place + scale * shape.outline for shape in _random_model(dice).shapes if not shape.is_decal]

    # Once to find the bounding box of what shows, and again in the crop around that.
    def masks(centre: complex, side: float) -> tuple[np.ndarray, np.ndarray]:
        """What is in front of the figure, and what is outside the picture."""
        x, y = (centre.real + (COLUMNS / SIDE - 0.5) * side, centre.imag + (ROWS / SIDE - 0.5) * side)
        outside = (x < left) | (x > right) | (y < top) | (y > bottom)
        return (_filled(neighbour, centre, side) | (y > desk)) & ~outside, outside

    centre, side = (low + high) / 2, 1.02 * max((high - low).real, (high - low).imag)
    shows = _filled([shape.outline for shape in model.shapes if not shape.is_decal], centre, side)
    x, y, width, height = cv2.boundingRect((shows & ~np.logical_or(*masks(centre, side))).astype(np.uint8))
    centre += (complex(x + width / 2, y + height / 2) / SIDE - 0.5 - 0.5j) * side
    side *= CROP_MARGIN * between(0.98, 1.03) * max(width, height, SIDE / 8) / SIDE

    shapes = [shape._replace(outline=_in_pixels(shape.outline, centre, side)) for shape in model.shapes]
    seams = _in_pixels(model.joints[[2, 5, 8, 11]], centre, side)
    painting = paint(dice, shapes, seams, model.is_drawing, is_flat=chance(model.silhouette))
    in_front, outside = masks(centre, side)
    joints = (model.joints - centre) / side
    return Sample(
        *_reduced(dice, painting, in_front, outside),
        np.stack([joints.real, joints.imag], axis=1).astype(np.float32),
        np.log(model.sizes / side).astype(np.float32),
    )


def _reduced(
    dice: Dice, painting: Painting, in_front: np.ndarray, outside: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sample's crop, parts and body."""
    subject = ((painting.parts > 0) & ~in_front & ~outside).astype(np.uint8)
    colours = painting.colours
    if dice.chance(0.2):  # a small or blurred subject
        colours = cv2.blur(colours, (dice.count(2, 4),) * 2)
    channels = [*cv2.split(colours * subject[..., None]), 255 * subject]
    channels += [255 * (in_front & dice.chance(0.85)).astype(np.uint8), 255 * outside.astype(np.uint8)]
    shares = [255 * subject * (painting.parts == part) for part in BodyPart] + [255 * subject * painting.body]
    crop = np.stack([cv2.resize(each, (CROP_SIDE,) * 2, interpolation=cv2.INTER_AREA) for each in channels])
    cells = np.stack([cv2.resize(each, (CROP_SIDE // 2,) * 2, interpolation=cv2.INTER_AREA) for each in shares])
    return crop, cells[:-1], cells[-1]


def _random_model(dice: Dice) -> Model:
    if dice.chance(0.015):  # a shapeless thing, or a box that a user painted, is as tall as a person who stands in it
        shape = Shape(oval(0.32j, dice.between(0.12, 0.6), 0.51, dice.between(0.05, 1)), BodyPart.TRUNK, TOP)
        return Model([shape], STANDING[:RIG_JOINTS], np.ones(5))
    if dice.chance(0.12):
        return _plain_model(dice)
    if dice.chance(0.09):
        skeleton = random_skeleton(dice, is_mannequin=True)
        return Model(mannequin(dice, skeleton), skeleton.joints, skeleton.sizes, silhouette=0.7)
    skeleton = random_skeleton(dice)
    return Model(Figure(dice, skeleton).shapes, skeleton.joints, skeleton.sizes, skeleton.kind == "drawing")


def _plain_model(dice: Dice) -> Model:
    """One of the figures of `codance synth`, whose strokes are two legs, a trunk with its face, and two arms."""
    figure = plain.Figure.random(dice.rng)
    joints = Dance.random(dice.rng, 1, 1).performed_by(figure.limbs)[0]
    joints -= joints[NECK]
    strokes = figure.strokes(joints)
    parts = [
        BodyPart.RIGHT_LEG,
        BodyPart.LEFT_LEG,
        *[BodyPart.TRUNK] * (len(strokes) - 4),
        BodyPart.RIGHT_ARM,
        BodyPart.LEFT_ARM,
    ]
    colours = [tuple(colour) for _, _, colour in strokes]
    shapes = []
    for (points, width, colour), part in zip(strokes, parts, strict=True):
        is_head = part == BodyPart.TRUNK and figure.kind != "blob" and points.imag.max() < -0.03
        material = TRIMS[list(dict.fromkeys(colours)).index(tuple(colour))] if colour.any() else DARK
        for start, end in zip(points, points[1:] if len(points) > 1 else points + 1e-4, strict=False):
            shapes.append(Shape(tube([start, end], [width / 2] * 2), BodyPart.HEAD if is_head else part, material))
    sizes = np.abs(figure.limbs / REST_LIMBS)[[6, 0, 2, 7, 12]]
    return Model(shapes, joints[:RIG_JOINTS], sizes, silhouette=0.3)


def _in_pixels(points: np.ndarray, centre: complex, side: float) -> np.ndarray:
    return ((points - centre) / side + 0.5 + 0.5j) * SIDE - 0.5 - 0.5j


def _filled(outlines: list[np.ndarray], centre: complex, side: float) -> np.ndarray:
    """The union of some polygons, in a crop: bool [SIDE, SIDE]."""
    mask = np.zeros((SIDE, SIDE), np.uint8)
    for outline in outlines:
        points = _in_pixels(outline, centre, side)
        cv2.fillPoly(mask, [np.stack([points.real, points.imag], axis=1).round().astype(np.int32)], 1)
    return mask > 0
