"""One source clip to its prepared form."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

from codance.core.errors import CodanceError
from codance.core.files import atomic, list_folder, read_text, write_text
from codance.core.fingerprint import fingerprint
from codance.data import cases
from codance.data.dataset import CRF, Clip, ClipRecord, Task
from codance.data.sources import Source
from codance.media.canvas import Fit, Size
from codance.media.pictures import list_pictures, read_mask, read_picture, write_picture
from codance.media.timing import at_rate, evenly_timed
from codance.media.video import stream_video, write_video
from codance.pose.files import read_poses, write_poses
from codance.pose.keypoints import Poses
from codance.subjects.boxes import skeleton_boxes
from codance.subjects.masks import Segmenter
from codance.subjects.prompt import counting_prompt


@dataclass(frozen=True)
class Settings:
    task: Task
    fps: float
    folder_fps: float
    min_frames: int
    max_short_side: int
    references: int


def convert(source: Source, clip: Clip, settings: Settings, segment: Segmenter) -> None:
    """Does nothing if the clip was already made from the same files. A `CodanceError` says why it is left out."""
    if len(source.poses) > 1:
        raise CodanceError(f"several keypoint files match: {', '.join(file.name for file in source.poses)}")
    if settings.task == "animation" and not source.poses:
        raise CodanceError(f"no keypoints: no {source.stem}.json, {source.stem}.*.json or {source.stem}/ in --poses")
    footage = fingerprint(source.footage)
    extras = source.path if source.is_case else source.masks
    inputs = fingerprint(
        footage, *source.poses, source.caption, extras, asdict(replace(settings, min_frames=0)), segment.name
    )
    if clip.record_file.exists():
        earlier = clip.record()
        if earlier.inputs_fingerprint == inputs:
            _check_length(earlier.frames, settings)
            return
        if earlier.source != str(source.path) and earlier.footage_fingerprint != footage:
            raise CodanceError(f"the dataset has a clip of this name from {earlier.source}; rename one")
        if earlier.files_fingerprint != _files_fingerprint(clip):
            raise CodanceError(f"{clip.folder} has corrections that redoing it would lose; delete it to redo it")

    with atomic(clip.folder) as partial:
        new = Clip(partial)
        poses, fit, numbers = _write_video(source, new, settings)
        write_text(new.caption_file, _caption(source, poses) + "\n")
        references = 0
        if poses is not None and settings.task == "animation":
            write_poses(new.poses, poses)
            for picture, mask in _references(source, new, poses, fit, numbers, settings, segment):
                write_picture(new.reference(references), picture)
                write_picture(new.mask(references), mask)
                references += 1
            if not references:
                raise CodanceError("the mask of every reference frame is empty")
        ClipRecord(
            source=str(source.path), footage_fingerprint=footage, inputs_fingerprint=inputs,
            files_fingerprint=_files_fingerprint(new),
            frames=len(numbers), height=fit.canvas.height, width=fit.canvas.width, references=references,
        ).write(new.record_file)  # fmt: skip


def _files_fingerprint(clip: Clip) -> str:
    return fingerprint(*(file for file in list_folder(clip.folder) if file != clip.record_file))


def _check_length(frames: int, settings: Settings) -> None:
    if frames < settings.min_frames:
        raise CodanceError(f"too short: {frames} frames at {settings.fps:g} fps, of {settings.min_frames} needed")


def _write_video(source: Source, clip: Clip, settings: Settings) -> tuple[Poses | None, Fit, list[int]]:
    """Returns the poses on the new video, the fit that took them there, and which source frames it is made of."""
    size = Size.of(next(_frames(source, settings.fps, settings.folder_fps))[1])
    poses = read_poses(source.poses[0], size) if source.poses else None
    folder_fps = settings.folder_fps
    if poses is not None:
        _check_placed_on(poses, size)
        if poses.fps and source.footage.is_dir() and (source.is_case or len(poses) == source.frame_count):
            folder_fps = poses.fps
    frames = _frames(source, settings.fps, folder_fps)
    # Keypoints may cover only the start of a clip. Without a rate of their own, they have an entry for each frame.
    if poses is not None and settings.task == "animation":
        if poses.fps:
            frames = islice(frames, len(poses.resampled(settings.fps)))
        else:
            frames = takewhile(lambda frame: frame[0] < len(poses), frames)

    scale = min(1, settings.max_short_side / min(size))
    fit = Fit(size, Size(*(max(2, math.floor(side * scale / 2 + 1e-6) * 2) for side in size)))
    numbers = []

    def fitted() -> Iterator[np.ndarray]:
        for number, frame in frames:
            if Size.of(frame) != size:
                raise CodanceError(f"frame {number} is {Size.of(frame)}, but the first is {size}")
            numbers.append(number)
            yield fit.picture(frame)

    write_video(clip.video, fitted(), settings.fps, CRF)
    _check_length(len(numbers), settings)
    if poses is None or settings.task == "text":
        return poses, fit, numbers
    given, length = (
        (len(poses.resampled(settings.fps)), len(numbers)) if poses.fps else (len(poses), source.frame_count)
    )
    if given > 1.05 * length + 1:
        raise CodanceError(f"the keypoints last {given} frames but the clip only {length}; is their `fps` right?")
    on_video = poses.resampled(settings.fps)[: len(numbers)] if poses.fps else replace(poses[numbers], fps=settings.fps)
    if not on_video.present.any():
        raise CodanceError("nobody is in the frames that the video and the keypoints share")
    return on_video.fitted(fit), fit, numbers


def _check_placed_on(poses: Poses, size: Size) -> None:
    if not poses.size.has_shape_of(size):
        raise CodanceError(f"the keypoints are for a {poses.size} frame, but the clip is {size}")
    points = poses.joints[poses.visible][:, :2]
    if (outside := ((points < 0) | (points > poses.size[::-1])).any(1).mean()) > 0.5:
        raise CodanceError(f"{outside:.0%} of the joints are outside the {poses.size} frame; give their canvas size")


def _frames(source: Source, fps: float, folder_fps: float) -> Iterator[tuple[int, np.ndarray]]:
    if not source.footage.is_dir():
        return stream_video(source.footage, fps)
    if not (files := list_pictures(source.footage)):
        raise CodanceError(f"{source.footage}: holds no pictures")
    return ((number, read_picture(file)) for number, file in at_rate(evenly_timed(enumerate(files), folder_fps), fps))


def _caption(source: Source, poses: Poses | None) -> str:
    if source.caption and (caption := " ".join(read_text(source.caption).split())):
        return caption
    if poses is None:
        raise CodanceError(f"no caption: nothing in {source.stem}.txt, and no keypoints to count the dancers in")
    return counting_prompt(poses.head_count)


def _references(
    source: Source, clip: Clip, poses: Poses, fit: Fit, numbers: list[int], settings: Settings, segment: Segmenter
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pictures with their masks: a case's own, or frames spread over those that show everyone."""

    def on_video(pixels: np.ndarray, file: Path) -> Fit:
        if not Size.of(pixels).has_shape_of(fit.source):
            raise CodanceError(f"{file.name} is {Size.of(pixels)}, but the clip is {fit.source}")
        return Fit(Size.of(pixels), fit.canvas)

    def fitted_mask(file: Path) -> np.ndarray:
        return on_video(mask := read_mask(file), file).mask(mask)

    if source.is_case:
        picture, mask = read_picture(file := source.path / cases.REFERENCE), fitted_mask(source.path / cases.MASK)
        if mask.any():
            yield on_video(picture, file).picture(picture), mask
        return

    given = list_pictures(source.masks) if source.masks else []
    if source.masks and len(given) != source.frame_count:
        raise CodanceError(f"{source.masks.name}/ has {len(given)} masks for {source.frame_count} frames")
    full = np.flatnonzero(poses.present.sum(1) == poses.head_count)
    chosen = set(full[((np.arange(settings.references) + 0.5) * len(full) / settings.references).astype(int)])
    for index, picture in islice(stream_video(clip.video), max(chosen) + 1):
        if index in chosen:
            mask = fitted_mask(given[numbers[index]]) if given else segment(picture, skeleton_boxes(poses, index))
            if mask.any():
                yield picture, mask
