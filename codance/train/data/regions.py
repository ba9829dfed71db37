"""The region in which each training window moves, cached beside its latents. It takes no model to find.

A clip's entry holds these tensors, for a latent grid of [T, h, w]:

    region.WINDOW.REFERENCE    [T, h, w], bool, from `motion_region`
    needs                      [windows, 2], the fields of each window's `TokenNeed`
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from codance.core.fingerprint import fingerprint
from codance.distributed.ranks import Ranks
from codance.media.canvas import Fit, Size
from codance.media.flat_colours import max_channel
from codance.media.video import stream_video
from codance.model.tokens import latent_grid, needed_tokens
from codance.pose.files import read_poses
from codance.subjects.region import motion_region, with_rim
from codance.train.data.cache import CachedClip, read_references
from codance.train.data.entries import is_whole, read_entry, write_entry
from codance.train.data.windows import ClipWindows
from codance.wan.backbone import Geometry

LAYOUT = 1  # raise it when the region, or what an entry holds, changes
# The background changes if, in some frame, over this share of its cells differ from the window's first frame by
# over so many levels of 255.
MAX_CHANGED_SHARE, MAX_STILL_CHANGE = 0.1, 12


class TokenNeed(NamedTuple):
    """How many tokens a window needs, with whichever reference needs most."""

    region: int  # all of its tokens if the camera moves or the background changes
    skeleton: int  # the lead's, which unbinding may move out of the region


def build_regions(clips: Sequence[CachedClip], geometry: Geometry, ranks: Ranks) -> dict[CachedClip, list[TokenNeed]]:
    """Cache the regions that are missing, and return what each window needs. Every rank must call it."""
    found = []
    for index in tqdm(ranks.shard(range(len(clips))), "Finding regions", leave=False, disable=not ranks.is_first):
        file = _entry(clips[index])
        if not is_whole(file):
            write_entry(file, find_regions(clips[index].windows, geometry))
        found.append((index, [TokenNeed(*need) for need in read_entry(file, "needs")[0].tolist()]))
    needs = {clips[index]: need for index, need in ranks.gather(found)}
    ranks.wait_for_files([_entry(clip) for clip in clips])
    return needs


def load_region(clip: CachedClip, window: int, reference: int) -> np.ndarray:
    """Read one sample's region, as bool [T, h, w]."""
    return read_entry(_entry(clip), f"region.{window}.{reference}")[0].numpy()


def find_regions(windows: ClipWindows, geometry: Geometry) -> dict[str, Tensor]:
    """Compute the tensors of an animation clip's entry."""
    clip, size, grid = windows.clip, windows.clip.record().size, latent_grid(geometry)
    to_canvas = Fit(size, windows.size)
    poses = read_poses(clip.all_poses if clip.all_poses.exists() else clip.poses).fitted(to_canvas)
    masks = read_references(windows, size)[1]
    to_cells = Fit(size, Size(*(side // grid.cell for side in windows.size)))
    thumbnails = np.stack([to_cells.picture(frame) for _, frame in stream_video(clip.video)])

    entry: dict[str, Tensor] = {}
    needs = []
    for window, start in enumerate(windows.starts):
        frames = slice(start, start + windows.frames)
        regions = [motion_region(mask, poses[frames], grid) for mask in masks]
        entry |= {f"region.{window}.{reference}": torch.from_numpy(each) for reference, each in enumerate(regions)}
        count = max(needed_tokens(region, poses[frames], geometry).sum() for region in regions)
        is_background = ~with_rim(regions[0]).max(axis=0)
        if windows.camera_moves or _background_changes(thumbnails[frames], is_background):
            count = geometry.tokens(windows.frames, *windows.size)
        needs.append(TokenNeed(count, needed_tokens(np.zeros_like(regions[0]), poses[frames].lead(), geometry).sum()))
    return entry | {"needs": torch.tensor(needs)}


def _background_changes(thumbnails: np.ndarray, is_background: np.ndarray) -> bool:
    """Whether frames [F, h, w, 3] change where no subject ever is, [h, w], as in a brief pan or a busy street."""
    changed = max(
        (max_channel(cv2.absdiff(frame, thumbnails[0]))[is_background] > MAX_STILL_CHANGE).sum() for frame in thumbnails
    )
    return bool(changed > MAX_CHANGED_SHARE * is_background.sum())


def _entry(clip: CachedClip) -> Path:
    return clip.file.with_name(f"region-{fingerprint(LAYOUT, clip.file.name, clip.windows.camera_moves)}.safetensors")
