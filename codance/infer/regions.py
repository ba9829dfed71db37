"""Sampling a region alone: the latents that are held outside it, each window's part of it, and decoding it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from codance.finishing.compositing import Background
from codance.infer.windows import Window, window_poses, with_first_latents
from codance.model.conditioning import Region
from codance.model.sampling import Known
from codance.model.tokens import needed_tokens, token_budget
from codance.pose.keypoints import Poses
from codance.wan.backbone import Geometry
from codance.wan.vae import VideoVAE, from_frames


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
    still = vae.encode_still(picture, geometry.frames(length))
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


def decode_box(vae: VideoVAE, background: Background, latents: Tensor) -> Tensor:
    """`vae.decode` for latents [1, C, T, h, w] within `background.box` alone. The rest of each frame is the picture."""
    (rows, columns), cell = background.box, background.grid.cell
    decoded = vae.decode(latents[..., rows, columns])
    video = from_frames(background.still[None]).to(decoded).repeat(1, 1, decoded.shape[2], 1, 1)
    video[..., cell * rows.start : cell * rows.stop, cell * columns.start : cell * columns.stop] = decoded
    return video
