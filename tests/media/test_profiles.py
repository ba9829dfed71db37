"""Pictures in wider colour spaces are read as sRGB."""

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from codance.media.pictures import read_picture
from codance.media.profiles import colour_profile

RED, RED_IN_P3, RED_IN_BT2020 = (220, 30, 30), (202, 54, 44), (180, 69, 41)


def save_heic(file, colour, primaries):
    image = Image.new("RGB", (64, 64), colour)
    image.save(file, quality=95, color_primaries=primaries, transfer_characteristics=13, matrix_coefficients=6)
    return file


@pytest.fixture
def display_p3(tmp_path):
    with Image.open(save_heic(tmp_path / "p3.heic", RED_IN_P3, 12)) as image:
        return colour_profile(image, None)


@pytest.mark.parametrize(("primaries", "stored"), [(12, RED_IN_P3), (9, RED_IN_BT2020), (1, RED)])
def test_a_heic_that_only_names_its_primaries(tmp_path, primaries, stored):
    np.testing.assert_allclose(read_picture(save_heic(tmp_path / "x.heic", stored, primaries))[32, 32], RED, atol=6)


def test_an_avif_that_only_names_its_primaries(tmp_path):
    Image.new("RGB", (64, 64), RED_IN_P3).save(file := tmp_path / "x.avif", quality=95)
    data = bytearray(file.read_bytes())
    data[data.index(b"nclx") + 5] = 12
    file.write_bytes(data)
    np.testing.assert_allclose(read_picture(file)[32, 32], RED, atol=6)


def test_a_png_that_only_names_its_primaries(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([12, 13, 0, 1]))
    Image.new("RGB", (8, 8), RED_IN_P3).save(tmp_path / "x.png", pnginfo=chunks)
    np.testing.assert_allclose(read_picture(tmp_path / "x.png")[0, 0], RED, atol=2)


@pytest.mark.parametrize("max_area", [None, 16])
def test_a_palette_takes_its_profile(tmp_path, display_p3, max_area):
    Image.new("RGB", (8, 8), RED_IN_P3).quantize().save(tmp_path / "x.png", icc_profile=display_p3)
    np.testing.assert_allclose(read_picture(tmp_path / "x.png", max_area)[0, 0], RED, atol=2)


@pytest.mark.parametrize(("mode", "key"), [("P", 0), ("RGB", RED_IN_P3)])
def test_a_transparent_colour_stays_so_under_a_profile(tmp_path, display_p3, mode, key):
    image = Image.new("RGB", (8, 8), RED_IN_P3).quantize().convert(mode)
    image.save(tmp_path / "x.png", icc_profile=display_p3, transparency=key)
    assert read_picture(tmp_path / "x.png").min() == 255
