"""The keypoint files that users have."""

import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codance import CodanceError, read_video
from codance.cli import main
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import draw_scene
from codance.media.canvas import Size
from codance.pose import arrays, dialects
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


def mmpose(person):
    return {"keypoints": person[:, :2].tolist(), "keypoint_scores": person[:, 2].tolist(), "bbox": [[1, 1, 9, 9]]}


def ultralytics(person):
    x, y, visible = person.T.tolist()
    return {"name": "person", "class": 0, "keypoints": {"x": x, "y": y, "visible": visible}}


def read_json(tmp_path, content):
    (tmp_path / "x.json").write_text(json.dumps(content))
    return read_poses(tmp_path / "x.json", Size(100, 200))


COCO = POINTS[:, :, :17]
MMPOSE_FRAMES = [{"frame_id": n, "instances": list(map(mmpose, frame))} for n, frame in enumerate(COCO)]
DIALECTS = {
    "MMPose's inferencer": (MMPOSE_FRAMES, 3),
    "MMPose's demo": ({"instance_info": [each | {"frame_id": each["frame_id"] + 1} for each in MMPOSE_FRAMES]}, 3),
    "MMPose's inferencer on a picture": (list(map(mmpose, COCO[0])), 1),
    "MMPose's demo on a picture": ({"meta_info": {}, "instance_info": list(map(mmpose, COCO[0]))}, 1),
    "Ultralytics": (list(map(ultralytics, COCO[0])), 1),
    "Ultralytics in fractions": (list(map(ultralytics, COCO[0] / (200, 100, 1))), 1),
    "Ultralytics, a list a frame": ([list(map(ultralytics, frame)) for frame in COCO], 3),
    "Ultralytics with frame numbers": ([ultralytics(p) | {"frame": n} for n in range(3) for p in COCO[n]], 3),
}


@pytest.mark.parametrize("name", DIALECTS)
def test_mmpose_and_ultralytics(tmp_path, name):
    content, frames = DIALECTS[name]
    joints = read_json(tmp_path, content).joints
    np.testing.assert_allclose(joints[:, :, [0, 5, 2, 10]], COCO[:frames, :, [0, 5, 6, 16]], atol=1e-3)


@pytest.mark.parametrize("spell", [mmpose, ultralytics, np.ndarray.tolist])
def test_an_empty_list_is_a_frame_with_nobody(tmp_path, spell):
    frames = [[], list(map(spell, COCO[0])), [], list(map(spell, COCO[0, :1]))]
    (tmp_path / "folder").mkdir()
    for number, people in enumerate(frames):
        (tmp_path / f"folder/{number}.json").write_text(json.dumps(people))
    for poses in (read_json(tmp_path, frames), read_poses(tmp_path / "folder")):
        assert poses.present.sum(1).tolist() == [0, 2, 0, 1]


@pytest.mark.parametrize("count", [26, 136])
def test_alphaposes_halpe_joints_and_track_ids(tmp_path, count):
    halpe = np.random.default_rng(0).uniform((5, 5, 0.5), (90, 90, 1), (count, 3))
    poses = read_json(tmp_path, [{"image_id": "0.jpg", "keypoints": halpe.ravel().tolist(), "idx": 4}])
    ours = poses.joints[0, 0, :, :2]
    assert poses.ids == (4,)
    np.testing.assert_allclose(ours[[0, 5, 10]], halpe[[0, 5, 16], :2], atol=1e-3)
    # The neck is between the shoulders, and each foot between its big and small toe.
    np.testing.assert_allclose(ours[[1, *FEET]], halpe[[[5, 6], [20, 22], [21, 23]], :2].mean(1), atol=1e-3)
    np.testing.assert_allclose(ours[HANDS[:, 0]], halpe[[94, 115], :2] if count == 136 else 0, atol=1e-3)


def test_seventeen_joints_that_are_not_cocos_are_refused(tmp_path):
    with pytest.raises(CodanceError, match="joints of h36m"):
        read_json(tmp_path, {"meta_info": {"dataset_name": "h36m"}, "instance_info": MMPOSE_FRAMES})
    with pytest.raises(CodanceError, match="3D joints"):
        read_json(tmp_path, [mmpose(COCO[0, 0]) | {"keypoints": COCO[0, 0].tolist()}])


@pytest.mark.parametrize("in_fractions", [["pose"], ["hand_left", "hand_right"], ["pose", "hand_right", "foot"]])
def test_each_part_is_read_in_its_own_units(tmp_path, in_fractions):
    joints = POINTS[0, 0, :62]
    parts = {"pose": joints[:18], "foot": joints[FEET], "hand_left": joints[HANDS[0]], "hand_right": joints[HANDS[1]]}
    parts |= {name: parts[name] / (200, 100, 1) for name in in_fractions}
    person = {f"{name}_keypoints_2d": part.ravel().tolist() for name, part in parts.items()}
    np.testing.assert_allclose(read_json(tmp_path, {"people": [person]}).joints[0, 0], joints, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("song.mp3", b"ID3\x04\x00\xff\xfb\x90", "is sound"),
        ("frames.tar", b"0.json\x00\xff", "is an archive"),
        ("notes.txt", b"a dance", "not keypoints"),
        ("no suffix", b"\xff\xd8", "not keypoints"),
    ],
)
def test_another_kind_of_file_is_told_what_a_dance_can_be(tmp_path, refusal, name, content, cause):
    (tmp_path / name).write_bytes(content)
    message = refusal("poses", tmp_path / name, "--out", tmp_path / "out.json")
    assert cause in message and "A dance is a video, or keypoints" in message


@pytest.mark.parametrize("error", [MemoryError, ValueError, IndexError, TypeError])
@pytest.mark.parametrize("name", ["x.json", "x.npz"])
def test_a_bug_or_a_lack_of_memory_is_not_blamed_on_the_file(tmp_path, monkeypatch, name, error):
    def fail(*_):
        raise error

    (tmp_path / "x.json").write_text(json.dumps(MMPOSE_FRAMES))
    np.savez(tmp_path / "x.npz", COCO)
    monkeypatch.setattr(dialects if name == "x.json" else arrays, "from_layout", fail)
    with pytest.raises(error):
        read_poses(tmp_path / name)


def test_a_header_that_promises_a_huge_array_is_damage_and_not_a_lack_of_memory(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**6,) * 3})
    (tmp_path / "x.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.writestr("keypoints.npy", header.getvalue())
    for name in ("x.npy", "x.npz"):
        with pytest.raises(CodanceError, match="damaged"):
            read_poses(tmp_path / name)


KEYS = ["people", "pose_keypoints_2d", "person_id", "annotations", "images", "image_id", "keypoints", "canvas_width"]
KEYS += ["instances", "instance_info", "meta_info", "frame_id", "keypoint_scores", "idx", "track_id", "x", "y"]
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


def test_a_zip_is_read_as_the_folder_that_it_holds(tmp_path):
    poses = draw_scene(rng := np.random.default_rng(0), Dance.random(rng, 12, 16), Size(64, 96), 2).poses
    with zipfile.ZipFile(tmp_path / "Dance.ZIP", "w") as archive:
        for number in range(12):
            write_poses(file := tmp_path / f"frames/{number}.json", poses[[number]])
            archive.write(file, f"../my dance/{number}.json")
            archive.writestr(f"__MACOSX/my dance/._{number}.json", "from macOS")
        archive.writestr("notes.txt", "Mine")
    np.testing.assert_array_equal(read_poses(tmp_path / "Dance.ZIP").joints, read_poses(tmp_path / "frames").joints)

    for name, complaint in (("../my dance/12.json", r"Dance.ZIP/12.json: "), ("other/0.json", "several folders")):
        with zipfile.ZipFile(tmp_path / "Dance.ZIP", "a") as archive:
            archive.writestr(name, "{")
        with pytest.raises(CodanceError, match=complaint):
            read_poses(tmp_path / "Dance.ZIP")
    (tmp_path / "Dance.ZIP").write_text("no archive")
    with pytest.raises(CodanceError, match="cannot be unpacked"):
        read_poses(tmp_path / "Dance.ZIP")
