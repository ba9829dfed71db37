"""Small drawn videos with their keypoints, and the datasets that `prepare` makes of them."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from codance.cli import main
from codance.data.dataset import Dataset
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import draw_scene
from codance.media.canvas import Size
from codance.media.video import write_video
from codance.pose.files import write_poses
from codance.pose.keypoints import Poses

SIZE = Size(64, 96)


@cache
def take(seed, dance_seed=None):
    """One dancer for 40 frames, who has a dance of their own unless `dance_seed` names one."""
    rng = np.random.default_rng(seed)
    return draw_scene(rng, Dance.random(np.random.default_rng(dance_seed) if dance_seed else rng, 40, 16), SIZE, 1)


def on_moving_backdrop(scene):
    colours = np.random.default_rng(0).integers(30, 225, (6, 30, 3), np.uint8)
    wall = cv2.resize(colours, (4 * SIZE.width, SIZE.height), interpolation=cv2.INTER_CUBIC)
    backdrop = np.stack([wall[:, 6 * number :][:, : SIZE.width] for number in range(len(scene.frames))])
    is_dancer = (scene.frames != scene.background).any(-1, keepdims=True)
    return replace(scene, frames=np.where(is_dancer, scene.frames, backdrop))


def write(video, *parts, crf=12):
    """Join the frames of (scene, frames) pairs, with their keypoints."""
    joints = np.concatenate([scene.poses.joints[frames] for scene, frames in parts])
    write_video(video, np.concatenate([scene.frames[frames] for scene, frames in parts]), 16, crf)
    write_poses(video.with_suffix(".json"), Poses(joints, Size.of(parts[0][0].frames[0]), (0,), 16))
    return video


def prepare(source, out, *options):
    main(["prepare", str(source), "--out", str(out), "--references", "1", *map(str, options)])
    return Dataset.open(out)


def lengths(dataset):
    return {clip.folder.name: clip.record().frames for clip in dataset.clips()}
