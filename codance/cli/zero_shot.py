"""`codance zero-shot`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, echo

from codance.cli import options
from codance.cli.flags import flags_from, given
from codance.core.files import check_output, check_writable_folder
from codance.core.hub_names import DWPOSE, SAM
from codance.core.ownership import claim_beside
from codance.finishing.options import ClipOptions

SETTINGS = "Presets (quick, paper, ddim, null-text, stage-2, stages-2-3) and keys, as in fit.steps=30."


@flags_from(ClipOptions)
def zero_shot(
    file: Annotated[Path, Argument(metavar="SCENE.yaml", help="Who stands where, and what each dances.")],
    out: Annotated[Path, Option(help="The .mp4 to write.")],
    arguments: Annotated[list[str] | None, Argument(metavar="[PRESET] [key=value ...]", help=SETTINGS)] = None,
    fitted: Annotated[Path | None, Option(help="The fit to make, resume or reuse. [default: beside --out]")] = None,
    until: Annotated[Literal["preview", "fit", "video"], Option(help="Where to stop.")] = "video",
    sam: options.Sam = SAM,
    dwpose: options.Dwpose = DWPOSE,
    local_rank: options.LocalRank = 0,
    **flags: Any,
) -> None:
    """Compose people on a background and make them dance, with no training."""
    clip = ClipOptions.parse(given(flags, ClipOptions), "zero-shot")
    check_output(out, ".mp4", file)

    from codance.distributed.devices import local_device
    from codance.distributed.ranks import join_ranks
    from codance.media.sound import check_sound
    from codance.zero_shot import job
    from codance.zero_shot.scene import Scene
    from codance.zero_shot.settings import ZeroShotSettings

    scene = Scene.read(file)
    settings = ZeroShotSettings.from_arguments(arguments or [])
    fit_file = fitted or out.with_suffix(".safetensors")
    preview = out.with_suffix(".preview.png")
    for path, suffix in ((out, ".mp4"), (fit_file, ".safetensors"), (preview, ".png")):
        check_output(path, suffix, *scene.files())
    frames = job.frames_folder(out)
    check_writable_folder(frames)
    check_sound(scene.sound, required=True, start=clip.excerpt.start)
    pipeline = job.open_pipeline(scene.model, scene.controlnet, sam, dwpose)

    with join_ranks() as ranks, claim_beside(out, ranks) as output:
        pipeline.to(local_device()).set_progress_bar_config(disable=not ranks.is_first)
        performance = fit = None
        if ranks.is_first:
            prepared = job.prepare_scene(pipeline, scene, settings, clip, fit_file, preview, output)
            performance = prepared.performance
            if until != "preview":
                fit = pipeline.finish_fit(scene, settings, fit_file, prepared.stored_fit, prepared.composition)
        performance = ranks.broadcast(performance)
        if until == "video":
            ranks.wait_for_files([fit_file])
            if fit is None:  # the other ranks read what the first has written
                fit = pipeline.fit(scene, settings, fit_file)
            job.render_video(pipeline, scene, settings, fit, fit_file, performance, out, frames, output, ranks)
    if ranks.is_first:
        written = {"preview": preview, "fit": fit_file, "video": out}
        echo(f"Wrote {written[until]}")
