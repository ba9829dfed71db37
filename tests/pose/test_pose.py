import json

import numpy as np
import pytest

from codance import CodanceError
from codance.media.canvas import Fit, Size
from codance.pose.draw import draw_poses
from codance.pose.files import read_poses, write_poses
from codance.pose.keypoints import Poses
from codance.pose.style import DrawingStyle

SIZE = Size(200, 100)
JOINTS = np.random.default_rng(0).uniform((5, 5, 0.5), (92, 192, 0.9), (2, 18, 3)).round(2)
JOINTS = np.stack([JOINTS + step * np.array([1, 1, 0.02]) for step in range(3)])


def entries(joints=JOINTS, ids=(0, 1)):
    def people(frame):
        return [{"person_id": [i], "pose_keypoints_2d": j.ravel().tolist()} for i, j in zip(ids, frame, strict=True)]

    return [{"canvas_height": 200, "canvas_width": 100, "people": people(frame)} for frame in joints]


def read(tmp_path, content):
    (tmp_path / "poses.json").write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return read_poses(tmp_path / "poses.json")


def test_a_written_file_reads_back(tmp_path):
    write_poses(tmp_path / "poses.json", Poses(JOINTS, SIZE, (3, 7), 24))
    poses = read_poses(tmp_path / "poses.json")
    assert (poses.size, poses.ids, poses.fps) == (SIZE, (3, 7), 24)
    np.testing.assert_allclose(poses.joints, JOINTS, atol=1e-4)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + json.dumps(entries(), indent=2).replace("\n", "\r\n"),
        entries(JOINTS / (100, 200, 1)),
        entries(JOINTS[:, ::-1], ids=(1, 0)),
        entries(ids=(-1, -1)),
    ],
    ids=["windows", "fractions", "reordered", "untracked"],
)
def test_other_spellings_give_the_same_joints(tmp_path, content):
    np.testing.assert_allclose(read(tmp_path, content).joints, JOINTS, atol=1e-4)


def test_a_folder_is_read_in_numeric_order(tmp_path):
    for name, entry in zip(("2", "10", "100"), entries(), strict=True):
        (tmp_path / f"frame_{name}.json").write_text(json.dumps(entry))
    np.testing.assert_allclose(read_poses(tmp_path).joints, JOINTS, atol=1e-4)


@pytest.mark.parametrize("marker", [(0, 0, 1), (-1, -1, 1), (np.nan, np.nan, 1), (50, 50, 0)])
def test_a_missing_joint_is_not_visible(tmp_path, marker):
    joints = JOINTS.copy()
    joints[1, 0, 4] = marker
    assert np.argwhere(~read(tmp_path, entries(joints)).visible).tolist() == [[1, 0, 4]]


def test_a_frame_with_nobody_is_kept(tmp_path):
    content = entries()
    content[1]["people"] = []
    assert read(tmp_path, content).present.tolist() == [[True, True], [False, False], [True, True]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([{"people": []}] * 3, "nobody is in any of its 3 frames"),
        ("", "not keypoints in a known format"),
        ("[" * 100_000, "not keypoints in a known format"),
        ([], "holds no frames"),
        ({"frames": []}, "OpenPose, ComfyUI, COCO"),
        (entries(JOINTS[:, :, :16]), "48 numbers, not 3 for each of 17, 18, 25"),
    ],
    ids=["nobody", "empty", "nested", "no frames", "another schema", "another layout"],
)
def test_a_file_that_cannot_be_used_is_refused_by_name(tmp_path, content, cause):
    with pytest.raises(CodanceError, match=rf"poses\.json: .*{cause}"):
        read(tmp_path, content)


def test_openposes_body_25_agrees_with_another_estimator(footage):
    ours = read_poses(footage / "poses/group_seated_musicians.openpose18.json")
    theirs = read_poses(footage / "poses/openpose_body25_seated_musicians", ours.size)
    head_and_shoulders = [0, 1, 2, 5, 14, 15]
    apart = ours.joints[:, :, None, head_and_shoulders, :2] - theirs.joints[:, None, :, head_and_shoulders, :2]
    assert np.median(np.linalg.norm(apart, axis=-1).max(-1).min(-1)) < 0.04 * ours.size.width


def test_a_dance_of_another_shape_stays_whole():
    fitted = Poses(JOINTS, SIZE, (0, 1)).fitted(Fit(Size(400, 800), Size(100, 200)))
    np.testing.assert_allclose(fitted.joints[..., :2], JOINTS[..., :2] / 2 + (75, 0))


def test_a_limb_is_drawn_as_openpose_draws_it():
    joints = np.zeros((1, 1, 18, 3))
    joints[0, 0, :3] = (256, 50, 0.29), (300, 100.5, 1), (200, 100.5, 1)
    poses = Poses(joints, Size(512, 512), (0,))
    (drawn,) = draw_poses(poses, DrawingStyle())
    assert [drawn[100, x].tolist() for x in (300, 200, 250)] == [[255, 85, 0], [255, 170, 0], [153, 0, 0]]
    assert drawn[:, 250, 0].sum() / 153 == pytest.approx(8.5, abs=1)
    assert not drawn[:90].any()
    np.testing.assert_array_equal(draw_poses(poses, DrawingStyle(channels="bgr"))[0], drawn[..., ::-1])
