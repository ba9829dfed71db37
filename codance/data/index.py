"""What the prepared clips hold, remembered beside the cache, so that a start reads only those that have changed."""

import contextlib
import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from codance.core.files import write_text
from codance.core.fingerprint import fingerprint
from codance.core.ranks import Ranks
from codance.data.windows import Cut
from codance.pose.files import read_poses

INDEX = "index.json"


class Summary(NamedTuple):
    content: str  # a fingerprint of the clip's video, poses, references and masks
    dancers: int
    caption: str


def summarise(cuts: dict[Cut, Path], ranks: Ranks) -> dict[Cut, Summary]:
    """`cuts` has the folder that each is cached in."""
    known = {folder: _read(folder / INDEX) for folder in set(cuts.values())}

    def look_up(cut: Cut) -> tuple[Cut, str, Summary]:
        clip = cut.clip
        pictures = [file(number) for number in range(cut.references) for file in (clip.reference, clip.mask)]
        files = [clip.video, *pictures, clip.poses if cut.references else None]
        stats = [file.stat() for file in [*files, clip.caption_file] if file]
        stamp = fingerprint([(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])
        if summary := known[cuts[cut]].get(stamp):
            return cut, stamp, summary
        dancers = read_poses(clip.poses).head_count if cut.references else 0
        return cut, stamp, Summary(fingerprint(*files), dancers, clip.caption())

    found = ranks.gather([look_up(cut) for cut in ranks.share(list(cuts))])
    new: dict[Path, dict[str, Summary]] = defaultdict(dict)
    for cut, stamp, summary in found if ranks.is_first else ():
        if stamp not in known[cuts[cut]]:
            new[cuts[cut]][stamp] = summary
    for folder, summaries in new.items():
        with contextlib.suppress(OSError):  # a cache that is complete may be read-only
            write_text(folder / INDEX, json.dumps(known[folder] | summaries))
    return {cut: summary for cut, _, summary in found}


def _read(file: Path) -> dict[str, Summary]:
    try:
        return {stamp: Summary(*values) for stamp, values in json.loads(file.read_bytes()).items()}
    except (OSError, ValueError, TypeError):
        return {}
