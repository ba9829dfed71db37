"""The page, in a real browser. SCREENSHOT=docs/ui.png also takes the manual's picture."""

import http.client
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from codance import read_video
from codance.media.masks import read_mask
from codance.media.pictures import read_picture, write_picture
from codance.ui.example import write_example
from codance.ui.subjects import Choice

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
PATIENCE = 300_000
expect.set_options(timeout=PATIENCE)


def test_subjects_keep_their_numbers_as_others_are_added_let_go_and_brought_back(tmp_path):
    def segment(picture, boxes, points=()):
        ((x, y, *_),), labels = [*boxes, *points], np.zeros(picture.shape[:2], np.uint8)
        labels[y, x] = 1
        return labels

    picture, mask, _ = map(Path, write_example(tmp_path))
    choice = (start := Choice.open(picture).from_mask(mask, segment)).clicked(5, 5, False, segment)
    choice = choice.clicked(30, 10, True, segment).clicked(30, 10, True, segment).clicked(20, 40, True, segment)
    assert (choice.numbers, choice.labels[5, 5], choice.labels[10, 20]) == ([1, 2, 3, 4, 5], 4, 5)
    write_picture(tmp_path / "mask.png", (fewer := choice.clicked(5, 5, False, segment)).as_file()[0])
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), fewer.labels)
    assert fewer.numbers == [1, 2, 3, 5]
    y, x = np.median(np.argwhere(start.labels == 1), axis=0).astype(int)
    assert start.clicked(x, y, True, segment).clicked(x + 9, y + 9, True, segment).labels[y, x] == 4
    np.testing.assert_array_equal(fewer.undone().undone().undone().labels, start.labels)


def test_a_port_that_is_taken_is_named(refusal, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "give another --port" in refusal("ui", "--out", tmp_path, "--port", taken.getsockname()[1])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ui")
    (folder / "private.txt").write_text("private")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "codance", "ui", "--no-browser", "--port", str(port), "--dwpose", str(folder)]
    careless = {"GRADIO_SERVER_NAME": "0.0.0.0", "GRADIO_ALLOWED_PATHS": str(folder)}
    with (folder / "log").open("w") as log:
        job = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=os.environ | careless)
    try:
        deadline = time.monotonic() + PATIENCE / 1000
        while "The page is at" not in (folder / "log").read_text():
            assert job.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.2)
        yield SimpleNamespace(job=job, port=port, folder=folder, out=folder / "runs/ui")
    finally:
        job.kill()


def drop(page, field, file):
    page.locator(field).get_by_label("Clear").click()
    page.locator(f"{field} input[type=file]").first.set_input_files(file)


def wait_for_playing(page, where):
    page.locator(f"{where} video").scroll_into_view_if_needed()
    page.wait_for_function(f"() => document.querySelector('{where} video')?.currentTime > 0")


def animate_an_upload(page, server, tmp_path):
    picture, mask, duet = write_example(tmp_path)
    expect(page.get_by_label("Subject 3 follows")).to_be_visible()
    page.get_by_label("Mirrored").first.check()
    (tmp_path / "<b>notes.png").write_text("no picture")
    drop(page, "#picture", tmp_path / "<b>notes.png")
    expect(page.get_by_text(re.compile(r"^\S*notes\.png: damaged, or not a picture"))).to_be_visible()
    page.get_by_test_id("toast-close").first.click()

    Image.open(picture).save(upload := tmp_path / "Gruppe fünf.HEIC", quality=-1, chroma=444)
    drop(page, "#picture", upload)
    drop(page, "#dance", duet)
    canvas, labels = page.locator("#subjects img"), read_mask(mask)
    expect(canvas).to_be_visible()
    expect(page.get_by_label("Subject 1 follows")).to_be_hidden()

    def click(row, column):
        before, scale = canvas.get_attribute("src"), canvas.bounding_box()["width"] / labels.shape[1]
        canvas.click(position={"x": column * scale, "y": row * scale})
        expect(canvas).not_to_have_attribute("src", before)

    click(*np.median(np.argwhere(labels == 1), axis=0))
    page.get_by_label("Click two corners of a box").check()
    for corner in (np.argwhere(labels == 2).min(0) - 1, np.argwhere(labels == 2).max(0) + 1):
        click(*corner)
    page.get_by_label("Subject 2 follows").click()
    page.get_by_role("option", name="Dancer 1").click()
    expect(page.get_by_label("Mirrored").first).not_to_be_checked()
    wait_for_playing(page, "#dancers")

    page.get_by_role("button", name="Animate", exact=True).click()
    expect(page.get_by_text("Sampling").first).to_be_visible()
    page.locator("#animation").get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("Cancelled")).to_be_visible()
    assert not list(server.out.iterdir())
    page.get_by_test_id("toast-close").first.click()

    page.get_by_role("button", name="Animate", exact=True).click()
    wait_for_playing(page, "#animation")
    if os.environ.get("SCREENSHOT"):
        page.screenshot(path=os.environ["SCREENSHOT"], full_page=True)
    with page.expect_download() as download:
        page.locator("#animation a[download]").first.click()
    (made,) = server.out.glob("dance-*.mp4")
    assert Path(download.value.path()).read_bytes() == made.read_bytes()
    change = np.abs(read_video(made).frames.astype(int) - read_picture(picture)).mean((0, 3))
    first, second, unchosen = (change[labels == label].mean() for label in (1, 2, 3))
    assert min(first, second) > 1.5 * unchosen


def compose_the_example(page, server):
    page.get_by_role("tab", name="Compose a scene").click()
    page.get_by_role("textbox", name="Settings").fill("ddim fit.steps=2")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#scene img")).to_be_visible()
    page.get_by_role("button", name="Fit and animate").click()
    wait_for_playing(page, "#scene")
    assert len(list(server.out.glob("scene-*.mp4"))) == len(list(server.out.glob("fits/*"))) == 1


def status(server, path, host="127.0.0.1"):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("GET", path, headers={"Host": host})
    return connection.getresponse().status


@pytest.mark.slow
@pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome")
def test_from_an_upload_to_a_playing_video_with_nothing_else_served_or_sent(server, tmp_path):
    address, requests = f"http://127.0.0.1:{server.port}/", []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page(viewport={"width": 1500, "height": 800})
        page.set_default_timeout(PATIENCE)
        page.route(lambda url: not url.startswith(address), lambda to: requests.append(to.request.url) or to.abort())
        page.goto(address)
        animate_an_upload(page, server, tmp_path)
        compose_the_example(page, server)
    assert not requests

    sockets = psutil.Process(server.job.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert (status(server, "/"), status(server, "/", host="example.test")) == (200, 400)
    for file in (server.folder / "private.txt", "private.txt", __file__, f"{address}config"):
        assert status(server, f"/gradio_api/file={file}") == 403

    server.job.send_signal(signal.SIGINT)
    assert server.job.wait(60) == 128 + signal.SIGINT and "Traceback" not in (server.folder / "log").read_text()
