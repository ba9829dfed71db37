"""A dataset's `report.html`: every clip with what was measured of it, and all that was cut or left out."""

from dataclasses import dataclass
from pathlib import Path

from codance.core.ownership import OutputFolder
from codance.core.pages import REPORT, free_name, write_page
from codance.data.dataset import ClipRecord, Dataset
from codance.data.prepare.copies import with_originals
from codance.data.prepare.left_out import left_out_of
from codance.data.prepare.previews import Preview, Previews


@dataclass(frozen=True)
class _Card:
    """One clip on the page."""

    name: str
    record: ClipRecord
    preview: Preview
    caption: str
    is_held_out: bool


def write_report(dataset: Dataset, previews: Previews, output: OutputFolder) -> Path:
    """Write the page, which plays the `previews` from where they are. Returns its file."""
    cards = [
        _Card(clip.folder.name, clip.record(), preview, clip.caption(), clip in previews.held_out)
        for clip, preview in previews.clips.items()
        if clip.caption_file.is_file()
    ]
    names = {clip.folder.name for clip in dataset.clips()}
    sources = [with_originals(record, names) for record in dataset.source_records().values()]
    edited = [
        record.model_copy(update={"clips": tuple(name for name in record.clips if name in names)})
        for record in sources
        if names.intersection(record.clips) and (record.cuts or record.dropped)
    ]
    file = free_name(output, REPORT)
    with output.writing(file) as partial:
        write_page(
            partial,
            "dataset.html",
            name=dataset.folder.resolve().name,
            fps=dataset.record.fps,
            cards=cards,
            edited=edited,
            left_out=left_out_of(dataset, sources),
            damaged={clip.folder.name: fault for clip, fault in previews.faults.items()},
            groups=previews.groups,
        )
    return file
