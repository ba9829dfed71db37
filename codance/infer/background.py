"""`--background keep`: what is generated, and which picture it is then blended into."""

from dataclasses import replace

import numpy as np

from codance.infer.compositing import Background
from codance.infer.framing import frame_region
from codance.infer.prepared import PreparedInputs
from codance.media.canvas import Fit
from codance.model.tokens import latent_grid
from codance.pose.keypoints import Poses
from codance.subjects.region import motion_region, with_rim
from codance.wan.backbone import Geometry


def keep_background(
    prepared: PreparedInputs,
    placed: Poses,
    picture: np.ndarray,
    labels: np.ndarray,
    geometry: Geometry,
    drops_tokens: bool,
    at_own_size: bool,
) -> PreparedInputs:
    """The same inputs, with the region to generate.

    Args:
        prepared: The inputs for whole frames.
        placed: A skeleton standing on each subject, on the canvas. The model may be shown others.
        picture: The user's, at its full size.
        labels: Its subjects, at any size.
        geometry: The backbone's.
        drops_tokens: Whether the adapter was trained on regions. If not, it is given the box around the region, as an
            ordinary picture.
        at_own_size: Whether the result has the picture's size, or else that of the canvas.
    """
    assert prepared.labels is not None
    grid, fit = latent_grid(geometry), prepared.fit
    if at_own_size:
        result, to_result = prepared.whole_picture, Fit(fit.source, fit.source)
        result_scale = result.shape[1] / fit.source.width
    else:
        result, to_result, result_scale = prepared.picture, fit, fit.scale

    region = motion_region(prepared.labels, placed, grid)
    if not drops_tokens:
        box = frame_region(with_rim(region), fit, geometry.size_multiple)
        in_box = box.mask(labels)
        region = motion_region(in_box, _refitted(placed, fit, box), grid)
        poses = _refitted(prepared.poses, fit, box) if prepared.is_placed else _in_view(prepared.poses, fit, box)
        pose = _refitted(prepared.reference_pose, fit, box)
        prepared = replace(
            prepared, picture=box.picture(picture), labels=in_box, poses=poses, reference_pose=pose, fit=box
        )

    scale = prepared.fit.scale / result_scale
    x, y = np.array(prepared.fit.offset) - scale * np.array(to_result.offset)
    return replace(prepared, background=Background(result, scale, (x, y), region, grid))


def _refitted(poses: Poses, old: Fit, new: Fit) -> Poses:
    """Poses from one canvas of a picture, on another."""
    scale = new.scale / old.scale
    return poses.moved(scale, np.array(new.offset) - scale * np.array(old.offset), new.canvas)


def _in_view(poses: Poses, old: Fit, new: Fit) -> Poses:
    """Skeletons that stand on no subject, on the new canvas. They move and shrink only as far as keeps them in view."""
    refitted = _refitted(poses, old, new)
    (low, high), canvas = refitted.bounds(), np.array(new.canvas[::-1])
    scale = min(1, *(canvas / np.maximum(high - low, 1)))
    corner = np.minimum(low.clip(min=0), canvas - scale * (high - low))
    return refitted.moved(scale, corner - scale * low)
