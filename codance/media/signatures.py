"""The tag by which a video says that it was generated."""

from pathlib import Path

import av

from codance.media.containers import open_container
from codance.media.pictures import GENERATED


def is_generated_video(file: Path) -> bool:
    """Whether a file is a video with codance's comment in its metadata."""
    if not file.is_file():
        return False
    try:
        with open_container(file) as video:
            return video.metadata.get("comment") == GENERATED
    except (av.FFmpegError, UnicodeDecodeError):
        return False
