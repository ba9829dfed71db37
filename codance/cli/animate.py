"""`codance animate`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

from codance.cli import options
from codance.cli.flags import flags_from, given
from codance.core.files import check_inputs, check_output
from codance.jobs.job import Job
from codance.jobs.model_options import PUPPET, ModelOptions

DRY_RUN = "Load no video model. Draw who dances what to --out (.png or .mp4), and write the skeletons beside it."


@flags_from(ModelOptions, Job)
def animate(
    out: Annotated[Path, Option(help="The .mp4 to write.")],
    dry_run: Annotated[bool, Option("--dry-run", help=DRY_RUN)] = False,
    local_rank: options.LocalRank = 0,
    **flags: Any,
) -> None:
    """Make the subjects of a picture dance. Under torchrun, the ranks make the video together."""
    job = Job.parse(given(flags, Job), "animate")
    model = ModelOptions.parse(given(flags, ModelOptions), "animate")
    check_output(out, ".png" if dry_run and out.suffix.lower() != ".mp4" else ".mp4")
    check_inputs(out, *job.named_files())
    if model.name == PUPPET:
        job.check_for_puppets()
    if dry_run:  # which replaces nothing but its own files
        _dry_run(job, model, out)
        return

    from codance.jobs.files import check_files

    check_files(job, out)
    if model.name == PUPPET:
        _draw_puppets(job, model, out)
    else:
        _sample(job, model, out)


def _dry_run(job: Job, model: ModelOptions, out: Path) -> None:
    from codance.infer.preprocess import Preprocessor
    from codance.infer.puppet_inputs import PuppetPreprocessor
    from codance.jobs.dry_run import run_dry, skeletons_file

    if model.name == PUPPET:
        prepared = run_dry(job, PuppetPreprocessor(model.sam, model.dwpose), out)
    else:
        prepared = run_dry(job, Preprocessor.for_model(model.name, model.backbone, model.sam, model.dwpose), out)
    echo(f"{prepared}\nWrote {out} and {skeletons_file(out)}")


def _draw_puppets(job: Job, model: ModelOptions, out: Path) -> None:
    from codance.jobs.models import ABOUT_PUPPETS, Puppets
    from codance.jobs.prepare import prepare_job
    from codance.jobs.writing import write_job

    if os.environ.get("RANK", "0") != "0":  # under a launcher, one rank is enough
        return
    puppets = Puppets(model)
    prepared = prepare_job(job, puppets.preprocessor)
    echo(prepared)
    write_job(job, prepared, puppets.frames(prepared, job), out)
    echo(f"{ABOUT_PUPPETS}\nWrote {out}")


def _sample(job: Job, model: ModelOptions, out: Path) -> None:
    from codance.infer.preprocess import Preprocessor
    from codance.jobs.prepare import prepare_job

    preprocessor = Preprocessor.for_model(model.name, model.backbone, model.sam, model.dwpose)
    # A lone process refuses bad input before it waits for torch. Ranks join first, so that all stop together.
    prepared = None if "LOCAL_RANK" in os.environ else prepare_job(job, preprocessor)

    from codance.distributed.ranks import join_ranks
    from codance.jobs.lazy_pipeline import LazyPipeline

    with join_ranks() as ranks:
        lazy_pipeline = LazyPipeline(model)
        if ranks.launched and ranks.is_first:
            prepared = prepare_job(job, preprocessor)
        del preprocessor  # and with it any SAM on the GPU
        lazy_pipeline.render_together(job, ranks.broadcast(prepared), out, ranks)
    if ranks.is_first:
        echo(f"Wrote {out}")
