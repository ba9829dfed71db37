"""A prepared dataset on disk. Nothing in it depends on a backbone."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from codance.core.errors import CodanceError
from codance.core.files import list_folder, read_text
from codance.core.schema import Record, Schema
from codance.media.canvas import Size

Task = Literal["animation", "text"]
Overlaps = dict[str, tuple[str, ...]]
"""For each clip that has been compared, others that it has frames in common with. All are by `files_fingerprint`."""
INDEX = "dataset.json"
MAX_STILL_CAMERA = 0.01  # of the frame's height a second; a clip whose camera moves faster trains on whole frames
CRF = 12  # x264's constant rate factor for prepared video, at which the loss is not visible


class DatasetRecord(Record):
    """The content of `dataset.json`."""

    format_version: int = 2
    task: Task
    fps: float
    finished: bool
    left_out: dict[str, str] = {}  # noqa: RUF012
    """The reason for each source that `prepare` could not use, by its path."""
    overlaps: Overlaps | None = None
    """None while the clips are as they were in format 1, so that the dataset's runs keep their held-out clips."""


class ClipRecord(Record):
    """The content of a clip's `clip.json`."""

    format_version: int = 2
    source: str
    footage_fingerprint: str
    """Of the source's video or frames."""
    inputs_fingerprint: str
    """Of every file and setting that the clip was made from."""
    files_fingerprint: str
    """Of the clip's own files as they were written, before any correction."""
    frames: int
    height: int
    width: int
    references: int
    start: float = 0
    """Where it starts in its source, in seconds."""
    bars: tuple[int, int, int, int] = (0, 0, 0, 0)
    """The black bars that were cropped from the source's left, top, right and bottom, in its pixels."""
    camera_motion: float | None = None
    """The camera's mean speed, as a fraction of the frame's height a second. None if it was not measured."""

    @property
    def camera_moves(self) -> bool:
        """Whether the camera is known to move."""
        return (self.camera_motion or 0) > MAX_STILL_CAMERA

    @property
    def size(self) -> Size:
        """The prepared video's size in pixels."""
        return Size(self.height, self.width)


class Stretch(Schema):
    """A part of a source that is in no clip. Times are in seconds."""

    start: float
    end: float
    reason: str
    copy_of: str | None = None
    """The clip that it duplicates, if that is the reason."""

    def __str__(self) -> str:
        return f"{self.start:.1f} to {self.end:.1f} s: {self.reason}"


class SourceRecord(Record):
    """What became of a video that `prepare` cleaned. It is written after all of the video's clips."""

    source: str
    inputs_fingerprint: str
    """As in its clips' records, or empty once it must be redone."""
    seconds: float
    cuts: tuple[float, ...]
    """The time at which each shot but the first starts."""
    clips: tuple[str, ...]
    dropped: tuple[Stretch, ...]
    min_frames: int = 0
    has_caption: bool = False
    bytes_per_second: float = 0
    """Of the source's file. With `has_caption`, it decides which of two copies stays."""
    is_deduplicated: bool = False
    """Whether its clips have been compared with the dataset's others."""

    def summary(self) -> str:
        """One line on the cuts, and on how much was dropped for each reason."""
        seconds: dict[str, float] = defaultdict(float)
        for stretch in self.dropped:
            seconds[stretch.reason] += stretch.end - stretch.start
        parts = [f"{len(self.clips)} {'clip' if len(self.clips) == 1 else 'clips'}"]
        parts += [f"cut in {len(self.cuts)} {'place' if len(self.cuts) == 1 else 'places'}"] if self.cuts else []
        return ", ".join(parts + [f"{length:.1f} s dropped ({reason})" for reason, length in seconds.items()])


@dataclass(frozen=True)
class Clip:
    """The paths of one prepared clip's files. A text clip has no poses, references or masks."""

    folder: Path

    @property
    def record_file(self) -> Path:
        """The clip's `ClipRecord`, as JSON."""
        return self.folder / "clip.json"

    @property
    def video(self) -> Path:
        """H.264 at the dataset's constant frame rate."""
        return self.folder / "video.mp4"

    @property
    def poses(self) -> Path:
        """Keypoints, with an entry for each frame of the video."""
        return self.folder / "poses.json"

    @property
    def all_poses(self) -> Path:
        """Only in a composed group: its keypoints with those of the dancers who have none in `poses`."""
        return self.folder / "all-poses.json"

    @property
    def caption_file(self) -> Path:
        """The caption, as UTF-8 text."""
        return self.folder / "caption.txt"

    def reference(self, number: int) -> Path:
        """Return the file of a reference picture, counting from 0."""
        return self.folder / f"reference-{number}.png"

    def mask(self, number: int) -> Path:
        """Return the file with the subjects' labels for a reference picture."""
        return self.folder / f"mask-{number}.png"

    @property
    def reference_pose(self) -> Path:
        """The dancers' keypoints in reference 0. A clip of format 1 has none."""
        return self.folder / "reference-pose.json"

    @property
    def thumbnails(self) -> Path:
        """Each frame in a few grey pixels, by which copies and overlaps are found. A case's clip has none."""
        return self.folder / "thumbnails.npy"

    def exists(self) -> bool:
        """Whether the folder holds a clip. One that has lost its record counts, so that the damage is reported."""
        return self.record_file.is_file() or (self.video.is_file() and self.caption_file.is_file())

    def record(self) -> ClipRecord:
        """Read the clip's record."""
        return ClipRecord.read(self.record_file)

    def caption(self) -> str:
        """Read the clip's caption."""
        return read_text(self.caption_file).strip()


@dataclass(frozen=True)
class Dataset:
    """A folder that `codance prepare` writes."""

    folder: Path
    record: DatasetRecord

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open a dataset to train on. One that is unfinished or empty is refused."""
        if not folder.exists():
            raise CodanceError(f"{folder}: no such folder")
        if not (folder / INDEX).is_file():
            raise CodanceError(f"{folder}: not a prepared dataset; make one with `codance prepare`")
        dataset = cls(folder, DatasetRecord.read(folder / INDEX))
        if not dataset.record.finished:
            raise CodanceError(f"{folder}: `codance prepare` did not finish; run it again to resume")
        if not dataset.clips():
            raise CodanceError(f"{folder}: the dataset is empty; {INDEX} lists any clips that were left out")
        return dataset

    @property
    def clips_folder(self) -> Path:
        """The folder that has a subfolder for each clip."""
        return self.folder / "clips"

    @property
    def sheets_folder(self) -> Path:
        """The folder of contact sheets."""
        return self.folder / "contact-sheets"

    @property
    def sources_folder(self) -> Path:
        """The folder that has a `SourceRecord` for each video that was cleaned."""
        return self.folder / "sources"

    @property
    def previews_folder(self) -> Path:
        """The folder of the small videos that the report plays."""
        return self.folder / "previews"

    def source_file(self, name: str) -> Path:
        """Return the file with the `SourceRecord` of the source of this name, which need not exist."""
        return self.sources_folder / f"{name}.json"

    def source_records(self) -> dict[str, SourceRecord]:
        """Read what became of each video that was cleaned, by its name."""
        files = list_folder(self.sources_folder) if self.sources_folder.is_dir() else []
        return {file.stem: SourceRecord.read(file) for file in files if file.suffix == ".json"}

    def clip(self, name: str) -> Clip:
        """Return the clip of this name, which need not exist yet."""
        return Clip(self.clips_folder / name)

    def clips(self) -> list[Clip]:
        """List the clips that are on disk now, so that deleting one's folder takes it out of training."""
        if not self.clips_folder.is_dir():
            return []
        return [clip for clip in map(Clip, list_folder(self.clips_folder)) if clip.exists()]
