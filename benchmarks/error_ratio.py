"""Scores an adapter on drawn cases, each driven by one skeleton at a random place and scale.

python benchmarks/error_ratio.py nano --motion dance.json --grid grid.png
"""

from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from trials import Row, Trial, mean_and_error, run_trials, share_of_arms

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS
from codance.distributed.devices import local_device
from codance.infer import CoDancePipeline
from codance.media.canvas import Size
from codance.media.pictures import write_picture
from codance.pose.files import read_poses
from codance.wan.vae import to_frames

COUNTS = range(1, 6)


class Table(StrEnum):
    """The tables, which separate processes may compute."""

    default = "default"
    paper = "paper"
    dances = "dances"
    choosing = "choosing"


@dataclass(frozen=True)
class Scorer:
    """Prints each table as Markdown."""

    pipeline: CoDancePipeline
    cases: int
    seed: int

    def run(self, row: Row, **settings: Any) -> list[Trial]:
        """Animate a row's cases."""
        return list(run_trials(self.pipeline, row, self.cases, self.seed, **settings))

    def by_default(self) -> None:
        """With the adapter's own settings, beside the true video after the VAE has encoded and decoded it."""
        _header("subjects", "error ratio", "arms drawn", "the VAE alone", "arms drawn")
        vae = self.pipeline.vae
        for subjects in COUNTS:
            trials = self.run(Row(subjects))
            coded = [replace(each, video=to_frames(vae.decode(vae.encode(each.scene.frames)[None]))) for each in trials]
            _line(subjects, *_scores(trials), *_scores(coded))

    def as_in_the_paper(self) -> None:
        """With the skeleton left where it is."""
        _header("subjects", "error ratio", "arms drawn", "with another case's skeleton")
        for subjects in COUNTS:
            own = self.run(Row(subjects), retarget=False)
            _line(subjects, *_scores(own), _against(self.run(Row(subjects, skeleton="another"), retarget=False), own))

    def other_dances(self, real: list[Dance]) -> None:
        """A dance each, real choreography, and a portrait."""
        _header("case", "error ratio", "arms drawn", "with the dances swapped")
        for subjects in (2, 3):
            own, swapped = (self.run(Row(subjects, skeleton=kind)) for kind in ("assigned", "swapped"))
            _line(f"{subjects} with a dance each", *_scores(own), _against(swapped, own))
        for subjects in (1, 3) if real else ():
            _line(f"Real choreography, {subjects} dancing", *_scores(self.run(Row(subjects, dances=real))), "")
        _line("Portrait, 1 dancing", *_scores(self.run(Row(1, size=Size(288, 176)))), "")

    def choosing(self) -> None:
        """Whether those who are not chosen stay still."""
        _header("case", "measure", "result")
        for subjects in (1, 2):
            errors = [trial.bystander_error() for trial in self.run(Row(subjects, bystanders=1))]
            _line(f"A bystander beside {subjects} dancing", "bystander error", mean_and_error(errors))
        for row in (Row(1, 1, named_by="colour"), Row(1, 1, named_by="kind")):
            chosen = sum(trial.only_subjects_move() for trial in self.run(row))
            _line(f"No mask; one of two named by {row.named_by}", "that one alone moves", f"{chosen} of {self.cases}")

    def grid(self) -> np.ndarray:
        """For the first case of some rows: the picture, the skeleton, both protocols' results, and the truth."""
        lines = []
        for row in (Row(1), Row(2), Row(3), Row(2, bystanders=1)):
            default, paper = (
                next(run_trials(self.pipeline, row, 1, self.seed, retarget=retarget)).stills(self.pipeline)
                for retarget in (None, False)
            )
            lines.append(np.hstack([*default[:3], *paper[2:]]))
        return np.vstack(lines)


def main(
    model: str,
    cases: Annotated[int, typer.Option(min=2)] = 24,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    motion: Annotated[list[Path] | None, typer.Option(help="Real keypoints, with fps; repeat for more.")] = None,
    table: Annotated[list[Table] | None, typer.Option(help="Only this table; repeat for more.")] = None,
    grid: Annotated[Path | None, typer.Option(help="A picture of some rows' first cases.")] = None,
) -> None:
    """Print the adapter's scores as Markdown tables."""
    real = [Dance.from_poses(read_poses(file).resampled(FPS)) for file in motion or []]
    scorer = Scorer(CoDancePipeline.from_pretrained(model).to(local_device()), cases, seed)
    if grid:
        write_picture(grid, scorer.grid())
    tables = table or list(Table)
    if Table.default in tables:
        scorer.by_default()
    if Table.paper in tables:
        scorer.as_in_the_paper()
    if Table.dances in tables:
        scorer.other_dances(real)
    if Table.choosing in tables:
        scorer.choosing()


def _scores(trials: list[Trial]) -> tuple[str, str]:
    return mean_and_error([trial.error_ratio() for trial in trials]), f"{share_of_arms(trials):.1%}"


def _against(control: list[Trial], own: list[Trial]) -> str:
    """A control's error ratio, and how many times that with the right skeleton it is."""
    worse, right = ([trial.error_ratio() for trial in trials] for trials in (control, own))
    return f"{mean_and_error(worse)} ({np.mean(worse) / np.mean(right):.1f} times)"


def _header(*names: str) -> None:
    print()
    _line(*names)
    print("|---" * len(names) + "|")


def _line(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
