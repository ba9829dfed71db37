"""Bringing one source's clips up to date, without losing a correction or another source's clip."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from codance.core.errors import CodanceError, ModelUnavailable, describe
from codance.core.files import list_folder, printable
from codance.core.fingerprint import fingerprint
from codance.core.ownership import OutputFolder
from codance.data.dataset import Clip, Dataset, SourceRecord
from codance.data.prepare.clips import Origin, is_uncorrected, write_clip
from codance.data.prepare.copies import readable_records
from codance.data.prepare.footage import Settings, check_length
from codance.data.prepare.pieces import TOO_SHORT, Piece, edit_source
from codance.data.prepare.sources import Source
from codance.media.pictures import list_pictures
from codance.pose.dwpose import DWPose
from codance.subjects.masks import Segmenter

TAG_DIGITS = 6  # of its footage's fingerprint, which end the name of a source whose own is taken


def piece_name(source_name: str, number: int) -> str:
    """The name of a clip that is one of several from its source. They count from 1."""
    return f"{source_name}.part{number}"


class Inventory(NamedTuple):
    """What a dataset holds, before any source is added to it."""

    pieces: dict[str, list[Clip]]  # the clips that `piece_name` could have named, by their source's name
    moved: dict[str, str]  # by its footage's fingerprint, the name of each source that is no longer at its path

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Take it from the clips' names and records."""
        pieces, moved, records = defaultdict(list), {}, readable_records(dataset)
        for clip in dataset.clips():
            name = re.sub(r"\.part\d+$", "", clip.folder.name)
            if name != clip.folder.name:
                pieces[name].append(clip)
            if clip in records and not os.path.lexists(records[clip].source):
                moved[records[clip].footage_fingerprint] = name
        return cls(dict(pieces), moved)


def convert(
    source: Source,
    dataset: Dataset,
    inventory: Inventory,
    output: OutputFolder,
    settings: Settings,
    segment: Segmenter,
    estimator: DWPose | None,
) -> str:
    """Write a source's clips, unless they were already made from the same files and settings.

    Returns its name in the dataset, which `_name_for` chooses. A `CodanceError` says why the source is left out, and
    its earlier clips are then as they were.
    """
    source.check_usable()
    origin = _origin_of(source, settings, segment.name)
    settings = replace(settings, clean=settings.clean and not source.is_case)
    name = _name_for(source, origin, dataset, inventory)
    own = [clip for clip in _clips_named(name, dataset, inventory.pieces) if _is_from(clip, origin)]
    try:
        if not _is_up_to_date(name, origin, dataset, own, settings):
            _redo(replace(source, name=name), origin, dataset, own, output, settings, segment, estimator)
    except (CodanceError, FileNotFoundError) as error:
        if not own or isinstance(error, ModelUnavailable):
            raise
        raise CodanceError(f"{describe(error)} (the dataset keeps the clips it had of it)") from error
    return name


def _redo(
    source: Source,
    origin: Origin,
    dataset: Dataset,
    own: list[Clip],
    output: OutputFolder,
    settings: Settings,
    segment: Segmenter,
    estimator: DWPose | None,
) -> None:
    """Write those of a source's clips that are missing or out of date. `own` are the ones that it has."""
    whole, source_file = dataset.clip(source.name), dataset.source_file(source.name)
    for clip in own:
        if clip.record().inputs_fingerprint != origin.inputs:  # before the long work
            _check_replaceable(clip, origin)
    output.check_replaceable(source_file)

    edit = edit_source(source, settings, estimator)
    clips = [dataset.clip(piece_name(source.name, number)) for number, _ in enumerate(edit.pieces, 1)]
    clips = clips if len(clips) > 1 else [whole]
    deleted = _deleted_pieces(source_file, dict(zip(clips, edit.pieces, strict=True)), own, settings.fps)
    pieces = {
        clip: piece
        for clip, piece in zip(clips, edit.pieces, strict=True)
        if clip not in deleted and not _holds(clip, piece, origin, settings.fps)
    }
    outdated = set(own) - (set(clips) - deleted)
    for clip in (*pieces, *outdated):
        _check_replaceable(clip, origin)
    frames = edit.footage.frames(np.array([tick for piece in pieces.values() for tick in piece.ticks], int))
    with contextlib.ExitStack() as writing:  # no clip takes its name until all are whole
        for clip, piece in pieces.items():
            partial = Clip(writing.enter_context(output.writing(clip.folder)))
            write_clip(partial, piece, islice(frames, len(piece.ticks)), edit.footage, origin, settings, segment)
        output.remove(source_file)
    for clip in outdated:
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
    footage = container = fingerprint(source.footage)
    if source.footage.is_dir():  # it may hold masks or notes too
        frames = list_pictures(source.footage)
        if frames != list_folder(source.footage):
            footage = fingerprint([(frame.name, fingerprint(frame)) for frame in frames])
    extras = source.path if source.is_case else source.masks
    options = asdict(replace(settings, min_frames=0))
    if settings.clean:
        del options["clean"]
    caption = source.caption or source.listed_caption
    return Origin(footage, fingerprint(container, *source.poses, caption, extras, options, sam), container)


def _name_for(source: Source, origin: Origin, dataset: Dataset, inventory: Inventory) -> str:
    """The name under which the dataset has this footage, or else the source's own, with a tag if that is taken."""
    tagged = f"{source.name}-{origin.footage[:TAG_DIGITS]}"
    if dataset.source_file(tagged).exists() or _clips_named(tagged, dataset, inventory.pieces):
        return tagged
    clips = _clips_named(source.name, dataset, inventory.pieces)
    is_a_dropped_copy = not clips and dataset.source_file(source.name).exists()
    if is_a_dropped_copy or any(_is_from(clip, origin) for clip in clips):
        return source.name
    return inventory.moved.get(origin.footage) or (tagged if clips else source.name)


def _clips_named(name: str, dataset: Dataset, pieces: Mapping[str, Sequence[Clip]]) -> list[Clip]:
    return [clip for clip in (dataset.clip(name), *pieces.get(name, ())) if clip.record_file.exists()]


def _is_up_to_date(name: str, origin: Origin, dataset: Dataset, earlier: list[Clip], settings: Settings) -> bool:
    """A piece that the user has deleted stays deleted. The source is redone only once nothing of it is left."""
    source_file, whole = dataset.source_file(name), dataset.clip(name)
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
        if whole not in earlier or whole.record().inputs_fingerprint != origin.inputs:
            return False
        if settings.clean and whole.thumbnails.exists():  # the command was killed before it wrote the source's record
            return False
        clips = [whole]
    check_length(max(clip.record().frames for clip in clips), settings)
    return True


def _deleted_pieces(source_file: Path, pieces: dict[Clip, Piece], own: list[Clip], fps: float) -> set[Clip]:
    """Those of the new `pieces` that mostly show what the user has deleted, however the footage is now cut."""
    if not (source_file.exists() and own):
        return set()
    record = SourceRecord.read(source_file)
    if set(record.clips) <= {clip.folder.name for clip in own}:
        return set()
    spans = [(each.start, each.start + each.frames / fps) for each in map(Clip.record, own)]
    spans += [(stretch.start, stretch.end) for stretch in record.dropped]

    def is_deleted(piece: Piece) -> bool:
        middles = (np.array(piece.ticks) + 0.5) / fps
        is_accounted_for = np.any([(start <= middles) & (middles < end) for start, end in spans], axis=0)
        return bool(is_accounted_for.mean() < 0.5)

    return {clip for clip, piece in pieces.items() if is_deleted(piece)}


def _holds(clip: Clip, piece: Piece, origin: Origin, fps: float) -> bool:
    """Whether a clip was already made of this piece, from the same files and settings."""
    if not clip.record_file.exists():
        return False
    record = clip.record()
    made_of = (record.inputs_fingerprint, round(record.start * fps), record.frames, record.size)
    return made_of == (origin.inputs, piece.ticks.start, len(piece.ticks), piece.crop.size)


def _is_from(clip: Clip, origin: Origin) -> bool:
    return clip.record().footage_fingerprint in (origin.footage, origin.container)


def _check_replaceable(clip: Clip, origin: Origin) -> None:
    if not clip.record_file.exists():
        return
    if not _is_from(clip, origin):
        raise CodanceError(f"the dataset has a clip of this name from {clip.record().source}; rename one")
    if not is_uncorrected(clip):
        raise CodanceError(f"{clip.folder} has corrections that redoing it would lose; delete it to redo it")
