"""With the real SAM 2.1 and DETR, which the first run downloads."""

import json

import cv2
import numpy as np
import pytest
import torch

from codance import CodanceError, read_video
from codance.cli import main
from codance.media.canvas import Size
from codance.media.masks import read_mask
from codance.media.pictures import read_picture
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses
from codance.subjects.boxes import skeleton_boxes
from codance.subjects.choose import Subjects, default_prompt, label_subjects
from codance.subjects.masks import Segmenter

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
COCO_JOINTS = [0, 15, 14, 17, 16, 5, 2, 6, 3, 7, 4, 11, 8, 12, 9, 13, 10]


def overlaps(labels, people):
    """person x label: intersection over union with COCO's outlines."""
    outlines = [[np.reshape(o, (-1, 2)).round().astype(np.int32) for o in person["segmentation"]] for person in people]
    truths = np.stack([cv2.fillPoly(np.zeros_like(labels), each, 1) > 0 for each in outlines])[:, None]
    ours = labels == np.arange(1, labels.max() + 1)[:, None, None]
    return (truths & ours).sum((2, 3)) / (truths | ours).sum((2, 3))


@pytest.fixture
def skiers(footage):
    annotations = json.loads((footage / "poses/coco/person_keypoints.json").read_text())["annotations"]
    people = [each for each in annotations if each["image_id"] == 197388 and each["num_keypoints"]]
    return read_picture(footage / "poses/coco/000000197388.jpg"), sorted(people, key=lambda person: person["bbox"])


def test_masks_from_skeletons_match_cocos_outlines_of_five_skiers(skiers):
    picture, people = skiers
    joints = np.zeros((1, 5, 18, 3))
    joints[0][:, COCO_JOINTS] = [np.reshape(person["keypoints"], (17, 3)) for person in people]
    labels = Segmenter(CPU)(picture, skeleton_boxes(Poses(joints, Size.of(picture), tuple(range(5))), 0))
    assert overlaps(labels, people).diagonal().min() > 0.6


def find_subjects(picture):
    found = label_subjects(picture, picture, Subjects(), Segmenter(CPU))
    return found.labels, default_prompt(found)


def test_five_skiers_are_found_once_each_from_left_to_right(skiers):
    labels, prompt = find_subjects(skiers[0])
    print(shares := overlaps(labels, skiers[1]).diagonal())
    assert prompt == "Five people are dancing" and shares.mean() >= 0.75


def test_a_box_and_a_point_choose_two_cats_in_a_mask_that_can_be_reused(footage, tmp_path):
    command = f"mask {footage}/pictures/two_boxing_cats.jpg --preview {tmp_path}/preview.png"
    main(f"{command} --box 640,90,1170,720 --point 200,400 --out {tmp_path}/mask.png".split())
    labels, first = read_mask(tmp_path / "mask.png"), (tmp_path / "preview.png").read_bytes()
    heads, trunks, ring = labels[200, [800, 360]], labels[450, [1000, 180]], labels[[50, 650], 600]
    assert (list(heads), list(trunks), list(ring)) == ([1, 2], [1, 2], [0, 0])
    main(f"{command} --mask {tmp_path}/mask.png".split())
    assert (tmp_path / "preview.png").read_bytes() == first


def test_a_mask_takes_in_the_clothes(footage):
    picture = read_video(footage / "clips/group_seated_musicians.mp4").frames[109]
    poses = read_poses(footage / "poses/group_seated_musicians.openpose18.json")
    labels = Segmenter(CPU)(picture, skeleton_boxes(poses, 109))
    for label, joints in enumerate(poses.joints[109], 1):
        (left, top), (right, _) = np.sort(joints[[2, 5], :2].astype(int), axis=0)
        assert (labels[top : top + (right - left) // 2, left:right] == label).mean() > 0.6


def test_a_mask_from_a_skeleton_takes_in_the_shoes(footage):
    picture = read_video(footage / "clips/solo_yellow_sweater.mp4").frames[0]
    poses = read_poses(footage / "poses/solo_yellow_sweater.openpose18.json")
    labels = Segmenter(CPU)(picture, skeleton_boxes(poses, 0))
    nose, ankle = poses.points[0, 0, [0, 13]]
    toe = ankle + 0.11j * abs(ankle - nose)
    assert labels[round(toe.imag), round(toe.real)] == 1


def test_the_people_in_a_picture_are_found_and_counted(footage):
    mask, prompt = find_subjects(read_picture(footage / "pictures/two_women_jeans.png"))
    assert prompt == "Two people are dancing"
    assert np.nonzero(mask == 1)[1].mean() < 256 < np.nonzero(mask == 2)[1].mean()
    assert min((mask == 1).mean(), (mask == 2).mean()) > 0.1


def test_a_picture_with_nobody_in_it_says_what_to_do(footage):
    with pytest.raises(CodanceError, match=r"found nobody.*--box"):
        find_subjects(read_picture(footage / "pictures/cartoon_juice_cup.png"))
