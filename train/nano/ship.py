"""Copy a run's adapter into the package, in half precision.

python train/nano/ship.py runs/nano/run nano-4

A rebuilt backbone needs a new number: first copy it to `codance/weights/backbones/`, and add it to `ALIASES`.
"""

import typer

from codance.core.files import discard
from codance.core.hub import SHIPPED
from codance.model.adapter import Adapter


def main(run: str, backbone: str) -> None:
    """Replace the shipped adapter with that of `run`. `backbone` names the shipped copy of the run's backbone."""
    adapter = Adapter.read(run)
    config = adapter.config.model_copy(update={"backbone": adapter.find_backbone(backbone).id})
    discard(SHIPPED / "adapters/nano")
    Adapter(config, {key: weight.half() for key, weight in adapter.weights.items()}).write(SHIPPED / "adapters/nano")


if __name__ == "__main__":
    typer.run(main)
