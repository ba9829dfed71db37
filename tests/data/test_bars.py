"""Bars that are most of the frame."""

from dataclasses import replace

import numpy as np
import pytest
from support.takes import SIZE, prepare, take, write

pytestmark = pytest.mark.usefixtures("without_sam")


@pytest.mark.parametrize(("left", "top"), [(104, 0), (152, 0), (0, 70)], ids=["68%", "76%", "69%, above and below"])
def test_wide_bars_are_cropped(tmp_path, left, top):
    scene = take(1)
    frames = scene.frames.copy()
    frames[:, 20:50, 10:30] = 0  # real pictures have black in them
    boxed = np.pad(frames, ((0, 0), (top, top), (left, left), (0, 0)))
    video = write(
        tmp_path / "x.mp4", (replace(scene, frames=boxed, poses=scene.poses.moved(1, (left, top))), slice(10))
    )
    (clip,) = prepare(video, tmp_path / "data").clips()
    assert tuple(clip.record().size) == pytest.approx(tuple(SIZE), abs=4)
