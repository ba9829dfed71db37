"""A dataset that git or a data store has handled, and a disk that fills up."""

import resource
import shutil

import pytest
from support.takes import prepare, take, write

from codance.core.fingerprint import fingerprint
from codance.data.prepare import clips

pytestmark = pytest.mark.usefixtures("without_sam")


def files_of(folder):
    return [file for file in folder.rglob("*") if file.is_file()]


def with_crlf(folder):
    for file in files_of(folder):
        if b"\0" not in file.read_bytes():  # as git tells text
            file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))


def with_crlf_and_no_checksums(folder):
    shutil.rmtree(folder / ".codance")
    with_crlf(folder)


def as_links(folder):
    (store := folder.with_name("store")).mkdir()
    for number, file in enumerate(files_of(folder)):
        file.symlink_to(file.rename(store / str(number)))


@pytest.fixture
def dataset(tmp_path):
    return prepare(write(tmp_path / "x.mp4", (take(1), slice(10))), tmp_path / "data")


@pytest.mark.parametrize("handle", [with_crlf, with_crlf_and_no_checksums, as_links])
def test_a_dataset_that_was_checked_out_can_be_brought_up_to_date(dataset, tmp_path, handle):
    handle(dataset.folder)
    (tmp_path / "x.txt").write_text("A new caption")
    assert prepare(tmp_path / "x.mp4", dataset.folder).clip("x").caption() == "A new caption"
    assert [file.name for file in dataset.folder.glob("*.html")] == ["report.html"]
    assert [file.name for file in dataset.sheets_folder.iterdir()] == ["001.jpg"]


def test_nothing_is_written_through_a_datasets_links(dataset, tmp_path):
    as_links(dataset.folder)
    before = fingerprint(tmp_path / "store")
    prepare(tmp_path / "x.mp4", dataset.folder, "--max-short-side", 32)
    assert fingerprint(tmp_path / "store") == before


@pytest.mark.parametrize("handle", [with_crlf, as_links])
def test_a_correction_that_was_checked_out_is_still_kept(dataset, tmp_path, handle, refusal):
    dataset.clip("x").caption_file.write_text("Corrected\n")
    handle(dataset.folder)
    refusal("prepare", tmp_path / "x.mp4", "--out", dataset.folder, "--max-short-side", 32)
    assert dataset.clip("x").caption() == "Corrected"


def test_a_write_that_runs_out_of_room_names_its_cause(tmp_path, monkeypatch, refusal):
    """A limit on a file's size stands in for a full disk. It starts once the video is written."""
    video, limits = write(tmp_path / "x.mp4", (take(1), slice(40))), resource.getrlimit(resource.RLIMIT_FSIZE)
    write_video = clips.write_video

    def fill_the_disk(*arguments, **options):
        write_video(*arguments, **options)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))

    monkeypatch.setattr(clips, "write_video", fill_the_disk)
    try:
        line = refusal("prepare", video, "--out", tmp_path / "data")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert line == f"error: {tmp_path}/data/clips/x: File too large"
