"""Decoding videos and animated pictures frame by frame, as a player would show them."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import av
from PIL import Image

from codance.core.errors import CodanceError
from codance.media.containers import promised_seconds
from codance.media.frames import Converter, TimedFrame
from codance.media.pictures import decoding, read_picture

SLACK_SECONDS = 0.5  # by which a whole video may fall short of its header's length
UNTIMED_FRAME_MS = 100  # how long browsers show an animation's frame that has no duration


def decode_stream(stream: av.VideoStream, path: Path) -> Iterator[TimedFrame]:
    """Yield the frames of a video stream in the open file `path`. Refuses one that is empty or cut short."""
    assert isinstance(stream.container, av.container.InputContainer)
    stream.codec_context.thread_type = "AUTO"
    usual_duration = float(1 / (stream.average_rate or stream.guessed_rate or 25))
    convert = Converter(pixel_aspect=float(stream.sample_aspect_ratio or 1))
    promised = promised_seconds(stream)
    origin = None
    end = 0.0
    for number, frame in enumerate(stream.container.decode(stream)):
        time = number * usual_duration if frame.time is None else frame.time
        if origin is None:
            origin = time
        duration = float(frame.duration * (frame.time_base or 0)) or usual_duration
        end = time + duration
        yield TimedFrame(time - origin, duration, frame, convert)
    if origin is None:
        raise CodanceError(f"{path}: holds no frames")
    if end < promised - SLACK_SECONDS:
        raise CodanceError(f"{path}: damaged or cut short, at {end:.1f} s of its {promised:.1f}")


def decode_animation(image: Image.Image, path: Path) -> Iterator[TimedFrame]:
    """Yield the frames of the animated WebP, PNG or AVIF that is open as `image`."""
    first = 1 if image.info.get("default_image") else 0  # a PNG may hold a still for viewers that cannot animate
    start_ms, convert = 0.0, Converter()
    for number in range(first, getattr(image, "n_frames", 1)):
        with decoding(path):
            image.seek(number)
            frame = image.copy()
        duration_ms = image.info.get("duration") or UNTIMED_FRAME_MS
        yield TimedFrame(start_ms / 1000, duration_ms / 1000, functools.partial(read_picture, frame), convert)
        start_ms += duration_ms


def decode_pictures(files: Sequence[Path], fps: float) -> Iterator[TimedFrame]:
    """Yield picture files as the frames of a video at `fps`. Each is read only if its pixels are asked for."""
    convert = Converter()
    for number, file in enumerate(files):
        yield TimedFrame(number / fps, 1 / fps, functools.partial(read_picture, file), convert)
