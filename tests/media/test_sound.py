"""Sound that cannot be carried over is known before sampling, and never costs the video."""

import os

import av
import numpy as np
import pytest

from codance import CodanceError, read_video, write_video
from codance.media.sound import check_sound, has_sound

RATE = 48_000
FRAMES = np.zeros((48, 16, 16, 3), np.uint8)  # 3 s at 16 fps
CODECS = {
    "a.mp3": "libmp3lame", "a.m4a": "aac", "a.wav": "pcm_s16le", "a.flac": "flac", "a.mka": "aac", "a.ogg": "libopus",
    "a.aac": "aac",
}  # fmt: skip


def write_tone(file, *codecs, rate=RATE, layout="mono"):
    """Three seconds, in a track for each codec."""
    tone = (np.sin(np.arange(3 * rate) * 2765 / rate) * 16000).astype(np.int16)
    with av.open(file, "w", options={"movflags": "faststart"} if file.suffix == ".m4a" else None) as output:
        for track in [output.add_stream(codec, rate, layout=layout) for codec in codecs]:
            frame = av.AudioFrame.from_ndarray(tone[None], layout="mono")
            frame.sample_rate, frame.pts = rate, 0
            output.mux([*track.encode(frame), *track.encode()])
    return file


def with_spatial_audio(file, *others):
    """Its first track is tagged as Apple's APAC, for which FFmpeg has no decoder."""
    data = write_tone(file, "pcm_s16le", *others).read_bytes()
    assert data.count(b"sowt") == 1
    file.write_bytes(data.replace(b"sowt", b"apac"))
    return file


def loudness(sound, tmp_path):
    """Of the video that is written with it, in each tenth of a second."""
    write_video(tmp_path / "out.mp4", FRAMES, 16, sound=sound)
    assert len(read_video(tmp_path / "out.mp4").frames) == len(FRAMES)
    with av.open(tmp_path / "out.mp4") as file:
        decoded = [frame.to_ndarray()[0] for frame in file.decode(audio=0)] if file.streams.audio else []
    samples = np.concatenate([*decoded, np.zeros(3 * RATE)])
    return np.abs(samples[: 3 * RATE]).reshape(30, -1).mean(1)


def assert_said(file, cause, caplog):
    with pytest.raises(CodanceError, match=rf"{file.name}: .*{cause}"):
        check_sound(file, required=True)
    check_sound(file, required=False)
    assert [cause in record.getMessage() for record in caplog.records if record.levelname == "WARNING"] == [True]


@pytest.mark.parametrize(("name", "codec"), CODECS.items())
def test_whole_sound_passes(tmp_path, name, codec):
    check_sound(write_tone(tmp_path / name, codec), required=True)
    assert loudness(tmp_path / name, tmp_path).min() > 0.1


def test_sound_that_cannot_be_decoded(tmp_path, caplog):
    file = with_spatial_audio(tmp_path / "spatial.mov")
    assert_said(file, "cannot be decoded", caplog)
    assert not has_sound(file) and not loudness(file, tmp_path).any()


def test_the_track_that_can_be_decoded_is_taken(tmp_path):
    check_sound(file := with_spatial_audio(tmp_path / "phone.mov", "aac"), required=True)
    assert loudness(file, tmp_path).min() > 0.1


@pytest.mark.parametrize("name", ["a.mp3", "a.m4a", "a.wav", "a.flac", "a.mka"])
def test_sound_that_is_cut_short(tmp_path, caplog, name):
    file = write_tone(tmp_path / name, CODECS[name])
    os.truncate(file, file.stat().st_size * 2 // 3)
    assert_said(file, "damaged or cut short", caplog)
    check_sound(file, required=True, seconds=1)
    assert loudness(file, tmp_path)[:10].min() > 0.1


def test_sound_carries_on_in_time_after_damage(tmp_path, caplog):
    file = write_tone(tmp_path / "a.m4a", "aac")
    with av.open(file) as opened:
        places = [packet.pos for packet in opened.demux() if packet.size and RATE <= packet.pts < 1.5 * RATE]
    with file.open("r+b") as opened:
        opened.seek(places[0])
        opened.write(b"\x1f" * (places[-1] - places[0]))
    assert_said(file, "at 1.0 s", caplog)
    heard = loudness(file, tmp_path)
    assert heard[11:14].max() < 0.01 and min(heard[:9].min(), heard[16:].min()) > 0.1


def test_sound_whose_format_changes_on_the_way(tmp_path):
    first = write_tone(tmp_path / "first.mp2", "mp2").read_bytes()
    second = write_tone(tmp_path / "second.mp2", "mp2", layout="stereo").read_bytes()
    frame_bytes = 1152  # at 384 kbit/s
    (file := tmp_path / "both.mp2").write_bytes(first[: 40 * frame_bytes] + second)
    assert loudness(file, tmp_path).min() > 0.1


def test_a_silent_video_is_a_fault_only_where_sound_was_asked_for(tmp_path, caplog):
    write_video(file := tmp_path / "silent.mp4", FRAMES, 16)
    check_sound(file, required=False)
    assert not caplog.records
    with pytest.raises(CodanceError, match="holds no sound"):
        check_sound(file, required=True)


@pytest.mark.parametrize(("name", "codec"), CODECS.items())
def test_sound_that_ends_before_the_start_is_refused(tmp_path, name, codec):
    with pytest.raises(CodanceError, match=r"lasts only 3\.\d\d s, so it cannot start at 4 s"):
        check_sound(write_tone(tmp_path / name, codec), required=True, seconds=1, start=4)


def test_a_driving_videos_sound_that_ends_before_the_start_is_a_warning(tmp_path, caplog):
    check_sound(write_tone(tmp_path / "a.m4a", "aac"), required=False, start=4)
    assert "the result will be silent" in caplog.text


def test_sound_that_ends_during_the_result_passes(tmp_path):
    check_sound(write_tone(tmp_path / "a.m4a", "aac"), required=True, seconds=5, start=2)


def test_writing_a_video_with_sound_that_is_over_says_so(tmp_path, caplog):
    write_video(tmp_path / "out.mp4", FRAMES, 16, sound=write_tone(tmp_path / "a.m4a", "aac"), sound_start=4)
    assert "has no sound after 4 s" in caplog.text
