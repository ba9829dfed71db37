"""The rigger, and `codance rig`."""

import numpy as np
import pytest
from support.cartoons import SIZE, SKIN, Cartoon, has_colour, scene
from support.mannequins import as_poses

from codance.cli import main
from codance.media.canvas import Size
from codance.media.masks import read_mask
from codance.media.pictures import read_picture, write_picture
from codance.pose.files import read_poses
from codance.pose.rigger import RIG_JOINTS, WEIGHTS, BodyPart, Cutout
from codance.puppet.parts import Parts


def test_it_ships_in_under_eight_megabytes():
    assert WEIGHTS.stat().st_size < 8e6


@pytest.mark.parametrize("cartoon", [Cartoon(), Cartoon(skirt=0.5), Cartoon(70, 60 + 100j)], ids=str)
def test_a_cartoons_joints_are_found(cartoon):
    picture, labels, _ = scene(cartoon)
    errors = np.abs(Cutout.of(picture, labels, 1).rig().joints - cartoon.joints[:RIG_JOINTS])
    assert errors.max() < 0.06 * cartoon.height


def test_real_characters_joints_are_found(footage):
    errors = []
    for file in footage.glob("characters/*/picture.*"):
        labels, truth = read_mask(file.with_name("mask.png")), read_poses(file.with_name("joints.json"))
        for track, true in enumerate(truth.points[0, :, :RIG_JOINTS]):
            found = Cutout.of(read_picture(file), labels, track + 1).rig().joints
            is_sure = truth.joints[0, track, :RIG_JOINTS, 2] == 1
            errors.extend(np.abs(found - true)[is_sure] / np.ptp(np.nonzero(labels == track + 1)[0]))
    assert np.mean(np.array(errors) < 0.08) >= 0.92


def test_a_given_pose_overrides_it_and_a_missing_wrist_stays_on_its_arm():
    picture, labels, _ = scene(Cartoon())
    rig, pose = Cutout.of(picture, labels, 1).rig(), as_poses(Cartoon().joints + 9, SIZE)
    pose.joints[0, 0, 4] = 0
    corrected = rig.corrected(pose).joints
    np.testing.assert_allclose(np.delete(corrected, 4), np.delete(pose.points[0, 0, :RIG_JOINTS], 4))
    assert corrected[4] - corrected[3] == pytest.approx(rig.joints[4] - rig.joints[3])


def test_a_forearm_in_front_of_the_trunk_is_cut_along_its_own_edge():
    class Clasping(Cartoon):
        @property
        def joints(self):
            joints = super().joints
            joints[3], joints[4] = joints[2] + self.height * (-0.04 + 0.16j), joints[1] + self.height * 0.2j
            return joints

    picture, labels, _ = scene(Clasping())
    parts = Parts.cut(picture, labels, 1, Clasping().joints[:RIG_JOINTS])
    left, top = round(220 - 20 - parts.window.left), round(Clasping().joints[4].imag - 30 - parts.window.top)
    chest = np.s_[top : top + 55, left : left + 45]
    is_arm, is_skin = parts.labels[chest] == BodyPart.RIGHT_ARM, has_colour(parts.window.of(picture)[chest], SKIN)
    assert is_arm[is_skin].mean() > 0.93
    assert is_skin[is_arm].mean() > 0.85


class TestCommand:
    DUO = (Cartoon(200, 110 + 300j), Cartoon(240, 320 + 350j))

    @pytest.fixture(autouse=True)
    def files(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        picture, labels, _ = scene(*self.DUO)
        write_picture(tmp_path / "duo.png", picture)
        write_picture(tmp_path / "mask.png", labels)

    def test_it_writes_one_frame_of_each_subjects_joints(self):
        main(["rig", "duo.png", "--mask", "mask.png", "--out", "joints.json", "--preview", "rig.png"])
        poses = read_poses("joints.json")
        assert (len(poses), poses.dancers, poses.size) == (1, [1, 2], SIZE)
        truth = np.stack([cartoon.joints for cartoon in self.DUO])
        assert np.abs(poses.points[0] - truth)[:, :RIG_JOINTS].max() < 15
        assert Size.of(read_picture("rig.png")) == SIZE

    def test_it_never_replaces_joints_that_were_corrected(self, refusal, tmp_path):
        command = ["rig", "duo.png", "--mask", "mask.png", "--out", "joints.json"]
        main(command)
        main(command)
        corrected = (tmp_path / "joints.json").read_text().replace("1.0", "0.9")
        (tmp_path / "joints.json").write_text(corrected)
        assert "has been changed" in refusal(*command)
        assert (tmp_path / "joints.json").read_text() == corrected

    def test_it_needs_something_to_write(self, refusal):
        assert "give --out, --preview" in refusal("rig", "duo.png")
