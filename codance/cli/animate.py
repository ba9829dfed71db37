"""`codance animate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

from codance.cli import options
from codance.cli.flags import flags_from, given
from codance.core.files import check_inputs, check_output
from codance.core.hub_names import DWPOSE, SAM
from codance.jobs.job import Job

DRY_RUN = "Load no video model. Draw who dances what to --out (.png or .mp4), and write the skeletons beside it."


@flags_from(Job)
def animate(
    out: Annotated[Path, Option(help="The .mp4 to write.")],
    model: options.Model = "nano",
    dry_run: Annotated[bool, Option("--dry-run", help=DRY_RUN)] = False,
    lora: options.Loras = None,
    memory: options.Memory = None,
    compile: options.Compile = None,
    backbone: options.BackboneName = None,
    sam: options.Sam = SAM,
    dwpose: options.Dwpose = DWPOSE,
    local_rank: options.LocalRank = 0,
    **flags: Any,
) -> None:
    """Make the subjects of a picture dance. Under torchrun, the ranks make the video together."""
    job = Job.parse(given(flags), "animate")
    check_output(out, ".png" if dry_run and out.suffix.lower() != ".mp4" else ".mp4")
    check_inputs(out, *job.named_files())

    from codance.jobs.files import check_files

    if not dry_run:  # which replaces nothing but its own files
        check_files(job, out)

    from codance.distributed.ranks import join_ranks
    from codance.infer.preprocess import Preprocessor
    from codance.jobs.dry_run import run_dry, skeletons_file
    from codance.jobs.lazy_pipeline import LazyPipeline
    from codance.jobs.render import render_together

    if dry_run:
        prepared = run_dry(job, Preprocessor.for_model(model, backbone, sam, dwpose), out)
        echo(f"{prepared}\nWrote {out} and {skeletons_file(out)}")
        return
    with join_ranks() as ranks:
        render_together(job, LazyPipeline(model, backbone, lora or [], memory, compile, sam, dwpose), out, ranks)
    if ranks.is_first:
        echo(f"Wrote {out}")
