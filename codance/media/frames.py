"""One frame of a video, which is converted only when it is asked for, and straight to the size that is needed."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import av
import numpy as np
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from codance.media import hdr
from codance.media.canvas import Crop, Size

EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
BT709: dict[str, Any] = {"dst_colorspace": Colorspace.ITU709, "dst_color_range": "MPEG"}


@dataclass(frozen=True)
class Converter:
    """FFmpeg's scalers for the frames of one video. There is one for each output, since setting one up is slow."""

    scalers: dict[tuple[str, Size], VideoReformatter] = field(default_factory=lambda: defaultdict(VideoReformatter))

    def __call__(self, frame: av.VideoFrame, form: str, size: Size, **options: Any) -> av.VideoFrame:
        """Convert a frame to the pixel format `form` at `size`. The options are `VideoReformatter.reformat`'s."""
        return self.scalers[form, size].reformat(frame, size.width, size.height, form, **options)


class TimedFrame:
    """A frame as a player shows it: upright, in SDR, with square pixels. Times are in seconds from the first frame."""

    def __init__(
        self,
        start: float,
        duration: float,
        content: av.VideoFrame | Callable[[], av.VideoFrame | np.ndarray],
        convert: Converter,
        size: Size | None = None,
    ) -> None:
        """`content` is an upright frame, or a function that returns one or a picture, as uint8 [H, W, 3].

        With `size`, it is shown scaled to that.
        """
        self.start, self.duration = start, duration
        self._content, self._convert, self._size = content, convert, size

    @property
    def size(self) -> Size:
        """In pixels, as it is shown."""
        return self._size or Size(self._frame.height, self._frame.width)

    def pixels(self, crop: Crop | None = None) -> np.ndarray:
        """RGB, as uint8 [H, W, 3]: the whole frame at its own size, or else `crop` of it."""
        crop = crop or Crop.whole(self.size)
        frame, size = self._frame, crop.scaled
        if self._is_hdr:
            signal = self._convert(frame, "rgb48le", size, interpolation=EXACT).to_ndarray()
            rgb = hdr.tone_map(signal, frame.color_trc, frame.color_primaries)
        else:
            rgb = self._convert(frame, "rgb24", size, interpolation=EXACT).to_ndarray()
        return rgb[crop.window].copy()

    def grey(self, size: Size) -> np.ndarray:
        """The frame's luma at `size`, as uint8 [H, W]. It is for measuring, so HDR is not tone-mapped."""
        grey = self._convert(self._frame, "gray", size, interpolation=Interpolation.AREA)
        return np.ascontiguousarray(grey.to_ndarray())

    def for_encoder(self, crop: Crop) -> av.VideoFrame:
        """`crop` of the frame as 4:2:0 BT.709, without a detour through RGB. The crop's corner and sides are even."""
        if self._is_hdr:
            return to_yuv(self.pixels(crop), self._convert)
        scaled = self._convert(self._frame, "yuv420p", crop.scaled, interpolation=EXACT, **BT709)
        planes = []
        for plane, step in zip(scaled.planes, (1, 2, 2), strict=True):
            values = np.asarray(plane, np.uint8).reshape(-1, plane.line_size)[: plane.height, : plane.width]
            rows, columns = (slice(side.start // step, side.stop // step) for side in crop.window)
            planes.append(values[rows, columns].ravel())
        return av.VideoFrame.from_ndarray(np.concatenate(planes).reshape(-1, crop.size.width), "yuv420p")

    @cached_property
    def _frame(self) -> av.VideoFrame:
        content = self._content() if callable(self._content) else self._content
        return content if isinstance(content, av.VideoFrame) else av.VideoFrame.from_ndarray(content, "rgb24")

    @property
    def _is_hdr(self) -> bool:
        return self._frame.color_trc in (hdr.HLG, hdr.PQ)


def to_yuv(pixels: np.ndarray, convert: Converter) -> av.VideoFrame:
    """Convert RGB, uint8 [H, W, 3] with even sides, to 4:2:0 BT.709."""
    rgb = av.VideoFrame.from_ndarray(pixels, "rgb24")
    return convert(rgb, "yuv420p", Size.of(pixels), interpolation=EXACT, **BT709)
