"""Deciding which pieces of a source become clips, and why the rest does not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import numpy as np
from tqdm import tqdm

from codance.core.errors import CodanceError
from codance.data.dataset import Stretch
from codance.data.prepare.footage import Footage, Settings, check_length, load_estimator
from codance.data.prepare.shots import Shot, ShotFinder
from codance.data.prepare.sources import Source
from codance.media.canvas import Crop, Size
from codance.pose.dwpose import DWPose
from codance.pose.keypoints import Poses
from codance.pose.motion import check_shows_a_dancer, estimate

MIN_EMPTY_SECONDS = 0.5  # a shorter gap in the skeletons is a detector's miss, and does not split a clip
FROZEN, FADED = "the picture is frozen", "the picture fades or is blank"
NOBODY, NO_KEYPOINTS = "nobody is in it", "the keypoints have ended"
TOO_SHORT = "too short a piece"


@dataclass(frozen=True)
class Piece:
    """A part of a source that becomes one clip."""

    ticks: range
    crop: Crop  # from the source's frames to the clip's
    bars: tuple[int, int, int, int]  # as in `ClipRecord`
    poses: Poses | None  # on the clip's frames; for the text task, None or as the source has them


@dataclass(frozen=True)
class Edit:
    """How a source is cut up."""

    footage: Footage
    pieces: list[Piece]  # in order; at least one
    cuts: list[float]  # in seconds
    dropped: list[Stretch]


def edit_source(source: Source, settings: Settings, estimator: DWPose | None) -> Edit:
    """Split a source at its cuts, crop its bars, and drop what is frozen or empty, if `settings.clean` says so.

    A `CodanceError` says why nothing of it is left.
    """
    needs_estimator = settings.task == "animation" and not source.poses
    estimator = load_estimator(estimator, source) if needs_estimator else None
    finder = ShotFinder() if settings.clean else None
    footage = Footage.read(source, settings, finder.add if finder else None)
    if estimator and not source.footage.is_dir():
        check_shows_a_dancer(source.footage)

    reasons = np.full(len(footage.numbers), "", object)  # for which each tick is dropped
    shots = [Shot(range(footage.frame_count), bars=np.zeros(4))]
    if finder:
        shots = finder.shots()
        reasons[finder.frozen(footage.starts)[footage.numbers]] = FROZEN
        reasons[finder.faded()[footage.numbers]] = FADED
    if footage.poses is not None and settings.task == "animation":
        reasons[len(footage.poses) :] = NO_KEYPOINTS
    check_length(int((reasons != NO_KEYPOINTS).sum()), settings)

    pieces = []
    for candidate in _with_poses(_candidates(footage, shots, reasons, settings), footage, settings, estimator):
        pieces += _split_where_empty(candidate, reasons, settings)
    dropped = [
        Stretch(start=ticks.start / settings.fps, end=ticks.stop / settings.fps, reason=reason)
        for reason, ticks in _runs(reasons)
        if reason
    ]
    if not pieces:
        causes = dict.fromkeys(stretch.reason for stretch in dropped if stretch.reason != TOO_SHORT)
        raise CodanceError("; ".join(causes) or f"no shot between its cuts has {settings.min_frames} frames")
    return Edit(footage, pieces, [float(footage.starts[shot.frames.start]) for shot in shots[1:]], dropped)


def _candidates(footage: Footage, shots: list[Shot], reasons: np.ndarray, settings: Settings) -> list[Piece]:
    """The parts of each shot that are left so far, without their poses. Short ones are noted in `reasons`."""
    candidates = []
    for shot in shots:
        start, end = np.searchsorted(footage.numbers, (shot.frames.start, shot.frames.stop)).tolist()
        left, top, right, bottom = np.ceil(shot.bars * (footage.size[::-1] * 2) - 1e-6).astype(int).tolist()
        bars = (left, top, right, bottom)
        crop = _crop_within(footage.size, bars, settings.max_short_side)
        candidates += [
            Piece(ticks, crop, bars, None) for ticks in _drop_short_runs(range(start, end), reasons, settings)
        ]
    return candidates


def _with_poses(
    candidates: list[Piece], footage: Footage, settings: Settings, estimator: DWPose | None
) -> Iterator[Piece]:
    """Give each candidate its poses. They are estimated for each alone, so that nobody is followed across a cut."""
    frames = footage.frames(np.array([tick for each in candidates for tick in each.ticks], int))
    for each in candidates:
        poses = footage.poses
        if estimator:
            pictures = (frame.pixels(each.crop) for frame in islice(frames, len(each.ticks)))
            poses = estimate(tqdm(pictures, "Finding poses", len(each.ticks), leave=False), estimator, settings.fps)
        elif poses is not None and settings.task == "animation":
            poses = poses[each.ticks.start : each.ticks.stop].cropped(each.crop)
        yield Piece(each.ticks, each.crop, each.bars, poses)


def _split_where_empty(candidate: Piece, reasons: np.ndarray, settings: Settings) -> list[Piece]:
    """Take the stretches with nobody in them out of a candidate, and note them in `reasons`."""
    poses, first = candidate.poses, candidate.ticks.start
    if poses is None or settings.task == "text" or (not settings.clean and poses.present.any()):
        return [candidate]
    for shows_somebody, ticks in _runs(poses.present.sum(axis=1) > 0, first):
        is_long = len(ticks) >= min(MIN_EMPTY_SECONDS * settings.fps, len(candidate.ticks))
        if is_long and not shows_somebody:
            reasons[ticks] = NOBODY
    pieces = []
    for ticks in _drop_short_runs(candidate.ticks, reasons, settings):
        own = poses[ticks.start - first : ticks.stop - first].without_absent()
        pieces.append(Piece(ticks, candidate.crop, candidate.bars, own))
    return pieces


def _drop_short_runs(ticks: range, reasons: np.ndarray, settings: Settings) -> list[range]:
    """Note in `reasons` the runs among `ticks` that are too short, and return those that are left."""
    usable = []
    for reason, run in _runs(reasons[ticks], ticks.start):
        if not reason and len(run) >= settings.min_frames:
            usable.append(run)
        elif not reason:
            reasons[run] = TOO_SHORT
    return usable


def _runs(values: np.ndarray, first: int = 0) -> list[tuple[Any, range]]:
    """Each run of equal values, with its ticks. The first value is of tick `first`."""
    runs = []
    for value, run in groupby(values.tolist()):
        length = sum(1 for _ in run)
        runs.append((value, range(first, first + length)))
        first += length
    return runs


def _crop_within(size: Size, bars: tuple[int, int, int, int], max_short_side: int) -> Crop:
    """What lies between the bars, scaled down to `max_short_side`, with the even corner and sides that 4:2:0 needs."""
    left, top, right, bottom = bars
    content = Size(size.height - top - bottom, size.width - left - right)
    scale = min(1, max_short_side / min(content))
    scaled = Size(*(max(2, round(side * scale)) for side in size))

    def even_span(before: int, after: int, side: int) -> tuple[int, int]:
        start = math.ceil(before * scale / 2) * 2
        return start, max(2, math.floor((side - after * scale - start) / 2 + 1e-6) * 2)

    (x, width), (y, height) = even_span(left, right, scaled.width), even_span(top, bottom, scaled.height)
    return Crop(size, scaled, x, y, Size(height, width))
