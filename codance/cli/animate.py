"""`codance animate`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from codance.cli import options
from codance.core.files import check_output
from codance.core.hub_names import DWPOSE, SAM

ASSIGN = "What a subject dances: a dancer's number in --motion, another file, or FILE#NUMBER."
RETARGET = "Give each subject a skeleton of its own, or leave the skeletons as they are. [default: as needed]"
DRY_RUN = "Load no video model. Draw who dances what to --out (.png or .mp4), and write the skeletons beside it."


def animate(
    image: Annotated[Path, Option(help="The picture.")],
    motion: Annotated[Path, Option(help="The dance: a video, or keypoints as a file or a folder.")],
    out: Annotated[Path, Option(help="The .mp4 to write.")],
    model: options.Model = "nano",
    mask: Annotated[Path | None, Option(help="Who dances, on black. [default: every person]")] = None,
    box: options.Boxes = None,
    point: options.Points = None,
    prompt: Annotated[str | None, Option(help="Who dances and how many. [default: from their number]")] = None,
    by_prompt: Annotated[bool, Option("--by-prompt", help="Use no mask: --prompt alone says who dances.")] = False,
    assign: Annotated[list[str] | None, Option(metavar="SUBJECT=PART", help=ASSIGN)] = None,
    mirror: Annotated[list[int] | None, Option(metavar="SUBJECT", help="A subject that dances mirrored.")] = None,
    delay: Annotated[list[str] | None, Option(metavar="SUBJECT=SECONDS", help="A subject that starts late.")] = None,
    retarget: Annotated[bool | None, Option(help=RETARGET, show_default=False)] = None,
    reference_pose: Annotated[Path | None, Option(help="The picture's keypoints, for its limbs' lengths.")] = None,
    sound: Annotated[Path | None, Option(help="A file to take the sound from. [default: --motion]")] = None,
    frames: Annotated[int | None, Option(min=1, help="Use only the first frames of the motion.")] = None,
    motion_fps: options.MotionFps = None,
    height: options.Height = None,
    width: options.Width = None,
    steps: options.Steps = None,
    guidance: options.Guidance = None,
    seed: options.Seed = 0,
    fast: options.Fast = None,
    lora: options.Loras = None,
    memory: options.Memory = None,
    compile: options.Compile = None,
    backbone: options.BackboneName = None,
    sam: options.Sam = SAM,
    dwpose: options.Dwpose = DWPOSE,
    dry_run: Annotated[bool, Option("--dry-run", help=DRY_RUN)] = False,
    local_rank: options.LocalRank = 0,
) -> None:
    """Make the subjects of a picture dance. Under torchrun, the ranks make the video together."""
    given = {name: value for name, value in locals().items() if value is not None}
    check_output(out, ".png" if dry_run and out.suffix.lower() != ".mp4" else ".mp4", image, motion)

    from codance.distributed.ranks import join_ranks
    from codance.infer.memory import free_gigabytes
    from codance.infer.preprocess import Preprocessor
    from codance.jobs.dry_run import skeletons_file
    from codance.jobs.job import Job
    from codance.jobs.lazy_pipeline import LazyPipeline

    job = Job.parse({name: value for name, value in given.items() if name in Job.model_fields}, "animate")
    job.check_files(out)
    if dry_run:
        prepared = job.dry_run(Preprocessor.for_model(model, backbone, sam, dwpose), out)
        echo(f"{prepared}\nWrote {out} and {skeletons_file(out)}")
        return
    with join_ranks() as ranks:
        lazy_pipeline = LazyPipeline(model, backbone, lora or [], memory, compile, sam, dwpose)
        prepared = ranks.broadcast(job.stage(lazy_pipeline.preprocessor) if ranks.is_first else None)
        lazy_pipeline.memory = memory or min(ranks.gather([free_gigabytes()]))  # so that all choose the same savings
        if ranks.is_first:
            echo(prepared)
        pipeline = (
            lazy_pipeline.load(prepared).enable_parallelism() if ranks.world_size > 1 else lazy_pipeline.load(prepared)
        )
        if ranks.is_first:
            job.render(pipeline, prepared, out)
            echo(f"Wrote {out}")
        else:
            pipeline.set_progress_bar_config(disable=True)
            job.assist(pipeline, prepared)
        ranks.barrier()
