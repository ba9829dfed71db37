"""The region holds the subjects wherever they dance, and little else."""

from dataclasses import replace

import numpy as np
import pytest
from support.mannequins import Mannequin, as_poses

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS, draw_scene
from codance.media.canvas import Size
from codance.subjects.region import Grid, motion_region, skeleton_cells

GRID, SIZE = Grid(4, 8), Size(480, 640)


def in_pixels(cells):
    return cells.repeat(8, axis=-2).repeat(8, axis=-1)


@pytest.mark.parametrize("seed", range(12))
def test_drawn_figures_change_no_pixel_outside_it(seed):
    rng = np.random.default_rng(seed)
    scene = draw_scene(rng, Dance.random(rng, 9, FPS), Size(192, 320), 1 + seed % 3)
    region = in_pixels(motion_region(scene.mask, scene.poses, GRID))[[0, 1, 1, 1, 1, 2, 2, 2, 2]]
    has_changed = (scene.frames != scene.reference).any(axis=-1)
    assert region[has_changed].mean() > 0.99 and region.mean() < 0.45 * (1 + seed % 3)


def test_it_follows_a_dancer_and_keeps_the_place_that_they_left():
    start, end = (Mannequin(300, x + 400j) for x in (120, 500))
    poses = as_poses(np.stack([start.joints()] + [end.joints()] * 4), SIZE)
    first, second = in_pixels(motion_region(start.mask(SIZE), poses, GRID))
    was, is_now = start.mask(SIZE) > 0, end.mask(SIZE) > 0
    assert first[was].all() and second[was].all() and second[is_now].all()
    assert not first[is_now].any() and not second[:, 270:350].any()


@pytest.mark.parametrize("hidden", [np.s_[:, :, [9, 10, 12, 13]], np.s_[1:5], np.s_[:, :, 1]], ids=str)
def test_what_a_detector_missed_is_still_in_it(hidden):
    start, end = (Mannequin(300, x + 400j) for x in (120, 500))
    poses = as_poses(np.stack([end.joints()] * 9), SIZE)
    poses.joints[hidden] = 0
    assert in_pixels(motion_region(start.mask(SIZE), poses, GRID))[:, end.mask(SIZE) > 0].all()


def test_long_ears_move_with_the_body():
    start, end = (Mannequin(250, x + 440j) for x in (120, 500))
    labels = start.mask(SIZE)
    labels[60:220, 116:124] = 1
    region = in_pixels(motion_region(labels, as_poses(np.stack([start.joints()] + [end.joints()] * 4), SIZE), GRID))
    assert region[1, 60:220, 496:504].all() and not region[0, :, 400:].any()


def test_a_bulky_subject_gets_more_room_than_its_neighbour():
    thin, wide = (Mannequin(300, x + 400j) for x in (140, 480))
    labels = thin.mask(SIZE) + 2 * wide.mask(SIZE)
    labels[200:380, 400:560] = 2
    poses = as_poses(thin.joints(), SIZE)
    poses = poses.join([poses, as_poses(wide.joints() - 40, SIZE)])
    region = in_pixels(motion_region(labels, poses, GRID))[0]
    assert region[200:380, 360:520].all()
    assert region[300, :300].sum() < 200


def test_a_skeletons_cells_are_those_that_its_limbs_cross():
    poses = as_poses(Mannequin(300, 320 + 400j).joints(), SIZE)
    (cells,) = skeleton_cells(poses, GRID)
    assert in_pixels(cells)[poses.points.imag.astype(int), poses.points.real.astype(int)].all() and cells.mean() < 0.04
    assert not skeleton_cells(replace(poses, joints=poses.joints * 0), GRID).any()
