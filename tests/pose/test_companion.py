"""Keypoints with no rate take their times from the frames of their own video."""

import json

import numpy as np
import pytest
from support.recordings import numbered, record

from codance.jobs.files import input_files
from codance.jobs.job import Job
from codance.media.timing import Excerpt
from codance.pose.keypoints import STANDING
from codance.pose.motion import read_motion


def save_dance(file, count):
    """One person, whose neck is at x = 100 + n in entry n."""
    bodies = (100 + number + 100j + 200 * STANDING for number in range(count))
    people = (np.stack([body.real, body.imag, np.ones(18)], -1).ravel().tolist() for body in bodies)
    canvas = {"canvas_width": 400, "canvas_height": 400}
    file.write_text(json.dumps([{"people": [{"pose_keypoints_2d": person}], **canvas} for person in people]))
    return file


def entries(poses):
    return (poses.points[:, 0, 1].real - 100).round().astype(int).tolist()


@pytest.fixture
def slowing(tmp_path):
    """Keypoints beside a video that has a second at 30 fps, and then a second at 15."""
    record(tmp_path / "dance.mp4", numbered(46), ticks=[*range(30), *range(30, 61, 2)], options={"bf": "0"})
    return save_dance(tmp_path / "dance.json", 46)


def test_each_entry_has_its_frames_own_time(slowing):
    assert entries(read_motion(slowing, None, 5)) == [0, 6, 12, 18, 24, 30, 33, 36, 39, 42]


def test_an_excerpt_starts_at_the_frame_of_that_time(slowing):
    assert entries(read_motion(slowing, None, 5, excerpt=Excerpt(1.2, 0.4))) == [33, 36]


def test_at_their_own_rate_entries_still_keep_their_times(slowing):
    poses = read_motion(slowing, None)
    assert entries(poses)[round(poses.fps)] == 30


@pytest.mark.parametrize("name", ["dance.mp4", "dance.mkv"])
@pytest.mark.parametrize("count", [10, 40, 100])
def test_beside_an_even_video_every_entry_is_kept(tmp_path, name, count):
    record(tmp_path / name, numbered(40))
    assert entries(read_motion(save_dance(tmp_path / "dance.json", count), None)) == list(range(count))


def test_the_dances_own_video_sets_the_rate_and_not_the_musics(tmp_path):
    record(tmp_path / "dance.mp4", numbered(24), rate=24)
    music = record(tmp_path / "music.mp4", numbered(30), rate=30)
    assert len(read_motion(save_dance(tmp_path / "dance.json", 24), None, 16, sound=music)) == 16


def test_the_dances_own_video_is_an_input_whatever_the_music_is(tmp_path, slowing):
    job = Job(image=tmp_path / "x.png", motion=slowing, sound=record(tmp_path / "music.mp4", numbered(2)))
    assert tmp_path / "dance.mp4" in input_files(job)
