"""Bringing one source's clips up to date, without losing a correction or another source's clip."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import numpy as np

from codance.core.errors import CodanceError
from codance.core.files import list_folder, printable
from codance.core.fingerprint import fingerprint
from codance.core.ownership import OutputFolder
from codance.data.dataset import Clip, Dataset, SourceRecord
from codance.data.prepare.clips import Origin, is_uncorrected, write_clip
from codance.data.prepare.footage import Settings, check_length
from codance.data.prepare.pieces import TOO_SHORT, edit_source
from codance.data.prepare.sources import Source
from codance.pose.dwpose import DWPose
from codance.subjects.masks import Segmenter


def piece_name(source_name: str, number: int) -> str:
    """The name of a clip that is one of several from its source. They count from 1."""
    return f"{source_name}.part{number}"


def without_part(clip_name: str) -> str:
    """The name of the source that `piece_name` would have given this name."""
    return re.sub(r"\.part\d+$", "", clip_name)


def convert(
    source: Source,
    dataset: Dataset,
    earlier_pieces: Sequence[Clip],
    output: OutputFolder,
    settings: Settings,
    segment: Segmenter,
    estimator: DWPose | None,
) -> None:
    """Write a source's clips, unless they were already made from the same files and settings.

    `earlier_pieces` are the dataset's clips that are named as this source's pieces. A `CodanceError` says why the
    source is left out, and its earlier clips are then as they were.
    """
    source.check_usable()
    origin = _origin_of(source, settings, segment.name)
    settings = replace(settings, clean=settings.clean and not source.is_case)
    whole, source_file = dataset.clip(source.name), dataset.source_file(source.name)
    earlier = [clip for clip in (whole, *earlier_pieces) if clip.record_file.exists()]
    if _is_up_to_date(source, origin, dataset, earlier, settings):
        return
    own = [clip for clip in earlier if _is_from(clip, source, origin)]
    for clip in (whole, *own):
        _check_replaceable(clip, source, origin)
    output.check_replaceable(source_file)

    edit = edit_source(source, settings, estimator)
    clips = [dataset.clip(piece_name(source.name, number)) for number, _ in enumerate(edit.pieces, 1)]
    clips = clips if len(clips) > 1 else [whole]
    deleted = _deleted_pieces(source_file, clips, own, origin)
    pieces = {clip: piece for clip, piece in zip(clips, edit.pieces, strict=True) if clip not in deleted}
    frames = edit.footage.frames(np.concatenate([piece.ticks for piece in pieces.values()]))
    with contextlib.ExitStack() as writing:  # no clip takes its name until all are whole
        for clip, piece in pieces.items():
            _check_replaceable(clip, source, origin)
            partial = Clip(writing.enter_context(output.writing(clip.folder)))
            write_clip(partial, piece, islice(frames, len(piece.ticks)), edit.footage, origin, settings, segment)
        output.remove(source_file)
    for clip in set(own) - set(clips):
        output.remove(clip.folder)
    if settings.clean:
        seconds = len(edit.footage.numbers) / settings.fps
        files = list_folder(source.footage) if source.footage.is_dir() else [source.footage]
        with output.writing(source_file) as partial_file:
            SourceRecord(
                source=printable(source.path),
                inputs_fingerprint=origin.inputs,
                seconds=seconds,
                cuts=tuple(edit.cuts),
                clips=tuple(clip.folder.name for clip in clips),
                dropped=tuple(edit.dropped),
                min_frames=settings.min_frames,
                has_caption=bool(source.read_caption()),
                bytes_per_second=round(sum(file.stat().st_size for file in files) / seconds),
            ).write(partial_file)


def _origin_of(source: Source, settings: Settings, sam: str) -> Origin:
    """`min_frames` is left out, since it changes no clip. Stored clips rely on these parts' order."""
    footage = fingerprint(source.footage)
    extras = source.path if source.is_case else source.masks
    options = asdict(replace(settings, min_frames=0))
    if settings.clean:
        del options["clean"]
    caption = source.caption or source.listed_caption
    return Origin(footage, fingerprint(footage, *source.poses, caption, extras, options, sam))


def _is_up_to_date(source: Source, origin: Origin, dataset: Dataset, earlier: list[Clip], settings: Settings) -> bool:
    """A piece that the user has deleted stays deleted. The source is redone only once nothing of it is left."""
    source_file, whole = dataset.source_file(source.name), dataset.clip(source.name)
    if source_file.exists():
        record = SourceRecord.read(source_file)
        clips = [clip for clip in earlier if clip.folder.name in record.clips]
        if record.inputs_fingerprint != origin.inputs:
            return False
        if not clips:
            return not record.clips  # all of it is a duplicate
        has_short_piece = any(stretch.reason == TOO_SHORT for stretch in record.dropped)
        if settings.min_frames < record.min_frames and has_short_piece:
            return False
    else:
        # A clip that has thumbnails was cleaned, so the command was killed before it wrote the source's record.
        if whole not in earlier or whole.record().inputs_fingerprint != origin.inputs or whole.thumbnails.exists():
            return False
        clips = [whole]
    check_length(max(clip.record().frames for clip in clips), settings)
    return True


def _deleted_pieces(source_file: Path, clips: list[Clip], own: list[Clip], origin: Origin) -> set[Clip]:
    """Those of `clips` that the user has deleted, if the same footage was cut into the same pieces before."""
    if not (source_file.exists() and own and own[0].record().footage_fingerprint == origin.footage):
        return set()
    record = SourceRecord.read(source_file)
    copies = sum(stretch.copy_of is not None for stretch in record.dropped)
    if len(record.clips) + copies != len(clips):
        return set()
    return {clip for clip in clips if clip.folder.name in record.clips and not clip.exists()}


def _is_from(clip: Clip, source: Source, origin: Origin) -> bool:
    record = clip.record()
    return record.source == printable(source.path) or record.footage_fingerprint == origin.footage


def _check_replaceable(clip: Clip, source: Source, origin: Origin) -> None:
    if not clip.record_file.exists():
        return
    if not _is_from(clip, source, origin):
        raise CodanceError(f"the dataset has a clip of this name from {clip.record().source}; rename one")
    if not is_uncorrected(clip):
        raise CodanceError(f"{clip.folder} has corrections that redoing it would lose; delete it to redo it")
