"""The keypoint files that users have."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codance import CodanceError, read_video
from codance.cli import main
from codance.media.canvas import Size
from codance.pose.draw import draw_poses
from codance.pose.files import read_poses, write_poses
from codance.pose.keypoints import FEET, HANDS, JOINTS
from codance.pose.style import DrawingStyle

POINTS = np.random.default_rng(0).uniform((5, 5, 0.5), (90, 90, 1), (1, 2, 133, 3)).repeat(3, 0).round(2)


def by_name(coco, joints):
    """Our joints in COCO's order, found by the names in its own file."""
    return joints[..., [JOINTS.index(name.replace("_", " ")) for name in coco["categories"][0]["keypoints"]], :]


@pytest.mark.parametrize("name", ["person", "wholebody"])
def test_cocos_joints_go_where_their_names_say(footage, name):
    coco = json.loads((file := footage / f"poses/coco/{name}_keypoints.json").read_text())
    poses, images = read_poses(file), sorted(image["id"] for image in coco["images"])
    assert poses.present.sum(1).tolist() == [1, 2, 4, 5]
    for person in (each for each in coco["annotations"] if each["num_keypoints"]):
        wanted, frame = np.reshape(person["keypoints"], (17, 3)), poses.joints[images.index(person["image_id"])]
        (ours,) = frame[(by_name(coco, frame)[..., :2] == wanted[:, :2]).all((1, 2))]
        for side, wrist in (("left", 7), ("right", 4)) if name == "wholebody" else ():
            hand = np.reshape(person[f"{side}hand_kpts"], (21, 3))
            np.testing.assert_allclose(ours[HANDS[int(wrist == 4)], :2], hand[:, :2] * (hand[:, 2:] > 0), atol=0.01)


@pytest.mark.parametrize("name", ["coco/wholebody_keypoints.json", "comfyui_pose_keypoint_two_people.json"])
def test_hands_and_feet_are_on_their_own_side_and_are_kept(footage, tmp_path, name):
    poses = read_poses(footage / "poses" / name)
    for ends, joints in (([7, 4], HANDS[:, 0]), ([13, 10], FEET)):
        seen = poses.visible[..., ends].all(-1) & poses.visible[..., joints].all(-1)
        own, other = (np.abs(poses.points[..., each] - poses.points[..., joints])[seen] for each in (ends, ends[::-1]))
        assert own.sum() <= 0.6 * other.sum()
    write_poses(tmp_path / "poses.json", poses)
    again = read_poses(tmp_path / "poses.json")
    np.testing.assert_allclose(again.joints[again.visible], poses.joints[poses.visible], atol=1e-3)
    assert (draw_poses(again, DrawingStyle(extremities=True)) != draw_poses(again, DrawingStyle())).sum() > 1000


def test_of_the_real_files_only_the_pickles_and_the_drawn_skeleton_are_refused(footage, refusal, tmp_path):
    causes = {"dwpose_half_body_talking": "is pickled", "skeleton_video_solo.mp4": "shows a drawn skeleton"}
    sources = [
        *(footage / "poses").glob("coco/*.json"),
        *(s for s in (footage / "poses").iterdir() if s.name != "coco"),
    ]
    assert len(sources) == 14
    for source in sources:
        arguments = ["poses", str(source), "--out", str(tmp_path / "poses.json"), "--dwpose", str(tmp_path)]
        if source.name in causes:
            assert causes[source.name] in refusal(*arguments)
            continue
        main(arguments)
        poses = read_poses(tmp_path / "poses.json")
        nose, neck = np.moveaxis(poses.points[poses.visible[..., :2].all(-1)][:, :2].imag, 1, 0)
        assert np.median(neck - nose) > 0, source


@pytest.mark.slow
def test_no_real_clip_is_taken_for_a_drawn_skeleton(footage, refusal, tmp_path):
    for clip in (footage / "clips").iterdir():
        assert "--dwpose" in refusal("poses", clip, "--out", tmp_path / "poses.json", "--dwpose", tmp_path)


@pytest.mark.parametrize("form", ["npy", "npz", "folder", "json", "results"])
def test_arrays_and_cocos_results_give_the_same_joints(tmp_path, form):
    np.save(tmp_path / "npy.npy", POINTS)
    np.savez(tmp_path / "npz.npz", keypoints=POINTS[..., :2], scores=POINTS[..., 2])
    (tmp_path / "json.json").write_text(json.dumps(POINTS.tolist()))
    results = [{"image_id": n, "keypoints": p.ravel().tolist()} for n in (2, 10, 11) for p in POINTS[0]]
    (tmp_path / "results.json").write_text(json.dumps(results))
    (tmp_path / "folder").mkdir()
    for number, frame in enumerate(POINTS):
        np.save(tmp_path / f"folder/{number}.npy", frame)
    (source,) = tmp_path.glob(f"{form}*")
    main(f"poses {source} --out {tmp_path}/out.json --fps 24 --canvas 100x90 --preview {tmp_path}/out.mp4".split())
    poses = read_poses(tmp_path / "out.json")
    assert (poses.size, poses.fps) == (Size(90, 100), 24)
    np.testing.assert_allclose(poses.joints[:, :, [0, 5, 10, 20, 61]], POINTS[:, :, [0, 5, 16, 91, 132]], atol=1e-3)
    np.testing.assert_allclose(poses.joints[:, :, 19, :2], POINTS[:, :, 20:22, :2].mean(2), atol=1e-3)
    assert read_video(tmp_path / "out.mp4").frames.shape == (3, 90, 100, 3)


KEYS = ["people", "pose_keypoints_2d", "person_id", "annotations", "images", "image_id", "keypoints", "canvas_width"]
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=2) | st.just([1.5] * 51) | st.just([[1, 2]] * 18),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
)


@given(VALUES)
def test_any_json_is_read_or_refused(tmp_path_factory, value):
    (file := tmp_path_factory.getbasetemp() / "any.json").write_text(json.dumps(value))
    try:
        assert read_poses(file).present.any()
    except CodanceError as error:
        assert str(error).startswith(str(file))
