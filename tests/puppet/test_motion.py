"""A puppet's weight: the floor, planted feet, jumps and crouches, and steadiness."""

from dataclasses import replace

import numpy as np
import pytest
from support.cartoons import PIPELINE, Cartoon, dot_path, perform, scene
from support.mannequins import FPS, LEGS, dance

from codance.example.dance import example_dance
from codance.infer.options import VideoOptions
from codance.pose.keypoints import ANKLES, MIRRORED, NECK

HEIGHT = Cartoon().height
FLOOR = Cartoon().feet.imag


def track(motion, **options):
    """The puppet's joints [T, 18]."""
    picture, labels, joints = scene(Cartoon())
    return PIPELINE.preprocess(picture, motion, labels, VideoOptions(**options), None, joints).poses.points[:, 0]


def bump(time, at=1.5):
    return np.cos(np.pi * np.clip((time - at) / 0.7, -0.5, 0.5)) ** 2


def test_a_foot_that_the_dancer_plants_does_not_skate():
    motion = example_dance()
    given, drawn = motion.points[:, 0, ANKLES], track(motion)[:, ANKLES]
    is_still = np.abs(np.diff(given, axis=0)) < 1e-3
    is_planted = is_still[:-2] & is_still[1:-1] & is_still[2:]
    assert is_planted.mean() > 0.3
    assert np.abs(np.diff(drawn, axis=0))[1:-1][is_planted].max() < 0.003 * HEIGHT


def test_feet_stay_on_the_floor_when_the_dancer_walks_closer():
    frames, _ = perform(dance(1.5, path=lambda t: 0.1j * t, growth=lambda t: 1 + 0.27 * t))
    for ankle in ANKLES:
        assert np.abs(dot_path(frames, ankle).imag - FLOOR).max() < 0.01 * HEIGHT


def test_a_jump_leaves_the_floor_and_lands_on_it():
    heights = (FLOOR - track(dance(3, path=lambda t: -0.2j * bump(t)))[:, ANKLES].imag.max(axis=1)) / HEIGHT
    assert heights.max() == pytest.approx(0.2, rel=0.2)
    assert np.abs(heights[[0, -1]]).max() < 0.005


def test_a_crouch_lowers_the_body_and_not_the_feet():
    motion, time = dance(3), np.arange(3 * FPS) / FPS
    motion.joints[:, 0, np.setdiff1d(range(18), LEGS), 1] += 0.16 * 300 * bump(time)[:, None]
    motion.joints[:, 0, [9, 12], 1] += 0.08 * 300 * bump(time)[:, None]
    joints = track(motion)
    assert np.ptp(joints[:, NECK].imag) / HEIGHT == pytest.approx(0.16, rel=0.2)
    assert np.abs(joints[:, ANKLES].imag - FLOOR).max() < 0.005 * HEIGHT


def turning(motion):
    """The dancer turns from the front to the back."""
    joints, centre = motion.joints.copy(), motion.joints[0, 0, NECK, 0]
    facing = np.cos(np.linspace(0, np.pi, len(motion)))[:, None, None]
    joints[..., 0] = centre + (joints[..., 0] - centre) * facing
    return replace(motion, joints=joints)


def test_a_side_on_dancer_does_not_collapse_the_puppet():
    joints = track(turning(dance(3)))
    assert np.abs(joints[:, 5] - joints[:, 2]).min() > 0.75 * abs(Cartoon().joints[5] - Cartoon().joints[2])


def test_a_dancer_with_their_back_turned_does_not_cross_the_puppets_arms():
    motion = dance(1)
    from_behind = replace(motion, joints=motion.joints[:, :, MIRRORED[:18]])
    np.testing.assert_allclose(track(from_behind)[:, :14], track(motion)[:, :14], atol=1)


def test_noise_gaps_and_a_misread_frame_do_not_make_it_pop():
    clean = example_dance(fps=30)
    joints = clean.joints + np.random.default_rng(0).normal(0, 2, clean.joints.shape) * [1, 1, 0]
    joints[40:44, :, [3, 4]] = joints[70:73] = 0
    joints[100, 0, 7, :2] += 200
    steady, noisy = track(clean)[:, :14], track(replace(clean, joints=joints))[:, :14]
    jerk = np.abs(np.diff(noisy - steady, 2, axis=0)) / HEIGHT
    assert jerk.max() < 0.04
    assert np.median(jerk) < 0.003  # the noise's own is 0.019


def test_a_higher_rate_gets_new_poses_and_not_repeated_ones():
    wrist = track(dance(0.5), fps=4 * FPS)[:, 4]
    assert len(wrist) == 2 * FPS
    assert np.abs(np.diff(wrist))[4:-4].min() > 0.3


def test_a_still_of_the_dance_follows_its_own_keypoints_wherever_they_go():
    _, _, joints = scene(Cartoon())
    steps = np.linspace(0, 1, 9)[:, None, None, None] * np.float32([120, -40, 0])
    walk = replace(joints, joints=joints.joints + steps, fps=4)
    np.testing.assert_allclose(track(walk)[:, [NECK, *ANKLES]], walk.points[:, 0, [NECK, *ANKLES]], atol=2)
