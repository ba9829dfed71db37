"""The example as files that a user can try the commands on."""

import shutil
from pathlib import Path

from codance.core.files import atomic
from codance.example import MASK, PICTURE
from codance.example.dance import example_dance
from codance.pose.files import write_poses


def write_example(folder: Path) -> tuple[Path, Path, Path]:
    """Write the picture, its mask and the dance's keypoints into `folder`, and return their paths."""
    picture, mask, dance = folder / PICTURE.name, folder / MASK.name, folder / "dance.json"
    for source, copy in ((PICTURE, picture), (MASK, mask)):
        with atomic(copy) as partial:
            shutil.copyfile(source, partial)
    write_poses(dance, example_dance())
    return picture, mask, dance
