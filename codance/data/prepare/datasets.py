"""Turning users' footage into a prepared dataset."""

from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from codance.core.errors import CodanceError, ModelUnavailable, describe
from codance.core.files import check_writable_folder, list_folder, printable
from codance.core.ownership import OutputFolder, claim_folder
from codance.data import unrecorded
from codance.data.dataset import INDEX, Clip, ClipRecord, Dataset, DatasetRecord, Overlaps
from codance.data.prepare.contact_sheet import write_contact_sheets
from codance.data.prepare.convert import Inventory, convert
from codance.data.prepare.copies import drop_copies, readable_records, release_copies, updated_overlaps
from codance.data.prepare.footage import Settings
from codance.data.prepare.left_out import duplicate_reason, left_out_of, still_left_out
from codance.data.prepare.previews import Previews, write_previews
from codance.data.prepare.report import write_report
from codance.data.prepare.sources import Source, name_clashes
from codance.distributed.ranks import Ranks
from codance.pose.dwpose import DWPose
from codance.subjects.masks import Segmenter


@dataclass(frozen=True)
class Outcome:
    """What became of the sources of one `prepare`."""

    dataset: Dataset
    names: dict[Source, str]  # in the dataset, of those that could be read
    left_out: dict[str, str]  # the reasons, by path


def prepare(
    sources: list[Source], out: Path, settings: Settings, segment: Segmenter, estimator: DWPose | None, ranks: Ranks
) -> Outcome:
    """Add `sources` to the dataset at `out`, redoing only the clips whose files or settings have changed."""
    dataset = Dataset(out, DatasetRecord(task=settings.task, fps=settings.fps, finished=False))
    names: dict[Source, str] = {}
    faults = name_clashes(sources)

    def add(pending: list[Source]) -> None:
        """Bring these sources' clips up to date, and drop the copies among them."""
        inventory = ranks.broadcast(Inventory.of(dataset) if ranks.is_first else None)
        named, failed = [], []
        for source in tqdm(ranks.shard(pending), "Preparing", unit="video", disable=not ranks.is_first):
            try:
                named.append((source, convert(source, dataset, inventory, output, settings, segment, estimator)))
            except ModelUnavailable:
                raise
            except (CodanceError, FileNotFoundError) as error:
                failed.append((source, describe(error).removeprefix(f"{source.path}: ")))
        names.update(ranks.gather(named))
        faults.update(ranks.gather(failed))
        if ranks.is_first:
            drop_copies(dataset, output)

    with claim_folder(out, ranks, unrecorded.DATASET) as output:
        before = _begin(dataset, output) if ranks.is_first else {}
        add([source for source in sources if source not in faults])
        # A clip that has just been redone may no longer hold what was dropped as its copy.
        released = ranks.broadcast(_release_changed(dataset, before, output) if ranks.is_first else None)
        if released:
            add([source for source, name in names.items() if name in released])

        outcome = ranks.broadcast(_finish(dataset, sources, names, faults, before, output) if ranks.is_first else None)
        previews = _draw(outcome.dataset, output, ranks)
        if ranks.is_first:
            write_report(outcome.dataset, previews, output)
    return outcome


def update_report(folder: Path) -> Path:
    """Write a dataset's report and contact sheets again, as its clips now are. Returns the report's file."""
    dataset = Dataset.open(folder)
    with claim_folder(folder, adopt=unrecorded.DATASET) as output:
        return write_report(dataset, _draw(dataset, output, Ranks()), output)


def _draw(dataset: Dataset, output: OutputFolder, ranks: Ranks) -> Previews:
    previews = write_previews(dataset, output, ranks)
    write_contact_sheets(dataset, previews.clips, output, ranks)
    return previews


def _begin(dataset: Dataset, output: OutputFolder) -> dict[Clip, ClipRecord]:
    """Mark the dataset as unfinished, keeping what it records of earlier sources. Returns its clips' records."""
    _check_destination(dataset, output)
    for folder in _subfolders(dataset):
        output.remove_unfinished(folder)
    records = readable_records(dataset)
    release_copies(dataset, {clip.folder.name for clip in dataset.clips()}, output)  # before a name is used again

    left_out: dict[str, str] = {}
    overlaps: Overlaps | None = {}
    if (dataset.folder / INDEX).exists():
        found = Dataset(dataset.folder, DatasetRecord.read(dataset.folder / INDEX))
        left_out, overlaps = left_out_of(found, found.source_records().values()), found.record.overlaps
        if overlaps is None and not found.record.finished:
            overlaps = {}  # clips may have been added
    _write_record(dataset, output, left_out=left_out, overlaps=overlaps)
    return records


def _release_changed(dataset: Dataset, before: dict[Clip, ClipRecord], output: OutputFolder) -> set[str]:
    """Release the copies of the clips that are gone, or hold other frames than `before`."""
    changed = {
        clip
        for clip, now in readable_records(dataset).items()
        if clip in before and (now.start, now.frames) != (before[clip].start, before[clip].frames)
    }
    return release_copies(dataset, {clip.folder.name for clip in dataset.clips() if clip not in changed}, output)


def _finish(
    dataset: Dataset,
    sources: list[Source],
    names: dict[Source, str],
    faults: dict[Source, str],
    before: dict[Clip, ClipRecord],
    output: OutputFolder,
) -> Outcome:
    """Record what was left out and which clips overlap, and mark the dataset as finished."""
    begun, source_records = DatasetRecord.read(dataset.folder / INDEX), dataset.source_records()
    reasons = {
        source: duplicate_reason(source_records[name])
        for source, name in names.items()
        if name in source_records and not source_records[name].clips
    }
    left_out = dict(sorted((printable(each.path), printable(why)) for each, why in (reasons | faults).items()))

    overlaps, records = begun.overlaps, readable_records(dataset)
    if dataset.record.task == "animation" and (overlaps is not None or records != before):
        overlaps = updated_overlaps(records, overlaps or {})
    every_left_out = dict(sorted((still_left_out(begun.left_out, sources) | left_out).items()))
    finished = _write_record(dataset, output, finished=True, left_out=every_left_out, overlaps=overlaps)
    return Outcome(finished, names, left_out)


def _subfolders(dataset: Dataset) -> list[Path]:
    return [dataset.clips_folder, dataset.sheets_folder, dataset.sources_folder, dataset.previews_folder]


def _check_destination(dataset: Dataset, output: OutputFolder) -> None:
    """Refuse a folder that holds anything but a dataset which these clips can join."""
    out, wanted = dataset.folder, dataset.record
    if (out / INDEX).exists():
        found = DatasetRecord.read(out / INDEX)
        if not output.is_ours(out / INDEX):
            raise CodanceError(f"{out / INDEX}: has been edited, and is kept; undo the edit, or choose another --out")
        if dataset.clips() and (found.task, found.fps) != (wanted.task, wanted.fps):
            raise CodanceError(f"{out}: holds {found.task} clips at {found.fps:g} fps; choose another --out")
    elif list_folder(out):
        raise CodanceError(f"{out}: is not empty and not a dataset; choose another --out")
    for folder in _subfolders(dataset):
        check_writable_folder(folder)


def _write_record(dataset: Dataset, output: OutputFolder, **changes: object) -> Dataset:
    record = dataset.record.model_copy(update=changes)
    with output.writing(dataset.folder / INDEX) as partial:
        record.write(partial)
    return Dataset(dataset.folder, record)
