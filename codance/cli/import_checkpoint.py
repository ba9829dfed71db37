"""`codance import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from codance.core.errors import CodanceError
from codance.core.files import check_writable
from codance.core.models import UNIANIMATE_BACKBONE


def import_checkpoint(
    checkpoint: Annotated[Path, Argument(help="UniAnimate-DiT's, as .ckpt or .safetensors.")],
    out: Annotated[Path, Option(help="A new folder for the adapter.")],
    backbone: Annotated[str, Option(help="The Wan that it was trained on.")] = UNIANIMATE_BACKBONE,
) -> None:
    """Turn UniAnimate-DiT's checkpoint into an adapter."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):  # hidden files too, as it is replaced
        raise CodanceError(f"{out}: is not empty; choose a new folder")
    check_writable(out / "config.json")

    from codance.model.backbone import Backbone
    from codance.model.names import read_foreign_weights
    from codance.model.unianimate import import_unianimate

    weights = read_foreign_weights(checkpoint)
    import_unianimate(weights, Backbone(backbone), checkpoint).write(out)
    echo(f"Wrote {out}, with all {len(weights)} tensors")
