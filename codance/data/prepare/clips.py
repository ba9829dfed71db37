"""Writing one piece of a source as a prepared clip."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from codance.core.errors import CodanceError
from codance.core.files import list_folder, printable, write_text
from codance.core.fingerprint import LINE_ENDINGS, fingerprint, with_line_ending
from codance.core.ownership import files_in
from codance.data.cases import Case
from codance.data.dataset import CRF, Clip, ClipRecord
from codance.data.prepare.camera import CameraMeter
from codance.data.prepare.footage import Footage, Settings
from codance.data.prepare.likeness import THUMBNAIL_SIDE, write_thumbnails
from codance.data.prepare.pieces import Piece
from codance.data.prepare.sources import Source
from codance.media.canvas import Crop, Size
from codance.media.frames import Converter, TimedFrame
from codance.media.masks import read_mask
from codance.media.pictures import list_pictures, read_picture, write_picture
from codance.media.video import write_video
from codance.pose.files import read_poses, write_poses
from codance.pose.keypoints import Poses
from codance.subjects.boxes import skeleton_boxes
from codance.subjects.masks import Segmenter
from codance.subjects.prompt import counting_prompt


class Origin(NamedTuple):
    """The fingerprints by which a source's clips are known."""

    footage: str  # of its video, or its frames alone
    inputs: str
    container: str  # of its video, or its frames' whole folder, which stored clips have as their footage


class _Reference(NamedTuple):
    """A picture [H, W, 3], its subjects' labels [H, W] and their pose, all at the prepared video's size."""

    picture: np.ndarray
    labels: np.ndarray
    pose: Poses | None


def write_clip(
    clip: Clip,
    piece: Piece,
    frames: Iterator[TimedFrame],
    footage: Footage,
    origin: Origin,
    settings: Settings,
    segment: Segmenter,
) -> None:
    """Write all of a clip's files. `frames` yields the piece's own, and no others."""
    source, poses = footage.source, piece.poses if settings.task == "animation" else None
    write_text(clip.caption_file, _caption(source, piece.poses) + "\n")
    chosen, camera = set[int](), None
    if poses is not None and not source.is_case:
        chosen, camera = _reference_frames(poses, settings.references), CameraMeter(poses, settings.fps)
    pictures, thumbnails, convert = {}, [], Converter()

    def cropped() -> Iterator[av.VideoFrame]:
        """Yield the frames for the encoder, and take from each what the clip's other files need."""
        for number, frame in enumerate(frames):
            for_encoder = frame.for_encoder(piece.crop)
            as_written = TimedFrame(frame.start, frame.duration, for_encoder, convert)
            if not source.is_case:
                thumbnails.append(as_written.grey(Size(THUMBNAIL_SIDE, THUMBNAIL_SIDE)).copy())
            if camera:
                camera.add(number, as_written)
            if number in chosen:
                pictures[number] = frame.pixels(piece.crop)
            yield for_encoder

    write_video(clip.video, cropped(), settings.fps, CRF, generated=False)
    if thumbnails:
        write_thumbnails(clip, np.stack(thumbnails))

    reference_count = 0
    if poses is not None:
        write_poses(clip.poses, poses)
        if source.is_case:
            references = _case_reference(Case(source.path), piece.crop)
        else:
            references = _frame_references(pictures, piece, footage, segment)
        reference_count = _write_references(clip, references)
    ClipRecord(
        source=printable(source.path),
        footage_fingerprint=origin.footage,
        inputs_fingerprint=origin.inputs,
        files_fingerprint=next(_files_fingerprints(clip)),
        frames=len(piece.ticks),
        height=piece.crop.size.height,
        width=piece.crop.size.width,
        references=reference_count,
        start=piece.ticks.start / settings.fps,
        bars=piece.bars,
        camera_motion=camera.speed() if camera else None,
    ).write(clip.record_file)


def is_uncorrected(clip: Clip) -> bool:
    """Whether a clip's folder holds the files that its own record describes, and no others."""
    if not clip.record_file.is_file() or any(name.startswith(".") for name in files_in(clip.folder)):
        return False
    return clip.record().files_fingerprint in _files_fingerprints(clip)


def _files_fingerprints(clip: Clip) -> Iterator[str]:
    """Yield the fingerprint of a clip's files as they are, and then with each kind of line ending."""
    files = [file for file in list_folder(clip.folder) if file != clip.record_file]
    yield fingerprint(*files)
    for ending in LINE_ENDINGS:
        yield fingerprint(*(with_line_ending(file, ending) for file in files))


def _caption(source: Source, poses: Poses | None) -> str:
    caption = source.read_caption()
    if caption:
        return caption
    if poses is None:
        raise CodanceError(f"no caption: nothing in {source.stem}.txt, and no keypoints to count the dancers in")
    return counting_prompt(poses.head_count)


def _reference_frames(poses: Poses, count: int) -> set[int]:
    """At most `count` frames, spread evenly over those that show every dancer."""
    with_everyone = np.flatnonzero(poses.present.sum(1) == poses.head_count)
    positions = (np.arange(count) + 0.5) * len(with_everyone) / count
    return set(with_everyone[positions.astype(int)].tolist())


def _write_references(clip: Clip, references: Iterator[_Reference]) -> int:
    """Write the references whose masks have a subject, and return how many those are."""
    count = 0
    for picture, labels, pose in references:
        if labels.any():
            write_picture(clip.reference(count), picture)
            write_picture(clip.mask(count), labels)
            if count == 0 and pose is not None:
                write_poses(clip.reference_pose, pose)
            count += 1
    if count == 0:
        raise CodanceError("the mask of every reference frame is empty")
    return count


def _case_reference(case: Case, crop: Crop) -> Iterator[_Reference]:
    """Yield the one reference that a case has of its own."""
    picture = _checked_shape(read_picture(case.reference), case.reference, crop)
    pose = read_poses(case.reference_pose, crop.source).cropped(crop) if case.reference_pose.exists() else None
    yield _Reference(crop.picture(picture), _read_cropped_mask(case.mask, crop), pose)


def _frame_references(
    pictures: dict[int, np.ndarray], piece: Piece, footage: Footage, segment: Segmenter
) -> Iterator[_Reference]:
    """Yield the `pictures` of some of the piece's frames, each with its given mask or else SAM's."""
    masks, poses = footage.source.masks, piece.poses
    given_masks = list_pictures(masks) if masks else []
    if masks and len(given_masks) != footage.frame_count:
        raise CodanceError(f"{masks.name}/ has {len(given_masks)} masks for {footage.frame_count} frames")
    assert poses is not None
    for frame, picture in pictures.items():
        if given_masks:
            labels = _read_cropped_mask(given_masks[footage.numbers[piece.ticks[frame]]], piece.crop)
        else:
            labels = segment(picture, skeleton_boxes(poses, frame))
        yield _Reference(picture, labels, poses[[frame]])


def _read_cropped_mask(file: Path, crop: Crop) -> np.ndarray:
    return crop.mask(_checked_shape(read_mask(file), file, crop))


def _checked_shape(pixels: np.ndarray, file: Path, crop: Crop) -> np.ndarray:
    """Refuse a picture or mask that has not the source's shape. It may be at any size."""
    if not Size.of(pixels).has_shape_of(crop.source):
        raise CodanceError(f"{file.name} is {Size.of(pixels)}, but the clip is {crop.source}")
    return pixels
