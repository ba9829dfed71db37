"""The page's requests. A form is checked at once, and its work becomes a job that the browser then follows."""

import secrets
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect

from codance.core.errors import CodanceError
from codance.core.ownership import claim_folder
from codance.core.schema import Schema
from codance.infer import MultiDanceZeroPipeline
from codance.jobs.lazy_pipeline import LazyPipeline
from codance.jobs.models import Puppets
from codance.media.signatures import is_generated_video
from codance.media.video import is_video
from codance.ui.animate import AnimateRequest, animate, draw_dry_run
from codance.ui.dances import DanceRequest, measure_dance, read_dance
from codance.ui.example import example_forms
from codance.ui.files import Files
from codance.ui.jobs import Jobs, Lane, PageJob, Result
from codance.ui.messages import page_message
from codance.ui.scene import BackgroundRequest, CutOutRequest, SceneRequest, cut_out, fit_and_render, show_background
from codance.ui.subjects import SubjectsRequest, choose

HOST = "127.0.0.1"
VIDEO_PREFIXES = {"animate": "dance", "scene": "scene"}  # of the videos' file names, by their job's kind
MAX_EARLIER_VIDEOS = 50  # of each kind, that are listed from before the server started

Window = Annotated[str, Header(alias="X-Codance-Window")]
"""Names the browser window. No other site's page can send such a header here, so it also keeps those out."""
Form = Annotated[dict[str, Any], Body()]


def make_app(
    model: Puppets | LazyPipeline, zero_shot: MultiDanceZeroPipeline, out: Path, files: Files, jobs: Jobs
) -> FastAPI:
    """The page and its API. Videos go to the folder `out`."""
    app = FastAPI(openapi_url=None)
    # A site that points its own name at this machine must not count as the page.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
    _list_earlier_videos(out, files, jobs)
    preprocessor = model.preprocessor
    setup = {
        "server": secrets.token_hex(8),  # so that a window can tell that its uploads are gone
        "examples": example_forms(files, for_nano=model.name.startswith("nano")),
        "fps": model.fps,
        "keeps_background": model.keeps_background,
        "models": {"animate": model.name, "scene": zero_shot.files.name},
    }
    steps: dict[str, tuple[type[Schema], Lane, Callable[..., Result]]] = {
        "subjects": (SubjectsRequest, "subjects", partial(choose, segment=preprocessor.segmenter)),
        "cut-out": (CutOutRequest, "subjects", partial(cut_out, pipeline=zero_shot)),
        "dance": (DanceRequest, "poses", partial(read_dance, estimator=preprocessor.estimator)),
        "length": (DanceRequest, "previews", measure_dance),
        "background": (BackgroundRequest, "previews", partial(show_background, pipeline=zero_shot)),
        "dry-run": (AnimateRequest, "previews", partial(draw_dry_run, model=model)),
    }

    def queue_video(kind: str, window: str, title: str, make: Callable[[Path], None]) -> PageJob:
        def work() -> Result:
            video = out / f"{VIDEO_PREFIXES[kind]}-{datetime.now():%Y-%m-%d-%H%M%S-%f}.mp4"
            with claim_folder(out):
                make(video)
            return {"video": files.url(video), "name": video.name}

        return jobs.submit(PageJob(kind, window, title), "videos", work)

    def job_of(job_id: str) -> PageJob:
        job = jobs.get(job_id)
        if job is None:
            raise HTTPException(404, "The server no longer has that job")
        return job

    @app.get("/api/setup")
    def get_setup() -> dict[str, Any]:
        return setup

    @app.put("/api/uploads")
    async def upload(name: str, content_length: Annotated[int, Header()], request: Request, _: Window) -> Result:
        try:
            return {"id": await files.receive(name, content_length, request.stream()), "name": name}
        except ClientDisconnect as error:
            raise CodanceError("The upload was replaced") from error

    @app.post("/api/steps/{kind}")
    def start_step(kind: str, form: Form, window: Window) -> PageJob:
        if kind not in steps:
            raise HTTPException(404)
        schema, lane, work = steps[kind]
        request = schema.parse(form, "page")
        if isinstance(request, DanceRequest) and not is_video(files[request.file]):
            lane = "previews"  # keypoints need not wait for another video's poses
        job = PageJob(kind, window, last_followed=time.time())
        return jobs.submit(job, lane, partial(work, request, files), f"{window} {kind} {request!r}")

    @app.post("/api/videos/animate")
    def start_animating(form: Form, window: Window) -> PageJob:
        request = AnimateRequest.parse(form, "page")
        job = request.job(files)
        made_by = "as puppets" if isinstance(model, Puppets) else f"seed {job.seed}"
        title = f"{job.image.name} and {job.motion.stem}, {made_by}"
        return queue_video("animate", window, title, partial(animate, request, files, model))

    @app.post("/api/videos/scene")
    def start_scene(form: Form, window: Window) -> PageJob:
        request = SceneRequest.parse(form, "page")
        scene, _ = request.scene(files), request.zero_shot_settings()
        title = f"{', '.join(files[person.picture].stem for person in request.people)} on {scene.background.name}"
        return queue_video("scene", window, title, partial(fit_and_render, request, files, zero_shot))

    @app.get("/api/videos/{kind}")
    def list_videos(kind: str) -> list[PageJob]:
        return jobs.of_kind(kind)

    @app.get("/api/jobs/{job_id}")
    def follow_job(job_id: str) -> PageJob:
        job = job_of(job_id)
        if job.last_followed:
            job.last_followed = time.time()
        return job

    @app.post("/api/jobs/{job_id}/cancel")
    def cancel_job(job_id: str, _: Window) -> PageJob:
        jobs.cancel(job_of(job_id))
        return job_of(job_id)

    @app.get("/files/{token}")
    def get_file(token: str) -> FileResponse:
        path = files.served(token)
        if path is None:
            raise HTTPException(404)
        return FileResponse(path)

    @app.exception_handler(CodanceError)
    @app.exception_handler(OSError)
    def refuse(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": page_message(error, files.scratch)}, 400)

    @app.middleware("http")
    async def confine(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await answer(request)
        response.headers["Content-Security-Policy"] = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"
        response.headers["Cache-Control"] = "no-cache"
        return response

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _list_earlier_videos(out: Path, files: Files, jobs: Jobs) -> None:
    for kind, prefix in VIDEO_PREFIXES.items():
        for video in filter(is_generated_video, sorted(out.glob(f"{prefix}-*.mp4"))[-MAX_EARLIER_VIDEOS:]):
            result = {"video": files.url(video), "name": video.name}
            jobs.add_finished(PageJob(kind, "", video.name, started=video.stat().st_mtime, state="done", result=result))
