"""What is drawn of a flat cartoon, whose colours say where each of its parts has gone."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.cartoons import (
    DOTS,
    PIPELINE,
    SHIRT,
    SIZE,
    SKIN,
    SKIRT,
    WALL,
    Cartoon,
    count_pieces,
    dot_path,
    has_colour,
    perform,
    scene,
)
from support.mannequins import as_poses, dance

from codance.data.synthetic.dance import REST_LIMBS, Dance
from codance.example import MASK, PICTURE
from codance.example.dance import example_dance
from codance.media.canvas import Size
from codance.media.masks import read_mask
from codance.media.pictures import read_picture
from codance.pose.files import read_poses
from codance.puppet.matting import lift
from codance.puppet.mesh import Mesh
from codance.puppet.outline import Outline

LIVELY = example_dance(fps=3)


def random_dance(seed):
    joints = Dance.random(np.random.default_rng(seed), 8, 4).performed_by(REST_LIMBS)
    return as_poses(600 + 800j + 400 * joints, Size(900, 1200), fps=4)


@pytest.fixture(scope="module")
def lively():
    return perform(LIVELY)


def test_the_rest_pose_is_the_picture():
    picture, labels, joints = scene(Cartoon())
    noise = np.random.default_rng(0).normal(0, 6, picture.shape)
    picture = (cv2.GaussianBlur(picture, (0, 0), 0.7) + noise).clip(0, 255).astype(np.uint8)
    (frame,) = PIPELINE(picture, joints, labels, reference_pose=joints, output_type="stream").frames[0]
    assert cv2.PSNR(frame, picture) > 42


@pytest.mark.slow
def test_the_rest_pose_of_each_real_character_is_its_picture(footage):
    for file in sorted(footage.glob("characters/*/picture.*")):
        joints = read_poses(file.with_name("joints.json"))
        output = PIPELINE(file, joints, file.with_name("mask.png"), reference_pose=joints, output_type="stream")
        assert cv2.PSNR(next(output.frames[0]), read_picture(file)) >= 40, file


@pytest.mark.parametrize("joint", DOTS)
def test_wrists_and_ankles_are_drawn_on_their_track(lively, joint):
    frames, tracks = lively
    assert np.abs(dot_path(frames, joint) - tracks[:, 0, joint]).max() < 0.015 * Cartoon().height


def test_the_arms_point_where_the_dancers_do():
    motion = dance(1)
    frames, tracks = perform(motion)
    drawn, wanted = dot_path(frames, 4) - tracks[:, 0, 2], motion.points[:, 0, 4] - motion.points[:, 0, 2]
    assert np.abs(np.angle(drawn / wanted)).max() < 0.12


@pytest.mark.parametrize("seed", range(4))
def test_a_rigged_puppet_stays_in_one_piece_of_about_its_area(seed):
    cartoon = Cartoon(height=200, feet=220 + 330j, skirt=0.45 * (seed % 2))
    frames, _ = perform(random_dance(seed), cartoon, rigged=True)
    areas = (~has_colour(frames, WALL, 25)).sum(axis=(1, 2)) / scene(cartoon)[1].sum()
    assert [count_pieces(frame) for frame in frames] == [1] * len(frames)
    assert 0.7 < areas.min() <= areas.max() < 1.25


def test_the_face_keeps_its_shape(lively):
    frames, _ = lively
    spans = []
    for eyes in has_colour(frames, (0, 0, 0), 20):
        _, _, _, (_, right, left) = cv2.connectedComponentsWithStats(eyes.astype(np.uint8))
        spans.append(np.linalg.norm(right - left))
    assert spans == pytest.approx([abs(np.diff(Cartoon().joints[14:16]))[0]] * len(frames), abs=1.5)


def test_a_skirt_stays_whole():
    frames, _ = perform(LIVELY, Cartoon(skirt=0.6))
    for skirt in has_colour(frames, SKIRT).astype(np.uint8):
        areas = cv2.connectedComponentsWithStats(skirt)[2][1:, cv2.CC_STAT_AREA]
        assert areas.max() > 0.97 * areas.sum()


def test_a_hand_in_a_pocket_stays_there_while_the_other_arm_dances():
    _, tracks = perform(dance(1), Cartoon(has_a_hand_in_its_pocket=True))
    reaches = np.abs(tracks[:, 0, [4, 7]] - tracks[:, 0, [8, 11]]) / Cartoon().height
    assert reaches[:, 0].max() < 0.1
    assert reaches[:, 1].max() > 0.4


def test_a_subject_with_no_legs_still_dances_in_one_piece():
    frames, tracks = perform(LIVELY, Cartoon(skirt=1.2))
    assert {count_pieces(frame) for frame in frames} == {1}
    assert np.ptp(tracks[:, 0, 1].real) > 20


def test_a_subject_that_is_cut_off_never_shows_its_cut():
    frames, tracks = perform(LIVELY, Cartoon(height=330, feet=220 + 490j), rigged=True)
    assert (~has_colour(frames[:, -1], WALL)).sum(axis=1).min() > 30
    assert np.ptp(tracks[:, 0, 4].imag) > 100


def test_the_subject_that_stands_lower_is_always_in_front():
    green = (20, 140, 60)
    back, front = Cartoon(240, 170 + 330j, shirt=green), Cartoon(270, 290 + 380j)
    together, alone = perform(LIVELY, front, back)[0], perform(LIVELY, front)[0]
    is_shirt = has_colour(alone, SHIRT, 10)
    assert has_colour(together, SHIRT)[is_shirt].mean() > 0.97


def test_a_subject_leaves_no_trace_on_a_shaded_wall_and_the_rest_is_untouched():
    picture, labels, joints = scene(Cartoon(feet=120 + 365j))
    wall = np.linspace((90, 140, 200), (200, 220, 160), SIZE.height)[:, None].repeat(SIZE.width, 1).astype(np.uint8)
    picture = np.where(labels[..., None] > 0, picture, wall)
    away = replace(joints, joints=np.concatenate([joints.joints, joints.joints + np.float32([230, 0, 0])]), fps=1)
    *_, last = PIPELINE(picture, away, labels, output_type="stream").frames[0]
    assert np.abs(last.astype(int) - wall)[:, :240].max() <= 3
    np.testing.assert_array_equal(last[:80], picture[:80])


def test_an_edge_that_is_lifted_off_red_has_no_red_halo():
    coverage = cv2.GaussianBlur(cv2.circle(np.zeros((80, 80), np.float32), (40, 40), 25, 1, -1), (0, 0), 0.8)[..., None]
    red, blue = np.array([220, 20, 20]), np.array([20, 20, 220])
    picture = (red + coverage * (np.array(SKIN) - red)).round().astype(np.uint8)
    colours, alpha = lift(picture, np.full_like(picture, red), coverage[..., 0] > 0.5, band=3)
    on_blue = blue + alpha[..., None] * (colours - blue)
    assert np.abs(on_blue - (blue + coverage * (np.array(SKIN) - blue))).max() < 35


def test_an_outline_that_a_mask_leaves_out_is_found():
    picture, mask = np.full((200, 200, 3), WALL, np.uint8), np.zeros((200, 200), np.uint8)
    cv2.circle(picture, (100, 100), 74, (20, 10, 30), -1)
    cv2.circle(picture, (100, 100), 70, SKIN, -1)
    cv2.circle(mask, (100, 100), 70, 1, -1)
    assert Outline.find(picture, mask > 0, size=140).outer == 4


def test_a_mesh_that_is_turned_and_scaled_draws_what_opencv_does():
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8), (0, 0), 1)
    mesh, turn, shift = Mesh.over(texture, np.ones((60, 90), np.float32), cell=10), 1.3 * np.exp(0.7j), 80 + 20j
    frame = np.zeros((200, 200, 4), np.uint8)
    mesh.draw(frame, mesh.points * turn + shift)
    shift += (turn - 1) * (0.5 + 0.5j)  # OpenCV's whole numbers are at the centres of pixels
    matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
    expected = cv2.warpAffine(cv2.cvtColor(texture, cv2.COLOR_RGB2RGBA), matrix, (200, 200))
    assert np.abs(frame.astype(int) - expected).max() <= 8


def test_the_example_dances_with_both_arms_of_all_three_free():
    output = PIPELINE(PICTURE, LIVELY, MASK, height=300, width=480, output_type="stream")
    frames, picture = np.stack(list(output.frames[0])), cv2.resize(read_picture(PICTURE), (480, 300))
    labels = read_mask(MASK)[::2, ::2]
    changed = np.abs(frames.astype(int) - picture).max(axis=(0, 3)) > 40
    assert min(changed[labels == number].mean() for number in (1, 2, 3)) > 0.9
    assert changed[:20].mean() < 0.01


@pytest.mark.parametrize("seed", range(12))
def test_any_mask_dances_to_any_keypoints(seed):
    """Blots, specks and whole pictures, to keypoints that are noise with gaps."""
    rng = np.random.default_rng(seed)
    size = Size(*rng.integers(24, 90, 2))
    blots = cv2.resize(rng.random(rng.integers(2, 9, 2)), size[::-1], interpolation=cv2.INTER_CUBIC)
    mask = (blots >= np.quantile(blots, rng.choice([0, 0.5, 0.9]))).astype(np.uint8)
    keypoints = np.dstack([rng.uniform(0, 100, (5, 18, 2)), rng.random((5, 18)) < 0.85])
    picture = rng.integers(0, 256, (*size, 3), np.uint8)
    with np.errstate(invalid="raise", divide="raise"):
        frames = PIPELINE(picture, keypoints, mask * 200, motion_fps=10).frames
    assert frames.shape == (1, 5, *size, 3)


def test_a_subject_that_touches_the_pictures_edges_is_not_smeared_into_a_wider_frame():
    picture, labels, _ = scene(Cartoon())
    left, top, width, height = cv2.boundingRect(labels)
    tight = np.s_[top : top + height, left + 6 : left + width - 6]
    output = PIPELINE(
        picture[tight], LIVELY, labels[tight], height=height + height % 2, width=500, output_type="stream"
    )
    areas = [(~has_colour(frame, WALL, 25)).sum() / labels[tight].sum() for frame in output.frames[0]]
    assert max(areas) < 1.15


def test_a_shin_that_flips_round_comes_back_under_its_knee():
    motion = dance(2)
    shin = np.exp(1j * np.interp(np.arange(len(motion)), [16, 20], [0, 2 * np.pi])) * motion.limbs[:, 0, 8]
    ankle = motion.points[:, 0, 9] + shin
    motion.joints[:, 0, 10, :2] = np.stack([ankle.real, ankle.imag], axis=1)
    _, tracks = perform(motion)
    assert np.abs(tracks[[0, -1], 0, 10] - Cartoon().joints[10]).max() < 0.03 * Cartoon().height


def test_a_clear_part_of_a_mesh_that_folds_over_the_rest_cuts_no_hole():
    mesh = Mesh.over(np.full((40, 40, 3), 255, np.uint8), np.ones((40, 40), np.float32), cell=5)
    is_margin_below = mesh.points.imag >= 40
    frame = np.zeros((40, 40, 4), np.uint8)
    mesh.draw(frame, mesh.points - 20j * is_margin_below)
    assert frame[5:30, 5:35].min() == 255
