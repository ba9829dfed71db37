"""Scores adapters with whole frames and with the background kept, on the same small drawn cases.

python benchmarks/background.py runs/whole runs/regions --grid grid.png
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from trials import SMALL, Row, mean_and_error, run_trials

from codance.distributed.devices import local_device
from codance.infer import CoDancePipeline
from codance.media.pictures import write_picture

ROWS = {
    "one": Row(1, size=SMALL),
    "two": Row(2, size=SMALL),
    "three": Row(3, size=SMALL),
    "one and a bystander": Row(1, bystanders=1, size=SMALL),
}


def main(
    models: list[str],
    cases: Annotated[int, typer.Option(min=2)] = 24,
    grid: Annotated[Path | None, typer.Option(help="A picture of each column's first case, for each row.")] = None,
) -> None:
    """Print the error ratios as a Markdown table."""
    print(f"| adapter | background | {' | '.join(ROWS)} |\n" + "|---" * (2 + len(ROWS)) + "|")
    stills = []
    for model in models:
        pipeline = CoDancePipeline.from_pretrained(model).to(local_device())
        for background in ("generate", "keep"):
            columns = [list(run_trials(pipeline, row, cases, seed=0, background=background)) for row in ROWS.values()]
            cells = [mean_and_error([trial.error_ratio() for trial in trials]) for trials in columns]
            print(f"| {model} | {background} | {' | '.join(cells)} |", flush=True)
            stills.append([trials[0].stills(pipeline)[2] for trials in columns])
    if grid:
        truths = [trials[0].stills(pipeline)[3] for trials in columns]
        write_picture(grid, np.vstack([np.hstack(row) for row in (*stills, truths)]))


if __name__ == "__main__":
    typer.run(main)
