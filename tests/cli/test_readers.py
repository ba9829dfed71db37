"""Whatever is done to a good file, its reader gives a result or one line of our own."""

import contextlib
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codance import CodanceError
from codance.core.errors import describe
from codance.infer import Scene
from codance.jobs.manifest import read_manifest
from codance.pose.files import read_poses

JOINTS = np.random.default_rng(0).uniform(1, 90, (18, 3)).round()
PERSON = {"person_id": [0], "pose_keypoints_2d": JOINTS.ravel().tolist(), "foot_keypoints_2d": [1] * 6}
OTHER = PERSON | {"person_id": 1}
JOB = {"name": "a", "image": "a.png", "motion": "a.json", "box": "1,2,3,4", "assign": "1=2", "mirror": [1], "seed": 1}
GOOD = {
    "openpose.json": [{"canvas_width": 99, "canvas_height": 99, "fps": 8, "people": [PERSON, OTHER]}],
    "coco.json": {
        "images": [{"id": 1, "height": 99, "width": 99}],
        "annotations": [{"image_id": 1, "track_id": 0, "keypoints": JOINTS[:17].ravel().tolist()}],
    },
    "mmpose.json": {
        "meta_info": {"dataset_name": "coco"},
        "instance_info": [
            {"frame_id": n, "instances": [{"keypoints": JOINTS[:17, :2].tolist(), "keypoint_scores": [1] * 17}]}
            for n in (1, 3)
        ],
    },
    "ultralytics.json": [[{"track_id": 1, "keypoints": {"x": JOINTS[:17, 0].tolist(), "y": [5] * 17}}], []],
    "alphapose.json": [{"image_id": f"{n}.jpg", "idx": 1, "keypoints": JOINTS.ravel().tolist()} for n in (0, 2)],
    "lists.json": [[JOINTS.tolist()], []],
    "jobs.jsonl": JOB | {"delay": {"1": 0.5}, "point": [[1, 2]]},
    "scene.yaml": {
        "model": "nano", "controlnet": None, "background": "a.png",
        "people": [{"image": "a.png", "motion": "a.png", "at": [0.3, 0.9], "height": 0.7}],
    },
}  # fmt: skip
np.savez_compressed(ARCHIVE := io.BytesIO(), JOINTS)
np.save(ARRAY := io.BytesIO(), JOINTS)
BYTES = {name: json.dumps(content).encode() for name, content in GOOD.items()}
BYTES |= {"jobs.csv": b'image,motion,box,delay\na.png,a.json,"1,2,3,4",1=2\n'}
BYTES |= {"array.npz": ARCHIVE.getvalue(), "array.npy": ARRAY.getvalue()}

odd_text = st.sampled_from(["", "\0", "~nobody", "a" * 300, "1=2=3", "²", "nan", "/", "\n", "\ud800"]) | st.text(
    max_size=5
)
odd_numbers = st.sampled_from([10**30, -1, 0, 1e308, 2**63]) | st.floats()
anything = st.recursive(
    st.none() | st.booleans() | odd_numbers | odd_text,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(odd_text, inner, max_size=2),
    max_leaves=4,
)
splinters = st.sampled_from([b'"', b",", b":", b"[", b"{", b"\n", b"!!set ", b"? ", b"\0", b"-"]) | st.binary(
    max_size=3
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("readers")).joinpath("a.png").touch()
    readers = {"jobs": lambda file: read_manifest(file, {}), "scene": Scene.read}

    def run(name, content):
        (file := folder / name).write_bytes(content)
        try:
            return readers.get(file.stem, read_poses)(file)
        except CodanceError as error:
            assert name in str(error) and "\n" not in describe(error)
            raise

    return run


def with_one_value_replaced(value, draw):
    if not (isinstance(value, dict | list) and value) or draw(st.integers(0, 9)) == 9:
        return draw(anything)
    place = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    (changed := value.copy())[place] = with_one_value_replaced(value[place], draw)
    return changed


@pytest.mark.parametrize("name", BYTES)
def test_the_files_start_good(read, name):
    assert read(name, BYTES[name])


@pytest.mark.parametrize("name", GOOD)
@settings(max_examples=150)
@given(st.data())
def test_any_value_in_any_place(read, name, data):
    with contextlib.suppress(CodanceError):
        read(name, json.dumps(with_one_value_replaced(GOOD[name], data.draw)).encode())


@pytest.mark.parametrize("name", BYTES)
@settings(max_examples=150)
@given(st.floats(0, 1), st.integers(0, 4) | st.just(10**6), splinters)
def test_any_bytes_in_any_place(read, name, share, lost, added):
    start = int(share * len(content := BYTES[name]))
    with contextlib.suppress(CodanceError):
        read(name, content[:start] + added + content[start + lost :])
