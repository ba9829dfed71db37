"""Many jobs on one loaded model, shared out among the ranks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from tqdm import tqdm

from codance.core.errors import CodanceError, describe, first_line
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
        with _noting(name, faults):
            jobs[name].check_files(results.path(name, form))
            recipe = fingerprint(studio.fingerprint, form, jobs[name].describe(digest))
            if not results.has(name, form, recipe):
                due.append((name, recipe))

    for name, _ in [*faults, *due]:
        results.mark_outdated(name)
    due = sorted(ranks.gather(due))
    made = []
    for name, recipe in tqdm(ranks.share(due), f"Rank {ranks.index}", unit="video", position=ranks.index):
        shot = None
        with _noting(name, faults):
            results.begin(name)
            shot = jobs[name].stage(studio.stager)
        if shot is None:
            continue
        pipeline = studio.load(shot)  # which, if it fails, would fail for every job
        pipeline.set_progress_bar_config(desc=name, leave=False, disable=not ranks.is_first or None)
        with _noting(name, faults):
            jobs[name].render(pipeline, shot, results.path(name, form))
            results.finish(name, form, recipe)
            made.append(name)

    count, failed = len(ranks.gather(made)), dict(sorted(ranks.gather(faults)))
    return Outcome(count, len(jobs) - count - len(failed), failed)


@contextmanager
def _noting(name: str, faults: list[tuple[str, str]]) -> Iterator[None]:
    try:
        yield
    except (CodanceError, OSError) as error:
        faults.append((name, describe(error)))
    except torch.OutOfMemoryError as error:
        faults.append((name, f"{first_line(error)}; give a lower --memory"))
