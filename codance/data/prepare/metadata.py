"""Captions that are listed in a table, as DiffSynth, musubi-tuner and Hugging Face's datasets have them."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from codance.core.errors import CodanceError, listed
from codance.core.files import folded, list_folder
from codance.core.tables import read_table

logger = logging.getLogger(__name__)

NAMES = ("metadata.csv", "metadata.jsonl")
VIDEO_COLUMNS = ("video", "video_path", "file_name")
CAPTION_COLUMNS = ("prompt", "caption", "text")
MAX_ROWS = 1_000_000

Parts = tuple[str, ...]  # of a path, folded


def listed_captions(clips: Sequence[Path], root: Path) -> dict[Path, str]:
    """Return the caption of each clip that a table lists. `clips` are the absolute paths of all those in `root`.

    A table is in the clip's folder or one above it, as far as the folder that holds `root`. The nearest one counts.
    """
    below: dict[Path, list[Path]] = defaultdict(list)
    for clip in clips:
        for folder in clip.parents:
            if folder.is_relative_to(root.parent):
                below[folder].append(clip)
    captions: dict[Path, str] = {}
    for folder in sorted(below, key=lambda folder: len(folder.parts)):
        for table in (file for file in list_folder(folder) if folded(file.name) in NAMES):
            is_inside = folder.is_relative_to(root)
            try:
                found = _match(table, below[folder], is_inside)
            except CodanceError as error:
                if is_inside:
                    raise
                logger.warning("%s, so it gives no captions", error)  # it may belong to other work
                continue
            missing = [
                clip.name for clip in below[folder] if clip not in found and not clip.with_suffix(".txt").exists()
            ]
            if missing and (is_inside or found):
                logger.warning("%s: has no caption for %s", table, listed(missing))
            captions |= found
    return captions


def _match(table: Path, clips: Sequence[Path], is_inside: bool) -> dict[Path, str]:
    """Give each row to the clip whose path ends most like its own, since a table may be from another machine.

    A row does not fit a clip in another subfolder. A table that is not inside the footage's folder may also list
    footage elsewhere, so its rows must at least agree with the clip's folder, or name none.
    """
    by_name: dict[str, list[tuple[Path, Parts]]] = defaultdict(list)
    for clip in clips:
        parts = _parts(clip.relative_to(table.parent).as_posix())
        for name in {parts[-1], folded(clip.stem)}:
            by_name[name].append((clip, parts[:-1]))

    best: dict[Path, tuple[int, int, str]] = {}  # how many folders agree, the row's line, and its caption
    for line, name, caption in _read(table):
        *folders, file_name = _parts(name) or ("",)
        named = by_name.get(file_name) or by_name.get(file_name.rpartition(".")[0], [])  # it may have been converted
        fits = [(_agreement(tuple(folders), own), clip) for clip, own in named]
        closest = max((agreement for agreement, _ in fits), default=-1)
        chosen = [clip for agreement, clip in fits if agreement == closest >= 0]
        if len(chosen) > 1:
            raise CodanceError(f"{table}, line {line}: {name} fits both {chosen[0]} and {chosen[1]}; give its path")
        if not chosen or (folders and closest == 0 and not is_inside):
            continue
        earlier = best.setdefault(chosen[0], (closest, line, caption))
        if closest > earlier[0]:
            best[chosen[0]] = (closest, line, caption)
        elif closest == earlier[0] and caption != earlier[2]:
            raise CodanceError(f"{table}, line {line}: {name} has another caption on line {earlier[1]}; keep one")
    return {clip: caption for clip, (_, _, caption) in best.items()}


def _agreement(listed: Parts, own: Parts) -> int:
    """How many of a clip's folders a row repeats, from the innermost on, or -1 if it contradicts one."""
    pairs = list(zip(reversed(listed), reversed(own), strict=False))
    return len(pairs) if all(one == other for one, other in pairs) else -1


def _read(table: Path) -> list[tuple[int, str, str]]:
    """The line, the video and the caption of each row that has a caption."""
    rows = []
    for line, row in read_table(table, [VIDEO_COLUMNS], MAX_ROWS, "captions", other_columns=[CAPTION_COLUMNS]):
        video, caption = (next(filter(None, map(row.get, keys)), "") for keys in (VIDEO_COLUMNS, CAPTION_COLUMNS))
        if not row.keys() & set(CAPTION_COLUMNS) and table.suffix.lower() == ".jsonl":
            raise CodanceError(f"{table}, line {line}: has no `caption`, `prompt` or `text`")
        if caption and not (isinstance(video, str) and video and isinstance(caption, str)):
            raise CodanceError(f"{table}, line {line}: expected a `video` and its `caption`, both as text")
        if caption:
            rows.append((line, video, " ".join(caption.split())))
    return rows


def _parts(path: str) -> Parts:
    return tuple(part for part in folded(path).replace("\\", "/").split("/") if part not in ("", ".", ".."))
