import numpy as np
import pytest

from codance.puppet.fill import fill


def colour(levels):
    return np.dstack([levels, 0.8 * levels, 255 - levels]).round().astype(np.uint8)


def noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*shape, 3), dtype=np.uint8)


def mask(shape, where):
    result = np.zeros(shape, bool)
    result[where] = True
    return result


def oval(shape):
    y, x = np.indices(shape)
    return np.hypot((y / shape[0] - 0.5) / 0.35, (x / shape[1] - 0.5) / 0.2) < 1


def error(truth, hole, source=None):
    """The mean error in levels of filling `hole` after hiding it."""
    filled = fill(np.where(hole[..., None], 0, truth), hole, source)
    return np.abs(filled.astype(int) - truth)[hole].mean()


def test_only_the_hole_changes():
    picture, hole = noise((61, 83)), oval((61, 83))
    assert np.array_equal(fill(picture, hole)[~hole], picture[~hole])


def test_the_given_picture_is_left_alone():
    picture = noise((61, 83))
    fill(picture, oval((61, 83)))
    assert np.array_equal(picture, noise((61, 83)))


def test_an_empty_hole_changes_nothing():
    assert np.array_equal(fill(noise((9, 9)), np.zeros((9, 9), bool)), noise((9, 9)))


@pytest.mark.parametrize("contrast", [1, 64], ids=["textured", "plain"])
def test_the_result_depends_only_on_the_source(contrast):
    shape = (90, 120)
    picture, hole, source = noise(shape) // contrast, oval(shape), mask(shape, np.s_[:, 20:90])
    other = np.where((source & ~hole)[..., None], picture, noise(shape, seed=1))
    assert np.array_equal(fill(picture, hole, source)[hole], fill(other, hole, source)[hole])


def test_shading_is_continued():
    y, x = np.indices((300, 400))
    assert error(colour(60 + 0.3 * x + 0.2 * y), oval((300, 400))) < 1.5


def test_paper_keeps_its_grain():
    picture, hole = colour(np.random.default_rng(0).normal(200, 2, (200, 200))), oval((200, 200))
    assert fill(picture, hole)[hole, 0].std() == pytest.approx(2, rel=0.35)


def test_a_rough_texture_is_not_blurred():
    picture, hole = noise((150, 150)), oval((150, 150))
    assert fill(picture, hole)[hole].std() > 0.7 * picture.std()


@pytest.mark.parametrize("slope", [0, 0.3])
@pytest.mark.parametrize("size", [160, 700])
def test_a_horizon_is_carried_through(size, slope):
    y, x = np.indices((size, size))
    assert error(colour(np.where(y < 0.37 * size + slope * x, 210, 60)), oval((size, size))) < 4


@pytest.mark.parametrize("direction", [(1, 0), (0, 1), (1, 1)])
def test_the_stripes_of_a_trunk_continue_behind_an_arm(direction):
    shape = (200, 200)
    y, x = np.indices(shape)
    stripes = colour(np.where((direction[0] * y + direction[1] * x) % 14 < 7, 220, 40))
    trunk, arm = mask(shape, np.s_[30:170, 50:150]), mask(shape, np.s_[60:150, 110:135])
    assert error(np.where(trunk[..., None], stripes, noise(shape)), arm, trunk) < 5


@pytest.mark.parametrize("where", [np.s_[:30, :30], np.s_[-25:], np.s_[:, -1:], np.s_[:, 30:50]])
def test_a_hole_may_touch_the_borders(where):
    y, _ = np.indices((81, 77))
    assert error(colour(np.where(y % 6 < 3, 200, 50)), mask((81, 77), where)) < 10


@pytest.mark.parametrize("where", [np.s_[0, 0], np.s_[:, 40], np.s_[-2:], np.s_[5:13, 5:13]])
@pytest.mark.parametrize("shape", [(50, 60), (301, 403)])
def test_a_tiny_source_gives_its_colour_to_all_the_rest(shape, where):
    assert error(colour(np.full(shape, 90)), ~mask(shape, where)) < 1


def test_a_source_far_from_the_hole_is_used():
    shape = (200, 200)
    assert error(colour(np.full(shape, 90)), mask(shape, np.s_[:5, :5]), mask(shape, np.s_[-20:, -20:])) < 1


def test_no_source_gives_mid_grey():
    assert (fill(noise((20, 20)), np.ones((20, 20), bool)) == 128).all()
