"""`codance ui`."""

import importlib.util
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from codance.cli.flags import flags_from, given
from codance.core.errors import CodanceError
from codance.core.files import check_writable_folder
from codance.jobs.model_options import ModelOptions


@flags_from(ModelOptions)
def ui(
    out: Annotated[Path, Option(help="The folder for the videos that it makes.")] = Path("runs/ui"),
    port: Annotated[int, Option(min=1, max=65535, help="The port to listen on, at 127.0.0.1 only.")] = 7860,
    browser: Annotated[bool, Option(help="Whether to open the page.")] = True,
    scene_model: Annotated[str, Option(help="The zero-shot tab's Stable Diffusion 1.5.")] = "nano",
    controlnet: Annotated[str | None, Option(help="Its OpenPose ControlNet. [default: as in a scene]")] = None,
    **flags: Any,
) -> None:
    """Open a web page that animates pictures and composes scenes."""
    model = ModelOptions.parse(given(flags, ModelOptions), "ui")
    check_writable_folder(out)
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise CodanceError("the page needs FastAPI; install codance with its extra, as in `pip install '.[ui]'`")

    from codance.distributed.devices import local_device
    from codance.jobs.models import open_model
    from codance.ui.server import serve
    from codance.zero_shot.job import open_pipeline

    animator = open_model(model)
    zero_shot = open_pipeline(scene_model, controlnet, model.sam, model.dwpose).to(local_device())
    serve(animator, zero_shot, out, port, browser)
