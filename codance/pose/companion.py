"""The video that keypoints go with, whose frames give them their times if they record no rate."""

import logging
from pathlib import Path

import numpy as np

from codance.core.files import folded, list_folder
from codance.media.signatures import is_generated_video
from codance.media.timing import rate_of
from codance.media.video import frame_times, is_video, shows_pictures
from codance.pose.keypoints import MissingFrameRate

logger = logging.getLogger(__name__)

RATE_TOLERANCE = 0.01  # as a share: 29.97 and 30 are one rate


def companion_video(keypoints: Path | None, sound: Path | None = None) -> Path | None:
    """The video that keypoints go with: one of the same stem beside them, or else `sound` if it is a video."""
    return next(iter(_candidates(keypoints, sound)), None)


def companion_times(keypoints: Path | None, sound: Path | None = None) -> np.ndarray | None:
    """The `frame_times` of the `companion_video`, or None if there is none. Videos that disagree are refused."""
    videos = _candidates(keypoints, sound)
    if not videos:
        return None
    times = [frame_times(video) for video in videos]
    rates = [rate_of(each) for each in times]
    if max(rates) > (1 + RATE_TOLERANCE) * min(rates):
        listed = ", ".join(f"{video.name} has {rate:g} fps" for video, rate in zip(videos, rates, strict=True))
        raise MissingFrameRate(f"{keypoints}: has no frame rate, and {listed}; give --motion-fps or `motion_fps`")
    logger.info("The keypoints have no frame rate, so they take that of %s: %g fps", videos[0], rates[0])
    return times[0]


def would_be_companion(video: Path, keypoints: Path) -> bool:
    """Whether a video written at that path would be taken to go with the keypoints. Neither need exist yet."""
    is_beside = video.absolute().parent.resolve() == keypoints.absolute().parent.resolve()
    return is_beside and folded(video.stem) in _stems(keypoints)


def _stems(keypoints: Path) -> list[str]:
    """The stems, case-folded, that a companion may have, longest first: `x.pose` and `x` for `x.pose.json`."""
    name = folded(keypoints.absolute().name)
    stems = [name] if keypoints.is_dir() else []
    while "." in name:
        name = name.rpartition(".")[0]
        stems.append(name)
    return stems


def _candidates(keypoints: Path | None, sound: Path | None) -> list[Path]:
    if keypoints is not None and is_video(keypoints):
        return []
    beside = _videos_beside(keypoints) if keypoints is not None and keypoints.exists() else []
    if not beside and sound is not None and shows_pictures(sound):
        return [sound]
    return beside


def _videos_beside(keypoints: Path) -> list[Path]:
    try:
        beside = list_folder(keypoints.absolute().parent)
    except PermissionError:  # a folder may let its files be read without letting them be listed
        return []
    for stem in _stems(keypoints):
        # A result of codance's has the adapter's rate, whatever that of its keypoints was.
        named = (file for file in beside if folded(file.stem) == stem)
        videos = [file for file in named if shows_pictures(file) and not is_generated_video(file)]
        if videos:
            return videos
    return []
