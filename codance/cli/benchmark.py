"""`codance cases`, `codance batch` and `codance evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, echo

from codance.cli import options
from codance.cli.data import report_left_out
from codance.cli.flags import flags_from, given
from codance.core.errors import CodanceError
from codance.core.files import check_writable_folder, real_path
from codance.core.hub_names import DWPOSE, SAM
from codance.infer.options import SamplingOptions
from codance.jobs.model_options import PUPPET, ModelOptions

METRICS = "Names with commas between, or `paper` or `zero-shot` for a paper's table. [default: most]"
NETWORKS = "A folder with the weights of FID, FID-VID and FVD. [default: fetch those that can be]"


def cases(
    source: Annotated[Path, Argument(help="A video of a group, or a folder of them.")],
    out: Annotated[Path, Option(help="The folder of cases to make or add to.")],
    poses: options.PosesFolder = None,
    frames: Annotated[int | None, Option(min=1, help="Use only the first frames of each clip.")] = None,
    fps: options.Fps = 16,
    folder_fps: options.FolderFps = 30,
    max_short_side: options.MaxShortSide = 480,
    sam: options.Sam = SAM,
    dwpose: options.Dwpose = DWPOSE,
    local_rank: options.LocalRank = 0,
) -> None:
    """Turn videos of groups into a benchmark."""
    from codance.data.prepare.sources import find_sources

    check_writable_folder(out)
    sources = [each for each in find_sources(source, poses) if not real_path(each.path).is_relative_to(real_path(out))]
    if not sources:
        raise CodanceError(f"{out}: holds the videos themselves; choose another --out")

    from codance.data.prepare.cases import make_cases
    from codance.data.prepare.footage import Settings
    from codance.distributed.ranks import join_ranks
    from codance.pose.dwpose import DWPose
    from codance.subjects.masks import Segmenter

    settings = Settings("animation", fps, folder_fps, min_frames=1, max_short_side=max_short_side, references=1)
    with join_ranks() as ranks:
        segmenter = Segmenter(name=sam)
        estimator = None if poses else DWPose(dwpose)
        left_out = make_cases(sources, out, settings, frames, segmenter, estimator, ranks)
    if not ranks.is_first:
        return
    report_left_out(left_out, len(sources), source)
    echo(f"Cases in {out}: {len(sources) - len(left_out)} ({len(left_out)} left out)")


@flags_from(ModelOptions, SamplingOptions)
def batch(
    jobs: Annotated[Path, Argument(metavar="CASES_OR_MANIFEST", help="Cases, a dataset, or a .csv or .jsonl.")],
    out: Annotated[Path, Option(help="The folder of results to make or bring up to date.")],
    protocol: Annotated[Literal["all", "single"], Option(help="Which of a case's skeletons the model gets.")] = "all",
    form: Annotated[Literal["mp4", "png"], Option("--format", help="png is a folder of frames, and exact.")] = "mp4",
    local_rank: options.LocalRank = 0,
    **flags: Any,
) -> None:
    """Animate many cases or jobs. Under torchrun or accelerate, the ranks share them."""
    model = ModelOptions.parse(given(flags, ModelOptions), "batch")
    shared = given(flags, SamplingOptions)
    sampling = SamplingOptions.parse(shared, "batch")
    jobs.stat()
    if jobs.is_dir() and model.model is None:
        raise CodanceError("say which model to measure on these cases, as in --model nano or --model puppet")
    if model.name == PUPPET:
        sampling.check_for_puppets()
    check_writable_folder(out)

    from codance.data.cases import find_cases
    from codance.data.results import Results
    from codance.distributed.ranks import join_ranks
    from codance.jobs.batch import run_batch
    from codance.jobs.case_job import CaseJob
    from codance.jobs.job import Job
    from codance.jobs.manifest import read_manifest
    from codance.jobs.models import ABOUT_PUPPETS, open_model

    if jobs.is_dir() and real_path(out) == real_path(jobs):
        raise CodanceError(f"{out}: holds the cases themselves; choose another --out")
    if protocol != "all" and not jobs.is_dir():
        raise CodanceError("--protocol is for a folder of cases; in a manifest, give the column `assign`")
    named: Mapping[str, Job]
    if jobs.is_dir():
        named = {name: CaseJob.of(case, protocol, shared) for name, case in find_cases(jobs).items()}
    else:
        named = read_manifest(jobs, shared)
    with join_ranks() as ranks:
        outcome = run_batch(named, Results(out), form, open_model(model), ranks)
    if not ranks.is_first:
        return
    if model.name == PUPPET and outcome.made:
        echo(ABOUT_PUPPETS)
    for name, reason in outcome.faults.items():
        echo(f"Failed {name}: {reason}", err=True)
    echo(f"Results in {out}: {outcome.made} made, and {outcome.kept} already up to date")
    if outcome.faults:
        raise CodanceError(f"{len(outcome.faults)} of {len(named)} failed; the same command tries only those again")


def evaluate(
    cases: Annotated[Path, Argument(help="The folder of cases, or a dataset for its held-out clips.")],
    results: Annotated[list[Path], Argument(help="A folder of any system's videos, or several to compare.")],
    metrics: Annotated[str | None, Option(help=METRICS)] = None,
    networks: Annotated[Path | None, Option(exists=True, file_okay=False, help=NETWORKS)] = None,
    dwpose: options.Dwpose = DWPOSE,
) -> None:
    """Score results against their cases, in metrics.json and report.html."""
    from codance.evaluate.names import choose_metrics

    choose_metrics(metrics)  # to refuse a mistyped name before torch is imported

    from codance.evaluate.run import evaluate
    from codance.evaluate.table import table_lines

    echo("\n".join(table_lines(evaluate(cases, results, metrics=metrics, networks=networks, dwpose=dwpose))))
