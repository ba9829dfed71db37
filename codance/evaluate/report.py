"""`report.html`: one self-contained page with the table and every case's videos."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from codance.core.fingerprint import fingerprint
from codance.core.pages import write_page
from codance.data.synthetic.scenes import FPS
from codance.evaluate.names import METRICS
from codance.evaluate.table import Row, missing_reasons, paired_cells, unscored_note
from codance.evaluate.videos import Answer, Truth
from codance.media.canvas import Fit, Size
from codance.media.video import write_video
from codance.pose.draw import draw_poses
from codance.pose.style import DrawingStyle

PANEL_SIDE = 320  # pixels, on the long side
CRF = 26


@dataclass(frozen=True)
class Exhibit:
    """One case on the page. Its panels are one video, so that they cannot drift apart, and it waits on disk."""

    name: str
    prompt: str | None
    video: Path
    aspect: float  # its width over its height

    @classmethod
    def make(cls, name: str, prompt: str | None, truth: Truth, answers: list[Answer], folder: Path) -> Self:
        """Write the case's video to `folder`."""
        video = folder / f"{fingerprint(name)}.mp4"
        write_video(video, _side_by_side(truth, answers), truth.poses.fps or FPS, CRF, preset="veryfast")
        size = Size.of(truth.reference)
        return cls(name, prompt, video, aspect=(3 + len(answers)) * size.width / size.height)

    def data_url(self) -> str:
        """Return the video as a `data:` URL."""
        return f"data:video/mp4;base64,{base64.b64encode(self.video.read_bytes()).decode()}"


def write_report(file: Path, rows: list[Row], exhibits: list[Exhibit]) -> None:
    """Write the page. It is streamed, so only one case's video is in memory at a time."""
    write_page(
        file,
        "evaluation.html",
        rows=rows,
        metrics={name: METRICS[name] for name in rows[0].metrics},
        paired=paired_cells(rows),
        missing=missing_reasons(rows),
        unscored=unscored_note(rows),
        exhibits=exhibits,
    )


def _side_by_side(truth: Truth, answers: list[Answer]) -> Iterator[np.ndarray]:
    """Yield frames of panels, from the left: the reference, the true skeletons, each answer and the truth."""
    size = Size.of(truth.reference)
    fit = Fit(size, Size(*(max(2, round(side * PANEL_SIDE / max(size))) for side in size)))
    reference, poses = fit.picture(truth.reference), truth.poses.fitted(fit)
    for number, frames in enumerate(zip(*(answer.frames for answer in answers), truth.frames, strict=True)):
        (skeletons,) = draw_poses(poses[[number]], DrawingStyle(extremities=True))
        yield np.hstack([reference, skeletons, *(_shrunk(frame, fit.canvas) for frame in frames)])


def _shrunk(frame: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(frame, size[::-1], interpolation=cv2.INTER_AREA)
