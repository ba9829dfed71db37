"""A dance, from a video or from keypoints."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from codance.core.errors import CodanceError
from codance.media.canvas import Size
from codance.media.pictures import PICTURE_SUFFIXES, read_picture
from codance.media.video import is_video, mean_rate, stream_video
from codance.pose.dwpose import DWPose
from codance.pose.files import gather_tracks, read_poses
from codance.pose.formats import Frame
from codance.pose.keypoints import Poses
from codance.pose.track import steadied

Motion = Poses | str | Path


def read_motion(
    motion: Motion,
    estimator: DWPose,
    fps: float | None = None,
    given_fps: float | None = None,
    frames: int | None = None,
    canvas: Size | None = None,
    default_fps: float | None = None,
    sound: Path | None = None,
) -> Poses:
    """The first `frames` at `fps`, or else all at its own rate. The other options are for keypoints."""
    if isinstance(motion, Poses):
        poses = motion
    elif not isinstance(motion, str | Path):
        raise CodanceError("motion is a video's or keypoints' path; save an array with numpy.save")
    elif is_video(path := Path(motion)):
        return estimate_video(path, estimator, fps or mean_rate(path), frames).first(frames)
    elif path.suffix.lower() in PICTURE_SUFFIXES:
        poses = _somebody(estimate([read_picture(path)], estimator, None), path)
    else:
        poses = read_poses(path, canvas)
    poses = replace(poses, fps=given_fps or poses.fps or default_fps)
    return (poses.resampled(fps) if fps else poses).first(frames)


def estimate_video(path: Path, estimator: DWPose, fps: float, frames: int | None = None) -> Poses:
    if _is_drawn_skeleton([frame for _, frame in islice(stream_video(path, 1), 5)]):
        raise CodanceError(
            f"{path}: shows a drawn skeleton, not a dancer; give the video or keypoints it was made from"
        )
    estimator.load()
    pictures = (frame for _, frame in islice(stream_video(path, fps), frames))
    return _somebody(estimate(tqdm(pictures, "Finding poses", frames, leave=False, unit="frame"), estimator, fps), path)


def estimate(pictures: Iterable[np.ndarray], estimator: DWPose, fps: float | None) -> Poses:
    frames = []
    for picture in pictures:
        people = estimator(picture)
        frames.append(Frame(people, [-1] * len(people)))
    poses = gather_tracks(frames, Size.of(picture), fps, "DWPose")
    return steadied(poses) if fps else poses


def _somebody(poses: Poses, path: Path) -> Poses:
    if not poses.present.any():
        raise CodanceError(f"{path}: DWPose found nobody in it")
    return poses


def _is_drawn_skeleton(pictures: list[np.ndarray]) -> bool:
    """Nothing but thin, strongly coloured strokes on black."""
    video = np.stack(pictures)
    brightest, darkest = video.max(-1), video.min(-1)
    lit = brightest > 24
    brush = np.ones((max(5, min(video.shape[1:3]) // 20),) * 2, np.uint8)
    is_thin = not any(cv2.erode(frame.astype(np.uint8), brush).any() for frame in lit)
    return bool(0 < lit.mean() < 0.15 and is_thin and (darkest < brightest // 4)[lit].mean() > 0.6)
