"""Scores an adapter on drawn cases, each driven by one skeleton at a random place and scale.

python benchmarks/error_ratio.py nano --motion dance.json --grid grid.png
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from trials import Row, Trial, error_ratio, mean_and_error, run_trials

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS
from codance.distributed.devices import local_device
from codance.infer import CoDancePipeline
from codance.media.canvas import Size
from codance.media.pictures import write_picture
from codance.pose.files import read_poses


def main(
    model: str,
    cases: Annotated[int, typer.Option(min=2)] = 24,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    motion: Annotated[list[Path] | None, typer.Option(help="Keypoints of a real dance; repeat for more.")] = None,
    grid: Annotated[Path | None, typer.Option(help="A picture of the first case of each count.")] = None,
) -> None:
    """Print the adapter's scores as Markdown tables."""
    real = [Dance.from_poses(read_poses(file).resampled(FPS)) for file in motion or []]
    pipeline = CoDancePipeline.from_pretrained(model).to(local_device())

    def run(row: Row) -> list[Trial]:
        return list(run_trials(pipeline, row, cases, seed))

    def round_trip(trial: Trial) -> float:
        """Return the error ratio of the true video after the VAE has encoded and decoded it."""
        decoded = pipeline.vae.decode(pipeline.vae.encode(trial.scene.frames)[None])[0].movedim(0, -1)
        return error_ratio((decoded.cpu().numpy() + 1) * 127.5, trial.scene)

    stills = []
    print("| subjects | error ratio | with another case's skeleton | the VAE alone |\n|---|---|---|---|")
    for subjects in range(1, 6):
        trials = run(Row(subjects))
        own = [trial.error_ratio() for trial in trials]
        other = [trial.error_ratio() for trial in run(Row(subjects, skeleton="another"))]
        vae = np.mean(list(map(round_trip, trials)))
        print(f"| {subjects} | {mean_and_error(own)} | {against(other, own)} | {vae:.2f} |")
        stills.append(trials[0].stills(pipeline))

    print("\n| subjects, each with its own dance | error ratio | with the dances swapped |\n|---|---|---|")
    for subjects in (2, 3):
        own = [trial.error_ratio() for trial in run(Row(subjects, skeleton="assigned"))]
        other = [trial.error_ratio() for trial in run(Row(subjects, skeleton="swapped"))]
        print(f"| {subjects} | {mean_and_error(own)} | {against(other, own)} |")

    print("\n| case | measure | result |\n|---|---|---|")
    rows = {f"Real choreography, {count} dancing": Row(count, dances=real) for count in (1, 3) if real}
    rows |= {"Portrait, 1 dancing": Row(1, size=Size(160, 96)), "33 frames, 3 dancing": Row(3, frames=33)}
    for name, row in rows.items():
        print(f"| {name} | error ratio | {mean_and_error([trial.error_ratio() for trial in run(row)])} |")
    for subjects in (1, 2):
        trials = run(Row(subjects, bystanders=1))
        errors = mean_and_error([trial.bystander_error() for trial in trials])
        print(f"| A bystander beside {subjects} dancing | bystander error | {errors} |")
        stills.append(trials[0].stills(pipeline))
    for row in (Row(1, 1, named_by="colour"), Row(1, 1, named_by="kind")):
        chosen = sum(trial.only_subjects_move() for trial in run(row))
        print(f"| No mask; one of two named by {row.named_by} | that one alone moves | {chosen} of {cases} |")
    if grid:
        write_picture(grid, np.vstack(list(map(np.hstack, stills))))


def against(worse: list[float], own: list[float]) -> str:
    """Format a control's errors, with their ratio to the errors under the right skeleton."""
    return f"{mean_and_error(worse)} ({np.mean(worse) / np.mean(own):.1f} times)"


if __name__ == "__main__":
    typer.run(main)
