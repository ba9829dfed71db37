"""The paper's ablation on nano-2: trains each arm in `configs/ablation/`, scores it, and prints the table.

    python benchmarks/ablation.py runs/ablation/data runs/ablation

The first folder holds the datasets from `ablation_data.sh`. Running it again carries on where it stopped.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image, ImageDraw
from trials import SMALL, Row, Trial, mean_and_error, run_trials

from codance.core.files import atomic
from codance.distributed.devices import local_device
from codance.infer import CoDancePipeline
from codance.train.config import PRESETS, TrainConfig, read_yaml
from codance.train.trainer import train

ARMS = Path(__file__).parents[1] / "configs/ablation"
COLUMNS = {
    "solo, aligned": Row(1, skeleton="aligned", size=SMALL),
    "solo, misplaced": Row(1, size=SMALL),
    "three subjects": Row(3, size=SMALL),
    "two and a bystander": Row(2, bystanders=1, size=SMALL),
}
LABEL_WIDTH = 130


def arm_config(arm: Path, data: Path, out: Path, changes: Sequence[str] = ()) -> TrainConfig:
    """Build an arm's config: the `nano-adapter` preset, the budget common to all arms, and the arm's own changes."""
    values = read_yaml(PRESETS / "nano-adapter.yaml") | read_yaml(ARMS / "shared.yaml") | read_yaml(arm)
    values |= {key: str(data / values[key]) for key in ("data.animation", "data.text", "data.cache") if values[key]}
    return TrainConfig.from_arguments([*changes, f"output={out / arm.stem}"]).with_defaults(values)


def main(
    data: Path,
    out: Path,
    changes: Annotated[list[str] | None, typer.Argument(help="key=value for every arm, as in steps=1000.")] = None,
    cases: Annotated[int, typer.Option(min=2)] = 24,
    only: Annotated[str, typer.Option(help="The arms' numbers, as in 135, to divide them among machines.")] = "",
) -> None:
    """Train and score each arm in `out`, print the table, and save a picture of the results."""
    arms = [arm for arm in sorted(ARMS.glob("[0-9]-*.yaml")) if not only or arm.name[0] in only]
    if not arms:
        raise typer.BadParameter(f"no arm in {ARMS} has a number in {only}")
    lines = [f"| arm | {' | '.join(COLUMNS)} | bystander error |", "|---" * (len(COLUMNS) + 2) + "|"]
    results = {}
    for arm in arms:
        adapter = train(arm_config(arm, data, out, changes or ()))
        file = adapter.with_name(f"scores-{cases}.npz")
        if not file.exists():
            score(adapter, cases, file)
        with np.load(file) as scored:
            lines.append(f"| {arm.stem} | {' | '.join(map(mean_and_error, scored['scores']))} |")
            pictures, skeletons, results[arm.stem], truths = scored["stills"].swapaxes(0, 1)
    print("\n".join(lines))
    labelled({"picture": pictures, "skeleton": skeletons, **results, "truth": truths}).save(out / "ablation.png")


def score(adapter: Path, cases: int, file: Path) -> None:
    """Save to `file` each case's score in each column, and the first case's pictures."""
    pipeline = CoDancePipeline.from_pretrained(adapter).to(local_device())
    columns = [list(run_trials(pipeline, row, cases, seed=0)) for row in COLUMNS.values()]
    scores = [list(map(Trial.error_ratio, trials)) for trials in columns]
    scores.append(list(map(Trial.bystander_error, columns[-1])))
    with atomic(file) as partial:
        np.savez(partial, scores=scores, stills=[trials[0].stills(pipeline) for trials in columns])


def labelled(rows: dict[str, np.ndarray]) -> Image.Image:
    """Tile named rows of pictures, each [columns, H, W, 3], with the names down the left."""
    pixels = np.vstack([np.hstack(list(row)) for row in rows.values()])
    grid = Image.fromarray(np.pad(pixels, ((0, 0), (LABEL_WIDTH, 0), (0, 0)), constant_values=255))
    for number, name in enumerate(rows):
        ImageDraw.Draw(grid).text(
            (6, (number + 0.5) * grid.height / len(rows)), name, "black", anchor="lm", font_size=14
        )
    return grid


if __name__ == "__main__":
    typer.run(main)
