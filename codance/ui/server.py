"""The page, served to this machine alone."""

import logging
import os
import re
import socket
import tempfile
import threading
from pathlib import Path

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from codance.core.errors import CodanceError, first_line
from codance.infer import MultiDanceZeroPipeline
from codance.jobs.lazy_pipeline import LazyPipeline
from codance.ui.animate import AnimateTab
from codance.ui.scene import SceneTab
from codance.ui.session import UiSession

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
MAX_UPLOAD = "4gb"
INTRODUCTION = """
# codance
Every subject in a picture dances to one video. Nothing you drop here leaves this machine. Animate real people only with
their consent.
"""


def serve(lazy_pipeline: LazyPipeline, zero_shot: MultiDanceZeroPipeline, out: Path, port: int, browser: bool) -> None:
    """Serve the page until Ctrl-C. Uploads are kept until then in a temporary folder, the only one that is served."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise CodanceError(f"port {port}: {first_line(error)}; give another --port") from error
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="codance-", ignore_cleanup_errors=True) as scratch:
        # Gradio reads these in preference to an empty argument.
        os.environ |= {"GRADIO_TEMP_DIR": scratch, "GRADIO_ALLOWED_PATHS": "", "GRADIO_ANALYTICS_ENABLED": "False"}
        session = UiSession(out.resolve(), Path(scratch))
        with gr.Blocks(title="codance", analytics_enabled=False) as page:
            gr.Markdown(INTRODUCTION)
            with gr.Tab("Animate a picture"):
                AnimateTab(session, lazy_pipeline).lay_out(page)
            with gr.Tab("Compose a scene"):
                SceneTab(session, zero_shot).lay_out()
        # A site that points its own name at this machine must not count as the page.
        guards = [Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]), Middleware(_without_fetching)]
        page.launch(
            server_name=HOST, server_port=port, inbrowser=browser, share=False, ssr_mode=False, mcp_server=False,
            run_history=False, enable_monitoring=False, max_file_size=MAX_UPLOAD, footer_links=[],
            app_kwargs={"middleware": guards}, quiet=True, prevent_thread_lock=True,
        )  # fmt: skip
        logger.info("The page is at http://%s:%d, and its videos go to %s. Ctrl-C stops it.", HOST, port, out)
        try:
            threading.Event().wait()
        finally:
            session.cancel()
            page.close(verbose=False)


def _without_fetching(app: ASGIApp) -> ASGIApp:
    """Middleware that refuses proxy requests, and files that are URLs. Gradio would fetch any such address."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        is_address = re.search(r"/proxy=|/file[=/]\s*\w+://", scope.get("path", ""))
        if is_address:
            await PlainTextResponse("Forbidden", 403)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded
