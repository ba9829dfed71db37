"""`codance animate`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

from codance.cli import options
from codance.cli.flags import flags_from, given
from codance.core.files import check_inputs, check_output
from codance.jobs.job import Job
from codance.jobs.model_options import ModelOptions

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

    from codance.infer.preprocess import Preprocessor
    from codance.jobs.dry_run import run_dry, skeletons_file
    from codance.jobs.files import check_files
    from codance.jobs.prepare import prepare_job

    if not dry_run:  # which replaces nothing but its own files
        check_files(job, out)
    preprocessor = Preprocessor.for_model(model.model, model.backbone, model.sam, model.dwpose)
    if dry_run:
        echo(f"{run_dry(job, preprocessor, out)}\nWrote {out} and {skeletons_file(out)}")
        return
    # A lone process refuses bad input before it waits for torch. Ranks join first, so that all stop together.
    prepared = None if "LOCAL_RANK" in os.environ else prepare_job(job, preprocessor)

    from codance.distributed.ranks import join_ranks
    from codance.jobs.lazy_pipeline import LazyPipeline
    from codance.jobs.render import render_together

    with join_ranks() as ranks:
        lazy_pipeline = LazyPipeline(model)
        if ranks.launched and ranks.is_first:
            prepared = prepare_job(job, preprocessor)
        del preprocessor  # and with it any SAM on the GPU
        render_together(job, ranks.broadcast(prepared), lazy_pipeline, out, ranks)
    if ranks.is_first:
        echo(f"Wrote {out}")
