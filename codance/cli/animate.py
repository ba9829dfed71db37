"""`codance animate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from codance.core.errors import CodanceError
from codance.core.files import check_writable

FROM_ADAPTER = "[default: the adapter's]"


def animate(
    image: Annotated[Path, Option(help="The picture.")],
    motion: Annotated[Path, Option(help="The dance, as OpenPose keypoints: a file or a folder.")],
    out: Annotated[Path, Option(help="The .mp4 to write.")],
    model: Annotated[str, Option(help="An adapter, by folder or hub name. nano animates only drawings.")] = "nano",
    mask: Annotated[Path | None, Option(help="Who dances, on black. [default: every person]")] = None,
    box: Annotated[list[str] | None, Option(metavar="X0,Y0,X1,Y1", help="Around a subject; repeat for more.")] = None,
    prompt: Annotated[str | None, Option(help="Who dances and how many. [default: from their number]")] = None,
    by_prompt: Annotated[bool, Option("--by-prompt", help="Use no mask: --prompt alone says who dances.")] = False,
    backbone: Annotated[str | None, Option(help="Where the adapter's backbone has moved to.")] = None,
    frames: Annotated[int | None, Option(min=1, help="Use only the first frames of the motion.")] = None,
    motion_fps: Annotated[float | None, Option(min=1, max=1000, help="The keypoints' frame rate.")] = None,
    height: Annotated[int | None, Option(help="With --width. [default: the picture's shape]")] = None,
    width: Annotated[int | None, Option(help="With --height.")] = None,
    steps: Annotated[int | None, Option(min=1, max=1000, help=f"Denoising steps. {FROM_ADAPTER}")] = None,
    guidance: Annotated[float | None, Option(min=1, help=f"The guidance scale. {FROM_ADAPTER}")] = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="Of the noise.")] = 0,
) -> None:
    """Make the subjects of a picture dance."""
    from codance.media.canvas import Size
    from codance.media.pictures import read_picture
    from codance.media.video import write_video
    from codance.pose.files import read_poses

    if out.suffix.lower() != ".mp4":
        raise CodanceError(f"{out}: the output's name must end in .mp4")
    boxes, picture, poses = [_parse_box(text) for text in box or []], read_picture(image), read_poses(motion)
    check_writable(out)

    import torch

    from codance.core.ranks import local_device
    from codance.infer.pipeline import CoDancePipeline, output_size
    from codance.infer.subjects import choose_subjects
    from codance.model.adapter import Adapter

    adapter, device = Adapter.read(model), local_device()
    config = adapter.config
    poses = replace(poses, fps=motion_fps or poses.fps).resampled(config.fps).first(frames)
    config.model.check_can_choose(by_prompt)
    wan = adapter.find_backbone(backbone)
    size = output_size(Size.of(picture), height, width, config.height * config.width, wan.geometry)
    subjects = choose_subjects(picture, mask, boxes, prompt, by_prompt, device)
    where = "with no mask" if subjects.mask is None else f"in {(subjects.mask > 0).mean():.0%} of the picture"
    echo(f'"{subjects.prompt}", {where}')
    echo(f"{len(poses)} frames of {size} at {config.fps:g} fps, by {model} on {device}")

    pipeline = CoDancePipeline(adapter, wan, torch.bfloat16 if device.type == "cuda" else torch.float32).to(device)
    video = pipeline(
        picture, poses, subjects.mask, subjects.prompt, by_prompt=by_prompt, height=size.height, width=size.width,
        num_inference_steps=steps, guidance_scale=guidance, generator=torch.Generator().manual_seed(seed),
    )  # fmt: skip
    write_video(out, video.frames[0], video.fps)
    echo(f"Wrote {out}")


def _parse_box(text: str) -> tuple[float, float, float, float]:
    try:
        left, top, right, bottom = map(float, text.split(","))
    except ValueError as error:
        raise CodanceError(f"--box {text}: expected four numbers, X0,Y0,X1,Y1") from error
    return left, top, right, bottom
