"""Many jobs on one loaded model, shared out among the ranks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from tqdm import tqdm

from codance.core.errors import CodanceError, describe
from codance.core.files import check_writable_folder
from codance.core.fingerprint import fingerprint
from codance.core.ownership import OutputFolder, claim_folder
from codance.data.prepare.sources import check_sizes
from codance.data.results import ORIGINS, Format, Results
from codance.distributed.ranks import Ranks
from codance.jobs.case_job import CaseJob, prepare_case, render_case
from codance.jobs.files import check_files, input_files
from codance.jobs.job import Job
from codance.jobs.lazy_pipeline import LazyPipeline
from codance.jobs.render import prepare_job, render_job

Faults = list[tuple[str, str]]
"""The name of each job that failed, with the reason."""


@dataclass(frozen=True)
class Outcome:
    """How many results a batch made, how many were already up to date, and why each other job failed."""

    made: int
    kept: int
    faults: dict[str, str]


def run_batch(
    jobs: Mapping[str, Job], results: Results, form: Format, lazy_pipeline: LazyPipeline, ranks: Ranks
) -> Outcome:
    """Render every job whose result is not up to date. A job that fails is listed, and the rest go on."""
    faults: Faults = []
    made = []
    check_writable_folder(results.folder / ORIGINS)
    with claim_folder(results.folder, ranks, results.recognise) as output:
        recipes = _find_due_jobs(jobs, results, form, lazy_pipeline, output, ranks, faults)
        for name in tqdm(ranks.shard(list(recipes)), f"Rank {ranks.rank}", unit="video", position=ranks.rank):
            job, prepared = jobs[name], None
            with _noting_fault(name, faults):
                if isinstance(job, CaseJob):
                    case, prepared = job.case.fingerprint(), prepare_case(job, lazy_pipeline.preprocessor)
                else:
                    case, prepared = None, prepare_job(job, lazy_pipeline.preprocessor)
            if prepared is None:
                continue
            # A model that cannot load would fail every job, so that ends the batch.
            pipeline = lazy_pipeline.load(prepared)
            pipeline.set_progress_bar_config(desc=name, leave=False, disable=None if ranks.is_first else True)
            with _noting_fault(name, faults):
                with results.writing(output, name, form, recipes[name], case) as partial:
                    if isinstance(job, CaseJob):
                        render_case(job, pipeline, prepared, partial)
                    else:
                        render_job(job, pipeline, prepared, partial)
                made.append(name)

    made_count = len(ranks.gather(made))
    failed = dict(sorted(ranks.gather(faults)))
    return Outcome(made_count, len(jobs) - made_count - len(failed), failed)


def _find_due_jobs(
    jobs: Mapping[str, Job],
    results: Results,
    form: Format,
    lazy_pipeline: LazyPipeline,
    output: OutputFolder,
    ranks: Ranks,
    faults: Faults,
) -> dict[str, str]:
    """Return the recipe of each job that must be rendered, by name, on every rank."""

    # Many jobs may share a large file.
    check_size, digest = cache(check_sizes), cache(fingerprint)
    due = []
    for name in ranks.shard(list(jobs)):
        job, path = jobs[name], results.path(name, form)
        is_done = False
        with _noting_fault(name, faults):
            try:
                for file in job.named_files():
                    check_size(file)
                check_files(job, path)
                contents = [digest(file) for file in input_files(job)]
                recipe = fingerprint(lazy_pipeline.fingerprint, form, [job.describe(), contents])
                is_done = results.has(name, form, recipe)
            finally:
                results.mark(name, is_wanted=is_done)
            if not is_done:
                output.check_replaceable(path)
                due.append((name, recipe))
    return dict(sorted(ranks.gather(due)))


@contextmanager
def _noting_fault(name: str, faults: Faults) -> Iterator[None]:
    try:
        yield
    except (CodanceError, OSError) as error:
        faults.append((name, describe(error)))
