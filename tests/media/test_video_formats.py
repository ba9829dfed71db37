"""HDR video and animated pictures."""

import os

import av
import numpy as np
import pytest
from PIL import Image

from codance import CodanceError, read_video, write_video
from codance.media import video
from codance.media.pictures import list_pictures
from codance.media.sound import has_sound
from codance.media.video import check_video_size, is_video

HLG, PQ, BT2020 = 18, 16, 9
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])  # BT.2087
LUMA = np.array([0.2627, 0.6780, 0.0593])
SDR = np.array([(220, 60, 50), (60, 200, 70), (50, 60, 220), (224, 172, 140), (128, 128, 128), (30, 30, 30)])


def pq_signal(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg_signal(nits):
    """For a display of 1,000 nits."""
    scene = nits / 1000 * (nits @ LUMA / 1000)[:, None] ** (-0.2 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def write_hdr(file, signal, transfer):
    """A 16-pixel patch for each R'G'B', in 10-bit limited-range 4:2:0, as phones record."""
    luma = signal @ LUMA
    blue, red = (signal[:, 2] - luma) / 1.8814, (signal[:, 0] - luma) / 1.4746
    frame = av.VideoFrame(16 * len(signal), 16, "yuv420p10le")
    for plane, codes in zip(frame.planes, (64 + 876 * luma, 512 + 896 * blue, 512 + 896 * red), strict=True):
        rows = np.zeros((plane.height, plane.line_size // 2), np.uint16)
        rows[:, : plane.width] = codes.round().repeat(plane.height)
        plane.update(rows)
    with av.open(file, "w") as output:
        stream = output.add_stream("libx264", 30, {"qp": "0"}, width=frame.width, height=16, pix_fmt="yuv420p10le")
        for tagged in (stream.codec_context, frame):
            tagged.color_trc, tagged.color_primaries, tagged.colorspace, tagged.color_range = (
                transfer,
                BT2020,
                BT2020,
                1,
            )
        output.mux([*stream.encode(frame), *stream.encode()])


@pytest.mark.parametrize(("transfer", "encode", "white"), [(HLG, hlg_signal, 0.75), (PQ, pq_signal, 0.58)])
def test_hdr_is_tone_mapped_with_reference_white_near_white(tmp_path, transfer, encode, white):
    colours = 203 * (SDR / 255) ** 2.4 @ BT709_TO_BT2020.T  # display-referred mapping, as in BT.2408
    signal = encode(np.vstack([colours, np.outer([203, 260, 1000], np.ones(3))]))
    assert signal[-3] == pytest.approx(white, abs=0.002)
    write_hdr(tmp_path / "hdr.mp4", signal, transfer)
    shown = read_video(tmp_path / "hdr.mp4").frames[0, 8, 8::16].astype(int)
    np.testing.assert_allclose(shown[:-3], SDR, atol=5)
    reference, brighter, peak = shown[-3:, 1]
    assert 245 <= reference < brighter < peak and np.ptp(shown[-3:], axis=1).max() <= 1


def write_animation(file, durations, **options):
    frames = [Image.new("RGB", (32, 16), (60 * number, 200, 40)) for number in range(len(durations))]
    frames[0].save(file, save_all=True, append_images=frames[1:], duration=durations, **options)
    return file


@pytest.mark.parametrize("name", ["dance.webp", "dance.png", "dance.apng", "DANCE.AVIF"])
def test_an_animated_picture_is_read_as_the_same_gif(tmp_path, name):
    file, gif = (write_animation(tmp_path / each, [100, 300, 100, 100]) for each in (name, "dance.gif"))
    assert is_video(file) and not has_sound(file) and not list_pictures(tmp_path)
    assert read_video(file).fps == pytest.approx(4 / 0.6)
    ours, theirs = read_video(file, 10).frames, read_video(gif, 10).frames
    assert len(ours) == 6
    np.testing.assert_allclose(ours.astype(int), theirs, atol=6)
    write_video(tmp_path / "out.mp4", ours, 10, sound=file)


@pytest.mark.parametrize("name", ["still.webp", "still.png", "still.avif"])
def test_a_still_picture_is_no_video(tmp_path, name):
    Image.new("RGB", (32, 16)).save(tmp_path / name)
    assert not is_video(tmp_path / name) and not is_video(tmp_path / f"missing-{name}")
    assert list_pictures(tmp_path) == [tmp_path / name]


def test_an_animation_that_is_cut_short_or_too_long_is_named(tmp_path, monkeypatch):
    file = write_animation(tmp_path / "dance.png", [100] * 4)
    os.truncate(file, file.stat().st_size * 2 // 3)
    with pytest.raises(CodanceError, match=r"dance\.png: damaged"):
        read_video(file)
    monkeypatch.setattr(video, "MAX_FRAMES", 3)
    with pytest.raises(CodanceError, match="limit of 3 frames"):
        read_video(file)


def test_a_video_past_the_size_limit_is_refused_whatever_it_holds(tmp_path, monkeypatch):
    (file := tmp_path / "huge.mp4").write_bytes(bytes(11))
    check_video_size(file)
    monkeypatch.setattr(video, "MAX_BYTES", 10)
    for read in (check_video_size, read_video):
        with pytest.raises(CodanceError, match=r"huge\.mp4: larger than the limit"):
            read(file)
