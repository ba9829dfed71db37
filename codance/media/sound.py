"""The sound of a driving video or a music file: checked before sampling, and carried over to the result."""

import logging
import math
import wave
from collections.abc import Iterator
from itertools import chain, groupby
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Disposition

from codance.core.errors import CodanceError, first_line
from codance.media.clock import Clock
from codance.media.containers import open_container, promised_seconds, start_seconds
from codance.media.decode import picture_offsets
from codance.media.pictures import is_animated

logger = logging.getLogger(__name__)

SAMPLE_RATE = 48_000
SAMPLE_FORMAT = "fltp"  # planar float, which the AAC encoder takes
LAYOUT = "stereo"
SLACK_SECONDS = 0.25  # encoders pad a track, and headers round its length


def has_sound(path: Path) -> bool:
    """Tell whether a file has a sound track that can be decoded."""
    return _first_decodable(path, _list_tracks(path)) is not None


def has_sound_track(path: Path) -> bool:
    """Whether a file has any sound track, even one that cannot be decoded."""
    return bool(_list_tracks(path))


def check_sound(path: Path | None, required: bool, seconds: float | None = None, start: float = 0) -> None:
    """Decode a file's sound as `write_video` will, to find any fault before the long work starts.

    Where the sound is `required`, a track that is missing, undecodable, damaged or over by `start` raises
    `CodanceError`. Otherwise a fault is logged as a warning, and `write_video` carries over what can be decoded. With
    `seconds`, the length of the result, only that much is checked, from `start` on.
    """
    if path is None:
        return
    tracks = _list_tracks(path)
    if not tracks:
        if required:
            raise CodanceError(f"{path}: holds no sound; for its frame rate alone, give --motion-fps instead")
        return

    index = _first_decodable(path, tracks)
    if index is None:
        fault = "its sound is damaged, or in a format that cannot be decoded, such as spatial audio"
        outcome = "the result will be silent"
    else:
        reader = _TrackReader(path, index)
        damage = _find_damage(reader, math.inf if seconds is None else start + seconds)
        end = reader.position - reader.origin
        if damage is not None:
            fault = f"its sound is damaged or cut short, at {damage:.1f} s"
            outcome = "the result will be silent where sound is missing"
        elif end <= start:
            fault = f"its sound lasts only {end:.2f} s, so it cannot start at {start:g} s"
            outcome = "the result will be silent"
        else:
            return
    if required:
        raise CodanceError(f"{path}: {fault}")
    logger.warning("%s: %s; %s", path, fault, outcome)


def add_sound_track(output: OutputContainer, source: Path) -> av.AudioStream | None:
    """Add an AAC track to `output` for the sound of `source`, or return None if it has none that can be decoded."""
    return output.add_stream("aac", SAMPLE_RATE, layout=LAYOUT) if has_sound(source) else None


def encode_sound(source: Path, track: av.AudioStream, seconds: float, start: float = 0) -> Iterator[av.Packet]:
    """Encode `seconds` of the sound of `source` for `track`, from `start` seconds after its first picture."""
    index = _first_decodable(source, _list_tracks(source))
    if index is None:
        return
    reader = _TrackReader(source, index, start)
    for frame in _aligned(reader, seconds):
        yield from track.encode(frame)
    if reader.position <= reader.origin:
        logger.warning("%s: has no sound after %g s, so the video is silent", source, start)
    yield from track.encode(None)


class _TrackReader:
    """Decodes one sound track to the output's sample format, passing over damage and noting where it was.

    Times are in seconds on the track's `Clock`.
    """

    def __init__(self, path: Path, index: int, start: float = 0) -> None:
        self.path = path
        self.index = index
        with open_container(path) as file:
            track = file.streams[index]
            self.origin = start_seconds(file.streams.best("video") or track) + start  # the result's time 0
            self.position = start_seconds(track)  # the end of what has been decoded
            self.promised_end = _wav_seconds(path) if file.format.name == "wav" else promised_seconds(track)
        self.first_damage: float | None = None

    def frames(self) -> Iterator[av.AudioFrame]:
        """Yield the track as 48 kHz stereo. Its own format may change on the way, as in a broadcast."""
        try:
            for _, run in groupby(self._decode(), lambda each: (each.format.name, each.layout.name, each.sample_rate)):
                resampler = av.AudioResampler(SAMPLE_FORMAT, LAYOUT, SAMPLE_RATE)
                for frame in chain(run, [None]):
                    yield from resampler.resample(frame)
        except av.FFmpegError as error:
            self._note_damage(error, self.position)

    def _decode(self) -> Iterator[av.AudioFrame]:
        # A stray packet at either end, such as a tag or the rest of a frame that was cut, loses no sound.
        has_started = False
        failure: av.FFmpegError | None = None
        with open_container(self.path) as file:
            track = file.streams[self.index]
            assert isinstance(track, av.AudioStream)
            has_pictures = any(
                each.codec_context and not each.disposition & Disposition.attached_pic for each in file.streams.video
            )
            clock = Clock(track, picture_offsets(self.path) if has_pictures else None)
            clock.end = self.position
            for packet in file.demux(track):
                try:
                    frames = packet.decode()
                except av.FFmpegError as error:
                    failure = error
                    if _packet_seconds(packet) + clock.offset > self.position + SLACK_SECONDS:
                        self._note_damage(error, self.position)
                    continue
                for frame in frames:
                    if failure and has_started:
                        self._note_damage(failure, self.position)
                    has_started, failure = True, None
                    start = clock.place(frame.time, frame.samples / frame.sample_rate)
                    if clock.offset and frame.time_base:
                        frame.pts = round(start / frame.time_base)
                    self.position = clock.end
                    yield frame

    def _note_damage(self, error: av.FFmpegError, time: float) -> None:
        if isinstance(error, MemoryError):
            raise error  # no fault of the file
        if self.first_damage is None:
            self.first_damage = time


def _packet_seconds(packet: av.Packet) -> float:
    return float((packet.pts or 0) * (packet.time_base or 0))


def _wav_seconds(path: Path) -> float:
    """Return the length in a WAV's header, or 0 if it states none. FFmpeg reports the length of what is there."""
    try:
        with wave.open(str(path)) as file:
            data_bytes = file.getnframes() * file.getnchannels() * file.getsampwidth()
            is_placeholder = data_bytes > 2**31 - 2**16  # as a program writes to a pipe
            return 0 if is_placeholder else file.getnframes() / max(1, file.getframerate())
    except (wave.Error, EOFError, RuntimeError):
        return 0


def _list_tracks(path: Path) -> list[int]:
    """List the stream indices of a file's sound tracks, with the one that a player would choose first."""
    if is_animated(path):
        return []
    try:
        with open_container(path) as file:
            best = file.streams.best("audio")
            return [track.index for track in sorted(file.streams.audio, key=lambda track: track is not best)]
    except av.InvalidDataError as error:
        raise CodanceError(f"{path}: damaged, cut short, or neither sound nor video") from error
    except av.FFmpegError as error:
        raise CodanceError(f"{path}: {first_line(error)}") from error


def _first_decodable(path: Path, tracks: list[int]) -> int | None:
    """Return the first of the tracks that gives any sound. Phones store spatial audio beside a plain track."""
    for index in tracks:
        if next(_TrackReader(path, index).frames(), None) is not None:
            return index
    return None


def _find_damage(reader: _TrackReader, seconds: float) -> float | None:
    """Read the first `seconds`, and return the time of the first sound that is lost in them, or None if none is."""
    for _ in reader.frames():
        if reader.first_damage is not None or reader.position - reader.origin >= seconds:
            break
    damage = reader.first_damage
    if damage is None and reader.position < reader.promised_end - SLACK_SECONDS:
        damage = reader.position
    if damage is None or damage - reader.origin >= seconds:
        return None
    return max(0, damage - reader.origin)


def _aligned(reader: _TrackReader, seconds: float) -> Iterator[av.AudioFrame]:
    """Yield `seconds` of sound from the reader's origin on, with silence where it starts late or has a gap."""
    written = 0  # samples
    wanted = round(seconds * SAMPLE_RATE)
    jitter = SAMPLE_RATE // 50  # timestamps are rounded, so a smaller gap or overlap is none
    for frame in reader.frames():
        samples = np.nan_to_num(frame.to_ndarray()).clip(-4, 4)  # [2, N]; the encoder refuses wild values
        start = written if frame.time is None else round((frame.time - reader.origin) * SAMPLE_RATE)
        gap = min(start, wanted) - written
        if gap > jitter:
            samples = np.pad(samples, ((0, 0), (gap, 0)))
        elif gap < -jitter or (gap < 0 and written == 0):
            samples = samples[:, -gap:]
        samples = samples[:, : wanted - written]
        if samples.size:
            aligned = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), SAMPLE_FORMAT, LAYOUT)
            aligned.sample_rate, aligned.pts = SAMPLE_RATE, written
            yield aligned
            written += samples.shape[1]
        if written == wanted:
            return
