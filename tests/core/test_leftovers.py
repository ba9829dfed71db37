"""Unfinished files and uploads are removed when a command is stopped, or else by the next one."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from codance.core.files import atomic, write_text
from codance.core.ownership import claim_folder
from codance.core.partials import IDLE_SECONDS, remove_abandoned
from codance.core.signals import handling, stop

ELSEWHERE = f".partial-{'0' * 16}-1-{'f' * 32}.mp4"
UNNAMED = f".partial-{'f' * 32}.mp4"
WRITING = """
import pathlib, sys, codance.core.files
with codance.core.files.atomic(pathlib.Path(sys.argv[1])) as partial:
    partial.write_text("half")
    input()
"""


@contextlib.contextmanager
def running(*arguments, until, **variables):
    """Yields a Python process once `until()` is true."""
    command, environment = [sys.executable, *map(str, arguments)], os.environ | variables
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under nohup
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as job:
        signal.signal(signal.SIGHUP, previous)
        try:
            while not until():
                assert job.poll() is None
                time.sleep(0.01)
            yield job
        finally:
            job.kill()


def serving(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def answers():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")
            return connection.recv(1)

    options = ["--no-browser", "--port", port, "--out", folder / "out"]
    return running("-m", "codance", "ui", *options, until=answers, TMPDIR=str(folder))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_animate_leaves_no_unfinished_video(cases, tmp_path, number):
    case = cases / "wide/00000"
    options = f"--image {case}/reference.png --mask {case}/mask.png --motion {case}/poses.json --motion-fps 1"
    command = ["-m", "codance", "animate", *options.split(), "--height", 512, "--width", 768, "--fps", 60]
    with running(*command, "--out", tmp_path / "a.mp4", until=lambda: any(tmp_path.iterdir())) as job:
        job.send_signal(number)
        assert job.wait() == 128 + number
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_page_leaves_no_uploads(tmp_path, number):
    with serving(tmp_path) as job:
        assert list(tmp_path.glob("codance-*"))
        job.send_signal(number)
        job.wait()
    assert not list(tmp_path.glob("codance-*"))


@pytest.mark.slow
def test_the_next_page_removes_the_uploads_of_a_killed_one(tmp_path):
    with serving(tmp_path):
        (uploads,) = tmp_path.glob("codance-*")
    with serving(tmp_path):
        assert not uploads.exists()


@pytest.mark.slow
def test_the_next_write_removes_what_a_killed_process_left(tmp_path):
    with running("-c", WRITING, tmp_path / "a.txt", until=lambda: any(tmp_path.iterdir())):
        pass
    write_text(tmp_path / "b.txt", "whole")
    assert list(tmp_path.iterdir()) == [tmp_path / "b.txt"]


def test_a_file_that_is_still_being_written_is_kept(tmp_path):
    with atomic(tmp_path / "a.txt") as partial:
        partial.write_text("half")
        remove_abandoned(tmp_path)
        assert partial.exists()


@pytest.mark.parametrize(
    ("name", "idle_seconds", "is_kept"),
    [
        (ELSEWHERE, 0, True),
        (ELSEWHERE, IDLE_SECONDS + 1, False),
        (UNNAMED, IDLE_SECONDS + 1, False),
        (".partial-notes.txt", IDLE_SECONDS + 1, True),
    ],
)
def test_a_file_whose_writer_cannot_be_asked_goes_only_once_it_is_long_idle(tmp_path, name, idle_seconds, is_kept):
    (tmp_path / name).touch()
    os.utime(tmp_path / name, (0, time.time() - idle_seconds))
    remove_abandoned(tmp_path)
    assert (tmp_path / name).exists() == is_kept


def test_the_next_holder_of_a_lock_removes_a_file_that_was_written_inside_an_output(tmp_path):
    with claim_folder(tmp_path) as output, output.writing(tmp_path / "a.mp4") as outer, atomic(outer) as inner:
        inner.touch()
    inner.touch()
    with claim_folder(tmp_path):
        assert not inner.exists()


def test_under_nohup_a_hang_up_stays_ignored():
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with handling([signal.SIGHUP], stop):
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, previous)
