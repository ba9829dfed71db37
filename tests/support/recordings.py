"""Small videos as cameras, phones and editors store them, written with PyAV and none of codance's code."""

import struct
from fractions import Fraction

import av
import numpy as np

HEIGHT, WIDTH = 48, 64
SOUND_RATE = 48_000


def numbered(count, first=0, height=HEIGHT, width=WIDTH):
    """Frames [T, H, W, 3] whose top left quarter is a grey of 20 + 4 times their number. No flip or turn keeps one."""
    frames = np.zeros((count, height, width, 3), np.uint8)
    frames[:, : height // 2, width // 2 :] = (200, 60, 60)
    frames[:, height // 2 :, : width // 2] = (60, 60, 200)
    frames[:, height // 2 :, width // 2 :] = (60, 180, 60)
    frames[:, : height // 2, : width // 2] = 20 + 4 * np.arange(first, first + count)[:, None, None, None]
    return frames


def numbers_of(frames):
    height, width = frames.shape[1:3]
    return ((frames[:, height // 4, width // 4].mean(-1) - 20) / 4).round().astype(int).tolist()


def record(file, frames, codec="libx264", rate=30, *, ticks=None, pix_fmt="yuv420p", options=None, **settings):
    """Write RGB or RGBA frames, each at its tick of `rate`.

    settings: `turn` as (degrees anticlockwise, then mirrored, then upside down), `pixel_aspect`, and `sound` as
    float samples from the first frame on.
    """
    ticks = ticks or range(len(frames))
    height, width = frames[0].shape[:2]
    with av.open(file, "w") as output:
        stream = output.add_stream(codec, rate, options or {}, width=width, height=height, pix_fmt=pix_fmt)
        stream.codec_context.bit_rate = 2_000_000
        stream.codec_context.qmax = 4
        stream.codec_context.qmin = 1
        if "turn" in settings:
            stream.set_display_rotation(*settings["turn"])
        if "pixel_aspect" in settings:
            stream.codec_context.sample_aspect_ratio = settings["pixel_aspect"]
        packets = []
        if "sound" in settings:
            track = output.add_stream("mp2", SOUND_RATE, layout="mono")
            sound = av.AudioFrame.from_ndarray(np.float32(settings["sound"])[None], "flt", "mono")
            sound.sample_rate, sound.pts = SOUND_RATE, round(ticks[0] / rate * SOUND_RATE)
            packets += [*track.encode(sound), *track.encode()]
        for tick, pixels in zip(ticks, frames, strict=True):
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels), "rgba" if pixels.shape[2] == 4 else "rgb24"
            )
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            packets += stream.encode(frame)
        output.mux([*packets, *stream.encode()])
    return file


def join(file, *pieces):
    """Join transport streams as `cat` does."""
    file.write_bytes(b"".join(piece.read_bytes() for piece in pieces))
    return file


def add_clean_aperture(file, height, width, right=0, down=0):
    """Give a MOV a `clap` box: a window of this size, whose centre is so many pixels from the frame's."""
    data = bytearray(file.read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, right, 1, down, 1)
    place = data.rindex(b"moov")  # it follows the frames, so nothing that it points to moves
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        place = data.index(parent, place)
        struct.pack_into(">I", data, place - 4, struct.unpack_from(">I", data, place - 4)[0] + len(box))
    place = data.index(b"avcC", place) - 4
    file.write_bytes(data[:place] + box + data[place:])
    return file
