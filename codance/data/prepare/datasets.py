"""Turning users' footage into a prepared dataset."""

from pathlib import Path

from tqdm import tqdm

from codance.core.errors import CodanceError, ModelUnavailable, describe
from codance.core.files import check_writable_folder, list_folder, printable
from codance.core.ownership import OutputFolder, claim_folder
from codance.data.dataset import INDEX, Clip, Dataset, DatasetRecord
from codance.data.prepare.contact_sheet import is_contact_sheet, write_contact_sheets
from codance.data.prepare.convert import convert, is_uncorrected
from codance.data.prepare.footage import Settings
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
        if ranks.is_first:
            _check_destination(dataset, output)
            output.remove_unfinished(dataset.clips_folder)
            output.remove_unfinished(dataset.sheets_folder)
            _write_record(dataset, output)
        ranks.barrier()

        faults, clashes = [], name_clashes(sources)
        for source in tqdm(ranks.shard(sources), "Preparing", unit="clip", disable=not ranks.is_first):
            clip = dataset.clip(source.name)
            try:
                if source in clashes:
                    raise CodanceError(clashes[source])
                convert(source, clip, output, settings, segment, estimator)
            except ModelUnavailable:
                raise
            except (CodanceError, FileNotFoundError) as error:
                reason = describe(error).removeprefix(f"{source.path}: ")
                if clip.record_file.exists():
                    reason += " (the dataset keeps the clip it had by this name)"
                faults.append((printable(source.path), printable(reason)))

        left_out = dict(sorted(ranks.gather(faults)))
        dataset = Dataset(out, dataset.record.model_copy(update={"finished": True, "left_out": left_out}))
        write_contact_sheets(dataset, output, ranks)
        if ranks.is_first:
            _write_record(dataset, output)
    return dataset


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
    check_writable_folder(dataset.clips_folder)
    check_writable_folder(dataset.sheets_folder)


def _write_record(dataset: Dataset, output: OutputFolder) -> None:
    with output.writing(dataset.folder / INDEX) as partial:
        dataset.record.write(partial)


def _recognise(path: Path) -> bool:
    """Whether a dataset's index, clip or contact sheet that has no checksum on record is as codance wrote it."""
    if path.is_dir():
        return is_uncorrected(Clip(path))
    if path.name == INDEX:
        return True  # `_check_destination` has read it
    return is_contact_sheet(path)
