"""`codance import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from codance.core.errors import CodanceError
from codance.core.hub_names import UNIANIMATE_BACKBONE
from codance.core.ownership import RECORDS, OutputFolder, claim_folder

if TYPE_CHECKING:
    from codance.model.adapter import Adapter


def import_checkpoint(
    checkpoint: Annotated[Path, Argument(help="UniAnimate-DiT's, as .ckpt or .safetensors.")],
    out: Annotated[Path, Option(help="A new folder for the adapter.")],
    backbone: Annotated[str, Option(help="The Wan that it was trained on.")] = UNIANIMATE_BACKBONE,
) -> None:
    """Turn UniAnimate-DiT's checkpoint into an adapter."""
    with claim_folder(out) as output:
        # Files that are on record are what an interrupted import left.
        entries = [entry for entry in out.iterdir() if entry.name != RECORDS]
        if not all(entry.suffix == ".safetensors" and output.is_ours(entry) for entry in entries):
            raise CodanceError(f"{out}: is not empty; choose a new folder")

        from codance.model.unianimate import import_unianimate
        from codance.wan.backbone import Backbone
        from codance.wan.layer_names import read_foreign_weights

        weights = read_foreign_weights(checkpoint)
        _write_adapter(import_unianimate(weights, Backbone(backbone), checkpoint), output)
    echo(f"Wrote {out}, with all {len(weights)} tensors")


def _write_adapter(adapter: "Adapter", output: OutputFolder) -> None:
    """Write the files into the folder itself, which may be the working directory. The config comes last."""
    from codance.model.adapter_config import CONFIG

    with output.scratch() as scratch:
        adapter.write(scratch)
        names = [file.name for file in scratch.iterdir() if file.name != CONFIG] + [CONFIG]
        for name in names:
            with output.writing(output.folder / name) as partial:
                (scratch / name).rename(partial)
    for name in names:
        output.forget(output.folder / name)
