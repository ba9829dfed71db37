"""`codance animate --dry-run`: who dances what, drawn on the picture, with no video model loaded."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from codance.core.files import check_inputs
from codance.core.ownership import OutputFolder, claim_beside
from codance.finishing.compositing import Background
from codance.infer.prepared import PreparedInputs, Preprocess
from codance.jobs.job import Job
from codance.jobs.prepare import prepare_job, sound_of
from codance.media.canvas import Fit, Size
from codance.media.pictures import with_numbers, write_picture
from codance.media.video import write_video
from codance.pose.draw import draw_poses
from codance.pose.files import write_poses
from codance.pose.keypoints import Poses
from codance.pose.style import DrawingStyle
from codance.subjects.labels import coloured, label_centres

STYLE = DrawingStyle(extremities=True, radius=3)
OUTLINE_COLOUR = (255, 255, 255)
GHOSTS, GHOST_OPACITY = 8, 0.3  # later frames that a still shows faintly, for the reach of the dance


def skeletons_file(out: Path) -> Path:
    """The keypoint file that a dry run writes beside `out`."""
    return out.with_suffix(".json")


def run_dry(job: Job, preprocessor: Preprocess, out: Path) -> PreparedInputs:
    """Show who would dance what. Only an earlier dry run's files are replaced, and never a real result."""
    check_inputs(skeletons_file(out), *job.named_files())
    with claim_beside(out) as output:
        output.check_replaceable(out, skeletons_file(out))
        prepared = prepare_job(job, preprocessor)
        _write(prepared, out, output, sound_of(job), job.start or 0)
    return prepared


def _write(prepared: PreparedInputs, out: Path, output: OutputFolder, sound: Path | None, start: float) -> None:
    """Write the picture under its skeletons, as a still (.png) or a video (.mp4), and the skeletons beside it.

    The keypoint file holds what the model would get, in the pixels of the user's picture.
    """
    fit, size = prepared.fit, Size.of(prepared.whole_picture)
    poses = prepared.poses.moved(1 / fit.scale, -np.array(fit.offset) / fit.scale, fit.source)
    with output.writing(skeletons_file(out)) as partial:
        write_poses(partial, poses)

    poses, backdrop = poses.fitted(Fit(size, size)), _backdrop(prepared)
    region = prepared.background
    if region is not None:  # on the whole picture, whatever the result's size
        region = replace(region, picture=backdrop, scale=fit.scale * fit.source.width / size.width, offset=fit.offset)
    with output.writing(out) as partial:
        if out.suffix.lower() == ".mp4":
            assert poses.fps
            frames = _frames(backdrop, poses, prepared.is_placed, region)
            write_video(partial, frames, poses.fps, sound=sound, generated=False, sound_start=start)
            return
        for number in np.unique(np.linspace(0, len(poses) - 1, GHOSTS + 1).round().astype(int)):
            backdrop = _overlay(backdrop, poses[[number]], GHOST_OPACITY)
        first = int(poses.present.any(axis=1).argmax())
        if region is not None:
            region = replace(region, region=region.region.max(axis=0, keepdims=True))
        write_picture(partial, next(_frames(backdrop, poses[[first]], prepared.is_placed, region)))


def _backdrop(prepared: PreparedInputs) -> np.ndarray:
    """The picture with each subject tinted. The rest is dimmed, and what the output crops is darker still.

    Subjects that have no skeleton of their own to carry their numbers are numbered here.
    """
    picture, labels, fit = prepared.whole_picture, prepared.whole_labels, prepared.fit
    backdrop = 0.6 * picture.astype(np.float32)
    if labels is not None:
        backdrop += 0.3 * coloured(labels)
    corners = (np.array([(0, 0), fit.canvas[::-1]]) - fit.offset) / fit.scale * picture.shape[1] / fit.source.width
    (left, top), (right, bottom) = corners.round().clip(min=0).astype(int)
    shade = np.full((*picture.shape[:2], 1), 0.3, np.float32)
    shade[top:bottom, left:right] = 1
    if prepared.background is not None and prepared.finish.size == Size.of(picture):
        shade[:] = 1
    shaded = (backdrop * shade).astype(np.uint8)
    return shaded if prepared.is_placed or labels is None else with_numbers(shaded, label_centres(labels))


def _frames(backdrop: np.ndarray, poses: Poses, numbered: bool, region: Background | None) -> Iterator[np.ndarray]:
    """Each frame's skeletons on the backdrop, with their numbers above them if they are `numbered`, and the region."""
    for number in range(len(poses)):
        frame, places = poses[[number]], {}
        for track in np.flatnonzero(frame.present[0] & numbered):
            low, high = frame.track(track).bounds()
            places[frame.ids[track] + 1] = ((low[0] + high[0]) / 2, low[1] - min(poses.size) / 14)
        picture = _overlay(backdrop, frame, opacity=1)
        if region is not None:
            is_shown = region.shown(number).astype(np.uint8)
            outlines = cv2.findContours(is_shown, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
            cv2.drawContours(picture, outlines, -1, OUTLINE_COLOUR, thickness=1 + min(poses.size) // 400)
        yield with_numbers(picture, places)


def _overlay(picture: np.ndarray, frame: Poses, opacity: float) -> np.ndarray:
    """One frame's skeletons over a picture [H, W, 3]. Their limbs are brightened, to show on any picture."""
    (drawn,) = draw_poses(frame, STYLE)
    is_inked = drawn.max(axis=-1) > 64
    result = picture.copy()
    result[is_inked] = (1 - opacity) * picture[is_inked] + opacity * (1.6 * drawn[is_inked]).clip(max=255)
    return result
