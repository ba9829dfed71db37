"""One page with the table and every case's videos in it, which needs nothing else to open."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import jinja2
import numpy as np

from codance.core.files import atomic
from codance.core.fingerprint import fingerprint
from codance.data.drawn.scenes import FPS
from codance.evaluate.names import METRICS
from codance.evaluate.table import Row, reasons
from codance.evaluate.videos import Answer, Truth
from codance.media.canvas import Fit, Size
from codance.media.video import write_video
from codance.pose.draw import draw_poses
from codance.pose.style import DrawingStyle

PANEL_SIDE, CRF = 320, 26


@dataclass(frozen=True)
class Exhibit:
    """A case's panels are one video, so that they cannot drift apart. It waits on disk until the page is written."""

    name: str
    prompt: str | None
    video: Path

    @classmethod
    def make(cls, name: str, prompt: str | None, truth: Truth, answers: list[Answer], folder: Path) -> Self:
        size = Size.of(truth.reference)
        fit = Fit(size, Size(*(max(2, round(side * PANEL_SIDE / max(size))) for side in size)))
        reference, poses = fit.picture(truth.reference), truth.poses.fitted(fit)

        def panels(number: int) -> np.ndarray:
            (skeleton,) = draw_poses(poses[[number]], DrawingStyle(extremities=True))
            videos = [*(answer.frames for answer in answers), truth.frames]
            return np.hstack([reference, skeleton, *(fit.picture(video[number]) for video in videos)])

        write_video(video := folder / f"{fingerprint(name)}.mp4", map(panels, range(len(poses))), poses.fps or FPS, CRF)
        return cls(name, prompt, video)

    def address(self) -> str:
        return f"data:video/mp4;base64,{base64.b64encode(self.video.read_bytes()).decode()}"


def write_report(file: Path, rows: list[Row], exhibits: list[Exhibit]) -> None:
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    metrics = {name: METRICS[name] for name in rows[0].metrics}
    page = pages.get_template("report.html").stream(
        rows=rows, metrics=metrics, missing=reasons(rows), exhibits=exhibits
    )
    with atomic(file) as partial:
        page.dump(str(partial), "utf-8")
