"""Make every subject in a picture dance to one driving motion."""

from typing import TYPE_CHECKING

from codance.core.errors import CodanceError
from codance.core.exports import lazy_exports

if TYPE_CHECKING:
    from codance.media.video import read_video, write_video

__all__ = ["CodanceError", "read_video", "write_video"]
__getattr__ = lazy_exports(read_video="codance.media.video", write_video="codance.media.video")
