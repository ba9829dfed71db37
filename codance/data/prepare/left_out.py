"""The videos that have no clip in a dataset, and why, over all the times that it was prepared."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from codance.core.files import printable
from codance.data.dataset import Dataset, SourceRecord
from codance.data.prepare.copies import DUPLICATE
from codance.data.prepare.sources import Source


def duplicate_reason(record: SourceRecord) -> str:
    """Say which clips a source's dropped copies repeat."""
    return "; ".join(dict.fromkeys(stretch.reason for stretch in record.dropped if stretch.copy_of))


def left_out_of(dataset: Dataset, records: Iterable[SourceRecord]) -> dict[str, str]:
    """Return the reasons by path. A duplicate's is taken from its source's record, which is the newer."""
    listed = dataset.record.left_out
    duplicates = {record.source: duplicate_reason(record) for record in records if not record.clips}
    if dataset.record.format_version == 1:  # it lists only those of the last `prepare`
        listed = duplicates | listed
    return {path: duplicates.get(path, why) if why.startswith(DUPLICATE) else why for path, why in listed.items()}


def still_left_out(earlier: Mapping[str, str], sources: Sequence[Source]) -> dict[str, str]:
    """Return the `earlier` reasons, less those of `sources` and of videos that have been deleted or moved.

    A video whose whole folder is missing may be on a card that is unplugged, so it stays listed, unless `sources`
    are from above that folder or have one of its name.
    """
    paths = {printable(source.path) for source in sources}
    names = {printable(source.path.name) for source in sources}
    top = printable(os.path.commonpath([source.path.parent for source in sources])) if sources else None

    @cache
    def names_in(folder: Path) -> set[str] | None:
        try:
            return {printable(entry.name) for entry in folder.iterdir()}
        except OSError:
            return None

    def is_gone(path: Path) -> bool:
        beside = names_in(path.parent)
        if beside is not None:
            return path.name not in beside
        return path.name in names or (top is not None and path.is_relative_to(top))

    return {path: reason for path, reason in earlier.items() if path not in paths and not is_gone(Path(path))}
