"""Which solo clips make up each group, and the prepared clip that they become."""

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

RECIPE = 1  # raise it when the same clips and seed would make another group
DANCER_SHARES = {1: 0.25, 2: 0.3, 3: 0.25, 4: 0.12, 5: 0.08}
BYSTANDER_SHARE = 0.25  # of groups; a lone dancer always has one
MIN_HEIGHT = 0.45  # of the canvas; a group loses members until they can be this tall, or only two are left


@dataclass(frozen=True)
class Group:
    dancers: list[CachedClip]  # the same clip over again, or different ones
    bystanders: list[CachedClip]
    seed: int

    @classmethod
    def draw(cls, lead: int, solos: Sequence[CachedClip], different_dances: float, rng: np.random.Generator) -> Self:
        count = int(rng.choice(list(DANCER_SHARES), p=list(DANCER_SHARES.values())))
        steps = 1 + rng.choice(len(solos) - 1, min(count, len(solos) - 1), replace=False)
        # With one clip in all, its own dancer stands by.
        bystander, *partners = [solos[(lead + step) % len(solos)] for step in steps] or solos
        dancers = [solos[lead]] * count
        if partners and rng.random() < different_dances:
            dancers[1:] = partners
        has_bystander = count == 1 or rng.random() < BYSTANDER_SHARE
        return cls(dancers, [bystander] * has_bystander, int(rng.integers(2**63)))

    def place(self, canvas: Size) -> Clip:
        """Named, like a cache entry, by all that it is made from."""
        contents = ([clip.content for clip in clips] for clips in (self.dancers, self.bystanders))
        return Clip(self.dancers[0].file.parent / "composed" / fingerprint(RECIPE, *contents, self.seed, canvas))


def compose_groups(
    clips: Sequence[CachedClip], config: DataConfig, seed: int, geometry: Geometry, ranks: Ranks
) -> dict[ClipWindows, Path]:
    """The groups' cuts, each with the folder to cache it in. The ranks share out those that are not yet written."""
    solos = [clip for clip in clips if clip.dancers == 1]
    if not solos and ranks.is_first:
        tqdm.write("No groups were composed, as no training clip has a lone dancer")
    landscape = Size(*sorted((config.height, config.width)))
    canvas = choose_canvas(landscape, landscape.area, geometry.size_multiple)
    leads = np.resize(np.random.default_rng(seed).permutation(len(solos)), math.ceil(config.composed * len(solos)))
    groups = [
        Group.draw(lead, solos, config.different_dances, np.random.default_rng([seed, number]))
        for number, lead in enumerate(leads.tolist())
    ]

    missing = [group for group in ranks.shard(groups) if not group.place(canvas).record_file.exists()]
    for group in tqdm(missing, "Composing groups", disable=not (missing and ranks.is_first)):
        with atomic(group.place(canvas).folder, keep_existing=True) as partial:
            _write(group, Clip(partial), canvas)
    places = [group.place(canvas) for group in groups]
    ranks.wait_for_files([clip.record_file for clip in places])
    return {clip_windows(clip, clip.record(), config, geometry): clip.folder.parents[1] for clip in places}


def _write(group: Group, clip: Clip, canvas: Size) -> None:
    rng, members = np.random.default_rng(group.seed), group.bystanders + group.dancers
    solos = {member: Solo.read(member.windows.clip) for member in set(members)}
    widths = np.cumsum([solos[member].aspect for member in members]) * MIN_HEIGHT * canvas.height
    members = members[: max(2, int((widths <= canvas.width).sum()))]
    order = rng.permutation(len(members)).tolist()
    panels: list[Panel] = []
    for index, panel in zip(order, lay_out([solos[members[index]] for index in order], canvas, rng), strict=True):
        is_still = index < len(group.bystanders)
        is_copy = members[index] in members[len(group.bystanders) : index]
        panels.append(replace(panel, hue=is_copy * rng.uniform(0, 2 * np.pi), is_still=is_still))
    dancing = [panel for panel in panels if not panel.is_still]
    frames = min(len(panel.solo.poses) for panel in dancing)
    references = min(panel.solo.references for panel in dancing)

    # Copies share the skeleton of the original.
    poses = Poses.join([panel.poses(canvas)[:frames] for panel in dancing if not panel.hue])
    assert poses.fps
    write_poses(clip.poses, poses)
    write_video(clip.video, stream_panels(panels), poses.fps, CRF, generated=False)
    for number in range(references):
        write_picture(clip.reference(number), np.hstack([panel.reference(number) for panel in panels]))
        write_picture(clip.mask(number), np.hstack([panel.mask(number) for panel in panels]).astype(np.uint8) * 255)
    caption = counting_prompt(len(dancing), plural=rng.choice(["people", "characters"]))
    write_text(clip.caption_file, (caption if len(dancing) > 1 else dancing[0].solo.clip.caption()) + "\n")
    ClipRecord(
        source=", ".join(panel.solo.clip.folder.name for panel in panels),
        footage_fingerprint="", inputs_fingerprint="", files_fingerprint="",
        frames=frames, height=canvas.height, width=canvas.width, references=references,
    ).write(clip.record_file)  # fmt: skip
