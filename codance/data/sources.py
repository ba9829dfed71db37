"""Finding clips in a user's folders, with the keypoints, captions and masks that go with them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from codance.core.errors import CodanceError
from codance.core.files import check_size, folded, list_folder, printable, read_text
from codance.data.cases import Case
from codance.data.dataset import INDEX
from codance.media.pictures import list_pictures
from codance.media.video import MAX_BYTES, count_frames, is_video
from codance.pose.formats import KEYPOINT_SUFFIXES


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

    @cached_property
    def frame_count(self) -> int:
        return len(list_pictures(self.footage)) if self.footage.is_dir() else count_frames(self.footage)

    def check_usable(self) -> None:
        """Refuse a name that cannot be stored, or a file that is over the size limit, before anything is read."""
        if printable(self.name) != self.name:
            raise CodanceError("its name is not UTF-8; rename it")
        check_sizes(self.path, *self.poses, *filter(None, [self.caption, self.masks]))

    def read_caption(self) -> str:
        return " ".join(read_text(self.caption).split()) if self.caption else ""


def find_sources(root: Path, poses: Path | None = None) -> list[Source]:
    if not root.exists():
        raise CodanceError(f"{root}: no such file or folder")
    if poses and not poses.is_dir():
        raise CodanceError(f"{poses}: no such folder")
    root = root.absolute()
    if root.is_file():
        itself, inside = [source for source in _in_folder(root.parent, recurse=False) if source.path == root], []
    else:
        found = list(_from_folder(root, _entries(root.parent)))
        itself, inside = [s for s in found if s.path == root], [s for s in found if s.path != root]
    if not itself and not inside:
        raise CodanceError(f"{root}: holds no videos, folders of frames or cases")
    return _named_with_poses(itself, root.parent, poses) + _named_with_poses(inside, root, poses)


def name_clashes(sources: list[Source]) -> dict[Source, str]:
    owners = {folded(source.name): source for source in reversed(sources)}
    pairs = ((source, owners[folded(source.name)]) for source in sources)
    return {source: f"its name is taken by {owner.path}; rename one" for source, owner in pairs if source is not owner}


def check_sizes(*inputs: Path) -> None:
    """Refuse files, or files in folders, that are larger than any input may be. Hashing one would take minutes."""
    for path in inputs:
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            check_size(file, MAX_BYTES)


def _is_keypoints(file: Path) -> bool:
    return file.suffix.lower() in KEYPOINT_SUFFIXES


def _entries(folder: Path) -> dict[str, Path]:
    return {folded(entry.name): entry for entry in list_folder(folder)}


def _in_folder(folder: Path, recurse: bool = True) -> Iterator[Source]:
    entries = _entries(folder)
    if INDEX in entries and "clips" in entries:
        return  # already prepared
    for name, entry in entries.items():
        if is_video(entry):
            stem = folded(entry.stem)
            yield Source(entry, entry, caption=entries.get(f"{stem}.txt"), masks=entries.get(f"{stem}.masks"))
        elif recurse and entry.is_dir():
            links_back_up = folder.resolve().is_relative_to(entry.resolve())
            if not links_back_up and not name.endswith(".masks"):
                yield from _from_folder(entry, entries)


def _from_folder(folder: Path, beside: dict[str, Path]) -> Iterator[Source]:
    """The clip that the folder is, if it is one, and the clips in it."""
    inside, stem = _entries(folder), folded(folder.name)
    caption, masks = beside.get(f"{stem}.txt"), inside.get("masks") or beside.get(f"{stem}.masks")
    if (case := Case(folder)).reference.is_file() and (target := case.find_target()):
        poses = (inside[case.poses.name],) if case.poses.name in inside else ()
        yield Source(folder, target, poses=poses, caption=inside.get(case.prompt_file.name), is_case=True)
    elif "images" in inside and inside["images"].is_dir():
        yield Source(folder, inside["images"], caption=caption, masks=masks)
    else:
        others = list(_in_folder(folder))
        thumbnails = {source.stem for source in others}
        if sum(picture.stem not in thumbnails for picture in list_pictures(folder)) > 1:
            yield Source(folder, folder, caption=caption, masks=masks)
            others = [source for source in others if source.path != masks]
        yield from others


def _named_with_poses(sources: list[Source], top: Path, poses: Path | None) -> list[Source]:
    """`a/x.mp4` takes `x.json`, `x.*.json` or `x/` from the poses' `a/`, or from their top if no other clip is `x`."""
    folder = poses or top
    stems = Counter(folded(source.stem) for source in sources)

    @cache
    def files_by_stem(place: Path) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for name, entry in _entries(folder / place).items() if (folder / place).is_dir() else ():
            if entry.is_dir() and name in stems and any(map(_is_keypoints, list_folder(entry))):
                found[name].append(entry)
            elif _is_keypoints(entry):
                # The longest stem wins, so that `x.2.json` is not also taken for `x`.
                while "." in name and (name := name.rpartition(".")[0]) not in stems:
                    pass
                found[name].append(entry)
        return found

    def keypoint_files(source: Source, place: Path) -> tuple[Path, ...]:
        stem = folded(source.stem)
        files = files_by_stem(place).get(stem) or (files_by_stem(Path()).get(stem) if stems[stem] == 1 else None) or []
        files = [file for file in files if file.suffix.lower() == ".json" or file.is_dir()] or files
        return tuple([file for file in files if folded(file.name) == f"{stem}.json"] or files)

    places = [source.path.parent.relative_to(top) for source in sources]
    return [
        replace(source, name="-".join([*place.parts, source.stem]), poses=source.poses or keypoint_files(source, place))
        for source, place in zip(sources, places, strict=True)
    ]
