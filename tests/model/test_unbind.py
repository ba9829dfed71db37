import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import draw_scene
from codance.media.canvas import Size
from codance.model.config import ModelConfig, UnbindConfig
from codance.model.encoders import PoseEncoder
from codance.model.unbind import PoseUnbind, unbind_features
from codance.pose.draw import draw_poses
from codance.pose.keypoints import Poses
from codance.pose.style import DrawingStyle
from codance.wan.backbone import Geometry

seeds = st.integers(0, 2**32)
always = PoseUnbind(UnbindConfig(probability=1), cell=8)
keeping_all = PoseUnbind(UnbindConfig(probability=1, one_for_all=0), cell=8)


def random_poses(seed, tracks=1):
    """Of any size and place, some partly out of frame, with joints missing. A group is in unison."""
    rng = np.random.default_rng(seed)
    size = Size(*rng.integers(4, 40, 2) * 16)
    points = (rng.uniform(-0.2, 0.8, 2) + rng.uniform(0.05, 1.2) * rng.random((9, 1, 18, 2))) * size[::-1]
    points = points + rng.uniform(-0.2, 0.2, (tracks, 1, 2)) * size[::-1]
    return Poses(np.concatenate([points, rng.random((9, tracks, 18, 1))], -1), size, tuple(range(tracks)))


@given(seeds, st.integers(1, 3))
def test_one_even_scale_and_shift_moves_the_whole_clip(seed, tracks):
    poses = random_poses(seed, tracks)
    moved, _ = keeping_all(poses, np.random.default_rng(seed))
    np.testing.assert_array_equal(moved.visible, poses.visible)
    before, after = (each.joints[poses.visible][:, :2] for each in (poses, moved))
    scale = after.std(0).sum() / before.std(0).sum()
    np.testing.assert_allclose(after - after.mean(0), scale * (before - before.mean(0)), atol=1e-6)
    assert scale <= 1.5
    assert not np.allclose(after, before)


@given(seeds, st.integers(1, 3))
def test_the_skeleton_and_every_copy_stay_in_view(seed, tracks):
    moved, shifts = always(random_poses(seed, tracks), np.random.default_rng(seed))
    for down, right in [(0, 0), *shifts]:
        points = moved.joints[moved.visible][:, :2] + (8 * right, 8 * down)
        assert (points > -1e-6).all()
        assert (points < np.array(moved.size[::-1]) + 1e-6).all()


@given(seeds)
def test_it_is_the_identity_in_eval(seed):
    poses = random_poses(seed)
    moved, shifts = PoseUnbind(UnbindConfig(probability=1), 8).eval()(poses, np.random.default_rng(seed))
    assert moved is poses
    assert shifts == [(0, 0)]


def test_some_samples_stay_aligned_and_some_get_copies():
    unbind, poses = PoseUnbind(UnbindConfig(probability=0.7, max_copies=2), 8), random_poses(0)
    draws = [unbind(poses, np.random.default_rng(seed)) for seed in range(1000)]
    assert np.mean([moved is poses for moved, _ in draws]) == pytest.approx(0.3, abs=0.04)
    assert {len(shifts) for _, shifts in draws} == {1, 2, 3}


def test_a_group_in_unison_loses_skeletons_and_different_dances_stay_aligned():
    def group(seed):
        rng = np.random.default_rng(seed)
        return draw_scene(rng, Dance.random(rng, 9, 16), Size(96, 160), subjects=3).poses

    def kept(poses):
        return {always(poses, np.random.default_rng(seed))[0].ids for seed in range(40)}

    legless = group(0)
    legless.joints[:, :, [9, 10, 12, 13]] = 0
    assert kept(group(0)) == kept(legless) == {(0,), (1,), (2,), (0, 1, 2)}
    hidden = group(0)
    hidden.joints[:4, 0, 4] = hidden.joints[:, 1] = 0
    assert kept(hidden) == {(2,), (0, 1, 2)}
    for seed in range(1, 20):
        poses = group(0)
        poses.joints[:, 2] = group(seed).joints[:, 2]
        assert always(poses, np.random.default_rng(seed)) == (poses, [(0, 0)])


@torch.no_grad()
def test_moving_and_copying_features_equals_encoding_moved_and_copied_skeletons():
    torch.manual_seed(0)
    encoder = PoseEncoder(ModelConfig(encoder_channels=4), Geometry(4, 8, 16, (1, 2, 2)), width=8)
    joints = np.random.default_rng(0).uniform((40, 40, 1), (60, 60, 1), (5, 1, 18, 3))
    drawn = torch.tensor(draw_poses(Poses(joints, Size(128, 160), (0,)), DrawingStyle()))[None]
    empty, shifts = encoder(drawn * 0), [(-2, 1), (4, 9)]
    assert empty.abs().mean() > 1e-3
    expected = encoder(sum(drawn.roll((8 * down, 8 * right), (2, 3)) for down, right in shifts))
    torch.testing.assert_close(unbind_features(encoder(drawn), empty, [shifts]), expected)


def test_features_do_not_wrap_around():
    empty = torch.rand(1, 2, 3, 4, 5)
    torch.testing.assert_close(unbind_features(empty + 1, empty, [[(0, 2)]]), empty + torch.tensor([0, 0, 1, 1, 1]))
