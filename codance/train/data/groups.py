"""The groups that a run composes from its solo clips, which are kept as prepared clips in the cache."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path

from tqdm import tqdm

from codance.core.files import atomic
from codance.core.fingerprint import fingerprint
from codance.data.dataset import Clip
from codance.data.groups.compose import RECIPE, Group, draw_groups, write_group
from codance.distributed.ranks import Ranks
from codance.media.canvas import Size
from codance.train.data.cache import CachedClip
from codance.train.data.config import DataConfig
from codance.train.data.windows import ClipWindows, clip_windows
from codance.wan.backbone import Geometry

logger = logging.getLogger(__name__)

MAX_WINDOWS = 2  # in a group; more groups show more than longer ones do


def compose_groups(
    solos: Mapping[CachedClip, float], config: DataConfig, seed: int, geometry: Geometry, ranks: Ranks
) -> dict[ClipWindows, Path]:
    """Compose `config.composed` groups for each solo clip, and return them with the folders to cache them in.

    `solos` has each clip's weight. Every rank must call it. Groups that are not yet on disk are divided among them.
    """
    if not solos and ranks.is_first:
        logger.info("No groups were composed, as no training clip has a lone dancer")
    cached = {solo.windows.clip: solo for solo in solos}
    count = math.ceil(config.composed * len(solos))
    groups = draw_groups(list(cached), list(solos.values()), count, config.different_dances, seed)
    shape = Size(*sorted((config.height, config.width))), geometry.size_multiple, MAX_WINDOWS * config.frames

    def place(group: Group) -> Clip:
        """Like a cache entry, a group is named by all that it is made from."""
        contents = [[cached[member].content for member in members] for members in (group.dancers, group.bystanders)]
        name = fingerprint(RECIPE, contents, group.seed, shape)
        return Clip(cached[group.dancers[0]].file.parent / "composed" / name)

    missing = [group for group in ranks.shard(groups) if not place(group).record_file.exists()]
    for group in tqdm(missing, "Composing groups", disable=not (missing and ranks.is_first)):
        with atomic(place(group).folder, keep_existing=True) as partial:
            write_group(group, Clip(partial), *shape)
    composed = list(map(place, groups))
    ranks.wait_for_files([clip.record_file for clip in composed])
    return {clip_windows(clip, clip.record(), config, geometry): clip.folder.parents[1] for clip in composed}
