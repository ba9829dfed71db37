"""Painting a figure's shapes as a photograph, a cartoon, a crayon drawing or a bare silhouette might show them."""

from typing import NamedTuple

import cv2
import numpy as np
from figures import BOTTOM, DARK, MATERIALS, SKIN, SLEEVE, TOP, WHITE, Shape
from skeletons import Dice

from codance.pose.rigger import ARMS, CROP_SIDE

SIDE = 2 * CROP_SIDE  # figures are painted at twice the size that the network sees
ROWS, COLUMNS = np.indices((SIDE, SIDE), np.float32)


class Painting(NamedTuple):
    """A figure on a square of `SIDE` pixels."""

    colours: np.ndarray  # [SIDE, SIDE, 3], uint8
    parts: np.ndarray  # [SIDE, SIDE], uint8: the `BodyPart` that shows, or 0
    body: np.ndarray  # [SIDE, SIDE], uint8: 1 on the figure as it would be without its arms


def noise(dice: Dice, cells: int) -> np.ndarray:
    """Smooth noise of about unit size, with so many cells across: float32 [SIDE, SIDE]."""
    values = dice.rng.standard_normal((cells, cells), np.float32)
    return cv2.resize(values, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)


def paint(dice: Dice, shapes: list[Shape], seams: np.ndarray, is_drawing: bool, is_flat: bool) -> Painting:
    """Paint shapes whose points are in pixels. No line is drawn between parts at `seams` [N], where limbs join."""
    between, chance = dice.between, dice.chance
    layers, body = _rasterise(shapes)
    # Folds of cloth, a child's hand and a segmenter's errors all bend the outlines.
    cells, bend = dice.count(8, 30), between(0.3, 2.2) if is_drawing else between(0, 1.1) ** 2
    x, y = COLUMNS + bend * noise(dice, cells), ROWS + bend * noise(dice, cells)
    layers, body = (cv2.remap(each, x, y, cv2.INTER_NEAREST) for each in (layers, body))
    parts = np.array([0, *(shape.part for shape in shapes)], np.uint8)[layers]
    materials = np.array([0, *(shape.material for shape in shapes)], np.uint8)[layers]
    if is_flat:
        return Painting(np.full((SIDE, SIDE, 3), _palette(dice, False)[dice.count(0, 7)], np.uint8), parts, body)

    colours = _palette(dice, is_drawing).take(materials, axis=0)
    for _ in range(dice.count(0, 3)):
        is_patterned = (materials == dice.count(TOP, MATERIALS - 1)) | (materials == TOP) & chance(0.3)
        colours[is_patterned & _pattern(dice)] = dice.rng.uniform(0, 255, 3)

    regions = np.where(materials == SLEEVE, TOP, materials) + MATERIALS * parts
    edges = cv2.morphologyEx(regions, cv2.MORPH_GRADIENT, np.ones((2, 2))) > 0
    inner = cv2.erode((parts > 0).astype(np.uint8), np.ones((3, 3))) > 0
    joined = np.zeros((SIDE, SIDE), np.uint8)
    for seam in seams if chance(0.75) else []:
        cv2.circle(joined, (int(seam.real), int(seam.imag)), dice.count(8, 22), 1, -1)
    edges &= ~(inner & (joined > 0))

    light = 1 + between(0, 0.14) * noise(dice, dice.count(3, 10)) + between(0, 0.07) * noise(dice, dice.count(20, 120))
    if not is_drawing and chance(0.75):
        light *= _shading(dice, edges, layers * (1 - joined), parts)
    colours *= light[..., None]
    if is_drawing or chance(0.4):
        width = dice.count(1, 5 if is_drawing else 3)
        lines = cv2.dilate(edges.astype(np.uint8), np.ones((width, width))) > 0
        colours[lines] = dice.rng.uniform(0, 140 if is_drawing else 60, 3)
    return Painting(colours.clip(0, 255).astype(np.uint8), parts, body)


def _rasterise(shapes: list[Shape]) -> tuple[np.ndarray, np.ndarray]:
    """The number of the shape that shows at each pixel, from 1, and the mask of all but the arms."""
    layers, body = np.zeros((SIDE, SIDE), np.uint16), np.zeros((SIDE, SIDE), np.uint8)
    part_of_layer = np.array([0, *(shape.part for shape in shapes)], np.uint8)
    for number, shape in enumerate(shapes, 1):
        polygon = np.stack([shape.outline.real, shape.outline.imag], axis=1).round().astype(np.int32)
        if shape.is_decal:
            left, top = polygon.min(axis=0).clip(0, SIDE - 1)
            right, bottom = polygon.max(axis=0).clip(0, SIDE - 1) + 1
            window = layers[top:bottom, left:right]
            inside = cv2.fillPoly(np.zeros(window.shape, np.uint8), [polygon], 1, offset=(-int(left), -int(top)))
            window[(inside > 0) & (part_of_layer[window] == shape.part)] = number
            continue
        cv2.fillPoly(layers, [polygon], number)
        if shape.part not in ARMS:
            cv2.fillPoly(body, [polygon], 1)
    return layers, body


def _palette(dice: Dice, is_drawing: bool) -> np.ndarray:
    """The colour of each material: float32 [MATERIALS, 3]. Clothes often match, and then only shading parts them."""
    between, chance, rng = dice.between, dice.chance, dice.rng
    colours = rng.uniform(0, 255, (MATERIALS, 3))
    greys = rng.choice([20, 60, 130, 200, 240], (MATERIALS, 1))
    colours += (greys - colours) * rng.random((MATERIALS, 1)) ** between(0.2, 2)
    if chance(0.5):
        colours[SKIN] = np.array([250, 200, 170]) * between(0.35, 1) + rng.uniform(-12, 12, 3)
    for material, other, probability in ((TOP, SKIN, 0.18), (SLEEVE, TOP, 0.85), (BOTTOM, TOP, 0.3)):
        if chance(probability):
            colours[material] = colours[other]
    if chance(0.6 if is_drawing else 0.15):  # bare paper, or all of one stuff
        common = np.full(3, between(190, 250)) if is_drawing else colours[TOP]
        colours += (common - colours) * np.where(rng.random((MATERIALS, 1)) < 0.8, between(0.8, 1), 0)
    colours[DARK], colours[WHITE] = rng.uniform(0, 60, 3), between(215, 255)
    if chance(0.05):  # bright features on a dark face
        colours[DARK] = rng.uniform(120, 255, 3)
    return (colours * (between(0.3, 0.8) if chance(0.15) else 1)).astype(np.float32)


def _pattern(dice: Dice) -> np.ndarray:
    """Stripes or blotches: bool [SIDE, SIDE]."""
    if dice.chance(0.35):
        angle = dice.count(0, 3) * np.pi / 4 + dice.between(-0.1, 0.1)
        phase = (COLUMNS * float(np.cos(angle)) + ROWS * float(np.sin(angle))) * dice.between(0.3, 1.6)
        return np.sin(phase) > dice.between(0, 0.8)
    return noise(dice, dice.count(15, 90)) > dice.between(0.3, 1.3)


def _shading(dice: Dice, edges: np.ndarray, layers: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """A factor for each pixel that rounds the forms, creases them, and shades what lies behind an arm."""
    between = dice.between
    roundness = np.sqrt(cv2.distanceTransform((~edges).astype(np.uint8), cv2.DIST_L2, 3).clip(0, 12) / 12)
    roundness = cv2.blur(roundness, (5, 5))
    slope = cv2.Sobel(roundness, -1, 1, 0) * between(-0.5, 0.5) + cv2.Sobel(roundness, -1, 0, 1) * between(0, 0.4)
    is_arm = np.isin(parts, ARMS)
    shadow = cv2.blur((is_arm & (layers > 0)).astype(np.float32), (dice.count(3, 11),) * 2) * ~is_arm
    creases = np.exp(-30 * noise(dice, dice.count(10, 40)) ** 2) * (noise(dice, 12) > 0)
    return 1.1 - between(0, 0.5) * (1 - roundness) + slope - between(0, 1) * shadow - between(0, 0.3) * creases
