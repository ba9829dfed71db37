"""The drawings and the dances that the page opens with."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS, draw_scene
from codance.demo import SEED, SIZE
from codance.example.files import write_example
from codance.media.pictures import write_picture
from codance.pose.files import write_poses
from codance.subjects.labels import coloured
from codance.train.config import PRESETS
from codance.ui.files import Files
from codance.zero_shot.scene import Scene

FRAMES = 25


def example_forms(files: Files, for_nano: bool) -> dict[str, Any]:
    """Add the examples' files to `files`, and return what each tab's form starts with.

    With `for_nano`, the first tab's picture is of the simple figures that nano can draw.
    """
    folder = files.new("example")[1]
    example = write_simple_example(folder) if for_nano else write_example(folder)
    picture, mask, dance = map(files.copy_in, example)
    scene = Scene.read(PRESETS / "zero-shot/nano.yaml")
    people = [
        {
            "picture": files.copy_in(person.image),
            "pose": person.pose and files.copy_in(person.pose),
            "dance": {"file": files.copy_in(person.motion)},
            "across": person.at[0],
            "down": person.at[1],
            "height": person.height,
        }
        for person in scene.people
    ]
    return {
        "animate": {"picture": picture, "mask": mask, "dance": {"file": dance}},
        "scene": {"picture": files.copy_in(scene.background), "prompt": scene.prompt, "people": people},
    }


def write_simple_example(folder: Path) -> tuple[Path, Path, Path]:
    """Draw three figures and a duet into `folder`. Returns the paths of the picture, its mask and the keypoints."""
    rng = np.random.default_rng(SEED)
    scene = draw_scene(rng, Dance.random(rng, 1, FPS), SIZE, subjects=3)
    duet = draw_scene(rng, [Dance.random(rng, FRAMES, FPS) for _ in range(2)], SIZE, subjects=2).poses
    picture, mask, dance = folder / "example.png", folder / "example-mask.png", folder / "example-duet.json"
    write_picture(picture, scene.reference)
    write_picture(mask, coloured(scene.mask))
    write_poses(dance, replace(duet, fps=FPS))
    return picture, mask, dance
