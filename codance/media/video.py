"""Reading users' videos within the limits, and writing plain H.264."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Disposition
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from codance.core.errors import CodanceError, first_line
from codance.core.files import atomic, check_size
from codance.media.containers import open_container, promised_seconds
from codance.media.decode import decode_animation, decode_stream
from codance.media.frames import Converter, TimedFrame, to_yuv
from codance.media.pictures import GENERATED, Picture, is_animated, open_picture_file, read_picture
from codance.media.sound import add_sound_track, encode_sound
from codance.media.timing import MAX_FRAMES, at_rate

VIDEO_SUFFIXES = {
    ".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".m2t", ".m2ts", ".m2v", ".m4v", ".mkv",
    ".mod", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".tod", ".ts", ".vob", ".webm", ".wmv",
    ".y4m",
}  # fmt: skip
WRITTEN_FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}  # FFmpeg's name for each
MAX_FRAME_PIXELS = 40_000_000  # 8K has 33 million
MAX_BYTES = 2**36


@dataclass(frozen=True)
class Video:
    """A whole video in memory."""

    frames: np.ndarray  # uint8, [T, H, W, 3]
    fps: float


def read_video(path: str | Path, fps: float | None = None) -> Video:
    """Read every frame of a video, with its mean frame rate; or with `fps`, the same duration at that rate."""
    path = Path(path)
    if fps is not None:
        return Video(np.stack([pixels for _, pixels in stream_video(path, fps)]), fps)
    frames = list(decode_video(path))
    seconds = frames[-1].start + frames[-1].duration
    return Video(np.stack([frame.pixels() for frame in frames]), len(frames) / seconds)


def stream_video(path: Path, fps: float | None = None, start: float = 0) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (number in the file, uint8 [H, W, 3]) for every frame, or for the nearest frame to each tick of `fps`.

    The ticks begin at `start`, in seconds.
    """
    numbered: Iterator[tuple[int, TimedFrame]] = enumerate(decode_video(path))
    if fps:
        numbered = at_rate(((frame.start, frame.duration, (number, frame)) for number, frame in numbered), fps, start)
    return ((number, frame.pixels()) for number, frame in numbered)


def is_video(path: Path) -> bool:
    """Tell whether a path is a video: by its suffix, or for WebP, PNG and AVIF by whether the file is animated."""
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return not path.is_dir()
    return is_animated(path)


def shows_pictures(path: Path) -> bool:
    """Like `is_video`, but false for an MP4 or the like that holds only sound, with or without a cover."""
    if not is_video(path):
        return False
    try:
        with open_container(path) as file:
            return any(not stream.disposition & Disposition.attached_pic for stream in file.streams.video)
    except av.FFmpegError:
        return True  # whoever reads it says what is wrong with it


def check_video_size(path: Path) -> None:
    """Refuse a video file that is past the size limit, without reading any of it."""
    try:
        check_size(path, MAX_BYTES)
    except OSError as error:
        raise CodanceError(f"{path}: {first_line(error)}") from error


def frame_times(path: Path) -> np.ndarray:
    """Decode a video for the time at which each of its N frames starts, and the last one ends: seconds, [N + 1]."""
    starts = []
    for frame in decode_video(path):
        starts.append(frame.start)
    return np.array([*starts, frame.start + frame.duration])


def video_seconds(path: Path) -> float:
    """Measure a video's length, by decoding it."""
    return float(frame_times(path)[-1])


def count_frames(path: Path) -> int:
    """Count a video's frames by decoding it. A header's count is wrong for a trimmed file, and absent in WebM."""
    return sum(1 for _ in decode_video(path))


def write_video(
    path: str | Path,
    pictures: Iterable[Picture | av.VideoFrame],
    fps: float,
    crf: int = 16,
    sound: str | Path | None = None,
    generated: bool = True,
    *,
    sound_start: float = 0,
    preset: str = "medium",
) -> None:
    """Write constant-rate 4:2:0 H.264, tagged as BT.709. An odd side gains a pixel, which 4:2:0 needs.

    The file is an MP4, a MOV or an MKV, as its name says; any other name is refused.
    The video gets whatever sound can be decoded from the file `sound`, from `sound_start` seconds on, for as long
    as the pictures last. With `generated`, its metadata says that a model made it. `crf` and `preset` are x264's.
    A picture may also be a frame from `TimedFrame.for_encoder`.
    """
    container = WRITTEN_FORMATS.get(Path(path).suffix.lower())
    if container is None:
        raise CodanceError(f"{path}: a video's name must end in one of {', '.join(WRITTEN_FORMATS)}")
    options = {} if container == "matroska" else {"movflags": "faststart"}
    convert = Converter()
    frames = (
        picture if isinstance(picture, av.VideoFrame) else to_yuv(_with_even_sides(read_picture(picture)), convert)
        for picture in pictures
    )
    first = next(frames)
    with (
        atomic(Path(path)) as partial,
        av.open(partial.absolute(), "w", container, options=options) as file,
    ):
        if generated:
            file.metadata["comment"] = GENERATED
        stream = _add_h264_stream(file, first.height, first.width, fps, crf, preset)
        track = add_sound_track(file, Path(sound)) if sound else None

        count = 0
        for frame in chain([first], frames):
            file.mux(stream.encode(frame))
            count += 1
        file.mux(stream.encode())

        if sound and track:
            for packet in encode_sound(Path(sound), track, count / fps, sound_start):
                file.mux(packet)


def _with_even_sides(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[:2]
    return np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")


def _add_h264_stream(
    file: OutputContainer, height: int, width: int, fps: float, crf: int, preset: str
) -> av.VideoStream:
    # With mbtree, x264 can encode the same frames differently from one call to the next.
    options = {"crf": str(crf), "preset": preset, "mbtree": "0"}
    stream = file.add_stream("libx264", Fraction(fps).limit_denominator(1001), options=options)
    codec = stream.codec_context
    codec.height, codec.width, codec.pix_fmt = height, width, "yuv420p"
    codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
    codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
    return stream


def decode_video(path: Path) -> Iterator[TimedFrame]:
    """Yield the frames of a video or an animated picture, after checking its header against the limits."""
    check_video_size(path)
    if is_animated(path):
        with open_picture_file(path) as image:
            _check_limits(path, image.width * image.height, getattr(image, "n_frames", 1))
            yield from decode_animation(image, path)
        return
    try:
        with open_container(path) as file:
            stream = file.streams.best("video")
            if not isinstance(stream, av.VideoStream):
                raise CodanceError(f"{path}: holds no video")
            codec = stream.codec_context
            if codec is None:
                raise CodanceError(f"{path}: its video is in a format that cannot be decoded")
            frame_pixels = codec.width * codec.height * float(stream.sample_aspect_ratio or 1)
            _check_limits(path, frame_pixels, promised_seconds(stream) * float(stream.average_rate or 0))
            for count, frame in enumerate(decode_stream(stream, path), 1):
                _check_limits(path, frame_pixels, count)  # not every header gives the length
                yield frame
    except av.InvalidDataError as error:
        raise CodanceError(f"{path}: damaged, cut short or not a video") from error
    except MemoryError:
        raise  # FFmpeg's is also an FFmpegError, but is no fault of the file
    except av.FFmpegError as error:
        raise CodanceError(f"{path}: {first_line(error)}") from error


def _check_limits(path: Path, frame_pixels: float, frames: float) -> None:
    if frame_pixels > MAX_FRAME_PIXELS:
        raise CodanceError(f"{path}: its frames are larger than the limit of {MAX_FRAME_PIXELS // 10**6} megapixels")
    if frames > MAX_FRAMES:
        raise CodanceError(f"{path}: longer than the limit of {MAX_FRAMES:,} frames")
