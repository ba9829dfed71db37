"""Which side of a mask's transparency is the subjects."""

import numpy as np
import pytest
from PIL import Image

from codance.media.masks import read_mask
from codance.subjects.figures import find_figures
from codance.zero_shot.cutout import find_mask

PHOTO = np.random.default_rng(0).integers(1, 256, (48, 64, 3), np.uint8)
PAIR, BUST, CLOSE_UP = np.zeros((3, 48, 64), bool)
PAIR[8:40, 8:24] = PAIR[8:40, 40:56] = True
BUST[8:, 16:48] = BUST[28:] = True  # it holds the bottom edge, and both corners there
CLOSE_UP[:, 12:] = True


def with_alpha(picture, is_opaque):
    return np.dstack([picture, is_opaque * np.uint8(255)])


@pytest.mark.parametrize("subjects", [PAIR, BUST], ids=["a pair", "a bust"])
@pytest.mark.parametrize("are_opaque", [True, False], ids=["cut out", "made transparent"])
@pytest.mark.parametrize("picture", [PHOTO, 0 * PHOTO, PHOTO | 255], ids=["a photo", "black", "white"])
def test_the_side_that_holds_most_of_the_border_is_the_background(picture, are_opaque, subjects):
    np.testing.assert_array_equal(read_mask(with_alpha(picture, subjects == are_opaque)), subjects)


def test_subjects_that_were_made_transparent_in_a_photo_between_black_bars():
    picture = np.pad(PHOTO, ((0, 0), (16, 16), (0, 0)))
    subjects = np.pad(PAIR, ((0, 0), (16, 16)))
    np.testing.assert_array_equal(read_mask(with_alpha(picture, ~subjects)), subjects)


def test_a_subject_that_was_erased_from_a_black_and_white_mask_is_gone():
    is_left = np.arange(64) < 32
    mask = with_alpha(np.dstack([PAIR * np.uint8(255)] * 3), ~(PAIR & is_left))
    np.testing.assert_array_equal(read_mask(mask), PAIR & ~is_left)


def test_a_scenes_cut_out_person_is_what_is_opaque_even_in_close_up(tmp_path):
    Image.fromarray(with_alpha(PHOTO, CLOSE_UP)).save(tmp_path / "person.png")
    np.testing.assert_array_equal(find_mask(tmp_path / "person.png", None, None, None), CLOSE_UP)


def test_a_cut_out_pictures_figure_is_what_is_opaque_even_in_close_up():
    np.testing.assert_array_equal(find_figures(with_alpha(PHOTO, CLOSE_UP), PHOTO).mask, CLOSE_UP)
