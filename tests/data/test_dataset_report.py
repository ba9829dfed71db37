"""A dataset's report shows the dataset as it now is."""

import shutil
from unittest.mock import Mock

import pytest
from support.takes import prepare, take, write

from codance.cli import main
from codance.data.prepare import previews

pytestmark = pytest.mark.usefixtures("without_sam")

A, B, C = take(1), take(2), take(3)


def report(dataset):
    return (dataset.folder / "report.html").read_text()


@pytest.fixture
def of_two_folders(tmp_path):
    write(tmp_path / "first/a.mp4", (A, slice(12)))
    write(tmp_path / "second/b.mp4", (B, slice(12)))
    write(tmp_path / "second/brief.mp4", (C, slice(4)))
    prepare(tmp_path / "first", tmp_path / "data")
    return prepare(tmp_path / "second", tmp_path / "data")


def test_another_folders_left_out_videos_stay_listed(of_two_folders, tmp_path):
    assert "brief.mp4" in report(prepare(tmp_path / "first", of_two_folders.folder))


def test_another_folders_left_out_videos_are_not_printed_again(of_two_folders, tmp_path, capsys):
    capsys.readouterr()
    prepare(tmp_path / "first", of_two_folders.folder)
    assert "Left out" not in capsys.readouterr().err


def test_those_of_a_card_that_is_unplugged_stay_listed(of_two_folders, tmp_path):
    shutil.rmtree(tmp_path / "second")
    assert "brief.mp4" in report(prepare(tmp_path / "first", of_two_folders.folder))


def test_a_left_out_video_that_was_deleted_is_no_longer_listed(of_two_folders, tmp_path):
    (tmp_path / "second/brief.mp4").unlink()
    assert "brief.mp4" not in report(prepare(tmp_path / "first", of_two_folders.folder))


def test_a_left_out_video_whose_folder_has_moved_is_listed_once(of_two_folders, tmp_path):
    moved = (tmp_path / "second").rename(tmp_path / "moved")
    assert list(prepare(moved, of_two_folders.folder).record.left_out) == [str(moved / "brief.mp4")]


def test_a_video_that_now_has_a_clip_is_no_longer_listed(of_two_folders, tmp_path):
    assert "brief.mp4" not in report(prepare(tmp_path / "second", of_two_folders.folder, "--min-frames", 4))


def test_a_copy_whose_original_was_deleted_is_listed_as_such(of_two_folders, tmp_path):
    write(tmp_path / "second/copy.mp4", (A, slice(12)), crf=20)
    prepare(tmp_path / "second", of_two_folders.folder)
    shutil.rmtree(of_two_folders.clip("a").folder)
    main(["report", str(of_two_folders.folder)])
    assert "a duplicate of the clip a, which is gone; prepare it again" in report(of_two_folders)


def test_no_held_out_clip_is_in_a_composed_group(of_two_folders, monkeypatch):
    (of_two_folders.folder / "held-out.txt").write_text("a")
    for file in of_two_folders.previews_folder.iterdir():
        file.unlink()
    write_group = Mock(wraps=previews.write_group)
    monkeypatch.setattr(previews, "write_group", write_group)
    main(["report", str(of_two_folders.folder)])
    groups = [call.args[0] for call in write_group.call_args_list]
    assert {clip.folder.name for group in groups for clip in group.dancers + group.bystanders} == {"b"}
