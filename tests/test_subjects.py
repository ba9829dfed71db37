"""With the real SAM 2.1 and DETR, which the first run downloads."""

import json

import cv2
import numpy as np
import pytest
import torch

from codance import CodanceError, read_video
from codance.media.canvas import Size
from codance.media.pictures import read_picture
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses
from codance.subjects.boxes import skeleton_boxes
from codance.subjects.choose import choose_subjects
from codance.subjects.masks import Segmenter

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
COCO_JOINTS = [0, 15, 14, 17, 16, 5, 2, 6, 3, 7, 4, 11, 8, 12, 9, 13, 10]


def test_masks_from_skeletons_match_cocos_outlines_of_five_skiers(footage):
    picture = read_picture(footage / "poses/coco/000000197388.jpg")
    annotations = json.loads((footage / "poses/coco/person_keypoints.json").read_text())["annotations"]
    people = [each for each in annotations if each["image_id"] == 197388 and each["num_keypoints"]]
    joints = np.zeros((1, 5, 18, 3))
    joints[0][:, COCO_JOINTS] = [np.reshape(person["keypoints"], (17, 3)) for person in people]
    labels = Segmenter(CPU)(picture, skeleton_boxes(Poses(joints, Size.of(picture), tuple(range(5))), 0))
    for label, person in enumerate(people, 1):
        outlines = [np.reshape(outline, (-1, 2)).round().astype(np.int32) for outline in person["segmentation"]]
        truth, ours = cv2.fillPoly(np.zeros_like(labels), outlines, 1) > 0, labels == label
        assert (truth & ours).sum() / (truth | ours).sum() > 0.6


def test_a_mask_takes_in_the_clothes(footage):
    picture = read_video(footage / "clips/group_seated_musicians.mp4").frames[109]
    poses = read_poses(footage / "poses/group_seated_musicians.openpose18.json")
    labels = Segmenter(CPU)(picture, skeleton_boxes(poses, 109))
    for label, joints in enumerate(poses.joints[109], 1):
        (left, top), (right, _) = np.sort(joints[[2, 5], :2].astype(int), axis=0)
        assert (labels[top : top + (right - left) // 2, left:right] == label).mean() > 0.6


def test_the_people_in_a_picture_are_found_and_counted(footage):
    mask, prompt = choose_subjects(read_picture(footage / "pictures/two_women_jeans.png"), Segmenter(CPU))
    assert prompt == "Two people are dancing"
    assert np.nonzero(mask == 1)[1].mean() < 256 < np.nonzero(mask == 2)[1].mean()
    assert min((mask == 1).mean(), (mask == 2).mean()) > 0.1


def test_a_picture_with_nobody_in_it_says_what_to_do(footage):
    with pytest.raises(CodanceError, match=r"found nobody.*--box"):
        choose_subjects(read_picture(footage / "pictures/cartoon_juice_cup.png"), Segmenter(CPU))
