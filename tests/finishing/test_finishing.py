"""A part of a dance, at any rate and size."""

from dataclasses import replace
from itertools import islice

import av
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.preprocessing import nano_preprocessor

from codance import read_video, write_video
from codance.cli import main
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import draw_scene
from codance.finishing.interpolation import interpolate
from codance.infer import CoDancePipeline, MultiDanceZeroPipeline, Role, Scene, ZeroShotSettings
from codance.media.canvas import Size
from codance.media.pictures import read_picture, write_picture
from codance.media.timing import Excerpt
from codance.pose.dwpose import DWPose
from codance.pose.files import read_poses, write_poses
from codance.pose.motion import read_motion
from codance.train.config import PRESETS

RNG = np.random.default_rng(0)
SCENE = draw_scene(RNG, Dance.random(RNG, 49, 32), Size(176, 288), subjects=2)
SCENE = replace(SCENE, poses=SCENE.poses.with_fps(32))


def sound_of(file):
    with av.open(str(file)) as opened:
        resampler = av.AudioResampler("flt", "mono", 8000)
        frames = [each for frame in opened.decode(audio=0) for each in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def test_interpolated_frames_are_closer_to_the_truth_than_repeated_or_faded_ones():
    frames = SCENE.frames[:17]
    made = np.stack(list(islice(interpolate(frames[::2], 16, 32), 17)))
    np.testing.assert_array_equal(made[::2], frames[::2])
    ours, repeated, faded = (
        np.square(frames[1::2] - between.astype(float)).mean()
        for between in (made[1::2], frames[:-1:2], frames[:-1:2] / 2 + frames[2::2] / 2)
    )
    assert ours < 0.5 * faded < 0.5 * repeated


@settings(max_examples=12)
@given(st.sampled_from([8, 12, 23.976, 25, 29.97, 30, 60]), st.integers(1, 9), st.integers(2, 40))
def test_each_frame_is_of_its_own_moment_at_any_rate_and_size(fps, count, side):
    fade = [np.full((side, 40, 3), 20 * number + 30, np.uint8) for number in range(count)]
    levels = [frame.mean() for frame in islice(interpolate(fade, 16, fps), 40)]
    assert levels == pytest.approx(20 * np.minimum(np.arange(40) * 16 / fps, count - 1) + 30, abs=2.5)


@given(st.integers(0, 47), st.integers(1, 30))
def test_an_excerpt_of_keypoints_has_the_frames_of_its_moments(first, frames):
    part = read_motion(SCENE.poses, None, 16, excerpt=Excerpt(first / 32, frames / 16))
    assert len(part) in (min(frames, (49 - first) // 2), min(frames, (50 - first) // 2))
    np.testing.assert_array_equal(part.joints, SCENE.poses.joints[first::2][: len(part)])


def test_a_subjects_own_dance_starts_at_the_same_moment():
    def skeletons(poses, **options):
        roles = {2: Role(motion=poses.mirrored())}
        return nano_preprocessor()(SCENE.reference, poses.track(0), SCENE.mask, roles, **options).poses.joints

    np.testing.assert_array_equal(skeletons(SCENE.poses, start=0.5), skeletons(SCENE.poses[16:]))


def test_two_seconds_of_a_real_dance_are_sixty_frames_in_step_with_their_sound(footage, trained, tmp_path, monkeypatch):
    video, seen = footage / "clips/solo_older_woman_room.mp4", []
    monkeypatch.setattr(DWPose, "load", lambda _: None)
    monkeypatch.setattr(
        DWPose, "__call__", lambda _, picture: seen.append(picture) or SCENE.poses.joints[len(seen), :1]
    )
    write_picture(tmp_path / "a.png", SCENE.reference)
    write_picture(tmp_path / "mask.png", SCENE.mask)
    files = f"--image {tmp_path}/a.png --mask {tmp_path}/mask.png --motion {video} --out {tmp_path}/out.mp4"
    main(f"animate --model {trained} {files} --start 3.5 --duration 2 --fps 30 --steps 1".split())

    result, source = read_video(tmp_path / "out.mp4"), read_video(video).frames
    assert (len(result.frames), result.fps, len(seen)) == (60, pytest.approx(30), 32)
    np.testing.assert_array_equal(seen[::2], source[84:132:3])
    sound, whole = sound_of(tmp_path / "out.mp4"), sound_of(video)
    assert len(sound) / 8000 == pytest.approx(2, abs=0.03)
    assert np.correlate(whole, sound[:8000]).argmax() / 8000 == pytest.approx(3.5, abs=0.002)


@pytest.mark.parametrize(("height", "width"), [(1080, 1920), (1920, 1080), (100, 170), (96, 160), (2, 2)])
@pytest.mark.parametrize("background", ["keep", "generate"])
def test_at_any_size_the_picture_comes_back_from_the_models_canvas_in_its_place(height, width, background):
    y, x = np.indices((176, 288))
    picture = np.stack([x * 0.8, y * 1.4, (x + y) / 2], axis=-1).astype(np.uint8)
    sizes = {"height": height, "width": width}
    kept = nano_preprocessor()(picture, SCENE.poses[:2], SCENE.mask, background="keep", **sizes).background.picture
    prepared = nano_preprocessor()(picture, SCENE.poses[:2], SCENE.mask, background=background, **sizes)
    (result,) = prepared.finish([prepared.picture])
    assert result.shape == (height, width, 3) and prepared.picture[..., 0].size < 1.6 * 96 * 160
    assert np.abs(result.astype(int) - kept).mean() < (1 if height > 2 else 12)


def test_interpolation_leaves_a_kept_background_exact():
    mask = SCENE.mask * (SCENE.mask == 1)
    output = CoDancePipeline.from_pretrained("nano")(SCENE.reference, SCENE.poses.track(0), mask, duration=0.3, fps=50)
    is_same = (output.frames[0] * 255).round() == SCENE.reference
    assert (len(is_same), output.fps) == (15, 50)
    assert is_same[:, :, -40:].all() and is_same[:, mask > 0].mean() < 0.5


def test_a_manifest_has_these_options_and_bad_ones_are_refused(trained, cases, tmp_path, refusal):
    write_picture(tmp_path / "a.png", SCENE.reference)
    write_picture(tmp_path / "mask.png", SCENE.mask)
    write_poses(tmp_path / "a.json", SCENE.poses)
    columns = "image;motion;mask;Start;Duration;FPS;height;width\n"
    (tmp_path / "jobs.csv").write_text(f"{columns}a.png;a.json;mask.png;1,125;9;24;50;70")
    main(f"batch {tmp_path}/jobs.csv --model {trained} --out {tmp_path}/out".split())
    assert read_video(tmp_path / "out/a-a.mp4").frames.shape == (9, 50, 70, 3)

    write_video(tmp_path / "b.mp4", SCENE.frames, 32)
    command = ["animate", "--image", tmp_path / "a.png", "--mask", tmp_path / "mask.png", "--out", tmp_path / "x.mp4"]
    for motion in ("a.json", "b.mp4"):
        line = refusal(*command, "--motion", tmp_path / motion, "--start", 2)
        assert f"{motion}: lasts only 1.53 s, so it cannot start at 2 s" in line
    assert "even numbers" in refusal(*command, "--motion", tmp_path / "a.json", "--height", 51, "--width", 70)
    assert "only for a manifest" in refusal("batch", cases, "--model", "nano", "--fps", 30, "--out", tmp_path / "out")


def test_one_fitted_scene_gives_any_part_rate_size_and_background(tmp_path):
    file, quick = PRESETS / "zero-shot/nano.yaml", ["ddim", "fit.steps=2"]
    scene, settings = Scene.read(file), ZeroShotSettings.from_arguments(quick)
    command = [
        "zero-shot",
        str(file),
        *quick,
        "--out",
        str(tmp_path / "out.mp4"),
        "--start",
        "0.25",
        "--duration",
        "0.2",
    ]
    main([*command, "--fps", "30", "--height", "360", "--width", "640", "--background", "keep"])
    assert read_video(tmp_path / "out.mp4").frames.shape == (6, 360, 640, 3)

    pipeline, part = MultiDanceZeroPipeline.from_pretrained("nano"), {"start": 0.25, "duration": 0.2}
    whole, kept = (
        torch.as_tensor(
            pipeline(scene, settings, fitted=tmp_path / "out.safetensors", background=each, **part).frames[0]
        )
        for each in ("generate", "keep")
    )
    background = torch.tensor(read_picture(scene.background))
    assert len(whole) == len(kept) == 4 and len(read_poses(scene.people[0].motion)) > 4
    assert ((whole * 255).round() == background).all(-1).float().mean() < 0.1
    assert 0.15 < ((kept * 255).round() == background).all(-1).float().mean() < 0.95
