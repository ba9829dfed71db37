"""Many jobs on one loaded model, shared out among the ranks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from tqdm import tqdm

from codance.core.errors import CodanceError, describe
from codance.core.fingerprint import fingerprint
from codance.core.ranks import Ranks
from codance.data.results import Format, Results
from codance.infer.jobs import Job
from codance.infer.studio import Studio


@dataclass(frozen=True)
class Outcome:
    made: int
    kept: int
    faults: dict[str, str]


def run_batch(jobs: Mapping[str, Job], results: Results, form: Format, studio: Studio, ranks: Ranks) -> Outcome:
    """A job that fails is listed, and the rest go on. One whose result is up to date is skipped."""
    faults: list[tuple[str, str]] = []
    due: list[tuple[str, str]] = []
    digest = cache(fingerprint)  # many jobs may share a large file

    for name in ranks.share(list(jobs)):
        is_done = False
        with _noting(name, faults):
            jobs[name].check_files(results.path(name, form))
            recipe = fingerprint(studio.fingerprint, form, jobs[name].describe(digest))
            if not (is_done := results.has(name, form, recipe)):
                results.check_can_replace(name, form)
                due.append((name, recipe))
        results.mark(name, is_wanted=is_done)

    due = sorted(ranks.gather(due))
    made = []
    for name, recipe in tqdm(ranks.share(due), f"Rank {ranks.index}", unit="video", position=ranks.index):
        job, shot = jobs[name], None
        with _noting(name, faults):
            case, shot = job.case_fingerprint(), job.stage(studio.stager)
        if shot is None:
            continue
        # Outside `_noting`, since a model that cannot load would fail every job.
        studio.load(shot).set_progress_bar_config(desc=name, leave=False, disable=not ranks.is_first or None)
        with _noting(name, faults):
            results.begin(name, form)
            job.render(studio.load(shot), shot, results.path(name, form))
            results.finish(name, form, recipe, case)
            made.append(name)

    count, failed = len(ranks.gather(made)), dict(sorted(ranks.gather(faults)))
    return Outcome(count, len(jobs) - count - len(failed), failed)


@contextmanager
def _noting(name: str, faults: list[tuple[str, str]]) -> Iterator[None]:
    try:
        yield
    except (CodanceError, OSError) as error:
        faults.append((name, describe(error)))
