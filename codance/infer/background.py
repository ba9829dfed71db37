"""`--background keep`: what is generated, and which picture it is then blended into."""

import math
from dataclasses import replace

import numpy as np
from scipy import ndimage

from codance.finishing.compositing import Background
from codance.finishing.framing import frame_region
from codance.infer.prepared import PreparedInputs
from codance.media.canvas import Fit
from codance.model.adapter_config import AdapterConfig
from codance.model.tokens import latent_grid
from codance.pose.keypoints import Poses
from codance.subjects.region import motion_region, with_rim
from codance.subjects.scene import Scene
from codance.wan.backbone import Geometry

# A subject's height, over the side of a square of the adapter's own area. One that is smaller than the first is
# enlarged to the second, and no further, since each token that it adds costs time.
SMALL_SUBJECT, ENLARGED_SUBJECT = 0.42, 0.55
MIN_ENLARGEMENT = 1.15  # less is not worth a box
MAX_BOXES = 3  # each inside the last


def keep_background(
    prepared: PreparedInputs, placed: Poses, scene: Scene, geometry: Geometry, config: AdapterConfig, to_result: Fit
) -> PreparedInputs:
    """The same inputs, with the region to generate. The box around that becomes the canvas, where it helps.

    Args:
        prepared: The inputs for whole frames.
        placed: A skeleton standing on each subject, on the canvas. The model may be shown others.
        scene: The user's picture and its subjects.
        geometry: The backbone's.
        config: The adapter's.
        to_result: How the picture is laid on the result.
    """
    assert prepared.labels is not None and scene.source_labels is not None
    grid = latent_grid(geometry)
    region = motion_region(prepared.labels, placed, grid)
    # The region of a tiny subject is mostly margin, so a box may need a closer one.
    for attempt in range(MAX_BOXES):
        fit = prepared.fit
        if attempt == 0 and not config.drops_tokens:
            box = frame_region(with_rim(region), fit, geometry.size_multiple)
        elif closer := _box_for_small_subjects(region, scene, fit, geometry, config):
            box = closer
        else:
            break
        labels = box.mask(scene.source_labels)
        poses = prepared.poses.refitted(fit, box)
        placed = placed.refitted(fit, box)
        region = motion_region(labels, placed, grid)
        prepared = replace(
            prepared,
            picture=box.picture(scene.source),
            labels=labels,
            poses=poses if prepared.is_placed else _moved_into_view(poses),
            reference_pose=prepared.reference_pose.refitted(fit, box),
            fit=box,
        )

    assert prepared.labels is not None
    background = Background.of(scene.source, prepared.labels, to_result, prepared.fit, region, grid)
    return replace(prepared, finish=replace(prepared.finish, background=background))


def _box_for_small_subjects(
    region: np.ndarray, scene: Scene, fit: Fit, geometry: Geometry, config: AdapterConfig
) -> Fit | None:
    """A box around a `region` [T, h, w] of `fit`'s canvas, if a subject is small there and the box enlarges it."""
    assert scene.labels is not None
    shortest = min(window[0].stop - window[0].start for window in ndimage.find_objects(scene.labels) if window)
    side = min(math.sqrt(config.height * config.width), 1.5 * config.height)  # a strip has no room for a tall subject
    height = shortest * fit.scale * fit.source.height / len(scene.labels) / side
    if height >= SMALL_SUBJECT:
        return None
    box = frame_region(with_rim(region), fit, geometry.size_multiple, max_enlargement=ENLARGED_SUBJECT / height)
    return box if box.scale >= MIN_ENLARGEMENT * fit.scale else None


def _moved_into_view(poses: Poses) -> Poses:
    """Skeletons that stand on no subject, moved and shrunk only as far as it takes to keep them on their canvas."""
    low, high = poses.bounds()
    canvas = np.array(poses.size[::-1])
    scale = min(1, *(canvas / np.maximum(high - low, 1)))
    corner = np.minimum(low.clip(min=0), canvas - scale * (high - low))
    return poses.moved(scale, corner - scale * low)
