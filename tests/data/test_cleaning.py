"""What `prepare` does with cuts, bars, frozen and empty stretches, copies, a moving camera and listed captions."""

import json
import shutil
from dataclasses import replace

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.messy import CUTS, FPS, write_messy_footage
from support.takes import SIZE, lengths, prepare, take, write

from codance import read_video
from codance.core.fingerprint import fingerprint
from codance.data.prepare.shots import ShotFinder
from codance.data.prepare.sources import find_sources
from codance.media.canvas import Crop, Size
from codance.media.frames import Converter, TimedFrame
from codance.media.video import decode_video, write_video
from codance.pose.dwpose import DWPose
from codance.pose.files import read_poses
from codance.train import TrainConfig, plan_run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_sam")]

A, B, C = take(1), take(2), take(3)


def cuts_in(frames):
    finder, convert = ShotFinder(), Converter()
    for picture in frames:
        finder.add(TimedFrame(0, 1, lambda picture=picture: picture, convert))
    return [shot.frames.start for shot in finder.shots()[1:]]


@settings(max_examples=15)
@given(st.lists(st.integers(4, 12), min_size=1, max_size=3), st.integers(1, 3))
def test_cuts_are_found_to_the_frame_even_if_frames_repeat(shot_lengths, repeats):
    frames = np.concatenate([scene.frames[:length] for scene, length in zip((A, B, C), shot_lengths, strict=False)])
    assert cuts_in(frames.repeat(repeats, axis=0)) == (repeats * np.cumsum(shot_lengths[:-1])).tolist()


@pytest.mark.parametrize("flash", [[20], [20, 21]])
def test_a_flash_is_no_cut(flash):
    frames = A.frames.copy()
    frames[flash] = 255
    assert cuts_in(frames) == []


def test_each_piece_has_its_own_frames_keypoints_and_reference(tmp_path):
    dataset = prepare(write(tmp_path / "x.mp4", (A, slice(20)), (C, slice(5)), (B, slice(12))), tmp_path / "data")
    assert lengths(dataset) == {"x.part1": 20, "x.part2": 12}
    for clip, scene in zip(dataset.clips(), (A, B), strict=True):
        frames = read_video(clip.video).frames.astype(int)
        assert np.abs(frames - scene.frames[: len(frames)]).mean() < 5
        np.testing.assert_allclose(read_poses(clip.poses).joints, scene.poses.joints[: len(frames)], atol=1e-2)
    (record,) = dataset.source_records().values()
    assert record.cuts == (20 / 16, 25 / 16)
    assert list(map(str, record.dropped)) == ["1.2 to 1.6 s: too short a piece"]
    assert len(prepare(tmp_path / "x.mp4", tmp_path / "data", "--min-frames", 5).clips()) == 3
    assert lengths(prepare(tmp_path / "x.mp4", tmp_path / "data", "--no-clean")) == {"x": 37}


def test_poses_are_estimated_for_each_shot_alone(tmp_path, monkeypatch):
    write(tmp_path / "x.mp4", (A, slice(12)), (B, slice(12))).with_suffix(".json").unlink()
    people = iter([A.poses.joints[0]] * 12 + [B.poses.joints[0]] * 12)
    monkeypatch.setattr(DWPose, "load", lambda _: None)
    monkeypatch.setattr(DWPose, "__call__", lambda *_: next(people))
    for clip, scene in zip(prepare(tmp_path / "x.mp4", tmp_path / "data").clips(), (A, B), strict=True):
        np.testing.assert_allclose(read_poses(clip.poses).joints, scene.poses.joints[[0] * 12], atol=1e-2)


def test_a_deleted_piece_stays_deleted_and_a_corrected_one_is_never_lost(tmp_path, refusal):
    video = write(tmp_path / "x.mp4", (A, slice(12)), (B, slice(12)), (C, slice(12)))
    dataset = prepare(video, tmp_path / "data")
    shutil.rmtree(dataset.clip("x.part2").folder)
    video.with_suffix(".txt").write_text("A new caption")
    assert [clip.caption() for clip in prepare(video, tmp_path / "data").clips()] == ["A new caption"] * 2
    dataset.clip("x.part3").caption_file.write_text("Corrected")
    assert lengths(prepare(video, tmp_path / "data")) == {"x.part1": 12, "x.part3": 12}
    before = fingerprint(dataset.clips_folder)
    refusal("prepare", video, "--out", tmp_path / "data", "--references", 2)
    assert fingerprint(dataset.clips_folder) == before
    for clip in dataset.clips():
        shutil.rmtree(clip.folder)
    assert len(prepare(video, tmp_path / "data").clips()) == 3


def test_only_a_long_gap_in_the_skeletons_splits_a_clip(tmp_path):
    joints = A.poses.joints.copy()
    joints[[5, 6, *range(15, 25)]] = 0
    video = write(tmp_path / "x.mp4", (replace(A, poses=replace(A.poses, joints=joints)), slice(40)))
    assert lengths(prepare(video, tmp_path / "data")) == {"x.part1": 15, "x.part2": 15}


def test_bars_are_cropped_with_the_keypoints_but_a_black_stage_is_not(tmp_path):
    boxed = np.pad(A.frames, ((0, 0), (10, 10), (24, 24), (0, 0)))
    boxed[:, -6:-3, 60:80] = 255  # a watermark
    write(tmp_path / "in/boxed.mp4", (replace(A, frames=boxed, poses=A.poses.moved(1, (24, 10))), slice(12)))
    is_figure = np.abs(B.frames - np.median(B.frames, axis=0)).max(-1, keepdims=True) > 40
    write(tmp_path / "in/stage.mp4", (replace(B, frames=np.uint8(200) * is_figure.repeat(3, -1)), slice(12)))
    boxed, stage = prepare(tmp_path / "in", tmp_path / "data").clips()
    assert (boxed.record().size, stage.record().size) == ((60, 92), SIZE)  # a line of each edge goes too
    assert np.abs(read_video(boxed.video).frames.astype(int) - A.frames[:12, 2:-2, 2:-2]).mean() < 5
    np.testing.assert_allclose(read_poses(boxed.poses).joints, A.poses[:12].moved(1, (-2, -2)).joints, atol=1e-2)


def test_a_copy_is_dropped_and_another_dance_in_the_same_place_is_not(tmp_path, capsys):
    write(tmp_path / "in/a-copy.mp4", (A, slice(3, 20)), crf=30)
    write(tmp_path / "in/first.mp4", (A, slice(22)))
    write(tmp_path / "in/second.mp4", (A, slice(39, 21, -1)))
    for _ in range(2):
        dataset = prepare(tmp_path / "in", tmp_path / "data")
        assert lengths(dataset) == {"first": 22, "second": 18}
        assert "a-copy.mp4: a duplicate of the clip first" in capsys.readouterr().err


def test_of_two_whole_copies_the_one_with_a_caption_stays_or_else_the_better(tmp_path):
    for name, crf in (("poor", 35), ("good", 12)):
        write(tmp_path / f"in/{name}.mp4", (A, slice(20)), crf=crf)
    assert lengths(prepare(tmp_path / "in", tmp_path / "a")) == {"good": 20}
    (tmp_path / "in/poor.txt").write_text("A caption")
    assert lengths(prepare(tmp_path / "in", tmp_path / "b")) == {"poor": 20}


def test_a_copy_in_another_dataset_is_held_out_with_its_original(tmp_path, small):
    for folder, crf, other in (("one", 12, B), ("two", 30, C)):
        write(tmp_path / f"in-{folder}/a.mp4", (A, slice(20)), crf=crf)
        write(tmp_path / f"in-{folder}/b.mp4", (other, slice(20)))
        (prepare(tmp_path / f"in-{folder}", tmp_path / folder).folder / "held-out.txt").write_text("")
    (tmp_path / "one/held-out.txt").write_text("./videos/a.mp4")
    config = TrainConfig.from_arguments([*small, f"data.animation=[{tmp_path}/one, {tmp_path}/two]"])
    assert plan_run(config).held_out == ["a", "a"]


def test_a_fade_through_black_parts_two_dancers_and_stage_lights_do_not(tmp_path):
    fade = np.clip(np.arange(20)[::-1] / 6, 0, 1)[:, None, None, None]
    first, second = (
        replace(scene, frames=(scene.frames[:20] * gain).astype(np.uint8))
        for scene, gain in ((A, fade), (B, fade[::-1]))
    )
    video = write(tmp_path / "x.mp4", (first, slice(20)), (second, slice(20)))
    assert lengths(prepare(video, tmp_path / "data")) == pytest.approx({"x.part1": 14, "x.part2": 14}, abs=1)
    lights = np.resize(np.repeat([1, 0.6], 8), 40)[:, None, None, None]
    assert cuts_in((A.frames * lights).astype(np.uint8)) == []


@pytest.mark.parametrize(
    "name", ["base.mp4", "bt601.mp4", "bt709.mp4", "rot90.mp4", "odd444.mp4", "hevc10.mp4", "anim.gif"]
)
def test_a_frame_for_the_encoder_is_the_frame_that_is_shown(footage, name, tmp_path):
    frame = next(decode_video(footage / "codecs" / name))
    crop = Crop(frame.size, frame.size.within(240), 10, 4, Size(100, 200))
    assert isinstance(frame.for_encoder(crop), av.VideoFrame)
    write_video(tmp_path / "x.mp4", [frame.for_encoder(crop)], 16, crf=1)
    errors = np.abs(read_video(tmp_path / "x.mp4").frames[0].astype(int) - crop.picture(frame.pixels()))
    assert np.percentile(errors, 85) <= 3


@pytest.mark.slow
def test_messy_real_footage(footage, tmp_path):
    write_messy_footage(footage, tmp_path / "messy")
    dataset = prepare(tmp_path / "messy", tmp_path / "data")
    records, clips = dataset.source_records(), {clip.folder.name: clip.record() for clip in dataset.clips()}
    assert [FPS * time for time in records["montage"].cuts] == pytest.approx(CUTS)
    assert not any(record.cuts for name, record in records.items() if name not in ("montage", "stalls"))
    assert list(dataset.record.left_out.values()) == ["a duplicate of the clip original", "the picture is frozen"]
    assert clips["bars"].size.width == pytest.approx(320 * 692 / 1108, abs=5)
    assert clips["stalls"].frames == pytest.approx(44 / FPS * 16, abs=2)
    assert [stretch.reason for stretch in records["leaves"].dropped] == ["nobody is in it"]
    assert clips["pan"].camera_motion == pytest.approx(0.25 / 4, rel=0.1)
    assert [clips[name].camera_moves for name in ("pan", "bars", "leaves", "long")] == [True, False, False, False]
    assert clips["long"].frames == 80 * 16


@pytest.mark.slow
def test_no_clean_real_clip_is_split_or_dropped(footage, tmp_path):
    for video in footage.glob("clips/*.mp4"):
        shutil.copy(video, tmp_path)
        (tmp_path / f"{video.stem}.txt").write_text("A dance")
    dataset = prepare(tmp_path, tmp_path / "data", "--task", "text", "--max-short-side", 64)
    assert [(len(each.clips), each.cuts, each.dropped) for each in dataset.source_records().values()] == [
        (1, (), ())
    ] * 8


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", 'video,prompt\ntrain/a.mp4,"One, two"\ntrain/b.mp4,Zoë\ngone.mp4,Gone\n'),
        ("metadata.csv", 'file_name,text\na.mp4,"One, two"\nb.mp4,Zoë\n'),
        ("train/Metadata.CSV", "\ufeffMy captions\r\n\r\nCaption;Video\r\nOne, two;A.MP4\r\n;\r\nZoë;b\r\n"),
        ("metadata.jsonl", '{"video_path": "D:\\\\old\\\\train\\\\a.mp4", "caption": "One,\\ntwo"}\n\n'
         + json.dumps({"video_path": "/data/train/b.mp4", "caption": "Zoë"})),
    ],
)  # fmt: skip
@pytest.mark.parametrize("root", ["", "train"])
def test_captions_are_read_from_a_table(tmp_path, name, text, root):
    (tmp_path / "set/train").mkdir(parents=True)
    for stem in "abc":
        (tmp_path / f"set/train/{stem}.mp4").touch()
    (tmp_path / "set" / name).write_bytes(text.encode())
    assert [source.read_caption() for source in find_sources(tmp_path / "set" / root)] == ["One, two", "Zoë", ""]
    (tmp_path / "set/train/a.txt").write_text("Its own")
    assert find_sources(tmp_path / "set" / root)[0].read_caption() == "Its own"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("video,prompt\na.mp4,One\n", "line 2: a.mp4 fits both"),
        ("video,prompt\nx/a.mp4,One\nx/a.mp4,Two\n", "line 3: x/a.mp4 has another caption on line 2"),
        ("video,notes\nx/a.mp4,One\n", "no row names the columns video and prompt"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, text, complaint, refusal):
    for folder in ("x", "y"):
        (tmp_path / "set" / folder).mkdir(parents=True)
        (tmp_path / "set" / folder / "a.mp4").touch()
    (tmp_path / "set/metadata.csv").write_text(text)
    assert complaint in refusal("prepare", tmp_path / "set", "--out", tmp_path / "data")
