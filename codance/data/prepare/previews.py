"""The small videos of a dataset's report: each clip under its skeletons, and some groups as training composes them."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from codance.core.errors import CodanceError, describe
from codance.core.fingerprint import checksum, fingerprint
from codance.core.ownership import OutputFolder
from codance.data.dataset import Clip, Dataset
from codance.data.groups.compose import RECIPE, draw_groups, write_group
from codance.data.held_out import held_out_clips
from codance.distributed.ranks import Ranks
from codance.media.canvas import Crop, Fit, Size
from codance.media.video import decode_video, write_video
from codance.pose.draw import FRAMES_AT_ONCE, draw_poses
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses
from codance.pose.style import DrawingStyle

logger = logging.getLogger(__name__)

SIDE = 320  # pixels along a preview's long side
CRF, PRESET = 26, "veryfast"
STYLE = DrawingStyle(extremities=True, min_radius=1.5)
GROUPS, GROUP_FRAMES, GROUP_SIZE = 6, 33, Size(192, 336)
DIFFERENT_DANCES = 0.6  # as in the recommended preset


@dataclass(frozen=True)
class Preview:
    """One clip's video in the report."""

    file: Path
    dancers: int  # the most in any frame; 0 in a text clip


@dataclass(frozen=True)
class Previews:
    """Those of a whole dataset."""

    clips: dict[Clip, Preview]  # without the clips that are damaged
    faults: dict[Clip, str]  # what is wrong with each of those
    groups: list[Path]  # of the clips that are trained on; only the first rank has them
    held_out: frozenset[Clip] = frozenset()  # likewise


def write_previews(dataset: Dataset, output: OutputFolder, ranks: Ranks) -> Previews:
    """Make the previews that are missing, and delete those that are out of date. Every rank must call it.

    A preview is named by what it shows, so a clip that has been corrected gets a new one.
    """
    clips, made, faults = dataset.clips(), [], []
    for clip in ranks.shard(clips):
        try:
            made.append((clip, _preview(clip, dataset, output)))
        except (CodanceError, FileNotFoundError) as error:
            faults.append((clip, describe(error)))
            logger.warning("%s cannot be shown: %s", clip.folder.name, describe(error))
    found = dict(ranks.gather(made))
    previews = {clip: found[clip] for clip in clips if clip in found}
    all_faults = dict(ranks.gather(faults))
    if not ranks.is_first:
        return Previews(previews, all_faults, [])
    try:
        held_out = frozenset(held_out_clips(dataset) if dataset.record.task == "animation" else ())
        groups = _group_previews({clip: previews[clip] for clip in previews if clip not in held_out}, dataset, output)
    except CodanceError as error:
        logger.warning("The report marks no clip as held out, and shows no groups, as %s", error)
        held_out, groups = frozenset(), []
    for file in set(dataset.previews_folder.glob("*.mp4")) - {*groups, *(each.file for each in found.values())}:
        if re.fullmatch("[0-9a-f]{24}", file.stem):
            output.remove(file)
    return Previews(previews, all_faults, groups, held_out)


def _preview(clip: Clip, dataset: Dataset, output: OutputFolder) -> Preview:
    poses = read_poses(clip.poses) if clip.record().references else None
    name = fingerprint(checksum(clip.video), clip.poses if poses else None)
    file = dataset.previews_folder / f"{name}.mp4"
    if not file.exists():
        with output.writing(file) as partial:
            write_video(partial, _under_skeletons(clip, poses), dataset.record.fps, CRF, generated=False, preset=PRESET)
    return Preview(file, poses.head_count if poses else 0)


def _group_previews(previews: dict[Clip, Preview], dataset: Dataset, output: OutputFolder) -> list[Path]:
    solos = [clip for clip, preview in previews.items() if preview.dancers == 1]
    files = []
    for group in draw_groups(solos, [1] * len(solos), min(GROUPS, len(solos)), DIFFERENT_DANCES, seed=0):
        members = [[previews[clip].file.name for clip in clips] for clips in (group.dancers, group.bystanders)]
        file = dataset.previews_folder / f"{fingerprint(RECIPE, members, group.seed)}.mp4"
        try:
            if not file.exists():
                with output.scratch() as folder, output.writing(file) as partial:
                    write_group(group, clip := Clip(folder), GROUP_SIZE, multiple=2, max_frames=GROUP_FRAMES)
                    frames = _under_skeletons(clip, read_poses(clip.poses))
                    write_video(partial, frames, dataset.record.fps, CRF, generated=False, preset=PRESET)
            files.append(file)
        except (CodanceError, FileNotFoundError) as error:
            logger.warning("A composed group cannot be shown: %s", describe(error))
    return files


def _under_skeletons(clip: Clip, poses: Poses | None) -> Iterator[np.ndarray]:
    """Yield the clip's frames, uint8 [H, W, 3], at the preview's size."""
    size = clip.record().size
    crop = Crop.whole(size, size.within(SIDE))
    frames = (frame.pixels(crop) for frame in decode_video(clip.video))
    if poses is None:
        yield from frames
        return
    poses = poses.fitted(Fit(size, crop.size))
    for first in range(0, len(poses), FRAMES_AT_ONCE):
        drawings = draw_poses(poses[first : first + FRAMES_AT_ONCE], STYLE)
        for drawn, frame in zip(drawings, islice(frames, len(drawings)), strict=False):
            is_drawn = cv2.cvtColor(drawn, cv2.COLOR_RGB2GRAY)
            yield cv2.copyTo(drawn, is_drawn, frame)
