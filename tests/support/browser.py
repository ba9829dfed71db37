"""A real browser, for the reports and the web page."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

HOSTILE = "<img src=x onerror=alert(1)></script><b>&amp;"


@contextlib.contextmanager
def open_browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium or Chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def assert_fits(page):
    """At a desktop's width and a phone's, nothing makes the page scroll sideways."""
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def assert_plays(video):
    video.scroll_into_view_if_needed()
    video.page.wait_for_function("video => video.currentTime > 0", arg=video.element_handle())
