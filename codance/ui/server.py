"""The page, served to this machine alone."""

import logging
import signal
import socket
import webbrowser
from functools import partial
from pathlib import Path

import uvicorn

from codance.core.errors import CodanceError, first_line
from codance.core.partials import remove_abandoned, temporary_folder
from codance.core.signals import handling, named
from codance.infer import MultiDanceZeroPipeline
from codance.jobs.lazy_pipeline import LazyPipeline
from codance.jobs.models import Puppets
from codance.ui.app import HOST, make_app
from codance.ui.files import Files
from codance.ui.jobs import Jobs
from codance.ui.messages import page_message

logger = logging.getLogger(__name__)


def serve(
    model: Puppets | LazyPipeline, zero_shot: MultiDanceZeroPipeline, out: Path, port: int, browser: bool
) -> None:
    """Serve the page until Ctrl-C, SIGTERM or SIGHUP. Uploads are kept until then, in a temporary folder."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise CodanceError(f"port {port}: {first_line(error)}; give another --port") from error
    out.mkdir(parents=True, exist_ok=True)
    remove_abandoned(out)
    with listener, temporary_folder() as scratch:
        files = Files(scratch)
        jobs = Jobs(partial(page_message, scratch=files.scratch))
        app = make_app(model, zero_shot, out.resolve(), files, jobs)
        address = f"http://{HOST}:{port}"
        logger.info("The page is at %s, and its videos go to %s. Ctrl-C stops it.", address, out)
        if browser:
            webbrowser.open(address)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2))
        try:
            # uvicorn shuts down in good order on SIGTERM, but would swallow an exception raised during a request.
            with handling(named("SIGHUP"), lambda _: signal.raise_signal(signal.SIGTERM)):
                server.run([listener])
        finally:
            jobs.close()
