"""Finding clips in a user's folders, with the keypoints, captions and masks that go with them."""

import logging
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from codance.core.errors import CodanceError, listed
from codance.core.files import check_size, folded, list_folder, printable, read_text
from codance.data.cases import Case
from codance.data.dataset import INDEX
from codance.data.prepare.metadata import NAMES as CAPTION_TABLES
from codance.data.prepare.metadata import listed_captions
from codance.media.pictures import list_pictures
from codance.media.video import MAX_BYTES, is_video
from codance.pose.formats import KEYPOINT_SUFFIXES

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """One clip of a user's footage, with the files that go with it."""

    path: Path  # the video, or the clip's folder
    footage: Path  # the video, or the folder of its frames
    name: str = ""
    poses: tuple[Path, ...] = ()  # more than one is ambiguous
    caption: Path | None = None
    listed_caption: str | None = None  # from a table, for a clip that has no caption file
    masks: Path | None = None  # a folder with one for each frame
    is_case: bool = False

    @property
    def stem(self) -> str:
        """The clip's file name without its suffix, or its folder's name."""
        return self.path.name if self.path.is_dir() else self.path.stem

    def check_usable(self) -> None:
        """Refuse a name that cannot be stored, or a file that is over the size limit, before anything is read."""
        if printable(self.name) != self.name:
            raise CodanceError("its name is not UTF-8; rename it")
        check_sizes(self.path, *self.poses, *filter(None, [self.caption, self.masks]))

    def read_caption(self) -> str:
        """Read the caption as one line, which is empty if there is none."""
        return " ".join(read_text(self.caption).split()) if self.caption else self.listed_caption or ""


def find_sources(root: Path, poses: Path | None = None) -> list[Source]:
    """Find the clip that `root` is, and the clips in it at any depth.

    Their keypoints are looked for in the folder `poses`, or else beside each clip. A warning counts the files in
    `root` that go with no clip.
    """
    if not root.exists():
        raise CodanceError(f"{root}: no such file or folder")
    if poses and not poses.is_dir():
        raise CodanceError(f"{poses}: no such folder")
    root = root.absolute()
    if root.is_file():
        found = [source for source in _in_folder(root.parent, recurse=False) if source.path == root]
    else:
        found = list(_from_folder(root, _entries(root.parent)))
    if not found:
        skipped = _count_skipped(root, [])
        only = f", only {skipped}" if skipped else ""
        raise CodanceError(f"{root}: holds no videos, folders of frames or cases{only}")
    captions = listed_captions([source.path for source in found], root if root.is_dir() else root.parent)
    found = [
        source if source.caption else replace(source, listed_caption=captions.get(source.path)) for source in found
    ]
    itself = [source for source in found if source.path == root]
    inside = [source for source in found if source.path != root]
    sources = _with_names_and_poses(itself, root.parent, poses) + _with_names_and_poses(inside, root, poses)
    if skipped := _count_skipped(root, sources):
        logger.warning("%s: skipped what is neither a video nor goes with one: %s", root, skipped)
    return sources


def name_clashes(sources: list[Source]) -> dict[Source, str]:
    """Return why each source whose name an earlier one has taken must be left out."""
    owners: dict[str, Source] = {}
    clashes = {}
    for source in sources:
        owner = owners.setdefault(folded(source.name), source)
        if owner is not source:
            clashes[source] = f"its name is taken by {owner.path}; rename one"
    return clashes


def check_sizes(*inputs: Path) -> None:
    """Refuse files, or files in folders, that are larger than any input may be. Hashing one would take minutes."""
    for path in inputs:
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            check_size(file, MAX_BYTES)


def _count_skipped(root: Path, sources: list[Source]) -> str:
    """Count the files in a folder that no source uses, as in "3 files (2 .braw, 1 .xml)". It is empty for none."""
    used: set[Path | None] = set()
    for source in sources:
        used.update([*(file.absolute() for file in source.poses), source.caption, source.masks])
        if source.is_case or not source.footage.is_dir():
            used.add(source.path)
        else:
            used.update(list_pictures(source.footage))
    suffixes = Counter(file.suffix.lower() or "with no suffix" for file in _unused_files(root, used))
    if not suffixes:
        return ""
    kinds = listed([f"{count} {printable(suffix)}" for suffix, count in suffixes.most_common()])
    return f"{suffixes.total()} {'file' if suffixes.total() == 1 else 'files'} ({kinds})"


def _unused_files(folder: Path, used: Container[Path | None]) -> Iterator[Path]:
    """Yield the files at any depth that are not `used`, in a folder that is, or in a prepared dataset."""
    if folder in used or not folder.is_dir() or _is_dataset(_entries(folder)):
        return
    for entry in list_folder(folder):
        if entry.is_dir():
            if not _links_back_up(entry):
                yield from _unused_files(entry, used)
        elif entry not in used and folded(entry.name) not in CAPTION_TABLES:
            yield entry


def _is_dataset(entries: Container[str]) -> bool:
    return INDEX in entries and "clips" in entries


def _links_back_up(folder: Path) -> bool:
    return folder.parent.resolve().is_relative_to(folder.resolve())


def _is_keypoints(file: Path) -> bool:
    return file.suffix.lower() in KEYPOINT_SUFFIXES


def _entries(folder: Path) -> dict[str, Path]:
    """A folder's entries by folded name."""
    return {folded(entry.name): entry for entry in list_folder(folder)}


def _in_folder(folder: Path, recurse: bool = True) -> Iterator[Source]:
    """Yield the videos in a folder and, with `recurse`, the clips in its subfolders."""
    entries = _entries(folder)
    if _is_dataset(entries):
        return
    for name, entry in entries.items():
        if is_video(entry):
            stem = folded(entry.stem)
            yield Source(entry, entry, caption=entries.get(f"{stem}.txt"), masks=entries.get(f"{stem}.masks"))
        elif recurse and entry.is_dir() and not _links_back_up(entry) and not name.endswith(".masks"):
            yield from _from_folder(entry, entries)


def _from_folder(folder: Path, beside: dict[str, Path]) -> Iterator[Source]:
    """Yield the clip that a folder is, if it is one, and the clips in it. `beside` has its parent's entries."""
    inside, stem = _entries(folder), folded(folder.name)
    case = Case(folder)
    target = case.find_target()
    if target and case.reference.is_file():
        poses = (inside[case.poses.name],) if case.poses.name in inside else ()
        yield Source(folder, target, poses=poses, caption=inside.get(case.prompt_file.name), is_case=True)
        return

    caption = beside.get(f"{stem}.txt")
    masks = inside.get("masks") or beside.get(f"{stem}.masks")
    if "images" in inside and inside["images"].is_dir():
        yield Source(folder, inside["images"], caption=caption, masks=masks)
        return

    others = list(_in_folder(folder))
    # A picture that is named after a clip is its thumbnail, and not a frame.
    clip_stems = {source.stem for source in others}
    frames = [picture for picture in list_pictures(folder) if picture.stem not in clip_stems]
    if len(frames) > 1:
        yield Source(folder, folder, caption=caption, masks=masks)
        others = [source for source in others if source.path != masks]
    yield from others


def _with_names_and_poses(sources: list[Source], top: Path, poses: Path | None) -> list[Source]:
    """Name each source by its path below `top`, and find its keypoints.

    `a/x.mp4` takes `x.json`, `x.*.json` or `x/` from the poses' `a/`, or from their top if no other clip is `x`.
    """
    poses_root = poses or top
    stem_counts = Counter(folded(source.stem) for source in sources)

    @cache
    def keypoints_in(subfolder: Path) -> dict[str, list[Path]]:
        return _keypoints_by_stem(poses_root / subfolder, stem_counts)

    named = []
    for source in sources:
        subfolder, stem = source.path.parent.relative_to(top), folded(source.stem)
        candidates = keypoints_in(subfolder).get(stem, [])
        if not candidates and stem_counts[stem] == 1:
            candidates = keypoints_in(Path()).get(stem, [])
        name = "-".join([*subfolder.parts, source.stem])
        named.append(replace(source, name=name, poses=source.poses or _best_matches(candidates, stem)))
    return named


def _keypoints_by_stem(folder: Path, clip_stems: Container[str]) -> dict[str, list[Path]]:
    """Group the keypoint files and folders in `folder` by the folded stem of the clip that each belongs to."""
    if not folder.is_dir():
        return {}
    found = defaultdict(list)
    for name, entry in _entries(folder).items():
        if entry.is_dir() and name in clip_stems and any(map(_is_keypoints, list_folder(entry))):
            found[name].append(entry)
        elif _is_keypoints(entry):
            # The longest stem wins, so that `x.2.json` is not also taken for `x`.
            stem = name.rpartition(".")[0]
            while "." in stem and stem not in clip_stems:
                stem = stem.rpartition(".")[0]
            found[stem].append(entry)
    return found


def _best_matches(candidates: list[Path], stem: str) -> tuple[Path, ...]:
    """Prefer `STEM.json`, then any JSON file or folder, and then other formats."""
    exact = [file for file in candidates if folded(file.name) == f"{stem}.json"]
    json_or_folders = [file for file in candidates if file.suffix.lower() == ".json" or file.is_dir()]
    return tuple(exact or json_or_folders or candidates)
