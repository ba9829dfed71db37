"""A dataset's `report.html`: every clip with what was measured of it, and all that was cut or left out."""

import logging
from dataclasses import dataclass
from pathlib import Path

from codance.core.errors import CodanceError
from codance.core.ownership import OutputFolder
from codance.core.pages import REPORT, free_name, write_page
from codance.data.dataset import ClipRecord, Dataset
from codance.data.held_out import held_out_clips
from codance.data.prepare.previews import Preview, Previews

logger = logging.getLogger(__name__)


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
    try:
        held_out = set(held_out_clips(dataset)) if dataset.record.task == "animation" else set()
    except CodanceError as error:
        logger.warning("The report marks no clip as held out, as %s", error)
        held_out = set()
    cards = [
        _Card(clip.folder.name, clip.record(), preview, clip.caption(), clip in held_out)
        for clip, preview in previews.clips.items()
        if clip.caption_file.is_file()
    ]
    sources = dataset.source_records().values()
    edited = [record for record in sources if record.clips and (record.cuts or record.dropped)]
    # The record lists only what the last `prepare` left out, and duplicates from earlier ones are still missing.
    left_out = {record.source: "; ".join(map(str, record.dropped)) for record in sources if not record.clips}
    file = free_name(output, REPORT)
    with output.writing(file) as partial:
        write_page(
            partial,
            "dataset.html",
            name=dataset.folder.resolve().name,
            fps=dataset.record.fps,
            cards=cards,
            edited=edited,
            left_out=left_out | dataset.record.left_out,
            damaged={clip.folder.name: fault for clip, fault in previews.faults.items()},
            groups=previews.groups,
        )
    return file
