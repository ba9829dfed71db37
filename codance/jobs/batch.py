"""Many jobs on one loaded model, shared out among the ranks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest

import numpy as np
from tqdm import tqdm

from codance.core.errors import CodanceError, describe
from codance.core.files import check_writable_folder
from codance.core.fingerprint import fingerprint
from codance.core.ownership import OutputFolder, claim_folder
from codance.data.prepare.sources import check_sizes
from codance.data.results import ORIGINS, Format, Results
from codance.distributed.ranks import Ranks
from codance.infer.prepared import PreparedInputs
from codance.jobs.case_job import CaseJob, prepare_case, write_case
from codance.jobs.files import check_files, input_files
from codance.jobs.job import Job
from codance.jobs.lazy_pipeline import LazyPipeline
from codance.jobs.prepare import prepare_job
from codance.jobs.render import sample_frames, write_job

MAX_HELD_BYTES = 2**29  # of frames that wait to be written. A longer video is written as it is decoded.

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
    check_writable_folder(results.folder / ORIGINS)
    with claim_folder(results.folder, ranks, results.recognise) as output:
        recipes = _find_due_jobs(jobs, results, form, lazy_pipeline, output, ranks, faults)
        worker = _Worker(jobs, recipes, results, form, lazy_pipeline, output, ranks, faults)
        worker.run(ranks.shard(list(recipes)))

    made_count = len(ranks.gather(worker.made))
    failed = dict(sorted(ranks.gather(faults)))
    return Outcome(made_count, len(jobs) - made_count - len(failed), failed)


@dataclass
class _Worker:
    """One rank's part of a batch. While a job samples, one thread prepares the next and another writes the last."""

    jobs: Mapping[str, Job]
    recipes: dict[str, str]
    results: Results
    form: Format
    model: LazyPipeline
    output: OutputFolder
    ranks: Ranks
    faults: Faults
    made: list[str] = field(default_factory=list)
    _cases: dict[str, str] = field(default_factory=dict)  # the fingerprints of the jobs that are cases

    def run(self, names: Sequence[str]) -> None:
        """Render the jobs `names`, and note each in `made` or in `faults`."""
        upcoming: Future[PreparedInputs | None] | None = None
        written: Future[None] | None = None
        bar = tqdm(names, f"Rank {self.ranks.rank}", unit="video", position=self.ranks.rank)
        with ThreadPoolExecutor(2) as threads:
            for name, following in zip_longest(bar, names[1:]):
                prepared, upcoming = upcoming.result() if upcoming else self._prepare(name), None
                if prepared is None:
                    continue
                # A model that cannot load would fail every job, so that ends the batch. It loads while no other thread
                # prepares, since building a model changes torch's global state.
                pipeline, job = self.model.load(prepared), self.jobs[name]
                pipeline.set_progress_bar_config(desc=name, leave=False, disable=None if self.ranks.is_first else True)
                texts = pipeline.embed_prompts(prepared, job)
                if following is not None:
                    upcoming = threads.submit(self._prepare, following)

                with _noting_fault(name, self.faults):
                    frames = sample_frames(pipeline, prepared, job, texts)
                    held = list(frames) if len(prepared.poses) * prepared.picture.nbytes <= MAX_HELD_BYTES else None
                    if written:
                        written.result()
                    if held is None:
                        self._write(name, prepared, frames)
                    else:
                        written = threads.submit(self._write, name, prepared, held)
            if written:
                written.result()

    def _prepare(self, name: str) -> PreparedInputs | None:
        job, preprocessor = self.jobs[name], self.model.preprocessor
        with _noting_fault(name, self.faults):
            if isinstance(job, CaseJob):
                self._cases[name] = job.case.fingerprint()  # before it is read, in case it changes meanwhile
                return prepare_case(job, preprocessor)
            return prepare_job(job, preprocessor)
        return None

    def _write(self, name: str, prepared: PreparedInputs, frames: Iterable[np.ndarray]) -> None:
        job, recipe = self.jobs[name], self.recipes[name]
        with _noting_fault(name, self.faults):
            with self.results.writing(self.output, name, self.form, recipe, self._cases.get(name)) as partial:
                if isinstance(job, CaseJob):
                    write_case(job, prepared, frames, partial)
                else:
                    write_job(job, prepared, frames, partial)
            self.made.append(name)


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
