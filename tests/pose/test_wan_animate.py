"""Wan-Animate's pose metas, and JSON in no known format."""

import json

import numpy as np
import pytest

from codance import CodanceError
from codance.pose.files import read_poses

WIDTH, HEIGHT = 640, 480
WHOLE_BODY = np.dstack([np.random.default_rng(0).uniform(50, 400, (1, 133, 2)), np.full((1, 133), 0.9)])[0]
# Each of a meta's body joints is halfway between two of COCO-WholeBody's.
PAIRS = (
    [0, 6, 6, 8, 10, 5, 7, 9, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3, 17, 20],
    [0, 5, 6, 8, 10, 5, 7, 9, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3, 18, 21],
)


def meta(**changes):
    joints = WHOLE_BODY / (WIDTH, HEIGHT, 1)
    return {
        "width": WIDTH,
        "height": HEIGHT,
        "keypoints_body": joints[np.array(PAIRS)].mean(0).tolist(),
        "keypoints_left_hand": joints[91:112].tolist(),
        "keypoints_right_hand": joints[112:].tolist(),
        "keypoints_face": joints[22:91].tolist(),
    } | changes


def read(folder, content):
    (folder / "x.json").write_text(json.dumps(content))
    return read_poses(folder / "x.json")


def test_metas_read_as_the_whole_bodies_that_they_were_made_from(tmp_path):
    coco = {
        "images": [{"id": number, "width": WIDTH, "height": HEIGHT} for number in range(2)],
        "annotations": [{"image_id": number, "keypoints": WHOLE_BODY.ravel().tolist()} for number in range(2)],
    }
    np.testing.assert_allclose(read(tmp_path, [meta()] * 2).joints, read(tmp_path, coco).joints, atol=1e-3)


def test_a_meta_with_no_body_is_an_empty_frame(tmp_path):
    assert read(tmp_path, [meta(keypoints_body=None), meta()]).present.any(1).tolist() == [False, True]


def test_a_meta_with_other_joints_is_refused(tmp_path):
    with pytest.raises(CodanceError, match="keypoints_body is not 20 joints"):
        read(tmp_path, [meta(keypoints_body=[[0.5, 0.5, 1]] * 17)])


def test_unknown_json_is_refused_with_the_formats_that_are_read(tmp_path):
    with pytest.raises(CodanceError, match=r"OpenPose, .*Wan-Animate"):
        read(tmp_path, [{"landmarks": []}])
