"""Video to poses, on stand-ins for DWPose's networks."""

import numpy as np
import pytest
import torch
from support.onnx_graphs import blue_patches

from codance import read_video, write_video
from codance.cli import main
from codance.data.dataset import Dataset
from codance.media.pictures import write_picture
from codance.pose.dwpose import DETECTOR, ESTIMATOR, DWPose, find_boxes
from codance.pose.files import read_poses
from codance.pose.layouts import from_layout

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    """Two walk towards each other at 8 fps. Both are missing from one frame, and from the last four."""
    frames = [blue_patches(240, 320, (60 + 3 * n, 110), (260 - 3 * n, 130)) for n in range(10)]
    frames[4] = empty = blue_patches(240, 320)
    write_video(file := tmp_path_factory.mktemp("walk") / "walk.mp4", frames + [empty] * 4, 8)
    return file


@pytest.mark.parametrize("size", [(480, 700), (801, 555)])
def test_boxes_and_joints_are_rtmlibs(dwpose, size):
    rtmlib = pytest.importorskip("rtmlib", reason="`make install` adds it, without its dependencies")
    picture = blue_patches(*size, (130, 200), (420, 260))
    bgr, ours = picture[..., ::-1].copy(), DWPose(str(dwpose), torch.device("cpu"))
    boxes = rtmlib.YOLOX(str(dwpose / DETECTOR), model_input_size=(640, 640), score_thr=0.3)(bgr)
    boxes = boxes[boxes[:, 0].argsort()]
    assert len(boxes) == 2
    np.testing.assert_allclose(sorted(find_boxes(ours.load()[0], bgr).tolist()), boxes, atol=0.01)
    points, scores = rtmlib.RTMPose(str(dwpose / ESTIMATOR), model_input_size=(288, 384), to_openpose=True)(bgr, boxes)
    np.testing.assert_allclose(ours(picture), from_layout(np.dstack([points, scores])), atol=0.01)


def test_nobody_is_invented(dwpose):
    assert DWPose(str(dwpose), torch.device("cpu"))(blue_patches(100, 100)).shape == (0, 62, 3)


def test_a_video_becomes_tracks_with_hands_and_a_preview(dwpose, walk, tmp_path, capsys):
    main(f"poses {walk} --out {tmp_path}/poses.json --preview {tmp_path}/shown.mp4 --dwpose {dwpose}".split())
    assert "DWPose runs on the CPU" in capsys.readouterr().out
    poses = read_poses(tmp_path / "poses.json")
    assert (poses.size, poses.fps, poses.ids) == ((240, 320), 8, (0, 1))
    assert poses.visible[:10].all() and not poses.visible[10:].any()
    walked = np.array([[60 + 3 * n, 260 - 3 * n] for n in range(10)])
    np.testing.assert_allclose(poses.joints[:10, :, :18, 0].mean(-1), walked, atol=12)
    assert read_video(tmp_path / "shown.mp4").frames.shape == (14, 240, 320, 3)


def test_prepare_estimates_what_has_no_keypoints(dwpose, walk, tmp_path):
    (tmp_path / "clips/walk.masks").mkdir(parents=True)
    (tmp_path / "clips/walk.mp4").write_bytes(walk.read_bytes())
    for number in range(14):
        write_picture(tmp_path / f"clips/walk.masks/{number}.png", np.eye(240, 320, dtype=np.uint8))
    main(f"prepare {tmp_path}/clips --out {tmp_path}/data --fps 8 --no-clean --dwpose {dwpose}".split())
    (clip,) = Dataset.open(tmp_path / "data").clips()
    assert (clip.caption(), len(read_poses(clip.poses))) == ("Two people are dancing", 14)


def test_animate_keeps_a_videos_duration(dwpose, walk, trained, cases, tmp_path):
    files = f"--image {cases}/wide/00000/reference.png --mask {cases}/wide/00000/mask.png --motion {walk}"
    main(f"animate --model {trained} {files} --out {tmp_path}/out.mp4 --dwpose {dwpose}".split())
    video = read_video(tmp_path / "out.mp4")
    assert (len(video.frames), video.fps) == (28, pytest.approx(16))


def test_a_video_of_nobody_and_a_missing_model_are_named(dwpose, walk, refusal, tmp_path):
    write_video(tmp_path / "empty.mp4", [blue_patches(64, 64)] * 2, 8)
    command = ["poses", "--out", tmp_path / "poses.json", "--dwpose"]
    assert "empty.mp4: DWPose found nobody" in refusal(*command, dwpose, tmp_path / "empty.mp4")
    assert "--dwpose takes a folder" in refusal(*command, tmp_path, walk)


def test_a_picture_in_which_nobody_is_detected_gets_a_pose_only_on_request(dwpose, monkeypatch):
    monkeypatch.setattr("codance.pose.dwpose.find_boxes", lambda *_: np.zeros((0, 4)))
    estimator, picture = DWPose(str(dwpose), torch.device("cpu")), np.full((60, 40, 3), 99, np.uint8)
    assert (len(estimator(picture)), len(estimator(picture, insist=True))) == (0, 1)
