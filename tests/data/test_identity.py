"""Footage is known by its content and its skeletons: which clip it replaces, and which it is a copy of."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from support.takes import lengths, on_moving_backdrop, prepare, take, write

from codance.core.fingerprint import fingerprint
from codance.media.masks import read_mask
from codance.media.pictures import write_picture
from codance.pose.files import write_poses

pytestmark = pytest.mark.usefixtures("without_sam")

A, B, C = take(1), take(2), take(3)


@pytest.mark.parametrize("second", ["card", "another-card"])
def test_other_footage_of_the_same_name_is_kept_beside_the_first(tmp_path, second):
    dataset = prepare(write(tmp_path / "card/IMG_0001.mp4", (A, slice(12))), tmp_path / "data")
    before = fingerprint(dataset.clip("IMG_0001").folder)
    prepare(write(tmp_path / second / "IMG_0001.mp4", (B, slice(10))), dataset.folder)
    assert fingerprint(dataset.clip("IMG_0001").folder) == before
    assert sorted(lengths(dataset).values()) == [10, 12]


def test_the_name_that_other_footage_gets_is_printed(tmp_path, capsys):
    for scene in (A, B):
        dataset = prepare(write(tmp_path / "x.mp4", (scene, slice(10))), tmp_path / "data")
    (name,) = lengths(dataset).keys() - {"x"}
    assert f"x.mp4 {name}, as the dataset has had other footage called x" in capsys.readouterr().err


def test_other_footage_replaces_no_piece_of_the_first(tmp_path):
    prepare(write(tmp_path / "x.mp4", (A, slice(12)), (B, slice(11))), tmp_path / "data")
    dataset = prepare(write(tmp_path / "x.mp4", (C, slice(10))), tmp_path / "data")
    assert sorted(lengths(dataset).values()) == [10, 11, 12]


def test_footage_replaces_its_own_clip_under_the_name_that_it_got(tmp_path):
    for scene in (A, B):
        dataset = prepare(write(tmp_path / "x.mp4", (scene, slice(10))), tmp_path / "data")
    shutil.rmtree(dataset.clip("x").folder)
    names = list(lengths(dataset))
    (tmp_path / "x.txt").write_text("A new caption")
    prepare(tmp_path / "x.mp4", dataset.folder)
    assert list(lengths(dataset)) == names
    assert dataset.clip(names[0]).caption() == "A new caption"


def test_frames_are_the_same_footage_when_the_masks_among_them_change(tmp_path):
    write_poses(tmp_path / "x.json", A.poses[:10])
    for rows in (10, 20):
        for number, frame in enumerate(A.frames[:10]):
            write_picture(tmp_path / f"x/{number}.png", frame)
            mask = np.zeros(frame.shape[:2], np.uint8)
            mask[20 : 20 + rows, 30:40] = 255
            write_picture(tmp_path / f"x/masks/{number}.png", mask)
        (clip,) = prepare(tmp_path / "x", tmp_path / "data").clips()
    assert np.count_nonzero(read_mask(clip.mask(0))) == 200


@pytest.mark.parametrize(("task", "dance"), [("animation", None), ("animation", 9), ("text", None)])
def test_three_dancers_on_one_moving_backdrop_are_all_kept(tmp_path, task, dance):
    for seed in (1, 2, 3):
        write(tmp_path / f"in/{seed}.mp4", (on_moving_backdrop(take(seed, dance)), slice(16)))
    assert list(lengths(prepare(tmp_path / "in", tmp_path / "data", "--task", task))) == ["1", "2", "3"]


def test_clips_that_look_alike_are_kept_if_their_skeletons_differ(tmp_path):
    write(tmp_path / "in/a.mp4", (A, slice(16)))
    write(tmp_path / "in/b.mp4", (replace(A, poses=B.poses), slice(16)))
    assert list(lengths(prepare(tmp_path / "in", tmp_path / "data"))) == ["a", "b"]


def test_a_copy_on_a_moving_backdrop_is_dropped(tmp_path):
    write(tmp_path / "in/a.mp4", (on_moving_backdrop(A), slice(16)))
    write(tmp_path / "in/b.mp4", (on_moving_backdrop(A), slice(2, 14)), crf=28)
    assert lengths(prepare(tmp_path / "in", tmp_path / "data")) == {"a": 16}


@pytest.fixture
def with_a_dropped_copy(tmp_path):
    write(tmp_path / "in/first.mp4", (A, slice(22)))
    write(tmp_path / "in/copy.mp4", (A, slice(10, 22)), crf=20)
    dataset = prepare(tmp_path / "in", tmp_path / "data")
    assert lengths(dataset) == {"first": 22}
    return dataset


def test_a_copy_comes_back_once_its_original_is_deleted(with_a_dropped_copy, tmp_path):
    shutil.rmtree(with_a_dropped_copy.clip("first").folder)
    (tmp_path / "in/first.mp4").unlink()
    dataset = prepare(tmp_path / "in", tmp_path / "data")
    assert lengths(dataset) == {"copy": 12}
    assert dataset.record.left_out == {}


def test_a_copy_comes_back_though_other_footage_has_taken_its_originals_name(with_a_dropped_copy, tmp_path):
    shutil.rmtree(with_a_dropped_copy.clip("first").folder)
    prepare(write(tmp_path / "in/first.mp4", (B, slice(22))), tmp_path / "data")
    assert lengths(prepare(tmp_path / "in", tmp_path / "data")) == {"copy": 12, "first": 22}


def test_a_copy_comes_back_once_its_original_no_longer_holds_it(with_a_dropped_copy, tmp_path):
    write_poses(tmp_path / "in/first.json", A.poses[:10])
    assert lengths(prepare(tmp_path / "in", tmp_path / "data")) == {"copy": 12, "first": 10}


def test_a_piece_comes_back_beside_a_corrected_one(tmp_path):
    dataset = prepare(write(tmp_path / "first.mp4", (A, slice(14))), tmp_path / "data")
    prepare(write(tmp_path / "x.mp4", (A, slice(12)), (B, slice(12))), dataset.folder)
    dataset.clip("x.part2").caption_file.write_text("Corrected")
    shutil.rmtree(dataset.clip("first").folder)
    assert lengths(prepare(tmp_path / "x.mp4", dataset.folder)) == {"x.part1": 12, "x.part2": 12}
    assert dataset.clip("x.part2").caption() == "Corrected"


@pytest.mark.parametrize("options", [[], ["--no-clean"]])
def test_a_renamed_video_keeps_its_clip_and_still_updates_it(tmp_path, options):
    dataset = prepare(write(tmp_path / "videos/x.mp4", (A, slice(12))), tmp_path / "data", *options)
    for suffix in (".mp4", ".json"):
        (tmp_path / f"videos/x{suffix}").rename(tmp_path / f"videos/y{suffix}")
    (tmp_path / "videos/y.txt").write_text("A new caption")
    prepare(tmp_path / "videos", dataset.folder, *options)
    assert lengths(dataset) == {"x": 12}
    assert dataset.clip("x").caption() == "A new caption"


def test_a_deleted_piece_stays_deleted_when_the_pieces_are_numbered_anew(tmp_path):
    video = write(tmp_path / "x.mp4", (A, slice(10)), (B, slice(12)), (C, slice(13)))
    dataset = prepare(video, tmp_path / "data")
    shutil.rmtree(dataset.clip("x.part3").folder)
    (tmp_path / "x.txt").write_text("A new caption")
    prepare(video, dataset.folder, "--min-frames", 11)
    assert list(lengths(dataset).values()) == [12]


def test_a_users_copy_of_a_contact_sheet_is_kept(tmp_path):
    dataset = prepare(write(tmp_path / "x.mp4", (A, slice(12))), tmp_path / "data")
    copy = shutil.copy(dataset.folder / "contact-sheets/001.jpg", dataset.folder / "contact-sheets/002.jpg")
    prepare(tmp_path / "x.mp4", dataset.folder)
    assert copy.exists()
