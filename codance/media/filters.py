"""FFmpeg's filters, chosen by what a video's file says about showing it: fields, crop, alpha and display matrix."""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple, Self, TypeVar

import av
from av.filter import Graph

from codance.media.canvas import Size

T = TypeVar("T")

# One frame for each pair of fields, which is how other programs count frames, and so how keypoints are numbered.
DEINTERLACE = "bwdif=mode=send_frame:deint=interlaced"
TO_RGB = "scale=flags=bicubic+accurate_rnd+full_chroma_int"
# A picture on white is the negative of its negative on black.
ON_WHITE = [TO_RGB, "format=gbrap", "negate", "premultiply=inplace=1", "setparams=alpha_mode=straight", "negate"]
# By whether the axes are swapped, and then x and y are reversed. `vflip` alone leaves rows in reverse memory order.
ORIENTATIONS = {
    (False, False, False): [],
    (False, True, False): ["hflip"],
    (False, False, True): ["vflip", "copy"],
    (False, True, True): ["vflip", "hflip"],
    (True, False, False): ["transpose=cclock_flip"],
    (True, True, False): ["transpose=clock"],
    (True, False, True): ["transpose=cclock"],
    (True, True, True): ["transpose=clock_flip"],
}


class Display(NamedTuple):
    """How a stream's frames are to be shown."""

    margins: tuple[int, ...]  # pixels to crop from the top, bottom, left and right
    orientation: tuple[bool, bool, bool]  # a key of `ORIENTATIONS`
    is_on_white: bool  # already, as FFmpeg's decoder leaves a GIF

    @classmethod
    def of(cls, stream: av.VideoStream, first: av.VideoFrame) -> Self:
        """Read the side data of a stream and of its first frame. A rotation is taken to the nearest quarter turn."""
        side_data = stream.codec_context.coded_side_data
        margins = struct.unpack_from("<4I", side_data.get("frame_cropping", bytes(16)))
        own_matrix = first.side_data.get("DISPLAYMATRIX")
        matrix = side_data.get("display_matrix") if own_matrix is None else bytes(own_matrix)
        a, b, _, c, d = struct.unpack_from("=5i", matrix) if matrix else (1, 0, 0, 0, 1)
        # The matrix takes (x, y) to (ax + cy, bx + dy).
        orientation = (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)
        return cls(margins, orientation, is_on_white=stream.codec_context.name == "gif")

    def size(self, frame: av.VideoFrame, pixel_aspect: float) -> Size:
        """The frame's size on a screen with square pixels."""
        top, bottom, left, right = self.margins
        height, width = frame.height - top - bottom, round((frame.width - left - right) * pixel_aspect)
        is_transposed = self.orientation[0]
        return Size(width, height) if is_transposed else Size(height, width)

    def filters(self, frame: av.VideoFrame) -> list[str]:
        """The filters that crop such a frame, put it on white and turn it upright. An ordinary video needs none."""
        filters = []
        if any(self.margins):
            top, bottom, left, right = self.margins
            filters.append(f"crop=iw-{left + right}:ih-{top + bottom}:{left}:{top}:exact=1")
        has_alpha = frame.format.has_palette or any(component.is_alpha for component in frame.format.components)
        if has_alpha and not self.is_on_white:
            filters += ON_WHITE
        return filters + ORIENTATIONS[self.orientation]


def letterbox(size: Size, screen: Size) -> list[str]:
    """The filters that put a frame that is shown at `size` whole on `screen`, between black bars."""
    scale = min(screen.height / size.height, screen.width / size.width)
    height, width = (max(1, round(side * scale)) for side in size)
    return [f"{TO_RGB}:w={width}:h={height}", "format=gbrp", f"pad={screen.width}:{screen.height}:-1:-1"]


class FilterChain:
    """Filters, written as for `ffmpeg -vf`, that are set up for frames like `template`."""

    def __init__(self, filters: list[str], template: av.VideoFrame) -> None:
        self._graph = Graph()
        source = self._graph.add(
            "buffer",
            video_size=f"{template.width}x{template.height}",
            pix_fmt=template.format.name,
            colorspace=str(int(template.colorspace)),
            range=str(int(template.color_range)),
            time_base=str(template.time_base or 1),
        )
        nodes = [self._graph.add(*each.split("=", 1)) for each in filters]
        self._graph.link_nodes(source, *nodes, self._graph.add("buffersink")).configure()

    def __call__(self, frame: av.VideoFrame | None) -> list[av.VideoFrame]:
        """Put in a frame, or None after the last, and return the frames that are ready."""
        self._graph.vpush(frame)
        ready = []
        while True:
            try:
                ready.append(self._graph.vpull())
            except (av.BlockingIOError, av.EOFError):
                return ready


def deinterlaced(frames: Iterable[tuple[T, av.VideoFrame]]) -> Iterator[tuple[T, av.VideoFrame]]:
    """Deinterlace the frames that are marked as interlaced. All are of one size, and each keeps its label."""
    remaining = iter(frames)
    for label, frame in remaining:
        if frame.interlaced_frame:
            break
        yield label, frame
    else:
        return
    deinterlace = FilterChain([DEINTERLACE], frame)
    labels = deque[T]()  # the filter looks a frame ahead
    for label, frame in chain([(label, frame)], remaining):  # noqa: B020
        labels.append(label)
        yield from ((labels.popleft(), ready) for ready in deinterlace(frame))
    yield from ((labels.popleft(), ready) for ready in deinterlace(None))
