"""Finding clips in a user's folders, with the keypoints, captions and masks that go with them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from codance.core.errors import CodanceError
from codance.core.files import list_folder
from codance.data import cases
from codance.data.dataset import INDEX
from codance.media.pictures import PICTURE_SUFFIXES
from codance.media.video import VIDEO_SUFFIXES


@dataclass(frozen=True)
class Source:
    path: Path  # the video, or the clip's folder
    footage: Path  # the video, or the folder of its frames
    name: str = ""
    poses: tuple[Path, ...] = ()  # more than one is ambiguous
    caption: Path | None = None
    masks: Path | None = None  # a folder with one for each frame
    is_case: bool = False

    @property
    def stem(self) -> str:
        return self.path.name if self.path.is_dir() else self.path.stem


def find_sources(root: Path, poses: Path | None = None) -> list[Source]:
    if not root.exists():
        raise CodanceError(f"{root}: no such file or folder")
    if poses and not poses.is_dir():
        raise CodanceError(f"{poses}: no such folder")
    root = root.absolute()
    if root.is_file():
        found = [source for source in _in_folder(root.parent, recurse=False) if source.path == root]
    else:
        found = [source] if (source := _folder_clip(root, _entries(root.parent))) else list(_in_folder(root))
    if not found:
        raise CodanceError(f"{root}: holds no videos, folders of frames or cases")

    top = root.parent if found[0].path == root else root
    places = [source.path.parent.relative_to(top) for source in found]
    named = [replace(s, name="-".join([*place.parts, s.stem])) for s, place in zip(found, places, strict=True)]
    return _with_poses(named, places, poses or top)


def _entries(folder: Path) -> dict[str, Path]:
    return {entry.name.casefold(): entry for entry in list_folder(folder)}


def _in_folder(folder: Path, recurse: bool = True) -> Iterator[Source]:
    entries = _entries(folder)
    if INDEX in entries and "clips" in entries:
        return  # already prepared
    for name, entry in entries.items():
        if entry.suffix.lower() in VIDEO_SUFFIXES and not entry.is_dir():
            stem = entry.stem.casefold()
            yield Source(entry, entry, caption=entries.get(f"{stem}.txt"), masks=entries.get(f"{stem}.masks"))
        elif recurse and entry.is_dir() and not name.endswith(".masks"):
            if source := _folder_clip(entry, entries):
                yield source
            elif not folder.resolve().is_relative_to(entry.resolve()):  # a link back up would never end
                yield from _in_folder(entry)


def _folder_clip(folder: Path, beside: dict[str, Path]) -> Source | None:
    inside, stem = _entries(folder), folder.name.casefold()
    if target := cases.find_target(folder):
        poses = (inside[cases.POSES],) if cases.POSES in inside else ()
        return Source(folder, target, poses=poses, caption=inside.get(cases.PROMPT), is_case=True)
    suffixes = [entry.suffix.lower() for entry in inside.values()]
    if VIDEO_SUFFIXES.intersection(suffixes):
        return None
    caption, masks = beside.get(f"{stem}.txt"), inside.get("masks") or beside.get(f"{stem}.masks")
    if "images" in inside and inside["images"].is_dir():
        return Source(folder, inside["images"], caption=caption, masks=masks)
    is_leaf = not any(entry.is_dir() for entry in inside.values() if entry != masks)
    if is_leaf and sum(suffix in PICTURE_SUFFIXES for suffix in suffixes) > 1:
        return Source(folder, folder, caption=caption, masks=masks)
    return None


def _with_poses(sources: list[Source], places: list[Path], folder: Path) -> list[Source]:
    """`a/x.mp4` takes `x.json`, `x.*.json` or `x/` from the folder's `a/`, or from its top if no other clip is `x`."""
    stems = Counter(source.stem.casefold() for source in sources)

    @cache
    def files_by_stem(place: Path) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for name, entry in _entries(folder / place).items() if (folder / place).is_dir() else ():
            if entry.is_dir() and name in stems and any(file.endswith(".json") for file in _entries(entry)):
                found[name].append(entry)
            elif name.endswith(".json"):
                # The longest stem wins, so that `x.2.json` is not also taken for `x`.
                while "." in name and (name := name.rpartition(".")[0]) not in stems:
                    pass
                found[name].append(entry)
        return found

    def keypoint_files(source: Source, place: Path) -> tuple[Path, ...]:
        stem = source.stem.casefold()
        files = files_by_stem(place).get(stem) or (files_by_stem(Path()).get(stem) if stems[stem] == 1 else None) or []
        return tuple([file for file in files if file.name.casefold() == f"{stem}.json"] or files)

    return [replace(s, poses=s.poses or keypoint_files(s, place)) for s, place in zip(sources, places, strict=True)]
