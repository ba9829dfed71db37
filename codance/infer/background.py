"""`--background keep`: what is generated, and which picture it is then blended into."""

from dataclasses import replace

import numpy as np

from codance.finishing.compositing import Background
from codance.finishing.framing import frame_region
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
    to_result: Fit,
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
        to_result: How the picture is laid on the result.
    """
    assert prepared.labels is not None
    grid, fit = latent_grid(geometry), prepared.fit
    region = motion_region(prepared.labels, placed, grid)
    if not drops_tokens:
        box = frame_region(with_rim(region), fit, geometry.size_multiple)
        in_box = box.mask(labels)
        region = motion_region(in_box, _refitted(placed, fit, box), grid)
        poses = _refitted(prepared.poses, fit, box)
        if not prepared.is_placed:
            poses = _moved_into_view(poses)
        pose = _refitted(prepared.reference_pose, fit, box)
        prepared = replace(
            prepared, picture=box.picture(picture), labels=in_box, poses=poses, reference_pose=pose, fit=box
        )

    assert prepared.labels is not None
    background = Background.of(picture, prepared.labels, to_result, prepared.fit, region, grid)
    return replace(prepared, finish=replace(prepared.finish, background=background))


def _refitted(poses: Poses, old: Fit, new: Fit) -> Poses:
    """Poses from one canvas of a picture, on another."""
    scale = new.scale / old.scale
    return poses.moved(scale, np.array(new.offset) - scale * np.array(old.offset), new.canvas)


def _moved_into_view(poses: Poses) -> Poses:
    """Skeletons that stand on no subject, moved and shrunk only as far as it takes to keep them on their canvas."""
    low, high = poses.bounds()
    canvas = np.array(poses.size[::-1])
    scale = min(1, *(canvas / np.maximum(high - low, 1)))
    corner = np.minimum(low.clip(min=0), canvas - scale * (high - low))
    return poses.moved(scale, corner - scale * low)
