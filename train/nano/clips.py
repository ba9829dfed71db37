"""Draw the cases that nano's adapter is trained on, for `codance prepare`.

    python train/nano/clips.py runs/nano

They are what `codance synth` draws, except that each skeleton is a retargeted one. Exact skeletons would teach the
adapter to trust what it is shown, and undo what pretraining has learnt.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from scenes import Layout, draw_cast, retargeted
from tqdm import tqdm

from codance.data.cases import write_case
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS, draw_scene
from codance.media.canvas import Size

FRAMES = 5
WIDE, TALL = Size(176, 288), Size(288, 176)
CASES = {
    Layout(WIDE, 1): 200,
    Layout(WIDE, 2): 220,
    Layout(WIDE, 3): 140,
    Layout(WIDE, 4): 30,
    Layout(TALL, 1): 10,
}
TEXT_CASES = 30  # of actions other than dancing


def main(work: Path) -> None:
    """Write the cases that `work`/cases lacks."""
    layouts = [layout for layout, count in CASES.items() for _ in range(count)]
    for number, layout in enumerate(tqdm(layouts, "cases", mininterval=10)):
        folder, rng = work / "cases/animation" / f"{number:05}", np.random.default_rng([4, 0, number])
        if not folder.exists():
            dances, bystanders = draw_cast(rng, layout.figures)
            excerpts = [Dance(dance.turns[:FRAMES]) for dance in dances]
            scene = draw_scene(rng, excerpts, layout.size, len(dances), bystanders)
            write_case(folder, replace(scene, poses=retargeted(scene, dances)[:FRAMES]))

    rng = np.random.default_rng([4, 1, 0])
    for number in range(TEXT_CASES):
        scene = draw_scene(rng, Dance.other_action(rng, FRAMES, FPS), WIDE, subjects=1 + number % 2)
        if not (folder := work / "cases/text" / f"{number:05}").exists():
            write_case(folder, scene)


if __name__ == "__main__":
    typer.run(main)
