"""`--background keep`: what is generated, and which picture it is then blended into."""

from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import pad

from codance.finishing.compositing import Background
from codance.finishing.framing import frame_region
from codance.infer.prepared import PreparedInputs
from codance.infer.windows import Window, window_poses, with_first_latents
from codance.media.canvas import Fit
from codance.model.conditioning import Region
from codance.model.sampling import Known
from codance.model.tokens import latent_grid, needed_tokens, token_budget
from codance.pose.keypoints import Poses
from codance.subjects.region import motion_region, with_rim
from codance.wan.backbone import Geometry
from codance.wan.vae import VideoVAE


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


def held_still(
    picture: np.ndarray,
    background: Background,
    windows: list[Window],
    vae: VideoVAE,
    geometry: Geometry,
    device: torch.device,
) -> Known:
    """The latents of `picture` [H, W, 3] as a still video, for all cells outside the region."""
    length, region = len(windows[0].latents), torch.from_numpy(background.region)
    still = vae.encode(np.repeat(picture[None], geometry.frames(length), axis=0))
    # The video's latent frames, and then each later window's own first one.
    places = [min(frame, length - 1) for frame in range(len(region))] + [0 for each in windows if each.has_own_first]
    is_outside = with_first_latents(~region[None, None], windows)
    leading = (0, 0, 0, 0, 0, len(windows[0].leading))  # which is generated
    return Known(pad(still[None, :, places], leading).to(device), pad(is_outside, leading).to(device))


def window_regions(
    poses: Poses, background: Background, windows: list[Window], geometry: Geometry
) -> dict[Window, Region]:
    """Each window's part of the region. All have one token budget, and so one shape to compile."""
    cells = {window: background.region[window.start :][: len(window.latents)] for window in windows}
    needed = [needed_tokens(cells[window], window_poses(poses, window, geometry), geometry) for window in windows]
    budget = token_budget(max(int(each.sum()) for each in needed), needed[0].size)
    return {window: Region(cells[window], budget) for window in windows}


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
