"""What the tabs share: their folders, one job at a time, and how a job ends early."""

import contextlib
import html
import re
import shutil
import tempfile
import threading
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any

import gradio as gr
from torch import nn

from codance.core.errors import CodanceError, describe
from codance.core.ownership import claim_folder
from codance.media.sound import check_sound, has_sound_track
from codance.media.video import is_video

# Options of Gradio's events: queued behind any job, not queued, and in a queue of the page's own.
ONE_AT_A_TIME: dict[str, Any] = {"concurrency_id": "models", "concurrency_limit": 1, "api_visibility": "private"}
AT_ONCE: dict[str, Any] = {"queue": False, "api_visibility": "private"}
WITHOUT_MODELS = {"concurrency_id": "page"}


class _Cancelled(Exception):
    """Raised inside a job, to unwind it once Cancel has been pressed."""


class UiSession:
    """The state of one server. Results go to the folder `out`, and all that the page may serve is in `scratch`."""

    def __init__(self, out: Path, scratch: Path) -> None:
        self.out = out
        self.scratch = scratch
        self._cancelled = threading.Event()

    def temporary(self, name: str) -> Path:
        """Return a path called `name`, in a new folder that lasts until the server stops."""
        return Path(tempfile.mkdtemp(dir=self.scratch), name)

    def new_video(self, kind: str) -> Path:
        """Return a path in `out` for a new video, named by `kind` and the time."""
        return self.out / f"{kind}-{datetime.now():%Y-%m-%d-%H%M%S-%f}.mp4"

    def shown(self, file: Path) -> str:
        """Copy a result to where the page may serve it, and return the copy's path."""
        return str(shutil.copyfile(file, self.temporary(file.name)))

    def on(self, trigger: Callable, handler: Callable, inputs: Any, outputs: Any, **options: Any) -> Any:
        """Bind `handler` to a Gradio event such as `button.click`. An error in the user's input appears on the page."""

        @wraps(handler)
        def answer(*given: Any) -> Any:
            try:
                return handler(*given)
            except _Cancelled:
                gr.Info("Cancelled", None)
                return gr.skip()
            except (CodanceError, OSError) as error:
                # An upload is called by its own name, without the temporary folder.
                message = re.sub(rf"{re.escape(str(self.scratch))}[/\\]\w+[/\\]", "", describe(error))
                raise gr.Error(html.escape(message), None, print_exception=False) from error

        return trigger(answer, inputs, outputs, **(ONE_AT_A_TIME | options))

    def cancel(self) -> None:
        """Ask the job under way to stop at its next `check_cancelled`."""
        self._cancelled.set()

    def check_cancelled(self, *_: object) -> None:
        """Stop the job under way if Cancel has been pressed. It ignores its arguments, so that it can be a hook."""
        if self._cancelled.is_set():
            raise _Cancelled

    def cancellable(self, module: nn.Module) -> contextlib.AbstractContextManager:
        """A context within which each call of `module` first checks for Cancel."""
        return module.register_forward_pre_hook(self.check_cancelled)

    def run_buttons(self, handler: Callable, inputs: Any, label: str) -> None:
        """Add a button that runs `handler`, Cancel, and a player for its video. `out` is locked while it runs."""

        @wraps(handler)
        def run_locked(*given: Any) -> Any:
            with claim_folder(self.out):
                return handler(*given)

        with gr.Row():
            run = gr.Button(label, variant="primary")
            cancel = gr.Button("Cancel")
        video = gr.Video(label="Result", interactive=False, autoplay=True, loop=True, height=360, buttons=["download"])
        cancel_cleared = run.click(self._cancelled.clear, **AT_ONCE)
        self.on(cancel_cleared.then, run_locked, inputs, video)
        cancel.click(self.cancel, **AT_ONCE)


def required(file: str | None, what: str) -> Path:
    """Return the path in a file field. If it is empty, ask the user for `what`."""
    if not file:
        raise CodanceError(f"Drop in {what} first")
    return Path(file)


def usable_sound(dance: Path) -> Path | None:
    """Return `dance` if it is a video whose sound can be carried over. If it cannot, the page says so."""
    if not (is_video(dance) and has_sound_track(dance)):
        return None
    try:
        check_sound(dance, required=True)
    except CodanceError as error:
        gr.Warning(html.escape(f"The result will be silent: {describe(error).replace(str(dance), dance.name)}"), None)
        return None
    return dance
