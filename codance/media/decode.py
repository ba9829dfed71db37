"""Decoding videos and animated pictures frame by frame, as a player would show them."""

import functools
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import av
from av.container import Flags, InputContainer
from PIL import Image

from codance.core.errors import CodanceError
from codance.media.clock import Clock
from codance.media.containers import open_container, promised_seconds
from codance.media.filters import Display, FilterChain, deinterlaced, letterbox
from codance.media.frames import Converter, TimedFrame
from codance.media.pictures import decoding, read_picture

SLACK_SECONDS = 0.5  # by which a whole video may fall short of its header's length
UNTIMED_FRAME_MS = 100  # how long browsers show an animation's frame that has no duration
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own leave out a WebM's alpha


class _Span(NamedTuple):
    """When a frame is shown, in seconds on its stream's `Clock`."""

    start: float
    duration: float


def decode_stream(stream: av.VideoStream, path: Path) -> Iterator[TimedFrame]:
    """Yield the frames of a video stream in the open file `path`. Refuses one that is empty or cut short.

    All have the size of the first. One of another shape is shown whole, between bars.
    """
    clock, convert = Clock(stream), Converter()
    decoded = _decode(stream, clock)
    first = next(decoded, None)
    if first is None:
        raise CodanceError(f"{path}: holds no frames")
    (origin, _), first_frame = first
    display = Display.of(stream, first_frame)
    screen = None
    for _, run in groupby(chain([first], decoded), lambda each: _layout(each[1])):
        first = next(run)
        template = first[1]
        # The header describes the first frames. The decoder knows the shape of later ones' pixels.
        pixel_aspect = (screen and stream.codec_context.sample_aspect_ratio) or stream.sample_aspect_ratio or 1
        size = display.size(template, float(pixel_aspect))
        if min(size) < 1:
            raise CodanceError(f"{path}: damaged, as its header crops away the whole picture")
        screen = screen or size
        filters = display.filters(template) + ([] if size.has_shape_of(screen) else letterbox(size, screen))
        show = FilterChain(filters, template) if filters else None
        for span, frame in deinterlaced(chain([first], run)):
            content = functools.partial(_filtered, show, frame) if show else frame
            yield TimedFrame(span.start - origin, span.duration, content, convert, screen)
    promised = promised_seconds(stream)
    if clock.end < promised - SLACK_SECONDS:
        raise CodanceError(f"{path}: damaged or cut short, at {clock.end:.1f} s of its {promised:.1f}")


def picture_offsets(path: Path) -> Iterator[float]:
    """Yield the `Clock.offset` of a file's video after each jump in its timestamps, for its sound to follow."""
    with open_container(path) as file:
        stream = file.streams.best("video")
        assert isinstance(stream, av.VideoStream)
        clock, offset = Clock(stream), 0.0
        for _ in _decode(stream, clock):
            if clock.offset != offset:
                offset = clock.offset
                yield offset


def _decode(stream: av.VideoStream, clock: Clock) -> Iterator[tuple[_Span, av.VideoFrame]]:
    """Yield the frames as they are stored, in the order in which they are shown."""
    file = stream.container
    assert isinstance(file, InputContainer)
    # PyAV asks FFmpeg to make up the timestamps that a file lacks, which shuffles those of an AVI's B-frames.
    file.flags &= ~Flags.gen_pts.value
    decoder = _decoder(stream)
    decoder.thread_type = "AUTO"
    time_base = stream.time_base
    usual_duration = float(1 / (stream.average_rate or stream.guessed_rate or 25))
    for packet in file.demux(stream):
        for frame in decoder.decode(packet):
            ticks = frame.best_effort_timestamp
            duration = float(frame.duration * time_base) or usual_duration
            yield _Span(clock.place(None if ticks is None else float(ticks * time_base), duration), duration), frame


def _decoder(stream: av.VideoStream) -> av.VideoCodecContext:
    usual = stream.codec_context
    has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items())
    if not has_alpha or usual.name not in ALPHA_DECODERS:
        return usual
    decoder = av.CodecContext.create(ALPHA_DECODERS[usual.name], "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.colorspace, decoder.color_range = usual.colorspace, usual.color_range
    return decoder


def _layout(frame: av.VideoFrame) -> tuple[object, ...]:
    """What a `FilterChain` is set up for."""
    return frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range


def _filtered(show: FilterChain, frame: av.VideoFrame) -> av.VideoFrame:
    (shown,) = show(frame)
    return shown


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
