"""Dropping a dataset's copies, letting them back once their originals are gone, and recording its overlaps."""

import contextlib
from collections.abc import Container

from codance.core.errors import CodanceError
from codance.core.ownership import OutputFolder
from codance.data.dataset import Clip, ClipRecord, Dataset, Overlaps, SourceRecord, Stretch
from codance.data.prepare.duplicates import find_copies, find_overlaps

DUPLICATE = "a duplicate of the clip"


def readable_records(dataset: Dataset) -> dict[Clip, ClipRecord]:
    """Read the records of the clips that are not damaged. The report names the others."""
    records = {}
    for clip in dataset.clips():
        with contextlib.suppress(CodanceError):
            records[clip] = clip.record()
    return records


def drop_copies(dataset: Dataset, output: OutputFolder) -> None:
    """Delete the new clips that another already holds, and note that in their sources' records."""
    unchecked = {name: record for name, record in dataset.source_records().items() if not record.is_deduplicated}
    source_of = {dataset.clip(name): record for record in unchecked.values() for name in record.clips}
    clips = [clip for clip in dataset.clips() if clip.thumbnails.exists()] if unchecked else []

    def preference(clip: Clip) -> tuple[bool, float]:
        """A copy stays if it has a caption, and then by the bytes that its source spent on it."""
        return source_of[clip].has_caption, source_of[clip].bytes_per_second * clip.record().frames

    new = sorted((clip for clip in clips if clip in source_of), key=preference, reverse=True)
    duplicates = find_copies(new, originals=[clip for clip in clips if clip not in source_of] + new)

    for name, record in unchecked.items():
        kept, dropped = [], list(record.dropped)
        for clip in map(dataset.clip, record.clips):
            if clip in duplicates:
                stretch = _as_duplicate(clip, duplicates[clip].folder.name, dataset.record.fps)
                if output.remove(clip.folder):
                    dropped.append(stretch)
                    continue
            kept.append(clip.folder.name)
        dropped.sort(key=lambda stretch: stretch.start)
        checked = {"clips": tuple(kept), "dropped": tuple(dropped), "is_deduplicated": True}
        with output.writing(dataset.source_file(name)) as partial:
            record.model_copy(update=checked).write(partial)


def release_copies(dataset: Dataset, originals: Container[str], output: OutputFolder) -> set[str]:
    """Mark the sources that lost a copy to a clip which is not among `originals` to be redone. Returns their names."""
    names = set()
    for name, record in dataset.source_records().items():
        released = with_originals(record, originals)
        if released != record and output.is_ours(dataset.source_file(name)):
            with output.writing(dataset.source_file(name)) as partial:
                released.write(partial)
            names.add(name)
    return names


def with_originals(record: SourceRecord, originals: Container[str]) -> SourceRecord:
    """Return a source's record as it stands when only the clips named in `originals` are left.

    If it lost a copy to any other, it says so, and matches no inputs.
    """
    dropped = tuple(
        stretch.model_copy(update={"reason": f"{DUPLICATE} {stretch.copy_of}, which is gone; prepare it again"})
        if stretch.copy_of and stretch.copy_of not in originals
        else stretch
        for stretch in record.dropped
    )
    if dropped == record.dropped:
        return record
    return record.model_copy(update={"dropped": dropped, "inputs_fingerprint": ""})


def updated_overlaps(records: dict[Clip, ClipRecord], known: Overlaps) -> Overlaps:
    """Return the overlaps among these clips, comparing only those that `known` does not have."""
    keys = {clip: record.files_fingerprint for clip, record in records.items() if clip.thumbnails.exists()}
    present = set(keys.values())
    overlaps = {key: present.intersection(known.get(key, ())) for key in present}
    for clip, other in find_overlaps([clip for clip, key in keys.items() if key not in known], list(keys)):
        overlaps[keys[clip]].add(keys[other])
    return {key: tuple(sorted(overlaps[key])) for key in sorted(overlaps)}


def _as_duplicate(clip: Clip, original: str, fps: float) -> Stretch:
    record = clip.record()
    end = record.start + record.frames / fps
    return Stretch(start=record.start, end=end, reason=f"{DUPLICATE} {original}", copy_of=original)
