"""A dance starts on its subject, at the subject's size, and stays in the picture."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.mannequins import FPS, LEGS, Mannequin, as_poses, dance, lengths
from support.preprocessing import nano_preprocessor

from codance import read_video, write_video
from codance.cli import main
from codance.core.errors import CodanceError
from codance.data.synthetic.dance import REST_LIMBS, Dance
from codance.data.synthetic.figures import Figure, paint
from codance.media.canvas import Size
from codance.media.pictures import read_picture, write_picture
from codance.pose.dwpose import DWPose
from codance.pose.files import read_poses, write_poses
from codance.pose.keypoints import BODY_LIMBS, NECK, WHOLE_BODY
from codance.subjects.roles import Role
from codance.wan.layouts.diffusers_folder import DiffusersFolder

pytestmark = pytest.mark.usefixtures("at_any_size")

PICTURE = Size(480, 320)
ADULT = Mannequin(400, 160 + 440j)
SUBJECTS = {
    "standing": ADULT,
    "side-on": replace(ADULT, facing=0.12),
    "seated": Mannequin(440, 160 + 450j, thighs=0.2),
    "half": Mannequin(850, 160 + 880j),
    "toddler": Mannequin(370, 160 + 440j, legs=0.65, arms=0.78, head=1.5),
}
DANCES = {
    "on the spot": dance(),
    "across the stage": dance(path=lambda t: 0.7 * t),
    "towards the camera": dance(path=lambda t: 0.08j * t + 0.5, growth=lambda t: 1 + 0.27 * t),
}
TRUNK = [6, 9]


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    absent = str(tmp_path_factory.mktemp("no-dwpose"))
    return nano_preprocessor(dwpose=absent)


@pytest.fixture(scope="module")
def place(stage):
    """The points [T, 18] of subject 1's skeleton, on a canvas of the picture's own size."""

    def run(motion, labels, pose=None, picture=None):
        picture = np.zeros((*labels.shape, 3), np.uint8) if picture is None else picture
        size = Size.of(labels)._asdict()
        return stage(picture, motion, labels, retarget=True, reference_pose=pose, **size).poses.points[:, 0, :18]

    return run


def in_view(points, size):
    """The fraction of joints in the picture, in the worst frame."""
    return (
        ((points.real >= 0) & (points.real <= size.width) & (points.imag >= 0) & (points.imag <= size.height))
        .mean(axis=1)
        .min()
    )


def assert_size(points, true_lengths, limbs):
    ratios = lengths(points)[:, limbs].sum(axis=1) / true_lengths[limbs].sum()
    assert ratios[0] == pytest.approx(1, abs=0.15) and np.median(ratios) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("with_pose", [False, True], ids=["mask", "pose"])
@pytest.mark.parametrize("motion", DANCES)
@pytest.mark.parametrize("name", SUBJECTS)
def test_a_skeleton_starts_on_its_subject_at_its_size_and_stays_in_view(place, name, motion, with_pose):
    subject = SUBJECTS[name]
    joints = subject.joints()
    points = place(DANCES[motion], subject.mask(PICTURE), as_poses(joints, PICTURE) if with_pose else None)
    for limbs in (TRUNK, [0, 1], list(range(BODY_LIMBS))):
        assert_size(points, lengths(subject.upright()), limbs)
    # Someone who is seated stands up, from where their feet are.
    pinned = [10, 13] if name == "seated" else [NECK]
    assert abs((points[0] - joints)[pinned].mean()) < 0.06 * subject.height
    assert name == "half" or in_view(points, PICTURE) == 1


@pytest.mark.parametrize("with_pose", [False, True], ids=["mask", "pose"])
def test_someone_in_the_back_row_keeps_their_size(place, with_pose):
    back, front, size = Mannequin(300, 230 + 300j), Mannequin(420, 240 + 560j, head=1.2), Size(480, 480)
    labels = np.where(front.mask(size), 2, back.mask(size)).astype(np.uint8)
    labels[230:][labels[230:] == 1] = 2
    pose = as_poses(back.joints(), size)
    pose.joints[:, :, LEGS] = 0
    points = place(dance(), labels, pose if with_pose else None)
    assert_size(points, lengths(back.upright()), list(range(BODY_LIMBS)))
    assert abs(points[0, NECK] - back.joints()[NECK]) < 0.05 * back.height


@pytest.mark.parametrize("with_pose", [False, True], ids=["mask", "pose"])
def test_a_still_from_the_dance_leaves_its_first_frame_as_it_is(place, with_pose):
    motion = dance(growth=lambda t: 1 + 0.1 * t, size=Size(896, 1200))
    subject = Mannequin(300, 300 + 800j, thighs=0.7)
    motion.joints[0] = as_poses(subject.joints(), motion.size).joints[0]
    points = place(motion, subject.mask(motion.size), motion[:1] if with_pose else None)
    np.testing.assert_allclose(points[0], motion.points[0, 0], atol=0.5)


@pytest.mark.parametrize("walking", [0, 0.6], ids=["on the spot", "walking"])
@pytest.mark.parametrize("move", ["jump", "crouch", "step"])
def test_quick_moves_survive(place, move, walking):
    subject, size = Mannequin(250, 320 + 440j), Size(480, 640)

    def bump(t):
        return np.cos(np.pi * np.clip((t - 2) / 0.7, -0.5, 0.5)) ** 2

    shift = {"jump": -0.25j, "step": 0.25, "crouch": 0}[move]
    plain, moving = (dance(4, lambda t, by=by: walking * t + by * bump(t)) for by in (0, shift))
    if move == "crouch":  # which is held to the end
        moving.joints[FPS:, 0, np.setdiff1d(range(18), LEGS), 1] += 0.2 * 300
    pose = as_poses(subject.joints(), size)
    change = (place(moving, subject.mask(size), pose) - place(plain, subject.mask(size), pose))[:, NECK] / 250
    found, wanted = (change[-1], 0.2j) if move == "crouch" else (change[2 * FPS] - change[FPS], shift)
    assert abs(found - wanted) < 0.15 * abs(wanted)


@pytest.mark.parametrize("with_pose", [False, True], ids=["mask", "pose"])
@pytest.mark.parametrize("hidden_by", ["the frame", "furniture"])
def test_a_dancer_whose_feet_show_only_later_starts_on_the_subject(place, hidden_by, with_pose):
    if hidden_by == "the frame":  # who presses record, and steps back
        size = np.vectorize(lambda t: np.interp(t, [0, 0.5, 2.5], [2.5, 2.5, 1]))
        motion = dance(6, path=lambda t: 0.7j * (size(t) - 1), growth=size)
    else:
        motion = dance(6, path=lambda t: 0.4 * t)
        motion.joints[: 3 * FPS, :, [10, 13]] = 0
    assert not motion.visible[0, 0, 10]
    joints = ADULT.joints()
    points = place(motion, ADULT.mask(PICTURE), as_poses(joints, PICTURE) if with_pose else None)
    assert abs(points[0, NECK] - joints[NECK]) < 0.06 * ADULT.height
    assert abs((points[-1] - joints)[[10, 13]].mean().imag) < 0.08 * ADULT.height
    assert_size(points, lengths(joints), TRUNK)
    trunks = lengths(points)[:, TRUNK].mean(axis=1)
    assert trunks == pytest.approx(np.median(trunks), rel=0.12)


@pytest.mark.parametrize("with_pose", [False, True], ids=["mask", "pose"])
@pytest.mark.parametrize("feet", [160 + 325j, 25 + 440j], ids=["top", "side"])
def test_what_the_picture_cuts_off_stays_outside_it(place, feet, with_pose):
    subject = replace(ADULT, feet=feet)
    pose = as_poses(subject.joints(), PICTURE)
    points = place(dance(), subject.mask(PICTURE), pose if with_pose else None)
    assert np.abs(points[:, NECK] - subject.joints()[NECK]).max() < 0.08 * subject.height


def test_after_a_cut_the_subject_follows_whoever_is_in_view(place, stage, caplog):
    near, far = dance(2, growth=lambda t: 2 + 0 * t), dance(2, path=lambda t: 2.5 + 0 * t)
    joints = np.zeros((len(near) * 2, 2, 18, 3), np.float32)
    joints[: len(near), :1], joints[len(near) :, 1:] = far.joints, near.joints
    motion, mask = replace(near, joints=joints, ids=(0, 1)), ADULT.mask(PICTURE)
    points = place(motion, mask)
    assert np.abs(points[:, NECK] - ADULT.joints()[NECK]).max() < 0.06 * ADULT.height
    picture = np.zeros((*PICTURE, 3), np.uint8)
    assert stage(picture, motion, mask).poses.present.all()
    stage(picture, motion[: len(near) + 5], mask, roles={1: Role(dancer=2)})
    assert "Dancer 2 is in only 5 of 37 frames" in caplog.text


def test_a_reference_pose_that_is_not_this_pictures_is_refused_or_named(place, caplog):
    with pytest.raises(CodanceError, match="reference pose is of a"):
        place(dance(), ADULT.mask(PICTURE), as_poses(ADULT.joints(), Size(480, 1500)))
    place(dance(), ADULT.mask(PICTURE), as_poses(Mannequin(60, 25 + 90j).joints(), PICTURE))
    assert "lies on subject 1" in caplog.text


def draw_trial(rng):
    """A drawn figure at a random place, which is whole, cut off, or hidden below the waist by a second."""
    size, kind = Size(400, 400), rng.choice(["whole", "cut off", "hidden"])
    figure, height, labels = Figure.random(rng), rng.uniform(130, 300), np.zeros(size, np.uint8)
    still = Dance.random(rng, 1, FPS).performed_by(figure.limbs)[0]
    below_edge = (
        rng.uniform(0.1, 0.45) * height if kind == "cut off" else -rng.uniform(0.15 * height, 400 - 1.1 * height)
    )
    origin = complex(rng.uniform(0.3 * height, 400 - 0.3 * height), 400 + below_edge)
    picture = np.full((*size, 3), 200, np.uint8)
    paint(picture, figure.strokes(still), origin, height)
    paint(labels, figure.strokes(still), origin, height, label=1)
    if kind == "hidden":
        other = Figure.random(rng)
        strokes = other.strokes(Dance.random(rng, 1, FPS).performed_by(other.limbs)[0])
        in_front = origin + complex(rng.uniform(-0.15, 0.15), rng.uniform(0.6, 0.8)) * height
        paint(picture, strokes, in_front, 1.2 * height)
        paint(labels, strokes, in_front, 1.2 * height, label=2)

    time = np.arange(2 * FPS)[:, None] / FPS
    performed = Dance.random(rng, len(time), FPS).performed_by(REST_LIMBS)
    walked = performed * np.exp(rng.uniform(-0.2, 0.2) * time) + rng.uniform(-0.6, 0.6) * time
    motion = as_poses(1000 + 700j + 300 * walked, Size(900, 2000))
    return kind, picture, labels, as_poses(origin + height * still, size), motion, np.abs(figure.limbs) * height


@pytest.mark.parametrize("with_pose", [False, True], ids=["mask", "pose"])
def test_drawn_figures_that_are_hidden_cut_off_or_anywhere(place, with_pose):
    """Without legs or a pose, a mask can be ambiguous: a toddler's half looks like an adult's head and chest."""
    misses = 0
    for seed in range(40):
        kind, picture, labels, pose, motion, true_lengths = draw_trial(np.random.default_rng(seed))
        points = place(motion, labels, pose if with_pose else None, picture)
        assert kind != "whole" or in_view(points, Size.of(labels)) == 1
        if with_pose or kind == "whole":
            assert_size(points, true_lengths, TRUNK)
        else:
            ratios = lengths(points)[:, TRUNK].sum(axis=1) / true_lengths[TRUNK].sum()
            misses += max(abs(ratios[0] - 1), abs(np.median(ratios) - 1)) > 0.15
    assert misses <= 1


def test_a_person_gets_the_pose_that_dwpose_finds_if_it_is_on_disk(stage, monkeypatch):
    toddler, picture = SUBJECTS["toddler"], np.zeros((*PICTURE, 3), np.uint8)
    found = np.pad(as_poses(toddler.joints(), PICTURE).joints[0], ((0, 0), (0, WHOLE_BODY - 18), (0, 0)))
    calls = []
    monkeypatch.setattr(DWPose, "__call__", lambda *_: calls.append(1) or found)
    options = {"retarget": True, **PICTURE._asdict()}
    stage(picture, dance(), toddler.mask(PICTURE), **options)
    assert not calls, "a given mask downloads nothing"
    monkeypatch.setattr(DWPose, "is_on_disk", True)
    prepared = stage(picture, dance(), toddler.mask(PICTURE), **options)
    assert abs(prepared.poses.points[0, 0, NECK] - toddler.joints()[NECK]) < 1


@pytest.mark.parametrize("spots", [(60, 450, 840), (700, 840)], ids=["spread out", "to one side"])
@pytest.mark.parametrize("canvas", [Size(96, 160), Size(160, 96), Size(32, 320)], ids=str)
def test_no_size_crops_a_subject_away(stage, spots, canvas):
    size = Size(200, 900)
    labels = sum(number * Mannequin(160, x + 180j).mask(size) for number, x in enumerate(spots, 1))
    picture = np.dstack([80 * labels] * 3)
    prepared = stage(picture, dance(), labels, retarget=True, **canvas._asdict())
    for number, x in enumerate(spots, 1):
        area = (labels == number).sum() * prepared.fit.scale**2
        assert (prepared.labels == number).sum() == pytest.approx(area, rel=0.25)
        assert np.median(prepared.picture[prepared.labels == number]) == pytest.approx(80 * number, rel=0.35)
        assert prepared.poses.points[0, number - 1, NECK].real == pytest.approx(
            x * prepared.fit.scale + prepared.fit.offset[0], abs=3
        )


@pytest.mark.parametrize("width", [150, 170, 190, 230])
def test_a_figure_that_fills_the_pictures_width_stays_in_it_on_a_wider_canvas(stage, width):
    size = Size(480, width)
    mask = Mannequin(400, width / 2 + 440j).mask(size)
    prepared = stage(np.zeros((*size, 3), np.uint8), dance(), mask, retarget=True, background="keep")
    in_picture = (prepared.poses.points[:, 0, :18] - complex(*prepared.fit.offset)) / prepared.fit.scale
    assert in_view(in_picture, size) == 1


class TestDryRun:
    @pytest.fixture
    def command(self, tmp_path, monkeypatch):
        size = Size(500, 900)
        labels = Mannequin(400, 200 + 460j).mask(size) + 3 * Mannequin(300, 700 + 400j).mask(size)
        write_picture(tmp_path / "picture.png", np.full((*size, 3), 90, np.uint8))
        write_picture(tmp_path / "mask.png", labels)
        write_poses(tmp_path / "dance.json", dance(1))
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(
            DiffusersFolder, "folder", property(lambda _: pytest.fail("the backbone's weights were fetched"))
        )
        return [
            "animate",
            "--image",
            "picture.png",
            "--mask",
            "mask.png",
            "--motion",
            "dance.json",
            "--retarget",
            "--dry-run",
            "--out",
        ]

    def test_it_writes_the_models_skeletons_in_the_pictures_pixels(self, command):
        main([*command, "check.png"])
        poses, picture = read_poses("check.json"), read_picture("check.png")
        assert (poses.size, poses.dancers, len(poses), poses.fps) == (Size.of(picture), [1, 3], 16, 16)
        necks = poses.points[0, :, NECK]
        np.testing.assert_allclose(necks, [200 + 148j, 700 + 166j], atol=15)
        for neck in necks:  # OpenPose's orange, where the plain picture is grey
            red, _, blue = picture[int(neck.imag), int(neck.real)]
            assert red > 200 and blue < 60

    def test_it_replaces_only_an_earlier_dry_run(self, command, refusal, tmp_path):
        main([*command, "check.mp4"])
        main([*command, "check.mp4", "--frames", "5"])
        assert read_video("check.mp4").frames.shape == (5, 500, 900, 3)
        write_video("result.mp4", np.zeros((1, 16, 16, 3), np.uint8), 16)
        (tmp_path / "notes.json").write_text("[]")
        assert "result.mp4: was not written" in refusal(*command, "result.mp4")
        assert "notes.json: was not written" in refusal(*command, "notes.png")
        assert "is one of the inputs" in refusal(*command, "dance.png")
        assert json.loads((tmp_path / "notes.json").read_text()) == []
