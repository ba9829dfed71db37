"""Users' footage to a prepared dataset."""

from pathlib import Path

from tqdm import tqdm

from codance.core.errors import CodanceError, ModelUnavailable
from codance.core.files import list_folder
from codance.core.ranks import Ranks
from codance.data.contact_sheet import write_contact_sheets
from codance.data.convert import convert
from codance.data.dataset import INDEX, Dataset, DatasetRecord
from codance.data.footage import Settings
from codance.data.sources import Source, name_clashes
from codance.pose.dwpose import DWPose
from codance.subjects.masks import Segmenter


def prepare(
    sources: list[Source], out: Path, settings: Settings, segment: Segmenter, estimator: DWPose | None, ranks: Ranks
) -> Dataset:
    """Adds to the dataset at `out`, redoing only the clips whose files or settings have changed."""
    dataset = Dataset(out, DatasetRecord(task=settings.task, fps=settings.fps, finished=False))
    _check_destination(dataset)
    ranks.wait()
    if ranks.is_first:
        dataset.record.write(out / INDEX)
    ranks.wait()

    faults, clashes = [], name_clashes(sources)
    for source in tqdm(ranks.share(sources), "Preparing", unit="clip", disable=not ranks.is_first):
        clip = dataset.clip(source.name)
        try:
            if source in clashes:
                raise CodanceError(clashes[source])
            convert(source, clip, settings, segment, estimator)
        except ModelUnavailable:
            raise
        except (CodanceError, FileNotFoundError) as error:
            kept = " (the dataset keeps the clip it had by this name)" if clip.record_file.exists() else ""
            faults.append((str(source.path), str(error).removeprefix(f"{source.path}: ") + kept))

    left_out = dict(sorted(ranks.gather(faults)))
    dataset = Dataset(out, dataset.record.model_copy(update={"finished": True, "left_out": left_out}))
    write_contact_sheets(dataset, ranks)
    if ranks.is_first:
        dataset.record.write(out / INDEX)
    return dataset


def _check_destination(dataset: Dataset) -> None:
    out, wanted = dataset.folder, dataset.record
    if (out / INDEX).exists():
        found = DatasetRecord.read(out / INDEX)
        if dataset.clips() and (found.task, found.fps) != (wanted.task, wanted.fps):
            raise CodanceError(f"{out}: holds {found.task} clips at {found.fps:g} fps; choose another --out")
    elif out.exists() and list_folder(out):
        raise CodanceError(f"{out}: is not empty and not a dataset; choose another --out")
