"""A flash of light is no cut."""

import cv2
import numpy as np
import pytest

from codance.data.prepare.shots import ShotFinder
from codance.media.frames import Converter, TimedFrame


def dance(count, seed=0):
    """A dark figure that crosses a bright, mottled stage."""
    stage = cv2.resize(np.random.default_rng(seed).integers(90, 200, (6, 6, 3), np.uint8), (96, 96))
    frames = np.stack([stage] * count)
    for number, frame in enumerate(frames):
        frame[20:80, 2 * number : 2 * number + 20] = 30
    return frames


def flashed(frames, first, length=1):
    """With `length` frames in every twelve at double brightness."""
    is_lit = (np.arange(len(frames)) - first) % 12 < length
    return np.where(is_lit[:, None, None, None], np.minimum(2 * frames.astype(int), 255), frames).astype(np.uint8)


def shot_starts(frames):
    finder, convert = ShotFinder(), Converter()
    for picture in frames:
        finder.add(TimedFrame(0, 1, picture.copy, convert))
    return [shot.frames.start for shot in finder.shots()]


@pytest.mark.parametrize("first", [0, 3, 6, 11])
@pytest.mark.parametrize("length", [1, 2])
def test_a_dance_under_flashes_is_one_shot(first, length):
    assert shot_starts(flashed(dance(36), first, length)) == [0]


def test_a_cut_between_flashes_is_found():
    assert shot_starts(flashed(np.concatenate([dance(18), dance(18, seed=1)[::-1]]), 0)) == [0, 18]
