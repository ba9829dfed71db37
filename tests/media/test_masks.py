"""A subject keeps its number, whatever happens to the mask's file."""

import colorsys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFilter

from codance import CodanceError
from codance.cli import main
from codance.media.masks import read_mask
from codance.media.pictures import read_picture
from codance.subjects import choose
from codance.subjects.choose import Subjects, default_prompt, label_subjects
from codance.subjects.labels import coloured, label_numbers
from codance.subjects.masks import Segmenter
from codance.ui.subjects import Choice

TRIO = np.zeros((96, 160), np.uint8)
TRIO[20:80, 10:40], TRIO[20:80, 60:90], TRIO[20:80, 110:140] = 1, 2, 3


def painted(labels, colours, background=(0, 0, 0)):
    return np.array([background, *colours], np.uint8)[labels]


def on_a_wheel(labels):
    """As the first release of `codance mask` painted them."""
    count = labels.max()
    wheel = sorted(colorsys.hsv_to_rgb((0.6 + step / count) % 1, 0.8, 1) for step in range(count))
    return painted(labels, (np.array(wheel) * 255).round())


def grid(count, side=12):
    """Squares that are numbered along rows of ten."""
    labels = np.zeros((7 * (side + 4), 10 * (side + 4)), np.uint8)
    for index in range(count):
        top, left = np.multiply(divmod(index, 10), side + 4) + 2
        labels[top : top + side, left : left + side] = index + 1
    return labels


def label(picture, subjects, segment=None, max_area=None):
    return label_subjects(picture, picture, subjects, segment, max_area)


@pytest.fixture
def chosen(tmp_path):
    def save_and_choose(pixels, name="mask.png", **options):
        Image.fromarray(pixels).save(tmp_path / name, **options)
        return label(np.zeros((*pixels.shape[:2], 3), np.uint8), Subjects(tmp_path / name)).labels

    return save_and_choose


def assert_same_subjects(labels, expected):
    assert label_numbers(labels) == label_numbers(expected)
    assert (labels == expected).mean() > 0.96


@pytest.mark.parametrize("name", ["mask.png", "mask.jpg", "mask.webp"])
def test_colours_are_numbered_by_value_in_any_format(chosen, name):
    labels = chosen(painted(TRIO, [(255, 0, 0), (0, 255, 0), (0, 0, 255)]), name)
    assert_same_subjects(labels, np.array([0, 3, 2, 1])[TRIO])


@pytest.mark.parametrize("paint", [coloured, on_a_wheel, lambda labels: np.dstack([labels] * 3)])
@pytest.mark.parametrize("colour", [(0, 0, 90), (255, 255, 255)])
def test_a_dab_is_no_subject(chosen, paint, colour):
    pixels = paint(TRIO)
    pixels[2:6, 2:6] = pixels[40:44, 70:74] = colour
    np.testing.assert_array_equal(chosen(pixels), TRIO)


@pytest.mark.parametrize("paint", [coloured, lambda labels: painted(labels, [(255, 255, 255)] * 3)])
def test_a_dab_in_a_subjects_own_colour_does_not_stretch_it(chosen, paint):
    pixels = paint(TRIO)
    pixels[:3, -3:] = pixels[50, 120]
    np.testing.assert_array_equal(chosen(pixels), TRIO)


@pytest.mark.parametrize("paint", [coloured, on_a_wheel, np.copy])
def test_a_small_true_subject_is_no_dab(chosen, paint):
    labels = np.where(TRIO, TRIO + 1, 0).astype(np.uint8)
    labels[2:4, 2:4] = 1
    np.testing.assert_array_equal(chosen(paint(labels)), labels)


def test_a_small_subject_in_a_data_sets_indexed_mask_is_no_dab(tmp_path):
    labels = TRIO.copy()
    labels[2:6, 2:6] = 4
    image = Image.fromarray(labels)
    image.putpalette([0, 0, 0, 0, 0, 128, 0, 128, 0, 128, 0, 0, 128, 128, 0])
    image.save(tmp_path / "indexed.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "indexed.png"), labels)


@pytest.mark.parametrize("paint", [coloured, on_a_wheel])
@pytest.mark.parametrize("erased", [[1], [2], [3], [1, 2], [1, 3]])
def test_erasing_subjects_leaves_the_others_their_numbers(chosen, paint, erased):
    is_kept = ~np.isin(TRIO, erased)
    np.testing.assert_array_equal(chosen(paint(TRIO) * is_kept[..., None]), TRIO * is_kept)


@pytest.mark.parametrize("radius", [25, 40, 55])
def test_the_shades_that_a_soft_eraser_leaves_are_no_subjects(chosen, radius):
    labels = TRIO.repeat(4, 0).repeat(4, 1)
    rows, columns = np.indices(labels.shape)
    kept = np.clip(1.5 * np.hypot(rows - 200, columns - 300) / radius - 0.5, 0, 1)
    assert_same_subjects(chosen((coloured(labels) * kept[..., None]).astype(np.uint8)), labels * (kept > 0.5))


def test_a_subject_that_is_painted_in_gets_the_next_number(chosen):
    pixels, expected = coloured(TRIO), TRIO.copy()
    pixels[20:80, 145:158], expected[20:80, 145:158] = (0, 0, 128), 4
    np.testing.assert_array_equal(chosen(pixels), expected)


def test_our_colours_keep_their_numbers_on_a_transparent_background(chosen):
    labels = np.array([0, 3, 1, 2], np.uint8)[TRIO]
    np.testing.assert_array_equal(chosen(np.dstack([coloured(labels), np.sign(labels) * 255])), labels)


@pytest.mark.parametrize("paint", [coloured, on_a_wheel])
@pytest.mark.parametrize("count", [1, 2, 7, 30, 64])
def test_any_number_of_subjects_is_read_as_it_was_written(chosen, paint, count):
    np.testing.assert_array_equal(chosen(paint(grid(count))), grid(count))


def test_64_subjects_survive_jpeg(chosen):
    assert_same_subjects(chosen(coloured(grid(64, 36)), "mask.jpg", quality=90), grid(64, 36))


@pytest.mark.parametrize("seed", range(24))
def test_numbers_survive_erasing_dabs_soft_edges_and_jpeg_together(chosen, seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 7))
    labels = np.zeros((200, 80 * count), np.uint8)
    for place, number in enumerate(rng.permutation(count) + 1):  # some touch
        axes = int(rng.integers(25, 45)), int(rng.integers(50, 80))
        cv2.ellipse(labels, (80 * place + 40, 105), axes, 0, 0, 360, int(number), -1)
    pixels = rng.choice([coloured, on_a_wheel])(labels)
    is_erased = labels == rng.integers(1, count + 1)
    pixels[is_erased] = labels[is_erased] = 0
    pixels[2:7, 2:7] = rng.integers(256, size=3)
    pixels = np.array(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(int(rng.integers(3)))))
    name = rng.choice(["mask.png", "mask.jpg"])
    assert_same_subjects(chosen(pixels, name, quality=int(rng.integers(70, 96))), labels)


@pytest.mark.parametrize("name", ["mask.png", "mask.jpg"])
@pytest.mark.parametrize("colours", [[(0, 0, 0)] * 3, [(0, 0, 200), (0, 160, 0), (200, 0, 0)]])
def test_figures_on_white_are_the_subjects(chosen, colours, name):
    assert_same_subjects(chosen(painted(TRIO, colours, (255, 255, 255)), name), TRIO)


@pytest.mark.parametrize("name", ["mask.png", "mask.jpg"])
def test_figures_on_a_green_screen_are_the_subjects(chosen, name):
    assert_same_subjects(chosen(painted(TRIO, [(0, 0, 0)] * 3, (0, 177, 64)), name), TRIO)


def test_a_white_close_up_is_not_taken_for_a_background(chosen):
    labels = np.zeros((96, 160), np.uint8)
    labels[5:, 20:140] = labels[50:] = 1
    np.testing.assert_array_equal(chosen(labels * 255), labels)


@pytest.mark.parametrize(
    "pixels",
    [np.sign(grid(65)) * 255, grid(65), painted(grid(65), np.random.default_rng(0).integers(40, 256, (65, 3)))],
    ids=["regions", "labels", "colours"],
)
def test_65_subjects_are_refused(chosen, pixels):
    with pytest.raises(CodanceError, match=r"mask\.png: 65 subjects is over the limit of 64"):
        chosen(pixels)


def test_labels_that_jpeg_has_blurred_are_refused(chosen):
    with pytest.raises(CodanceError, match="save it as PNG"):
        chosen(TRIO, "mask.jpg")


@pytest.mark.parametrize("name", ["000000000785.jpg", "000000197388.jpg"])
def test_a_photograph_in_the_snow_is_no_mask(footage, name):
    with pytest.raises(CodanceError, match="looks like a picture"):
        read_mask(footage / "poses/coco" / name)


@pytest.mark.parametrize(("options", "noun"), [([], "people"), (["--point", "9,9"], "characters")])
def test_a_saved_mask_gives_the_prompt_that_the_command_printed(tmp_path, monkeypatch, capsys, options, noun):
    monkeypatch.setattr("codance.subjects.masks.Segmenter.find_people", lambda *_: [(0, 0, 9, 9)])
    monkeypatch.setattr(Segmenter, "__call__", lambda *_: TRIO)
    picture, image, mask = np.zeros((96, 160, 3), np.uint8), tmp_path / "picture.png", tmp_path / "mask.png"
    Image.fromarray(picture).save(image)
    main(["mask", str(image), "--out", str(mask), *options])
    assert f'"Three {noun} are dancing"' in capsys.readouterr().out

    Image.fromarray(read_picture(mask)).save(tmp_path / "edited.jpg")
    assert Choice.open(image).from_mask(mask, None).are_people == (noun == "people")
    for saved in (mask, tmp_path / "edited.jpg"):
        assert default_prompt(label(picture, Subjects(saved))) == f"Three {noun} are dancing"


def test_a_large_picture_is_worked_on_at_a_reduced_size(tmp_path, monkeypatch):
    monkeypatch.setattr(choose, "WORKING_AREA", TRIO.size)
    large = coloured(TRIO.repeat(8, 0).repeat(8, 1))
    Image.fromarray(large).save(file := tmp_path / "large.png")
    np.testing.assert_array_equal(label(large, Subjects(file), max_area=100).labels, TRIO)
    assert label(large, Subjects(file), max_area=4 * TRIO.size).labels.shape == (192, 320)

    def segment(picture, boxes, points):
        assert (picture.shape, boxes, points) == ((96, 160, 3), [(10, 20, 40, 80)], [(160, 96)])
        return TRIO

    label(large, Subjects(boxes=[(80, 160, 320, 640)], points=[(1280, 768)]), segment, max_area=100)

    main(f"mask {file} --mask {file} --out {tmp_path}/out.png --preview {tmp_path}/preview.png".split())
    np.testing.assert_array_equal(read_picture(tmp_path / "out.png"), large)
    assert read_picture(tmp_path / "preview.png").shape == (96, 160, 3)


def test_a_large_jpeg_is_reduced_upright(tmp_path):
    upright, exif = coloured(TRIO.repeat(8, 0).repeat(8, 1)), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "phone.jpg", exif=exif)
    assert np.abs(read_picture(tmp_path / "phone.jpg", TRIO.size).astype(int) - coloured(TRIO)).mean() < 4
