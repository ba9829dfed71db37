"""What the prepared clips hold, remembered beside the cache, so that a start reads only those that have changed."""

import contextlib
import json
import logging
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from codance.core.files import write_text
from codance.core.fingerprint import fingerprint
from codance.distributed.ranks import Ranks
from codance.pose.files import read_poses
from codance.train.data.windows import ClipWindows

logger = logging.getLogger(__name__)

INDEX = "index.json"


class Summary(NamedTuple):
    """What training needs to know of a clip before it opens the clip's cache entry."""

    content: str  # a fingerprint of the clip's video, poses, references and masks
    dancers: int  # the most people in any one frame
    caption: str


Index = dict[str, Summary]
"""Summaries by stamp. A stamp is a fingerprint of the inodes, sizes and times of a clip's files."""


def summarise(clips: dict[ClipWindows, Path], ranks: Ranks) -> dict[ClipWindows, Summary]:
    """Return every clip's summary, and add the new ones to the index in its cache folder. Every rank must call it."""
    indexes = {folder: _read_index(folder / INDEX) or {} for folder in set(clips.values())}
    found = ranks.gather([_look_up(windows, indexes[clips[windows]]) for windows in ranks.shard(list(clips))])
    if ranks.is_first:
        additions: dict[Path, Index] = defaultdict(dict)
        for windows, stamp, summary in found:
            folder = clips[windows]
            if stamp not in indexes[folder]:
                additions[folder][stamp] = summary
        for folder, added in additions.items():
            _write_index(folder / INDEX, indexes[folder] | added)
    return {windows: summary for windows, _, summary in found}


def _look_up(windows: ClipWindows, index: Index) -> tuple[ClipWindows, str, Summary]:
    """Return the clip with its stamp and summary. Its files are read only if the stamp is not in `index`."""
    clip, has_poses = windows.clip, windows.task == "animation"
    pictures = [file for number in range(windows.references) for file in (clip.reference(number), clip.mask(number))]
    files = [clip.video, *pictures, clip.poses if has_poses else None]
    stats = [file.stat() for file in [*files, clip.caption_file] if file]
    stamp = fingerprint([(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])
    if stamp in index:
        return windows, stamp, index[stamp]
    dancers = read_poses(clip.poses).head_count if has_poses else 0
    return windows, stamp, Summary(fingerprint(*files), dancers, clip.caption())


def _read_index(file: Path) -> Index | None:
    """Return None if the file is missing, or is not an index."""
    try:
        index = {stamp: Summary(*values) for stamp, values in json.loads(file.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return None
    return index if all(isinstance(summary.dancers, int) for summary in index.values()) else None


def _write_index(file: Path, index: Index) -> None:
    """Write the index if possible. It only saves time, and a cache that is complete may be read-only."""
    if os.path.lexists(file) and _read_index(file) is None:
        logger.warning("%s is not codance's index, and is kept; without one, every start reads all the clips", file)
        return
    with contextlib.suppress(OSError):
        write_text(file, json.dumps(index))
