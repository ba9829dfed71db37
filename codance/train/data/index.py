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
    dancers: int
    caption: str


Index = dict[str, Summary]
"""Summaries by stamp. A stamp is a fingerprint of the inodes, sizes and times of a clip's files."""


def summarise(cuts: dict[ClipWindows, Path], ranks: Ranks) -> dict[ClipWindows, Summary]:
    """Return every cut's summary on every rank, and add the new ones to the index in each cut's cache folder."""
    indexes = {folder: _read_index(folder / INDEX) or {} for folder in set(cuts.values())}
    found = ranks.gather([_look_up(cut, indexes[cuts[cut]]) for cut in ranks.shard(list(cuts))])
    if ranks.is_first:
        additions: dict[Path, Index] = defaultdict(dict)
        for cut, stamp, summary in found:
            if stamp not in indexes[cuts[cut]]:
                additions[cuts[cut]][stamp] = summary
        for folder, added in additions.items():
            _write_index(folder / INDEX, indexes[folder] | added)
    return {cut: summary for cut, _, summary in found}


def _look_up(cut: ClipWindows, index: Index) -> tuple[ClipWindows, str, Summary]:
    """Return the cut with its stamp and summary. Its files are read only if the stamp is not in `index`."""
    clip = cut.clip
    pictures = [file for number in range(cut.references) for file in (clip.reference(number), clip.mask(number))]
    files = [clip.video, *pictures, clip.poses if cut.references else None]
    stats = [file.stat() for file in [*files, clip.caption_file] if file]
    stamp = fingerprint([(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])
    if stamp in index:
        return cut, stamp, index[stamp]
    dancers = read_poses(clip.poses).head_count if cut.references else 0
    return cut, stamp, Summary(fingerprint(*files), dancers, clip.caption())


def _read_index(file: Path) -> Index | None:
    """Return None if the file is missing, or is not an index."""
    try:
        index = {stamp: Summary(*values) for stamp, values in json.loads(file.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return None
    return index if all(isinstance(summary.dancers, int) for summary in index.values()) else None


def _write_index(file: Path, index: Index) -> None:
    """The index only saves time, so failing to write it is no error. A cache that is complete may be read-only."""
    if os.path.lexists(file) and _read_index(file) is None:
        logger.warning("%s is not codance's index, and is kept; without one, every start reads all the clips", file)
        return
    with contextlib.suppress(OSError):
        write_text(file, json.dumps(index))
