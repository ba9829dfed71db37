"""Make every subject in a picture dance to one driving motion."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from codance.media.video import read_video

from codance.core.errors import CodanceError

__all__ = ["CodanceError", "read_video"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `codance --help` does not wait for FFmpeg.
    if name == "read_video":
        from codance.media.video import read_video

        return read_video
    raise AttributeError(f"module 'codance' has no attribute '{name}'")
