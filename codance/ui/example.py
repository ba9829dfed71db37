"""The drawing and the dances that the first tab opens with."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS, draw_scene
from codance.demo import SEED, SIZE
from codance.media.pictures import write_picture
from codance.pose.files import write_poses
from codance.subjects.labels import coloured

FRAMES = 25


def write_example(folder: Path) -> tuple[str, str, str]:
    """Draw three figures and a duet into `folder`. Returns the paths of the picture, its mask and the keypoints."""
    rng = np.random.default_rng(SEED)
    scene = draw_scene(rng, Dance.random(rng, 1, FPS), SIZE, subjects=3)
    duet = draw_scene(rng, [Dance.random(rng, FRAMES, FPS) for _ in range(2)], SIZE, subjects=2).poses
    picture, mask, dance = folder / "example.png", folder / "example-mask.png", folder / "example-duet.json"
    write_picture(picture, scene.reference)
    write_picture(mask, coloured(scene.mask))
    write_poses(dance, replace(duet, fps=FPS))
    return str(picture), str(mask), str(dance)
