"""A case's ground truth and a system's answer to it, read and checked against each other."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, repeat
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

from codance.core.errors import CodanceError, listed
from codance.core.files import folded, list_folder
from codance.data.cases import Case
from codance.data.results import Results
from codance.evaluate.frames import Frames, StoredFrames, count_stored_frames, is_blank, is_copy
from codance.media.canvas import Fit, Size
from codance.media.masks import read_mask
from codance.media.pictures import list_pictures, read_picture
from codance.media.video import is_video
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses

T = TypeVar("T")


@dataclass(frozen=True)
class Truth:
    """The ground truth of one case. Everything in it is at the reference's size."""

    frames: Frames
    reference: np.ndarray  # uint8 [H, W, 3]
    labels: np.ndarray  # [H, W]: each subject's number, and 0 elsewhere
    bystanders: np.ndarray  # bool [H, W]
    poses: Poses
    reference_pose: Poses
    other_poses: Poses | None = None  # of people who are in the true video, but are not subjects

    @classmethod
    def read(cls, case: Case) -> Self:
        """Read a case's folder. The frames stay on disk until they are iterated."""
        reference = read_picture(case.reference)
        size = Size.of(reference)
        target = target_of(case)
        frames = StoredFrames(target, size, count_stored_frames(target))
        poses = _read_poses(case.poses, size, len(frames))
        bystanders = _read_labels(case.bystanders, size) > 0 if case.bystanders.exists() else np.zeros(size, bool)
        reference_pose = _read_poses(case.reference_pose, size, 1) if case.reference_pose.exists() else poses[:1]
        other_poses = _read_poses(case.other_poses, size, len(frames)) if case.other_poses.exists() else None
        return cls(frames, reference, _read_labels(case.mask, size), bystanders, poses, reference_pose, other_poses)

    @cached_property
    def is_scored(self) -> np.ndarray:
        """bool [T]: the frames that metrics see.

        A true frame that is a copy of the reference was given to the model, so copying the input would get it right.
        A blank one, as at the end of a fade, shows no dance. Both are left out of every metric, for every system alike.
        """
        return np.array([not (is_copy(frame, self.reference) or is_blank(frame)) for frame in self.frames])

    def scored(self, frames: Frames) -> Iterator[np.ndarray]:
        """Yield the frames that are scored, of the true video or of an answer."""
        return compress(frames, self.is_scored)


@dataclass(frozen=True)
class Answer:
    """One system's video for a case, with as many frames as the truth and at its size."""

    frames: Frames
    poses: Poses | None = None  # of the people in its frames, if they came with it
    is_still: bool = False  # every frame is the same picture

    @classmethod
    def read(cls, video: Path, truth: Truth) -> Self:
        """Open a result that `find_answers` found, with the keypoints beside it if there are any."""
        size, length = Size.of(truth.reference), len(truth.frames)
        keypoints = keypoints_of(video)
        poses = _read_poses(keypoints, size, length) if keypoints.exists() else None
        return cls(StoredFrames(video, size, length), poses)

    @classmethod
    def held_still(cls, truth: Truth) -> Self:
        """Return the baseline that repeats the reference in every frame."""
        length = len(truth.frames)
        frames = np.broadcast_to(truth.reference, (length, *truth.reference.shape))  # a view, which takes no memory
        return cls(frames, truth.reference_pose[[0] * length], is_still=True)

    def map_scored(self, function: Callable[[np.ndarray], T], truth: Truth) -> Iterator[T]:
        """Yield `function` of each scored frame. For a still answer, it is computed only once."""
        if self.is_still:
            return repeat(function(next(iter(self.frames))), int(truth.is_scored.sum()))
        return map(function, truth.scored(self.frames))


@dataclass(frozen=True)
class Scores:
    """One answer's scores, by metric. A metric that does not apply to the case is absent."""

    case: dict[str, float] = field(default_factory=dict)
    subjects: dict[str, dict[int, float]] = field(default_factory=dict)  # by metric, and then by subject


def find_answers(cases: dict[str, Case], folder: Path) -> dict[str, Path]:
    """Return each case's result in `folder`: a video file or a folder of pictures.

    Every case must have exactly one, up to date and as long as its truth. A mean that left some out would flatter.
    """
    if not folder.is_dir():
        raise CodanceError(f"{folder}: no such folder")
    entries: dict[str, list[Path]] = {}
    for entry in list_folder(folder):
        if is_video(entry) or (entry.is_dir() and list_pictures(entry)):
            entries.setdefault(folded(_result_name(entry)), []).append(entry)

    missing = [name for name in cases if folded(name) not in entries]
    if missing:
        raise CodanceError(f"{folder}: has no finished result for {listed(missing)}; each needs NAME.mp4 or NAME/*.png")
    outdated = [name for name, case in cases.items() if Results(folder).is_outdated(name, case)]
    if outdated:
        raise CodanceError(f"{folder}: has an outdated result for {listed(outdated)}; run `codance batch` again")

    answers = {}
    for name, case in cases.items():
        video, *others = entries[folded(name)]
        if others:
            raise CodanceError(f"{folder}: case {name} has two results, {video.name} and {others[0].name}")
        length, true_length = count_stored_frames(video), count_stored_frames(target_of(case))
        if length != true_length:
            raise CodanceError(f"{video}: has {length} frames, but case {name} has {true_length}")
        # Decoding one frame finds a video of the wrong shape before any network loads.
        next(iter(StoredFrames(video, Size.of(read_picture(case.reference)), length)))
        answers[name] = video
    return answers


def target_of(case: Case) -> Path:
    """Return the path of a case's true video, which scoring cannot do without."""
    target = case.find_target()
    if target is None:
        raise CodanceError(f"{case.folder}: has no true video, as target.mp4 or target/*.png")
    return target


def keypoints_of(video: Path) -> Path:
    """Return where a result's own keypoints would be: `NAME.json`, beside it."""
    return video.with_name(f"{_result_name(video)}.json")


def _result_name(video: Path) -> str:
    return video.name if video.is_dir() else video.stem


def _read_labels(file: Path, size: Size) -> np.ndarray:
    mask = read_mask(file)
    return Fit(Size.of(mask), size).mask(mask)


def _read_poses(file: Path, size: Size, frames: int) -> Poses:
    poses = read_poses(file, size, allow_nobody=True)
    if len(poses) != frames:
        raise CodanceError(f"{file}: has {len(poses)} frames of keypoints, not {frames}")
    return poses.fitted(Fit(size, size))
