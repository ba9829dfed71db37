"""Make every subject in a picture dance to one driving motion."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from codance.media.video import read_video, write_video

from codance.core.errors import CodanceError

__all__ = ["CodanceError", "read_video", "write_video"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `codance --help` does not wait for FFmpeg.
    if name in __all__:
        from codance.media import video

        return getattr(video, name)
    raise AttributeError(f"module 'codance' has no attribute '{name}'")
