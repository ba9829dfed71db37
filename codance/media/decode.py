"""Decoding videos and animated pictures frame by frame, as a player would show them."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from codance.core.errors import CodanceError
from codance.media import hdr
from codance.media.containers import promised_seconds
from codance.media.pictures import decoding, read_picture

SLACK_SECONDS = 0.5  # by which a whole video may fall short of its header's length
UNTIMED_FRAME_MS = 100  # how long browsers show an animation's frame that has no duration
EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


class TimedFrame(NamedTuple):
    """One decoded frame. Times are in seconds from the first frame."""

    start: float
    duration: float
    pixels: Callable[[], np.ndarray]  # converts it to uint8 [H, W, 3], so a frame that is skipped costs little


def decode_stream(stream: av.VideoStream, path: Path) -> Iterator[TimedFrame]:
    """Yield the frames of a video stream in the open file `path`. Refuses one that is empty or cut short."""
    assert isinstance(stream.container, av.container.InputContainer)
    reformatter = VideoReformatter()
    usual_duration = float(1 / (stream.average_rate or stream.guessed_rate or 25))
    pixel_aspect = float(stream.sample_aspect_ratio or 1)
    promised = promised_seconds(stream)
    origin = None
    end = 0.0
    for number, frame in enumerate(stream.container.decode(stream)):
        time = number * usual_duration if frame.time is None else frame.time
        if origin is None:
            origin = time
        duration = float(frame.duration * (frame.time_base or 0)) or usual_duration
        end = time + duration
        yield TimedFrame(time - origin, duration, functools.partial(_as_shown, frame, pixel_aspect, reformatter))
    if origin is None:
        raise CodanceError(f"{path}: holds no frames")
    if end < promised - SLACK_SECONDS:
        raise CodanceError(f"{path}: damaged or cut short, at {end:.1f} s of its {promised:.1f}")


def decode_animation(image: Image.Image, path: Path) -> Iterator[TimedFrame]:
    """Yield the frames of the animated WebP, PNG or AVIF that is open as `image`."""
    first = 1 if image.info.get("default_image") else 0  # a PNG may hold a still for viewers that cannot animate
    start_ms = 0.0
    for number in range(first, getattr(image, "n_frames", 1)):
        with decoding(path):
            image.seek(number)
            frame = image.copy()
        duration_ms = image.info.get("duration") or UNTIMED_FRAME_MS
        yield TimedFrame(start_ms / 1000, duration_ms / 1000, functools.partial(read_picture, frame))
        start_ms += duration_ms


def _as_shown(frame: av.VideoFrame, pixel_aspect: float, reformatter: VideoReformatter) -> np.ndarray:
    """Convert a frame to upright SDR RGB with square pixels, uint8 [H, W, 3]."""
    width = round(frame.width * pixel_aspect)
    if frame.color_trc in (hdr.HLG, hdr.PQ):
        signal = reformatter.reformat(frame, width, format="rgb48le", interpolation=EXACT).to_ndarray()
        rgb = hdr.tone_map(signal, frame.color_trc, frame.color_primaries)
    else:
        rgb = reformatter.reformat(frame, width, format="rgb24", interpolation=EXACT).to_ndarray()
    return np.rot90(rgb, round(frame.rotation / 90)).copy()
