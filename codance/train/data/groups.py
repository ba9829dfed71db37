"""Composed groups: training clips with several subjects, made by placing solo clips side by side.

This module chooses each group's members and writes it as a prepared clip. `panels.py` has the geometry.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from tqdm import tqdm

from codance.core.files import atomic, write_text
from codance.core.fingerprint import fingerprint
from codance.data.dataset import CRF, Clip, ClipRecord
from codance.distributed.ranks import Ranks
from codance.media.canvas import Size, choose_canvas
from codance.media.pictures import write_picture
from codance.media.video import write_video
from codance.pose.files import write_poses
from codance.pose.keypoints import Poses
from codance.subjects.prompt import counting_prompt
from codance.train.data.cache import CachedClip
from codance.train.data.config import DataConfig
from codance.train.data.panels import Panel, Solo, lay_out, stream_panels
from codance.train.data.windows import ClipWindows, clip_windows
from codance.wan.backbone import Geometry

logger = logging.getLogger(__name__)

RECIPE = 2  # raise it when the same clips and seed would make other files
P_DANCER_COUNT = {1: 0.25, 2: 0.3, 3: 0.25, 4: 0.12, 5: 0.08}
P_BYSTANDER = 0.25  # in a group of several dancers; a lone dancer always has one
MIN_HEIGHT = 0.45  # of the canvas; a group loses members until they can be this tall, or only two are left


@dataclass(frozen=True)
class Group:
    """The solo clips that make up one composed clip."""

    dancers: list[CachedClip]  # copies of one clip, or different clips
    bystanders: list[CachedClip]  # shown as still pictures, outside the mask
    seed: int  # of the layout, colours and caption

    @classmethod
    def draw(cls, lead: int, solos: Sequence[CachedClip], different_dances: float, rng: np.random.Generator) -> Self:
        """Draw a group around `solos[lead]`. With probability `different_dances`, the others are not its copies."""
        count = int(rng.choice(list(P_DANCER_COUNT), p=list(P_DANCER_COUNT.values())))
        offsets = 1 + rng.choice(len(solos) - 1, min(count, len(solos) - 1), replace=False)
        others = [solos[(lead + offset) % len(solos)] for offset in offsets]
        bystander = others[0] if others else solos[lead]
        partners = others[1:]

        has_partners = len(partners) > 0 and rng.random() < different_dances
        dancers = [solos[lead], *partners] if has_partners else [solos[lead]] * count
        has_bystander = count == 1 or rng.random() < P_BYSTANDER
        return cls(dancers, [bystander] if has_bystander else [], seed=int(rng.integers(2**63)))

    def clip(self, canvas: Size) -> Clip:
        """Return where the group is stored. Like a cache entry, it is named by all that it is made from."""
        dancers = [clip.content for clip in self.dancers]
        bystanders = [clip.content for clip in self.bystanders]
        cache_folder = self.dancers[0].file.parent
        return Clip(cache_folder / "composed" / fingerprint(RECIPE, dancers, bystanders, self.seed, canvas))


def compose_groups(
    clips: Sequence[CachedClip], config: DataConfig, seed: int, geometry: Geometry, ranks: Ranks
) -> dict[ClipWindows, Path]:
    """Compose `config.composed` groups for each solo clip, and return them with the folders to cache them in.

    Every rank must call it. Groups that are not yet on disk are divided among the ranks.
    """
    solos = [clip for clip in clips if clip.dancers == 1]
    if not solos and ranks.is_first:
        logger.info("No groups were composed, as no training clip has a lone dancer")
    landscape = Size(*sorted((config.height, config.width)))
    canvas = choose_canvas(landscape, landscape.area, geometry.size_multiple)

    # Every solo clip leads a group before any leads a second.
    count = math.ceil(config.composed * len(solos))
    leads = np.resize(np.random.default_rng(seed).permutation(len(solos)), count)
    groups = [
        Group.draw(lead, solos, config.different_dances, np.random.default_rng([seed, number]))
        for number, lead in enumerate(leads.tolist())
    ]

    missing = [group for group in ranks.shard(groups) if not group.clip(canvas).record_file.exists()]
    for group in tqdm(missing, "Composing groups", disable=not (missing and ranks.is_first)):
        with atomic(group.clip(canvas).folder, keep_existing=True) as partial:
            _write_group(group, Clip(partial), canvas)
    composed = [group.clip(canvas) for group in groups]
    ranks.wait_for_files([clip.record_file for clip in composed])
    return {clip_windows(clip, clip.record(), config, geometry): clip.folder.parents[1] for clip in composed}


def _arrange(group: Group, canvas: Size, rng: np.random.Generator) -> list[Panel]:
    """Give a panel to as many members as there is room for, in a random order from left to right."""
    members = group.bystanders + group.dancers
    solos = {member: Solo.read(member.windows.clip) for member in set(members)}
    widths = np.cumsum([solos[member].aspect for member in members]) * MIN_HEIGHT * canvas.height
    members = members[: max(2, int((widths <= canvas.width).sum()))]

    order = rng.permutation(len(members)).tolist()
    layout = lay_out([solos[members[index]] for index in order], canvas, rng)
    first_dancer = len(group.bystanders)
    panels = []
    for index, panel in zip(order, layout, strict=True):
        hue = rng.uniform(0, 2 * np.pi)  # drawn for every panel, but only a copy is recoloured
        is_copy = members[index] in members[first_dancer:index]
        panels.append(replace(panel, hue=hue if is_copy else 0, is_still=index < first_dancer))
    return panels


def _write_group(group: Group, clip: Clip, canvas: Size) -> None:
    """Write a group's video, poses, references, masks and caption, as `codance prepare` would for a clip."""
    rng = np.random.default_rng(group.seed)
    panels = _arrange(group, canvas, rng)
    dancing = [panel for panel in panels if not panel.is_still]
    frames = min(len(panel.solo.poses) for panel in dancing)
    references = min(panel.solo.references for panel in dancing)

    # A recoloured copy gets no skeleton of its own, so the model learns to make it follow the original's.
    originals = [panel for panel in dancing if panel.hue == 0]
    poses = Poses.join([panel.poses(canvas)[:frames] for panel in originals])
    assert poses.fps
    write_poses(clip.poses, poses)
    write_poses(clip.all_poses, Poses.join([panel.poses(canvas)[:frames] for panel in dancing]))
    write_video(clip.video, stream_panels(panels), poses.fps, CRF, generated=False)
    for number in range(references):
        write_picture(clip.reference(number), np.hstack([panel.reference(number) for panel in panels]))
        mask = np.hstack([panel.mask(number) for panel in panels])
        write_picture(clip.mask(number), mask.astype(np.uint8) * 255)

    if len(dancing) > 1:
        caption = counting_prompt(len(dancing), plural=rng.choice(["people", "characters"]))
    else:
        caption = dancing[0].solo.clip.caption()
    write_text(clip.caption_file, caption + "\n")
    record = ClipRecord(
        source=", ".join(panel.solo.clip.folder.name for panel in panels),
        footage_fingerprint="",
        inputs_fingerprint="",
        files_fingerprint="",
        frames=frames,
        height=canvas.height,
        width=canvas.width,
        references=references,
    )
    record.write(clip.record_file)
