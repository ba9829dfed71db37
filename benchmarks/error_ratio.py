"""Scores an adapter on drawn cases that no training saw.

    python benchmarks/error_ratio.py runs/nano/run --grid grid.png

The error ratio is the output's mean squared error against the true video, over that of holding the reference still:
0 is perfect, and 1 is no better than not moving.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import torch
import typer

from codance.data.drawn.dance import Dance
from codance.data.drawn.scenes import FPS, Scene, draw_scene
from codance.infer import CoDancePipeline
from codance.media.canvas import Size
from codance.media.pictures import write_picture
from codance.model.config import UnbindConfig
from codance.model.unbind import PoseUnbind
from codance.pose.draw import draw_poses
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses

SIZE = Size(96, 160)
MISPLACE = PoseUnbind(UnbindConfig(probability=1, features=False, min_scale=0.7, max_scale=1.5), cell=1)


class Row(NamedTuple):
    name: str
    subjects: int
    bystanders: int = 0
    skeleton: str = "misplaced"  # or aligned, or another case's
    dances: tuple[Dance, ...] = ()


ROWS = [
    Row("1 subject, under its own skeleton", 1, skeleton="aligned"),
    *(Row(f"{count} subject{'s' * (count > 1)}", count) for count in range(1, 6)),
    Row("1 subject, another case's skeleton", 1, skeleton="another"),
    Row("2 subjects and a bystander", 2, bystanders=1),
]


def draw_cases(row: Row, count: int, frames: int) -> Iterator[tuple[Scene, Poses]]:
    for number in range(count):
        rng = np.random.default_rng([7, 7, row.subjects, row.bystanders, number])
        dance = Dance.random(rng, frames, FPS)
        if row.dances:
            whole = row.dances[number % len(row.dances)]
            part = rng.integers(len(whole) - frames + 1) + np.arange(frames)
            dance = replace(whole, neck=whole.neck[part], turns=whole.turns[part])
        scene = driver = draw_scene(rng, dance, SIZE, row.subjects, row.bystanders)
        if row.skeleton == "another":
            driver = draw_scene(rng, Dance.random(rng, frames, FPS), SIZE, row.subjects)
        skeleton = driver.poses.track(0)
        yield scene, skeleton if row.skeleton == "aligned" else MISPLACE(skeleton, rng)[0]


def error_ratio(video: np.ndarray, scene: Scene) -> float:
    truth = scene.frames.astype(float)
    return np.square(video - truth).mean() / np.square(scene.reference - truth).mean()


def main(
    model: str,
    cases: int = 24,
    frames: int = 9,
    motion: Annotated[list[Path] | None, typer.Option(help="Keypoints of real dances, for one more row.")] = None,
    grid: Annotated[Path | None, typer.Option(help="A picture of each row's first case.")] = None,
) -> None:
    pipeline = CoDancePipeline.from_pretrained(model)
    pipeline.set_progress_bar_config(disable=True)
    real = tuple(Dance.from_poses(read_poses(file).resampled(FPS)) for file in motion or [])
    strips = []
    print("| case | error ratio | the VAE alone |\n|---|---|---|")
    for row in ROWS + [Row("2 subjects, real choreography", 2, dances=real)] * bool(real):
        ratios, floors = [], []
        for number, (scene, skeleton) in enumerate(draw_cases(row, cases, frames)):
            generator = torch.Generator().manual_seed(number)
            video = pipeline(scene.reference, skeleton, scene.mask, scene.prompt, generator=generator).frames[0] * 255
            round_trip = pipeline.codec.decode(pipeline.codec.encode(scene.frames)[None])[0].movedim(0, -1)
            ratios.append(error_ratio(video, scene))
            floors.append(error_ratio((round_trip.numpy() + 1) * 127.5, scene))
            if number == 0:
                drawn, middle = draw_poses(skeleton, pipeline.config.model.drawing), frames // 2
                strips.append(np.hstack([scene.reference, drawn[middle], video[middle], scene.frames[middle]]))
        standard_error = np.std(ratios, ddof=1) / len(ratios) ** 0.5
        print(f"| {row.name} | {np.mean(ratios):.2f} ± {standard_error:.2f} | {np.mean(floors):.2f} |", flush=True)
    if grid:
        write_picture(grid, np.vstack(strips).round().astype(np.uint8))


if __name__ == "__main__":
    typer.run(main)
