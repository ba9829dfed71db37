"""Turning users' footage into a prepared dataset."""

from collections import defaultdict
from pathlib import Path

from tqdm import tqdm

from codance.core.errors import CodanceError, ModelUnavailable, describe
from codance.core.files import check_writable_folder, list_folder, printable
from codance.core.ownership import OutputFolder, claim_folder
from codance.core.pages import is_report
from codance.data.dataset import INDEX, Clip, Dataset, DatasetRecord, SourceRecord, Stretch
from codance.data.prepare.clips import is_uncorrected
from codance.data.prepare.contact_sheet import is_contact_sheet, write_contact_sheets
from codance.data.prepare.convert import convert, without_part
from codance.data.prepare.duplicates import find_copies
from codance.data.prepare.footage import Settings
from codance.data.prepare.previews import Previews, write_previews
from codance.data.prepare.report import write_report
from codance.data.prepare.sources import Source, name_clashes
from codance.distributed.ranks import Ranks
from codance.pose.dwpose import DWPose
from codance.subjects.masks import Segmenter


def prepare(
    sources: list[Source], out: Path, settings: Settings, segment: Segmenter, estimator: DWPose | None, ranks: Ranks
) -> Dataset:
    """Add `sources` to the dataset at `out`, redoing only the clips whose files or settings have changed.

    A source that cannot be used is listed in the returned dataset's `record.left_out`.
    """
    dataset = Dataset(out, DatasetRecord(task=settings.task, fps=settings.fps, finished=False))
    with claim_folder(out, ranks, _recognise) as output:
        pieces: dict[str, list[Clip]] = defaultdict(list)
        if ranks.is_first:
            _check_destination(dataset, output)
            for folder in _subfolders(dataset):
                output.remove_unfinished(folder)
            _write_record(dataset, output)
            for clip in dataset.clips():
                if without_part(clip.folder.name) != clip.folder.name:
                    pieces[without_part(clip.folder.name)].append(clip)
        pieces = ranks.broadcast(pieces)

        faults, clashes = [], name_clashes(sources)
        for source in tqdm(ranks.shard(sources), "Preparing", unit="video", disable=not ranks.is_first):
            try:
                if source in clashes:
                    raise CodanceError(clashes[source])
                convert(source, dataset, pieces[source.name], output, settings, segment, estimator)
            except ModelUnavailable:
                raise
            except (CodanceError, FileNotFoundError) as error:
                reason = describe(error).removeprefix(f"{source.path}: ")
                if dataset.clip(source.name).record_file.exists() or pieces[source.name]:
                    reason += " (the dataset keeps the clip it had by this name)"
                faults.append((printable(source.path), printable(reason)))
        faults = ranks.gather(faults)
        copies = ranks.broadcast(_drop_duplicates(dataset, output) if ranks.is_first else None)
        faults += [(printable(source.path), copies[source.name]) for source in sources if source.name in copies]

        left_out = dict(sorted(faults))
        dataset = Dataset(out, dataset.record.model_copy(update={"finished": True, "left_out": left_out}))
        if ranks.is_first:
            _write_record(dataset, output)
        previews = _draw(dataset, output, ranks)
        if ranks.is_first:
            write_report(dataset, previews, output)
    return dataset


def update_report(folder: Path) -> Path:
    """Write a dataset's report and contact sheets again, as its clips now are. Returns the report's file."""
    dataset = Dataset.open(folder)
    with claim_folder(folder, recognise=_recognise) as output:
        return write_report(dataset, _draw(dataset, output, Ranks()), output)


def _draw(dataset: Dataset, output: OutputFolder, ranks: Ranks) -> Previews:
    previews = write_previews(dataset, output, ranks)
    write_contact_sheets(dataset, previews.clips, output, ranks)
    return previews


def _drop_duplicates(dataset: Dataset, output: OutputFolder) -> dict[str, str]:
    """Delete the new clips that another already holds. Returns why each source that is all duplicates has no clip."""
    records = dataset.source_records()
    unchecked = {name: record for name, record in records.items() if not record.is_deduplicated}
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
        records[name] = record.model_copy(
            update={"clips": tuple(kept), "dropped": tuple(dropped), "is_deduplicated": True}
        )
        with output.writing(dataset.source_file(name)) as partial:
            records[name].write(partial)
    return {
        name: "; ".join(dict.fromkeys(stretch.reason for stretch in record.dropped if stretch.copy_of))
        for name, record in records.items()
        if not record.clips
    }


def _as_duplicate(clip: Clip, original: str, fps: float) -> Stretch:
    record = clip.record()
    end = record.start + record.frames / fps
    return Stretch(start=record.start, end=end, reason=f"a duplicate of the clip {original}", copy_of=original)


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


def _write_record(dataset: Dataset, output: OutputFolder) -> None:
    with output.writing(dataset.folder / INDEX) as partial:
        dataset.record.write(partial)


def _recognise(path: Path) -> bool:
    """Whether a part of a dataset that has no checksum on record is as codance wrote it."""
    if path.is_dir():
        return is_uncorrected(Clip(path))
    if path.name == INDEX:
        return True  # `_check_destination` has read it
    if path.suffix == ".json":
        return SourceRecord.is_written_in(path)
    return is_report(path) if path.suffix == ".html" else is_contact_sheet(path)
