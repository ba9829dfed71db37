"""The page, in a real browser. SCREENSHOT=docs/ui.png also takes the manual's picture."""

import contextlib
import http.client
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import wave
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect
from support.browser import assert_fits, assert_plays, open_browser
from support.cartoons import Cartoon, scene
from support.onnx_graphs import blue_patches
from support.paths import SUPPORT

from codance import read_video, write_video
from codance.media.masks import read_mask
from codance.media.pictures import read_picture, write_picture
from codance.media.sound import has_sound
from codance.pose.files import read_poses, write_poses
from codance.train.config import PRESETS
from codance.ui.example import write_simple_example

pytestmark = pytest.mark.slow
PATIENCE = 90
expect.set_options(timeout=1000 * PATIENCE)
DRAWN = PRESETS / "zero-shot/drawn"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def serving(folder, model=("--model", "nano")):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, SUPPORT / "gated_ui.py", "--no-browser", "--port", str(port), "--dwpose", "dwpose"]
    with (folder / "log").open("w") as log:
        job = subprocess.Popen([*command, *model], cwd=folder, stdout=log, stderr=log)
    try:
        wait_until(lambda: "The page is at" in (folder / "log").read_text() or job.poll() is not None)
        yield SimpleNamespace(job=job, port=port, folder=folder, out=folder / "runs/ui")
    finally:
        job.kill()


class Page:
    """A window on the server, with the steps that a user takes."""

    def __init__(self, browser, server):
        self.server, self.faults = server, []
        address = f"http://127.0.0.1:{server.port}/"
        self.window = window = browser.new_page(viewport={"width": 1280, "height": 900})
        window.set_default_timeout(1000 * PATIENCE)
        window.on("pageerror", self.faults.append)
        window.on("request", lambda sent: sent.url.startswith((address, "data:")) or self.faults.append(sent.url))
        window.goto(address)
        self.find = window.locator

    def button(self, name, within="body"):
        return self.find(within).get_by_role("button", name=name, exact=True)

    def type(self, label, text, within="main:visible"):
        self.find(within).get_by_label(label).fill(text)
        self.find(within).get_by_label(label).blur()

    def give(self, field, file):
        self.find(f"{field} input[type=file]").first.set_input_files(file)

    def drop(self, zone, file):
        script = "([bytes, name]) => { const t = new DataTransfer(); t.items.add(new File([new Uint8Array(bytes)], name)); return t }"  # noqa: E501
        transfer = self.window.evaluate_handle(script, [list(Path(file).read_bytes()), Path(file).name])
        self.find(zone).dispatch_event("drop", {"dataTransfer": transfer})

    def click_picture(self, x, y):
        expect(self.find("#subjects img")).to_be_visible()
        box = self.find("#subjects img").bounding_box()
        self.find("#subjects img").click(position={"x": x * box["width"], "y": y * box["height"]})

    def runs(self, state="", tab="#animate"):
        return self.find(f"{tab} article[data-state{state and '='}{state}]")

    def notices(self):
        return self.find("main:visible .notice:visible")

    def newest_video(self, kind="dance"):
        return max(self.server.out.glob(f"{kind}-*.mp4"))

    @contextlib.contextmanager
    def holding(self, gate):
        (self.server.folder / f"hold-{gate}").touch()
        try:
            yield lambda: (self.server.folder / f"at-{gate}").exists()
        finally:
            (self.server.folder / f"hold-{gate}").unlink()


def a_run_outlives_a_reload_and_belongs_to_its_window(page, other):
    expect(page.find(".dry-run")).to_be_visible()
    page.window.get_by_label("Mirrored").first.check()
    with page.holding("sampling") as is_held:
        page.button("Animate").click()
        page.type("Seed", "5")
        page.button("Animate").click()
        page.button("Animate").click()
        wait_until(is_held)
        expect(page.runs("waiting")).to_have_count(2)
        page.window.reload()
        expect(page.runs("running")).to_contain_text("Sampling: 0 of 1")
        expect(page.window.get_by_label("Mirrored").first).to_be_checked()

        other.button("Animate").click()
        expect(other.runs("waiting")).to_have_count(3)
        other.button("Cancel", ".videos:visible").click()  # there is only its own
        page.button("Cancel", "#animate .videos").first.click()
        expect(page.runs("cancelled")).to_have_count(1)  # the other window's is shown only there
        expect(other.runs("cancelled")).to_have_count(1)
        assert is_held()
    expect(page.runs("done")).to_have_count(2)
    assert len({file.read_bytes() for file in page.server.out.glob("dance-*.mp4")}) == 2

    with page.holding("sampling") as is_held:
        page.button("Animate").click()
        wait_until(is_held)
        page.button("Cancel", "#animate .videos").click()
        wait_until(lambda: not is_held())
    other.button("Animate").click()
    expect(other.runs("done")).to_have_count(3)
    page.find("main:visible").get_by_label("Length").fill("0.5")  # leaving this field disables the button for a moment
    page.button("Animate").click()
    expect(page.runs("done")).to_have_count(4)
    assert len(read_video(page.newest_video()).frames) == 8
    expect(page.notices()).to_have_count(0)
    assert_plays(page.runs("done").first.locator("video"))
    with page.window.expect_download() as download:
        page.runs("done").first.get_by_text("Download").click()
    assert Path(download.value.path()).read_bytes() == page.newest_video().read_bytes()


def the_last_upload_is_used_and_clicks_wait_their_turn(page, folder):
    picture, mask, _ = write_simple_example(folder)
    (folder / "<b>notes.png").write_text("no picture")
    page.give("#picture", folder / "<b>notes.png")
    expect(page.notices()).to_contain_text("<b>notes.png: damaged, or not a picture")

    Image.open(picture).save(last := folder / "Gruppe fünf.HEIC", quality=90)
    with page.holding("sam") as is_held:
        page.drop("#picture", DRAWN / "background.png")
        page.click_picture(0.5, 0.5)
        wait_until(is_held)
        page.give("#picture", DRAWN / "person-1.png")
        page.give("#picture", last)
        expect(page.find("#picture .name").first).to_have_text(last.name)
        wait_until(lambda: not is_held())
        expect(page.notices()).to_have_count(0)

        labels = read_mask(mask)
        for number in (1, 2):
            page.click_picture(*(np.median(np.argwhere(labels == number), axis=0) / labels.shape)[::-1])
        expect(page.find(".marker")).to_have_count(2)
        expect(page.button("Animate")).to_be_disabled()
    expect(page.window.get_by_label("Subject 2 follows")).to_be_visible()
    page.button("Animate").click()
    expect(page.runs("done").first).to_contain_text(last.name)
    change = np.abs(read_video(page.newest_video()).frames.astype(int) - read_picture(last)).mean((0, 3))
    assert min(change[labels == number].mean() for number in (1, 2)) > 3 * change[labels == 3].mean()


def a_fault_leaves_the_picture_and_undo_brings_the_roles_back(page):
    page.button("Every person").click()
    expect(page.notices()).to_contain_text("Found no people")
    page.window.get_by_label("Click two corners of a box").check()
    page.click_picture(0.7, 0.1)  # which fails if anything covers it
    page.click_picture(0.95, 0.95)
    expect(page.window.get_by_label("Subject 3 follows")).to_be_visible()
    expect(page.notices()).to_have_count(0)

    page.window.get_by_label("Subject 3 follows").select_option("Dancer 2")
    page.window.get_by_label("Mirrored").nth(2).check()
    page.type("Seconds late", "0.5", within=".roles > :last-child")
    page.button("Clear").click()
    expect(page.find(".roles .role")).to_have_count(0)
    page.button("Undo").click()
    expect(page.window.get_by_label("Subject 3 follows")).to_have_value("2")
    expect(page.window.get_by_label("Mirrored").nth(2)).to_be_checked()
    expect(page.find(".roles").get_by_label("Seconds late").last).to_have_value("0.5")


def a_zip_of_keypoints_asks_for_its_rate(page, folder):
    poses = read_poses(DRAWN / "dance-1.json").with_fps(None)
    with zipfile.ZipFile(folder / "frames.zip", "w") as archive:
        for number in range(6):
            write_poses(folder / "frame.json", poses[[number]])
            archive.write(folder / "frame.json", f"dance/{number}.json")
    page.drop("#dance", folder / "frames.zip")
    expect(page.find("#dance .length")).to_contain_text("6 frames, with no frame rate")
    page.type("The keypoints' frame rate", "4")
    expect(page.find("#dance .length")).to_contain_text("It lasts 1.5 s.")
    expect(page.find("#dance video")).to_be_visible()
    page.type("Width", "101")
    expect(page.notices()).to_contain_text("Fill in both Width and Height, as even numbers")
    page.type("Width", "")


def a_part_of_a_video_comes_out_with_its_sound(page, folder, dwpose):
    with wave.open(str(folder / "music.wav"), "w") as music:
        music.setparams((1, 2, 8000, 0, "NONE", ""))
        music.writeframes(np.random.default_rng(0).integers(-9000, 9000, 24_000, np.int16).tobytes())
    frames = [blue_patches(240, 320, (100 + 4 * number, 120)) for number in range(30)]
    write_video(folder / "phone.mp4", frames, 10, sound=folder / "music.wav", generated=False)
    page.give("#dance", folder / "phone.mp4")
    expect(page.notices()).to_contain_text("The model that finds poses could not be downloaded or found")

    shutil.copytree(dwpose, page.server.folder / "dwpose")
    with page.holding("poses") as is_held:
        page.button("Try again").click()
        wait_until(is_held)
        page.button("Cancel", "#dance").click()
        wait_until(lambda: not is_held())
        page.type("Start, in seconds", "1")
        page.type("Length, in seconds", "0.5")
    expect(page.find("#dance .length")).to_contain_text("It lasts 3.0 s. The chosen part lasts 0.5 s.")
    for label, text in (("Frames a second", "30"), ("Width", "640"), ("Height", "360")):
        page.type(label, text)
    expect(page.find(".summary")).to_contain_text("0.5 s at 30 frames a second, 640 x 360")
    page.button("Animate").click()
    expect(page.runs("done").first).to_contain_text("phone")
    assert read_video(page.newest_video()).frames.shape == (15, 360, 640, 3) and has_sound(page.newest_video())


def a_scene_is_previewed_at_once_and_any_person_can_go(page, folder):
    page.window.get_by_role("tab", name="Compose a scene").click()
    page.button("Add a person").click()
    third = ".people > :nth-child(3)"
    write_picture(folder / "photo.png", np.random.default_rng(0).integers(0, 255, (64, 48, 3), np.uint8))
    with page.holding("sam") as is_held:
        page.give(third, folder / "photo.png")
        wait_until(is_held)
        page.button("Cancel", third).click()
        wait_until(lambda: not is_held())
        Image.fromarray(np.pad(read_picture(DRAWN / "person-2.png"), [(9, 9), (9, 9), (0, 0)], constant_values=255)).save(folder / "drawing.jpg")  # fmt: skip # noqa: E501
        page.give(third, folder / "drawing.jpg")  # which needs no SAM
        page.give(f"{third} [data-file=dance]", write_simple_example(folder)[2])
        expect(page.find(".figure:visible")).to_have_count(3)
    page.find(third).get_by_label("Follows").select_option("Dancer 2")
    page.find(".remove-person").nth(1).click()
    expect(page.find(".people .name").nth(4)).to_have_text("drawing.jpg")

    sent = []
    page.window.on("request", lambda request: request.method == "GET" or sent.append(request.url))
    page.find(".people").get_by_label("Feet, from the left").last.fill("0.75")
    stage, figure = page.find(".stage").bounding_box(), page.find(".figure").last.bounding_box()
    assert (figure["x"] + figure["width"] / 2 - stage["x"]) / stage["width"] == pytest.approx(0.75, abs=0.01)
    assert stage["width"] > 500 and 0 <= stage["y"] < 900 - stage["height"] and not sent


def a_cancelled_fit_goes_on_from_its_step(page):
    page.type("Settings", "ddim fit.steps=6")
    page.type("Length, in seconds", "0.25")
    with page.holding("fit") as is_held:
        for _ in range(2):
            page.button("Fit and animate").click()
            wait_until(is_held)
            expect(page.runs("running", "#scene")).to_contain_text("Fitting: 3 of 6")
            page.button("Cancel", "#scene .videos").click()
            wait_until(lambda: not is_held())
    page.window.reload()
    expect(page.find(".people").get_by_label("Follows").last).to_have_value("2")
    page.button("Fit and animate").click()
    assert_plays(page.runs("done", "#scene").locator("video"))
    assert len(read_video(page.newest_video("scene")).frames) == 4 and len(list(page.server.out.glob("fits/*"))) == 1


def status(server, method, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request(method, path, headers={"Host": "127.0.0.1"} | headers)
    return connection.getresponse().status


def nothing_else_is_served_and_ctrl_c_stops_it(server):
    sockets = psutil.Process(server.job.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert (status(server, "GET", "/"), status(server, "GET", "/", Host="example.test")) == (200, 400)
    assert {status(server, "GET", path) for path in ("/log", "/../app.py", "/files/log", "/docs")} == {404}
    assert status(server, "PUT", "/api/uploads?name=a.png") == 422  # as from another site, which cannot name a window
    too_large = {"X-Codance-Window": "a", "Content-Length": str(2**33)}
    assert status(server, "PUT", "/api/uploads?name=a.png", **too_large) == 400
    server.job.send_signal(signal.SIGINT)
    assert server.job.wait(60) == 128 + signal.SIGINT and "Traceback" not in (server.folder / "log").read_text()


def test_the_page_loses_no_work(tmp_path, dwpose):
    """One server for all of these, since it takes seconds to start. Each goes on from the one before."""
    with open_browser() as browser:
        with serving(tmp_path) as server:
            page, other = Page(browser, server), Page(browser, server)
            a_run_outlives_a_reload_and_belongs_to_its_window(page, other)
            other.window.close()
            the_last_upload_is_used_and_clicks_wait_their_turn(page, tmp_path)
            a_fault_leaves_the_picture_and_undo_brings_the_roles_back(page)
            a_zip_of_keypoints_asks_for_its_rate(page, tmp_path)
            a_part_of_a_video_comes_out_with_its_sound(page, tmp_path, dwpose)
            assert_fits(page.window)
            page.window.set_viewport_size({"width": 1280, "height": 900})
            a_scene_is_previewed_at_once_and_any_person_can_go(page, tmp_path)
            a_cancelled_fit_goes_on_from_its_step(page)
            assert_fits(page.window)
            assert not page.faults and not other.faults
            nothing_else_is_served_and_ctrl_c_stops_it(server)
            expect(page.find("#offline")).to_be_visible()
        with serving(tmp_path) as server:
            expect(Page(browser, server).runs("done")).to_have_count(6)


def test_by_default_a_dropped_drawing_dances_as_puppets(tmp_path):
    with open_browser() as browser, serving(tmp_path, model=()) as server:
        page = Page(browser, server)
        expect(page.find("#animate .about:visible")).to_contain_text("2D puppet")
        expect(page.window.get_by_label("Seed")).to_be_hidden()
        expect(page.find(".summary")).to_have_text("6.0 s at 25 frames a second, 960 x 600 pixels")
        page.button("Animate").click()
        assert_plays(page.runs("done").locator("video"))
        if os.environ.get("SCREENSHOT"):
            page.window.mouse.move(0, 0)
            page.window.screenshot(path=os.environ["SCREENSHOT"], full_page=True)

        picture, _, _ = scene(Cartoon(200, 110 + 300j), Cartoon(240, 320 + 350j))
        write_picture(tmp_path / "drawing.png", picture)
        page.drop("#picture", tmp_path / "drawing.png")
        expect(page.find(".roles .role")).to_have_count(2)
        page.type("Length", "0.4")
        expect(page.find(".summary")).to_have_text("0.4 s at 25 frames a second, 440 x 400 pixels")
        page.button("Animate").click()
        expect(page.runs("done")).to_have_count(2)
        assert read_video(page.newest_video()).frames.shape == (10, *picture.shape)
        assert not page.faults
