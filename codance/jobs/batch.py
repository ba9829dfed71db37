"""Many jobs on one loaded model, shared out among the ranks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest

import numpy as np
import torch
from tqdm import tqdm

from codance.core.errors import CodanceError, describe
from codance.core.files import check_writable_folder
from codance.core.fingerprint import fingerprint
from codance.core.ownership import OutputFolder, claim_folder
from codance.core.partials import remove_partials
from codance.core.progress import watched_by
from codance.data import unrecorded
from codance.data.prepare.sources import check_sizes
from codance.data.results import ORIGINS, Format, Results
from codance.distributed.ranks import Ranks
from codance.infer.prepared import PreparedInputs
from codance.jobs.case_job import CaseJob, prepare_case, write_case
from codance.jobs.files import check_files, input_files
from codance.jobs.job import Job
from codance.jobs.lazy_pipeline import LazyPipeline
from codance.jobs.models import Puppets
from codance.jobs.prepare import prepare_job
from codance.jobs.writing import write_job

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
    jobs: Mapping[str, Job], results: Results, form: Format, model: Puppets | LazyPipeline, ranks: Ranks
) -> Outcome:
    """Render every job whose result is not up to date. A job that fails is listed, and the rest go on."""
    faults: Faults = []
    check_writable_folder(results.folder / ORIGINS)
    with claim_folder(results.folder, ranks, unrecorded.RESULTS) as output:
        if ranks.is_first:
            remove_partials(results.folder / ORIGINS)
        ranks.barrier()
        recipes = _find_due_jobs(jobs, results, form, model, output, ranks, faults)
        worker = _Worker(jobs, recipes, results, form, model, output, ranks, faults)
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
    model: Puppets | LazyPipeline
    output: OutputFolder
    ranks: Ranks
    faults: Faults
    made: list[str] = field(default_factory=list)
    _cases: dict[str, str] = field(default_factory=dict)  # the fingerprints of the jobs that are cases
    _ahead: dict[str, PreparedInputs | None] = field(default_factory=dict)  # None for a job that failed
    _preparing: Future[None] | None = None
    _writing: Future[None] | None = None
    _has_ended: bool = False
    _drops_writing: bool = False

    def run(self, names: Sequence[str]) -> None:
        """Render the jobs `names`, and note each in `made` or in `faults`."""
        bar = tqdm(names, f"Rank {self.ranks.rank}", unit="video", position=self.ranks.rank)
        with ThreadPoolExecutor(2) as threads:
            try:
                for name, following in zip_longest(bar, names[1:]):
                    self._render(name, following, threads)
                _wait_for(self._writing)
            finally:
                self._has_ended = True
                self._finish_writing()

    def report(self, label: str, done: int, total: int | None) -> None:
        """With `check`, this makes it the `Watcher` of the thread that prepares."""
        self.check()

    def check(self) -> None:
        """Stop preparing a job that will never be sampled, as after Ctrl-C."""
        if self._has_ended:
            raise CancelledError

    def _finish_writing(self) -> None:
        """After Ctrl-C, a video that has been sampled is still written. A second Ctrl-C drops it."""
        try:
            wait([self._writing] if self._writing else [])
        finally:
            self._drops_writing = True

    def _until_dropped(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for frame in frames:
            if self._drops_writing:
                raise CancelledError
            yield frame

    def _render(self, name: str, following: str | None, threads: ThreadPoolExecutor) -> None:
        _wait_for(self._preparing)
        prepared = self._ahead.pop(name) if name in self._ahead else self._prepare(name)
        if prepared is None:
            return
        job = self.jobs[name]
        if isinstance(self.model, LazyPipeline):  # one that cannot load would fail every job, so that ends the batch
            is_quiet = None if self.ranks.is_first else True
            self.model.load(prepared).set_progress_bar_config(desc=name, leave=False, disable=is_quiet)
        with _noting_fault(name, self.faults):
            frames: Iterable[np.ndarray] = self.model.frames(prepared, job)
            # Only now, since two threads must not build models at once: umT5 in this one, and SAM in that.
            if following is not None:
                self._preparing = threads.submit(self._prepare_ahead, following)
            is_held = len(prepared.poses) * prepared.picture.nbytes <= MAX_HELD_BYTES
            if is_held:
                frames = list(frames)
            _wait_for(self._writing)
            if is_held:
                self._writing = threads.submit(self._write, name, prepared, self._until_dropped(frames))
            else:
                self._write(name, prepared, frames)

    def _prepare_ahead(self, name: str) -> None:
        """If the GPU has no room for that beside the sampler, the job is left to be prepared in its turn."""
        with suppress(torch.OutOfMemoryError), watched_by(self):
            self._ahead[name] = self._prepare(name)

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


def _wait_for(work: Future[None] | None) -> None:
    if work:
        work.result()


def _find_due_jobs(
    jobs: Mapping[str, Job],
    results: Results,
    form: Format,
    model: Puppets | LazyPipeline,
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
        if model.options.model is None and results.is_by_a_network(name):
            faults.append((name, "its result was made by another model; give --model, to keep or replace it"))
            continue
        with _noting_fault(name, faults):
            try:
                for file in job.named_files():
                    check_size(file)
                check_files(job, path)
                contents = [digest(file) for file in input_files(job)]
                recipe = model.recipe(job, form, contents)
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
