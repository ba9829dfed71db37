"""Opening video and sound files with FFmpeg, and what their headers say."""

import re
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Stream


def open_container(path: Path) -> InputContainer:
    """Open a local file for reading. Its path is made absolute, so that FFmpeg cannot take it for a URL."""
    return av.open(str(path.absolute()))


def start_seconds(stream: Stream) -> float:
    """Return the time of a stream's first frame on its file's clock."""
    return float((stream.start_time or 0) * (stream.time_base or 0))


def promised_seconds(stream: Stream) -> float:
    """Return a stream's length where its header states it, and 0 where FFmpeg could only estimate it.

    A file that is cut short may decode without an error, so this is how the loss is noticed.
    """
    formats = set(stream.container.format.name.split(","))
    if "matroska" in formats:
        clock = re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", ""))
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3]) if clock else 0
    # An MP3 states its length in the same optional header as the encoder's delay.
    is_mp3_with_header = "mp3" in formats and start_seconds(stream) > 0
    if formats & {"mp4", "flac", "ogg"} or is_mp3_with_header:
        return float((stream.duration or 0) * (stream.time_base or 0))
    return 0
