"""One unbroken timeline for a stream whose timestamps start again, as they do where recordings were joined."""

from collections.abc import Iterator

from av.format import Flags
from av.stream import Stream

# In seconds, as the ffmpeg program has them: timestamps that go back or skip ahead by more are of another recording.
MAX_STEP_BACK, MAX_GAP = 0.1, 10


class Clock:
    """Times a stream's frames, in seconds. Up to the first jump, its times are the file's own."""

    def __init__(self, stream: Stream, lead_offsets: Iterator[float] | None = None) -> None:
        """With `lead_offsets`, the `offset` of another stream after each of its jumps, this one keeps in step."""
        self.offset = 0.0  # what is added to the file's timestamps
        self.end = 0.0  # of the last frame
        self._start: float | None = None
        self._lead_offsets = lead_offsets
        self._may_skip_ahead = bool(stream.container.format.flags & Flags.ts_discont.value)

    def place(self, timestamp: float | None, duration: float) -> float:
        """Return when the next frame starts. One with no timestamp follows the last."""
        if timestamp is None:
            start = self.end
        else:
            if self._is_jump(timestamp + self.offset):
                leads = self._lead_offsets
                self.offset = self.end - timestamp if leads is None else next(leads, self.offset)
            start = timestamp + self.offset
        self._start, self.end = start, start + duration
        return start

    def _is_jump(self, start: float) -> bool:
        if self._start is None:
            return False
        return start < self._start - MAX_STEP_BACK or (self._may_skip_ahead and start > self.end + MAX_GAP)
