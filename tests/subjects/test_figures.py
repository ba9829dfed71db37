"""A cut-out, or a drawing on plain paper, needs no mask."""

from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from PIL import Image
from support.cartoons import Cartoon, scene

from codance.core.errors import CodanceError, ModelUnavailable
from codance.media.masks import read_mask
from codance.media.pictures import read_picture
from codance.subjects.choose import Subjects, label_subjects

PICTURE, LABELS, _ = scene(Cartoon(200, 110 + 300j), Cartoon(240, 320 + 350j))


def find(image, people=(), drawings_first=True):
    segment = Mock(return_value=np.ones_like(LABELS), find_people=Mock(side_effect=[people]))
    return label_subjects(image, read_picture(image), Subjects(drawings_first=drawings_first), segment)


def overlap(found, truth):
    return ((found == truth) & (truth > 0)).sum() / ((found > 0) | (truth > 0)).sum()


def test_a_cut_outs_figures_are_numbered_from_the_left():
    np.testing.assert_array_equal(find(np.dstack([PICTURE, 255 * (LABELS > 0).astype(np.uint8)])).labels, LABELS)


def test_pen_outlines_on_unevenly_lit_paper_in_a_jpeg_are_filled_in(tmp_path):
    rows, columns = np.indices(LABELS.shape)
    paper = (235 - 0.12 * rows - 0.1 * columns)[..., None] * [1, 0.97, 0.9]
    paper[(LABELS > 0) & (cv2.erode(LABELS, np.ones((5, 5))) == 0)] = (30, 30, 90)
    Image.fromarray(paper.astype(np.uint8)).save(tmp_path / "drawing.jpg", quality=75)
    assert overlap(find(tmp_path / "drawing.jpg").labels, LABELS) > 0.88


@pytest.mark.parametrize("page", ["ruled", "framed", "with a ground line"])
def test_lines_across_the_page_are_not_part_of_a_figure(page):
    paper = np.full_like(PICTURE, 245)
    if page == "ruled":
        paper[10::24] = (130, 160, 220)
    elif page == "framed":
        cv2.rectangle(paper, (12, 12), (428, 388), (30, 30, 30), 2)
    else:
        cv2.line(paper, (5, 362), (435, 365), (30, 30, 30), 2)
    assert overlap(find(np.where(LABELS[..., None] > 0, PICTURE, paper)).labels, LABELS) > 0.93


@pytest.mark.parametrize("name", ["drawing_stout_char1", "drawing_pigtails_char2"])
def test_real_drawings_are_found_as_their_authors_masked_them(footage, name):
    folder = footage / "characters" / name
    assert overlap(find(folder / "picture.png").labels, read_mask(folder / "mask.png")) > 0.8


def test_a_network_still_looks_for_people_first():
    assert find(PICTURE, people=[(0, 0, 9, 9)], drawings_first=False).are_people
    assert overlap(find(PICTURE, drawings_first=False).labels, LABELS) > 0.97


def test_a_figure_with_a_soft_shadow_is_left_to_the_detector_if_that_can_be_had():
    shadow = cv2.GaussianBlur(np.roll(LABELS > 0, 25, axis=1).astype(np.float32), (0, 0), 12) * (LABELS == 0)
    photograph = (PICTURE - 35 * shadow[..., None]).astype(np.uint8)
    assert find(photograph, people=[(0, 0, 9, 9)]).are_people
    assert overlap(find(photograph, people=ModelUnavailable("no network")).labels, LABELS) > 0.8


def test_a_busy_picture_with_nobody_in_it_says_what_to_do():
    with pytest.raises(CodanceError, match=r"found nobody.*--box"):
        find(np.random.default_rng(0).integers(0, 256, (60, 60, 3), np.uint8))
