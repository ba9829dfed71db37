"""A case: a folder with a reference picture, who moves in it, their poses, a prompt and the true video."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from codance.core.errors import CodanceError
from codance.core.files import atomic, folded, list_folder, read_text, write_text
from codance.core.fingerprint import fingerprint
from codance.data.dataset import INDEX, Clip, Dataset
from codance.data.held_out import CHOICE_FILE, held_out_clips
from codance.data.synthetic.scenes import Scene
from codance.media.pictures import write_picture
from codance.pose.files import write_poses

TARGET_VIDEO, TARGET_FRAMES = "target.mp4", "target"


@dataclass(frozen=True)
class Case:
    """The paths of one case's files, not all of which need exist."""

    folder: Path

    @property
    def reference(self) -> Path:
        """The picture to animate."""
        return self.folder / "reference.png"

    @property
    def reference_pose(self) -> Path:
        """The subjects' keypoints in the reference picture."""
        return self.folder / "reference_pose.json"

    @property
    def mask(self) -> Path:
        """The subjects' labels in the reference picture: k for track k - 1, and 0 for what stays still."""
        return self.folder / "mask.png"

    @property
    def bystanders(self) -> Path:
        """A mask of the figures that stay still, where there are any."""
        return self.folder / "bystanders.png"

    @property
    def poses(self) -> Path:
        """Every subject's keypoints in each frame of the true video."""
        return self.folder / "poses.json"

    @property
    def other_poses(self) -> Path:
        """The keypoints of people in the true video who are not subjects, where there are any."""
        return self.folder / "other_poses.json"

    @property
    def prompt_file(self) -> Path:
        """The caption, as UTF-8 text."""
        return self.folder / "prompt.txt"

    def prompt(self) -> str | None:
        """Read the caption as one line, or return None if it is missing or blank."""
        if not self.prompt_file.exists():
            return None
        return " ".join(read_text(self.prompt_file).split()) or None

    def fingerprint(self) -> str:
        """Return a fingerprint of the files that a model is given, which the true video is not among."""
        files = self.reference, self.reference_pose, self.mask, self.poses, self.prompt_file
        return fingerprint(*(file if file.exists() else None for file in files))

    def find_target(self) -> Path | None:
        """Return the true video, as a folder of frames or an MP4, or None if there is neither."""
        for name in (TARGET_FRAMES, TARGET_VIDEO):
            if (self.folder / name).exists():
                return self.folder / name
        return None


class ClipCase(Case):
    """A prepared clip as a case. Its first reference is the picture, and its video is the truth."""

    @property
    def reference(self) -> Path:
        """The picture to animate."""
        return Clip(self.folder).reference(0)

    @property
    def reference_pose(self) -> Path:
        """The subjects' keypoints in the reference picture."""
        return Clip(self.folder).reference_pose

    @property
    def mask(self) -> Path:
        """The subjects' labels in the reference picture."""
        return Clip(self.folder).mask(0)

    @property
    def prompt_file(self) -> Path:
        """The caption, as UTF-8 text."""
        return Clip(self.folder).caption_file

    def find_target(self) -> Path | None:
        """Return the clip's video."""
        return Clip(self.folder).video


def case_in(folder: Path) -> Case:
    """Return the case that a folder holds, whether it is a prepared clip or not."""
    return ClipCase(folder) if Clip(folder).exists() else Case(folder)


def find_cases(root: Path) -> dict[str, Case]:
    """Find the cases in `root` at any depth. Each is named by its relative path, with `-` between the parts.

    The cases of a prepared dataset are its held-out clips.
    """
    if not root.is_dir():
        raise CodanceError(f"{root}: no such folder")
    if (root / INDEX).is_file() and (root / "clips").is_dir():
        return _held_out_cases(Dataset.open(root))
    cases = list(_search(root))
    if not cases:
        raise CodanceError(f"{root}: holds no cases; make some with `codance cases` or `codance synth`")
    names = ["-".join(case.folder.relative_to(root).parts) or root.resolve().name for case in cases]
    commonest, count = Counter(map(folded, names)).most_common(1)[0]
    if count > 1:
        raise CodanceError(f"{root}: two cases would be called '{commonest}'; rename one")
    return dict(zip(names, cases, strict=True))


def _held_out_cases(dataset: Dataset) -> dict[str, Case]:
    if dataset.record.task != "animation":
        raise CodanceError(f"{dataset.folder}: holds text clips, which have no skeletons and so make no cases")
    clips = held_out_clips(dataset)
    if not clips:
        raise CodanceError(f"{dataset.folder}: no clip is held out; name some in {dataset.folder / CHOICE_FILE}")
    return {clip.folder.name: ClipCase(clip.folder) for clip in clips}


def _search(folder: Path) -> Iterator[Case]:
    """A folder with any of a case's files counts as one, so that a damaged case is never overlooked."""
    case = Case(folder)
    if case.find_target() or any(file.exists() for file in (case.reference, case.mask, case.poses, case.prompt_file)):
        yield case
        return
    for subfolder in filter(Path.is_dir, list_folder(folder)):
        links_back_up = folder.resolve().is_relative_to(subfolder.resolve())
        if not links_back_up:
            yield from _search(subfolder)


def write_case(folder: Path, scene: Scene) -> None:
    """Write a drawn scene as a case, atomically, to a folder that is new or empty."""
    with atomic(folder) as partial:
        case = Case(partial)
        write_picture(case.reference, scene.reference)
        write_poses(case.reference_pose, scene.reference_pose)
        write_picture(case.mask, scene.mask)
        if scene.bystanders.any():
            write_picture(case.bystanders, scene.bystanders)
        write_poses(case.poses, scene.poses)
        write_text(case.prompt_file, scene.prompt + "\n")
        for number, frame in enumerate(scene.frames):
            write_picture(partial / TARGET_FRAMES / f"{number:05}.png", frame)
