"""`codance batch` calls a result up to date only while it is as it was written."""

import os
import shutil
import signal
import threading
import time

import numpy as np
import pytest

from codance.cli import main
from codance.jobs import batch as module
from codance.jobs.models import Puppets

pytestmark = pytest.mark.slow


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def batch(cases, out, capsys, monkeypatch):
    """Runs one job, whose frames are plain, and returns the summary."""

    def run(form, frames=3):
        shades = [np.full((32, 48, 3), 40 * number, np.uint8) for number in range(frames)]
        monkeypatch.setattr(Puppets, "frames", lambda *_: shades)
        manifest = out.with_name("jobs.csv")
        case = cases / "wide/00000"
        files = ",".join(str(case / name) for name in ("reference.png", "mask.png", "poses.json"))
        manifest.write_text(f"name,image,mask,motion,frames\na,{files},{frames}")
        main(["batch", str(manifest), "--out", str(out), "--format", form])
        return capsys.readouterr().out

    return run


def test_a_result_that_has_lost_a_frame_is_made_again(batch, out):
    batch("png")
    (out / "a/00002.png").unlink()
    assert "1 made" in batch("png")
    assert (out / "a/00002.png").exists()


@pytest.mark.parametrize(("form", "file"), [("mp4", "a.mp4"), ("png", "a/00001.png")])
def test_a_truncated_result_is_named_as_changed(batch, out, capsys, form, file):
    batch(form)
    os.truncate(out / file, (out / file).stat().st_size - 20)
    with pytest.raises(SystemExit, match="1 of 1 failed"):
        batch(form)
    assert f"{out / file}: has been changed" in capsys.readouterr().err


def test_an_added_frame_is_named(batch, out, capsys):
    batch("png")
    shutil.copy(out / "a/00000.png", out / "a/00003.png")
    with pytest.raises(SystemExit, match="1 of 1 failed"):
        batch("png")
    assert "00003.png: was not written by codance" in capsys.readouterr().err


def test_the_video_of_an_earlier_batch_does_not_pass_for_the_present_one(batch, out):
    batch("mp4", frames=3)
    earlier = (out / "a.mp4").read_bytes()
    batch("mp4", frames=2)
    (out / "a.mp4").write_bytes(earlier)
    with pytest.raises(SystemExit, match="1 of 1 failed"):
        batch("mp4", frames=2)


def test_notes_among_the_frames_are_no_change(batch, out):
    batch("png")
    (out / "a/notes.txt").write_text("mine")
    assert "1 already up to date" in batch("png")


def test_a_result_that_replaced_a_longer_one_is_up_to_date(batch):
    batch("png", frames=3)
    batch("png", frames=2)
    assert "1 already up to date" in batch("png", frames=2)


@pytest.mark.parametrize("form", ["mp4", "png"])
def test_a_result_that_was_copied_without_its_record_is_up_to_date(batch, out, form):
    batch(form)
    shutil.rmtree(out / ".codance")
    assert "1 already up to date" in batch(form)


def test_a_second_ctrl_c_drops_the_video_that_is_being_written(batch, out, monkeypatch):
    write_job = module.write_job

    def interrupted(frames):
        for number, frame in enumerate(frames):
            yield frame
            if number < 2:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(1)

    monkeypatch.setattr(
        module, "write_job", lambda job, prepared, frames, file: write_job(job, prepared, interrupted(frames), file)
    )
    with pytest.raises(SystemExit, match="130"):
        batch("png", frames=5)
    assert not list(out.rglob(".partial-*"))
    assert not (out / "a").exists()
