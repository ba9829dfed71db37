"""A video reads as a good player shows it."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from support.recordings import HEIGHT, SOUND_RATE, WIDTH, add_clean_aperture, join, numbered, numbers_of, record

from codance import CodanceError, read_video, write_video
from codance.media.canvas import Crop, Size
from codance.media.video import decode_video, frame_times, is_video

CODECS = {
    ".mp4": ["libx264", "libx265", "mpeg4", "libvpx-vp9"],
    ".mov": ["libx264", "mpeg4", "prores_ks"],
    ".3gp": ["libx264", "mpeg4"],
    ".mkv": ["libx264", "libx265", "mpeg4", "mpeg2video", "ffv1"],
    ".webm": ["libvpx", "libvpx-vp9"],
    ".avi": ["libx264", "mpeg4", "mpeg2video", "ffv1"],
    ".ts": ["libx264", "libx265", "mpeg2video"],
    ".m2ts": ["libx264", "mpeg2video"],
    ".mpg": ["mpeg2video"],
    ".flv": ["libx264"],
    ".wmv": ["wmv2"],
}
HAS_MATRIX = {".mp4", ".mov", ".3gp", ".mkv", ".webm"}
RATES = [Fraction(24000, 1001), 24, 25, Fraction(30000, 1001), 30, 50, 60]


def difference(frames, expected):
    assert frames.shape == expected.shape
    return np.abs(frames.astype(int) - expected).mean()


def stored_for(frames, degrees, is_mirrored, is_upside_down):
    """The frames that a player turns and then flips into these."""
    unflipped = frames[:, :: -1 if is_upside_down else 1, :: -1 if is_mirrored else 1]
    return np.rot90(unflipped, -degrees // 90, axes=(1, 2))


@pytest.mark.parametrize("seed", range(60))
def test_any_recording_of_a_clip_reads_as_the_same_frames_at_the_same_times(tmp_path, seed):
    rng = np.random.default_rng(seed)
    suffix = str(rng.choice(list(CODECS)))
    codec, rate = str(rng.choice(CODECS[suffix])), RATES[rng.integers(len(RATES))]
    count, b_frames = rng.integers(8, 30), rng.integers(4)
    clip = numbered(2 * count, height=96, width=128)[::2]  # x265 crashes on narrower frames
    options = {
        "libx264": {"x264-params": f"bframes={b_frames}:b-adapt=0:scenecut=0"},
        "libx265": {"x265-params": f"bframes={b_frames}:b-adapt=0:log-level=none"},
        "mpeg4": {"bf": str(b_frames)},
        "mpeg2video": {"bf": str(b_frames)},
    }.get(codec)
    pix_fmt = "yuv422p10le" if codec == "prores_ks" else "yuv420p"
    turn = (90 * int(rng.integers(4)), *(rng.random(2) < 0.5).tolist()) if suffix in HAS_MATRIX else (0, False, False)
    stored = stored_for(clip, *turn)
    file = record(tmp_path / f"clip{suffix}", stored, codec, rate, pix_fmt=pix_fmt, options=options, turn=turn)

    frames = read_video(file).frames
    np.testing.assert_allclose(numbers_of(frames), numbers_of(clip), atol=1)  # neighbours differ by 2
    assert difference(frames, clip) < 5
    np.testing.assert_allclose(frame_times(file), np.arange(count + 1) / float(rate), atol=0.002)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_the_display_matrix_applies_to_pixels_to_luma_and_to_what_is_encoded(tmp_path, degrees, is_mirrored):
    clip, turn = numbered(1), (degrees, is_mirrored, False)
    (frame,) = decode_video(record(tmp_path / "phone.mov", stored_for(clip, *turn), turn=turn))
    write_video(tmp_path / "again.mp4", [frame.for_encoder(Crop.whole(frame.size))], 30)
    assert difference(frame.pixels(), clip[0]) < 4
    assert difference(frame.grey(frame.size), clip[0] @ [0.299, 0.587, 0.114]) < 4
    assert difference(read_video(tmp_path / "again.mp4").frames, clip) < 6


def test_wide_pixels_are_stretched_before_the_picture_is_turned(tmp_path):
    file = record(tmp_path / "x.mp4", numbered(2), turn=(90, False, False), pixel_aspect=Fraction(3, 2))
    assert read_video(file).frames.shape == (2, WIDTH * 3 // 2, HEIGHT, 3)


def test_b_frames_in_an_avi_are_resampled_in_order(tmp_path):
    file = record(tmp_path / "x.avi", numbered(30), options={"x264-params": "bframes=3:b-adapt=0"})
    assert numbers_of(read_video(file, 16).frames)[:5] == [0, 2, 4, 6, 7]


@pytest.mark.parametrize("first_ticks", [(0, 0, 0), (900, 5, 0), (0, 9000, 18000)])
def test_joined_recordings_play_one_after_the_other(tmp_path, first_ticks):
    pieces = [
        record(tmp_path / f"{number}.ts", numbered(15, 15 * number), ticks=range(tick, tick + 15))
        for number, tick in enumerate(first_ticks)
    ]
    assert numbers_of(read_video(join(tmp_path / "x.mts", *pieces), 30).frames) == list(range(45))


@pytest.mark.parametrize(("name", "pause"), [("x.ts", 2), ("x.mkv", 20)])
def test_a_pause_in_one_recording_is_kept(tmp_path, name, pause):
    file = record(tmp_path / name, numbered(6), rate=10, ticks=[0, 1, 2, *range(10 * pause, 10 * pause + 3)])
    assert frame_times(file)[3] == pytest.approx(pause)


def test_the_sound_of_joined_recordings_stays_with_its_pictures(tmp_path):
    seconds = np.arange(SOUND_RATE) / SOUND_RATE
    beep = 0.6 * np.sin(2765 * seconds) * (seconds > 0.5)
    first = record(tmp_path / "1.ts", numbered(30), sound=np.zeros(SOUND_RATE * 3 // 4))
    file = join(tmp_path / "x.mts", first, record(tmp_path / "2.ts", numbered(30), sound=beep))
    write_video(tmp_path / "out.mp4", read_video(file).frames, 30, sound=file)
    with av.open(tmp_path / "out.mp4") as result:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in result.decode(audio=0)])
    assert np.argmax(np.abs(samples) > 0.2) / SOUND_RATE == pytest.approx(1.5, abs=0.02)


def changing_size(folder, height, width):
    first = record(folder / "1.ts", numbered(5))
    second = record(folder / "2.ts", numbered(5, 5, height, width), ticks=range(5, 10))
    return read_video(join(folder / "x.ts", first, second)).frames


def test_frames_of_another_size_are_scaled_to_the_first(tmp_path):
    assert difference(changing_size(tmp_path, 2 * HEIGHT, 2 * WIDTH), numbered(10)) < 4


def test_frames_of_another_shape_are_shown_whole_between_bars(tmp_path):
    expected = np.pad(numbered(5, 5, HEIGHT, WIDTH // 2), ((0, 0), (0, 0), (WIDTH // 4, WIDTH // 4), (0, 0)))
    assert difference(changing_size(tmp_path, 2 * HEIGHT, WIDTH)[5:], expected) < 4


def moving_bar(count):
    frames = np.zeros((count, HEIGHT, WIDTH, 3), np.uint8)
    for number, frame in enumerate(frames):
        frame[:, 5 * number : 5 * number + 8] = 255
    return frames


def woven(fields, first_row):
    frames = fields[::2].copy()
    frames[:, 1 - first_row :: 2] = fields[1::2, 1 - first_row :: 2]
    return frames


def record_fields(file, fields, order):
    """The encoder takes the order of the fields from each frame's flags, which only a filter can set."""
    graph = av.filter.Graph()
    source = graph.add_buffer(width=WIDTH, height=HEIGHT, format="rgb24", time_base=Fraction(1, 25))
    graph.link_nodes(source, graph.add("setfield", order), graph.add("buffersink")).configure()
    with av.open(file, "w") as output:
        stream = output.add_stream("libx264", 25, {"flags": "+ildct", "crf": "5"}, width=WIDTH, height=HEIGHT)
        for number, pixels in enumerate(woven(fields, ["tff", "bff"].index(order))):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number
            graph.vpush(frame)
            output.mux(stream.encode(graph.vpull()))
        output.mux(stream.encode())
    return file


@pytest.mark.parametrize("order", ["tff", "bff"])
def test_an_interlaced_frame_shows_its_first_field_without_combs(tmp_path, order):
    fields = moving_bar(10)
    assert difference(read_video(record_fields(tmp_path / "x.mts", fields, order)).frames, fields[::2]) < 4


def test_interlaced_frames_keep_their_times(tmp_path):
    file = record_fields(tmp_path / "x.mts", moving_bar(10), "tff")
    np.testing.assert_allclose(frame_times(file), np.arange(6) / 25)


def test_stripes_in_a_progressive_video_are_kept(tmp_path):
    frames = woven(moving_bar(10), 0)
    assert difference(read_video(record(tmp_path / "x.mp4", frames)).frames, frames) < 2


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("x.webm", "libvpx-vp9", "yuva420p"),
        ("x.webm", "libvpx", "yuva420p"),
        ("x.mov", "prores_ks", "yuva444p10le"),
        ("x.mov", "qtrle", "argb"),
        ("x.mkv", "ffv1", "yuva420p"),
    ],
)
def test_what_is_transparent_is_white(tmp_path, name, codec, pix_fmt):
    clip = numbered(3)
    alpha = np.broadcast_to(np.uint8([0, 128, 255, 255]).repeat(WIDTH // 4)[:, None], (*clip.shape[:3], 1))
    options = {"auto-alt-ref": "0"} if codec == "libvpx" else None
    file = record(tmp_path / name, np.concatenate([clip, alpha], -1), codec, pix_fmt=pix_fmt, options=options)
    assert difference(read_video(file).frames, 255 - (255 - clip) * (alpha / 255)) < 3


def test_what_is_transparent_in_a_gif_is_white(tmp_path):
    alpha = np.broadcast_to(np.uint8([0, 255]).repeat(WIDTH // 2), (HEIGHT, WIDTH))
    first, second = (Image.fromarray(np.dstack([frame, np.roll(alpha, 8 * n)])) for n, frame in enumerate(numbered(2)))
    first.save(tmp_path / "x.gif", save_all=True, append_images=[second], duration=100, disposal=2)
    assert read_video(tmp_path / "x.gif").frames[:, :, 8 : WIDTH // 2].min() == 255


@pytest.mark.parametrize("degrees", [0, 90])
def test_a_clean_aperture_is_cropped_to_before_the_picture_is_turned(tmp_path, degrees):
    clip = numbered(3)
    bordered = np.pad(clip, ((0, 0), (4, 12), (14, 2), (0, 0)), constant_values=255)
    file = record(tmp_path / "x.mov", bordered, turn=(degrees, False, False))
    add_clean_aperture(file, HEIGHT, WIDTH, right=6, down=-4)
    assert difference(read_video(file).frames, np.rot90(clip, degrees // 90, axes=(1, 2))) < 4


def test_a_frame_is_the_same_whichever_others_were_asked_for(tmp_path):
    file = record(tmp_path / "x.mp4", numbered(6), turn=(90, False, False))
    backwards = [frame.pixels(Crop.whole(Size(WIDTH, HEIGHT))) for frame in list(decode_video(file))[::-2]]
    np.testing.assert_array_equal(backwards, read_video(file).frames[::-2])


@pytest.mark.parametrize("name", ["a.ts", "a.3gp", "a.M2TS", "a.mxf", "a.vob", "a.ogv"])
def test_the_suffixes_of_cameras_and_discs_are_videos(tmp_path, name):
    assert is_video(tmp_path / name)


@pytest.mark.parametrize(("name", "mark"), [("x.mp4", b"ftypisom"), ("x.MOV", b"ftypqt"), ("x.mkv", b"matroska")])
def test_a_written_video_is_what_its_name_says(tmp_path, name, mark):
    write_video(tmp_path / name, numbered(2), 16)
    assert mark in (tmp_path / name).read_bytes()[:64]


@pytest.mark.parametrize("name", ["x.gif", "x.webm", "x"])
def test_a_name_that_cannot_be_written_is_refused(tmp_path, name):
    with pytest.raises(CodanceError, match=r"must end in one of \.mp4"):
        write_video(tmp_path / name, numbered(2), 16)
    assert not list(tmp_path.iterdir())
