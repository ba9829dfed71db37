"""`codance ui` with stand-ins for SAM and DETR, and with gates at which a test can hold its work.

While the file `hold-NAME` is in the working folder, that work waits there, and says so with `at-NAME`.
"""

import sys
import time
from pathlib import Path

import numpy as np

from codance.cli import main
from codance.core.progress import check_in
from codance.infer import CoDancePipeline
from codance.pose.dwpose import DWPose
from codance.subjects.masks import Segmenter
from codance.zero_shot.fitted import FittedScene


def wait_at(name):
    if not Path(f"hold-{name}").exists():
        return
    Path(f"at-{name}").touch()
    try:
        while Path(f"hold-{name}").exists():
            check_in()
            time.sleep(0.02)
    finally:
        Path(f"at-{name}").unlink()


def gated(name, function, applies=lambda *_: True):
    def run(*arguments, **options):
        if applies(*arguments):
            wait_at(name)
        return function(*arguments, **options)

    return run


def segment(_, picture, boxes, points=()):
    """Each box as it is, and a tall one around each point."""
    labels, side = np.zeros(picture.shape[:2], np.uint8), len(picture) / 10
    around = [(x - side, y - 3 * side, x + side, y + 3 * side) for x, y in points]
    for number, box in enumerate([*boxes, *around], 1):
        left, top, right, bottom = np.clip(box, 0, None).astype(int)
        labels[top:bottom, left:right] = number
    return labels


if __name__ == "__main__":
    Segmenter.__call__ = gated("sam", segment)
    Segmenter.find_people = lambda *_: []
    DWPose.__call__ = gated("poses", DWPose.__call__)
    CoDancePipeline._velocity = gated("sampling", CoDancePipeline._velocity)
    FittedScene.write = gated("fit", FittedScene.write, lambda fitted, _: len(fitted.embeddings) == 4)
    main(["ui", *sys.argv[1:]])
