"""Which of a folder's files are footage, and what is said of the rest."""

import numpy as np
import pytest
from support.recordings import numbered, record

from codance import CodanceError
from codance.data.prepare.sources import find_sources
from codance.media.pictures import write_picture


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_transport_streams_and_old_phones_videos_are_footage(tmp_path):
    for name in ("a.ts", "b.3gp", "c.m2ts"):
        record(tmp_path / name, numbered(2))
    assert [source.name for source in find_sources(tmp_path)] == ["a", "b", "c"]


def test_other_files_are_counted(tmp_path, caplog):
    touch(tmp_path, "a.mp4", "a.txt", "a.json", "b.braw", "card/c.BRAW", "card/c.xml", ".DS_Store")
    find_sources(tmp_path)
    assert [message.rpartition(": ")[2] for message in caplog.messages] == ["3 files (2 .braw, 1 .xml)"]


def test_what_goes_with_a_clip_is_not_counted(tmp_path, caplog):
    touch(tmp_path, "a.mp4", "a.txt", "a/0.json", "a.masks/0.png", "b.json", "b.txt")
    touch(tmp_path, "prepared/dataset.json", "prepared/clips/x/video.mp4")
    for number in range(2):
        write_picture(tmp_path / f"b/{number}.png", np.zeros((4, 4), np.uint8))
    find_sources(tmp_path)
    assert not caplog.messages


def test_a_folder_with_no_footage_is_refused_with_what_it_holds(tmp_path):
    touch(tmp_path, "a.braw")
    with pytest.raises(CodanceError, match=r"holds no videos.*only 1 file \(1 \.braw\)"):
        find_sources(tmp_path)
