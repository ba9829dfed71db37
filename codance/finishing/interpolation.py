"""Taking frames to another rate, by FFmpeg's motion-compensated interpolation."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, count

import av
import numpy as np
from av.filter import Graph

MIN_SIDE = 32  # pixels; FFmpeg refuses a smaller frame


def interpolate(frames: Iterable[np.ndarray], from_fps: float, to_fps: float) -> Iterator[np.ndarray]:
    """Yield uint8 frames [H, W, 3] at `to_fps`, from the same first moment on. The last frame is then held for ever.

    A frame whose moment is that of a given one is exactly that one. Only a few are in memory at a time.
    """
    step = Fraction(from_fps / to_fps).limit_denominator(100_000)  # in given frames
    frames = iter(frames)
    first = next(frames)
    height, width = first.shape[:2]
    padding = ((0, max(0, MIN_SIDE - height)), (0, max(0, MIN_SIDE - width)), (0, 0))
    graph = Graph()
    graph.link_nodes(
        graph.add_buffer(
            width=max(width, MIN_SIDE),
            height=max(height, MIN_SIDE),
            format=av.VideoFormat("rgb24"),
            time_base=Fraction(1),
        ),
        graph.add("format", "yuv444p"),
        graph.add("minterpolate", f"fps={1 / step}:scd=none"),  # a dance has no cuts to find
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()

    waiting: dict[Fraction | int, np.ndarray] = {}  # given frames whose moment is yet to come out
    moments = (number * step for number in count())
    for number, pixels in enumerate(_then_held(chain([first], frames))):
        if number % step == 0:
            waiting[number] = pixels
        frame = av.VideoFrame.from_ndarray(np.pad(pixels, padding, "edge"), "rgb24")
        frame.pts, frame.time_base = number, Fraction(1)
        graph.vpush(frame)
        for made in _ready(graph):
            yield waiting.pop(next(moments), made.to_ndarray()[:height, :width])


def _then_held(frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    for frame in frames:
        yield frame
    while True:
        yield frame


def _ready(graph: Graph) -> Iterator[av.VideoFrame]:
    while True:
        try:
            yield graph.vpull()
        except av.error.BlockingIOError:
            return
