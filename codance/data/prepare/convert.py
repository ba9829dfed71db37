"""Converting one source clip to its prepared form."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import numpy as np

from codance.core.errors import CodanceError
from codance.core.files import list_folder, printable, write_text
from codance.core.fingerprint import fingerprint
from codance.core.ownership import OutputFolder, files_in
from codance.data.cases import Case
from codance.data.dataset import Clip, ClipRecord
from codance.data.prepare.footage import Settings, check_length, write_footage
from codance.data.prepare.sources import Source
from codance.media.canvas import Fit, Size
from codance.media.masks import read_mask
from codance.media.pictures import list_pictures, read_picture, write_picture
from codance.media.video import stream_video
from codance.pose.dwpose import DWPose
from codance.pose.files import write_poses
from codance.pose.keypoints import Poses
from codance.subjects.boxes import skeleton_boxes
from codance.subjects.masks import Segmenter
from codance.subjects.prompt import counting_prompt

Reference = tuple[np.ndarray, np.ndarray]
"""A picture [H, W, 3] and its subjects' labels [H, W], both uint8 and at the prepared video's size."""


def convert(
    source: Source, clip: Clip, output: OutputFolder, settings: Settings, segment: Segmenter, estimator: DWPose | None
) -> None:
    """Write `clip` from `source`, unless it was already made from the same files and settings.

    A `CodanceError` says why the source is left out.
    """
    source.check_usable()
    footage = fingerprint(source.footage)
    extras = source.path if source.is_case else source.masks
    options = asdict(replace(settings, min_frames=0))
    inputs = fingerprint(footage, *source.poses, source.caption, extras, options, segment.name)
    if clip.record_file.exists():
        earlier = clip.record()
        if earlier.inputs_fingerprint == inputs:
            check_length(earlier.frames, settings)
            return
        if earlier.source != printable(source.path) and earlier.footage_fingerprint != footage:
            raise CodanceError(f"the dataset has a clip of this name from {earlier.source}; rename one")
        if not is_uncorrected(clip):
            raise CodanceError(f"{clip.folder} has corrections that redoing it would lose; delete it to redo it")

    with output.writing(clip.folder) as partial:
        new = Clip(partial)
        poses, fit, frame_numbers = write_footage(source, new.video, settings, estimator)
        write_text(new.caption_file, _caption(source, poses) + "\n")
        reference_count = 0
        if poses is not None and settings.task == "animation":
            write_poses(new.poses, poses)
            if source.is_case:
                references = _case_reference(Case(source.path), fit)
            else:
                references = _frame_references(source, new.video, poses, fit, frame_numbers, settings, segment)
            reference_count = _write_references(new, references)
        ClipRecord(
            source=printable(source.path),
            footage_fingerprint=footage,
            inputs_fingerprint=inputs,
            files_fingerprint=_files_fingerprint(new),
            frames=len(frame_numbers),
            height=fit.canvas.height,
            width=fit.canvas.width,
            references=reference_count,
        ).write(new.record_file)


def is_uncorrected(clip: Clip) -> bool:
    """Whether a clip's folder holds the files that its own record describes, and no others."""
    if not clip.record_file.is_file() or any(name.startswith(".") for name in files_in(clip.folder)):
        return False
    return clip.record().files_fingerprint == _files_fingerprint(clip)


def _files_fingerprint(clip: Clip) -> str:
    return fingerprint(*(file for file in list_folder(clip.folder) if file != clip.record_file))


def _caption(source: Source, poses: Poses | None) -> str:
    caption = source.read_caption()
    if caption:
        return caption
    if poses is None:
        raise CodanceError(f"no caption: nothing in {source.stem}.txt, and no keypoints to count the dancers in")
    return counting_prompt(poses.head_count)


def _write_references(clip: Clip, references: Iterator[Reference]) -> int:
    """Write the references whose masks have a subject, and return how many those are."""
    count = 0
    for picture, mask in references:
        if mask.any():
            write_picture(clip.reference(count), picture)
            write_picture(clip.mask(count), mask)
            count += 1
    if count == 0:
        raise CodanceError("the mask of every reference frame is empty")
    return count


def _case_reference(case: Case, fit: Fit) -> Iterator[Reference]:
    """Yield the one reference that a case has of its own."""
    picture = read_picture(case.reference)
    mask = _read_fitted_mask(case.mask, fit)
    yield _fit_to_video(picture, case.reference, fit).picture(picture), mask


def _frame_references(
    source: Source,
    video: Path,
    poses: Poses,
    fit: Fit,
    frame_numbers: list[int],
    settings: Settings,
    segment: Segmenter,
) -> Iterator[Reference]:
    """Yield frames of the prepared `video`, spread evenly over those that show every dancer.

    `frame_numbers` has the source's frame for each of the video's, by which a given mask is found.
    """
    given_masks = list_pictures(source.masks) if source.masks else []
    if source.masks and len(given_masks) != source.frame_count:
        raise CodanceError(f"{source.masks.name}/ has {len(given_masks)} masks for {source.frame_count} frames")
    with_everyone = np.flatnonzero(poses.present.sum(1) == poses.head_count)
    positions = (np.arange(settings.references) + 0.5) * len(with_everyone) / settings.references
    chosen = set(with_everyone[positions.astype(int)])
    for index, picture in islice(stream_video(video), max(chosen) + 1):
        if index not in chosen:
            continue
        if given_masks:
            yield picture, _read_fitted_mask(given_masks[frame_numbers[index]], fit)
        else:
            yield picture, segment(picture, skeleton_boxes(poses, index))


def _read_fitted_mask(file: Path, fit: Fit) -> np.ndarray:
    mask = read_mask(file)
    return _fit_to_video(mask, file, fit).mask(mask)


def _fit_to_video(pixels: np.ndarray, file: Path, video_fit: Fit) -> Fit:
    """Return the fit that takes a picture of the source's shape, at any size, to the prepared video's size."""
    size = Size.of(pixels)
    if not size.has_shape_of(video_fit.source):
        raise CodanceError(f"{file.name} is {size}, but the clip is {video_fit.source}")
    return Fit(size, video_fit.canvas)
