"""`codance zero-prepared`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo

from codance.cli import options
from codance.core.files import check_output, check_writable_folder
from codance.core.hub_names import DWPOSE, SAM
from codance.core.ownership import claim_beside

SETTINGS = "Presets (paper, ddim, null-text, stage-2, stages-2-3) and keys, as in fit.steps=30."


def zero_shot(
    file: Annotated[Path, Argument(metavar="SCENE.yaml", help="Who stands where, and what each dances.")],
    out: Annotated[Path, Option(help="The .mp4 to write.")],
    arguments: Annotated[list[str] | None, Argument(metavar="[PRESET] [key=value ...]", help=SETTINGS)] = None,
    fitted: Annotated[Path | None, Option(help="The fit to make, resume or reuse. [default: beside --out]")] = None,
    until: Annotated[Literal["preview", "fit", "video"], Option(help="Where to stop.")] = "video",
    sam: options.Sam = SAM,
    dwpose: options.Dwpose = DWPOSE,
    local_rank: options.LocalRank = 0,
) -> None:
    """Compose people on a background and make them dance, with no training."""
    check_output(out, ".mp4", file)

    from codance.distributed.devices import local_device
    from codance.distributed.ranks import join_ranks
    from codance.media.sound import check_sound
    from codance.zero_shot import job
    from codance.zero_shot.scene import Scene
    from codance.zero_shot.settings import ZeroShotSettings

    scene = Scene.read(file)
    settings = ZeroShotSettings.from_arguments(arguments or [])
    fitted = fitted or out.with_suffix(".safetensors")
    preview = out.with_suffix(".preview.png")
    for path, suffix in ((out, ".mp4"), (fitted, ".safetensors"), (preview, ".png")):
        check_output(path, suffix, *scene.files())
    check_writable_folder(job.frames_folder(out))
    check_sound(scene.sound, required=True)
    pipeline = job.open_pipeline(scene.model, scene.controlnet, sam, dwpose)

    with join_ranks() as ranks, claim_beside(out, ranks, partial(job.is_derived_picture, pipeline, scene)) as output:
        pipeline.to(local_device()).set_progress_bar_config(disable=not ranks.is_first)
        poses = None
        if ranks.is_first:
            poses = job.prepare_scene(pipeline, scene, settings, fitted, preview, output, fit=until != "preview")
        poses = ranks.broadcast(poses)
        if until == "video":
            ranks.wait_for_files([fitted])
            job.render_video(pipeline, scene, settings, fitted, poses, out, job.frames_folder(out), output, ranks)
    if ranks.is_first:
        written = {"preview": preview, "fit": fitted, "video": out}
        echo(f"Wrote {written[until]}")
