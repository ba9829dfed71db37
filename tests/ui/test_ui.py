"""The page's server, without a browser."""

import socket
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from codance.core.errors import CodanceError
from codance.core.progress import track, watched_by
from codance.media.masks import read_mask
from codance.media.pictures import write_picture
from codance.subjects.labels import coloured
from codance.subjects.masks import Segmenter
from codance.ui.example import write_simple_example
from codance.ui.jobs import Jobs, PageJob
from codance.ui.subjects import Choice


def test_subjects_keep_their_numbers_as_others_are_added_and_let_go(tmp_path):
    def segment(picture, boxes, points=()):
        ((x, y, *_),), labels = [*boxes, *points], np.zeros(picture.shape[:2], np.uint8)
        labels[y : y + 60, x : x + 60] = 1
        return labels

    picture, mask, _ = map(Path, write_simple_example(tmp_path))
    start = Choice.open(picture).from_mask(mask, segment)
    choice = start.clicked((5, 5), segment).boxed((90, 10, 150, 70), segment)
    assert (choice.numbers, choice.labels[5, 5], choice.labels[10, 90]) == ([1, 2, 3, 4, 5], 4, 5)
    fewer = choice.clicked((5, 5), segment)
    write_picture(tmp_path / "mask.png", coloured(fewer.labels))
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), fewer.labels)
    assert fewer.numbers == [1, 2, 3, 5]
    y, x = np.median(np.argwhere(start.labels == 1), axis=0).astype(int)
    assert start.boxed((x, y, x + 9, y + 9), segment).labels[y, x] == 4


def test_a_job_stops_at_its_next_item_and_the_next_job_runs():
    jobs, halfway, go_on, seen = Jobs(str), threading.Event(), threading.Event(), []

    def count():
        for number in track(range(9), "Counting", 9):
            seen.append(number)
            if number == 4:
                halfway.set()
                go_on.wait(30)

    def fail():
        last_ran.set()
        raise CodanceError("No")

    first = jobs.submit(PageJob("a", "w"), "videos", count, "same")
    last_ran = threading.Event()
    last = jobs.submit(PageJob("a", "w"), "videos", fail)
    assert halfway.wait(30) and (first.state, first.progress, last.state) == ("running", ("Counting", 4, 9), "waiting")
    assert jobs.submit(PageJob("a", "w"), "videos", count, "same") is first
    jobs.cancel(first)
    go_on.set()
    assert last_ran.wait(30)
    jobs.close()
    assert (first.state, seen, last.error) == ("cancelled", [0, 1, 2, 3, 4], "No")


@pytest.mark.slow
def test_sam_can_be_stopped_within_a_picture():
    class Stop:
        checks = 0

        def check(self):
            self.checks += 1
            if self.checks == 20:
                raise TimeoutError

    with watched_by(Stop()), pytest.raises(TimeoutError):
        Segmenter(torch.device("cpu"))(np.zeros((64, 64, 3), np.uint8), [(0, 0, 9, 9)])


def test_a_port_that_is_taken_is_named(refusal, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "give another --port" in refusal("ui", "--out", tmp_path, "--port", taken.getsockname()[1])


def test_a_step_that_nobody_follows_is_dropped_and_an_unseen_failure_is_kept():
    jobs, go_on, ended = Jobs(str), threading.Event(), threading.Event()

    def fail():
        go_on.wait(30)
        raise CodanceError("No")

    failing = jobs.submit(PageJob("a", "w", "title"), "videos", fail)
    abandoned = jobs.submit(PageJob("b", "w", last_followed=1), "videos", dict)
    good = jobs.submit(PageJob("a", "w", "title"), "videos", dict)
    jobs.submit(PageJob("b", "w"), "videos", ended.set)
    go_on.set()
    assert ended.wait(30)
    assert [job.state for job in (failing, abandoned, good)] == ["failed", "cancelled", "done"]
    assert jobs.of_kind("a") == [good, failing]
    later = jobs.submit(PageJob("a", "w", "title"), "videos", dict)
    assert jobs.of_kind("a") == [later, good]
    jobs.close()
