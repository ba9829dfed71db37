import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from codance import read_video
from codance.cli import main
from codance.data.dataset import Dataset
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import draw_scene
from codance.media.canvas import Size
from codance.media.masks import read_mask
from codance.media.pictures import read_picture, write_picture
from codance.media.video import write_video
from codance.pose.files import read_poses, write_poses

rng = np.random.default_rng(0)
SCENE = draw_scene(rng, Dance.random(rng, 30, 16), Size(48, 64), subjects=2)
UNTIMED = replace(SCENE.poses, fps=None)


def numbered_mask(number):
    """The column it starts at says which frame it belongs to."""
    return np.broadcast_to((np.arange(64) >= number) * np.uint8(255), (48, 64))


def write_clip(folder, name, frames=30, poses=UNTIMED):
    write_video(folder / f"{name}.mp4", SCENE.frames[:frames], 32, crf=1)
    for number in range(frames):
        write_picture(folder / f"{name}.masks/{number}.png", numbered_mask(number))
    if poses is not None:
        write_poses(folder / f"{name}.json", poses)


def prepare(source, *options):
    main(["prepare", str(source), "--out", str(source.with_name("dataset")), *map(str, options)])
    return Dataset.open(source.with_name("dataset"))


def assert_is_the_scene_at_half_rate(clip, frames=15):
    video, truth = read_video(clip.video), SCENE.frames[::2][:frames]
    errors = np.abs(video.frames[:, None].astype(int) - SCENE.frames).mean((2, 3, 4))
    assert video.fps == 16
    assert errors.argmin(1).tolist() == list(range(0, 2 * len(truth), 2))
    np.testing.assert_allclose(read_poses(clip.poses).joints, SCENE.poses.joints[::2][:frames], atol=1e-3)
    assert clip.record().references == 4
    for number in range(4):
        frame = read_mask(clip.mask(number))[0].argmax()
        assert (
            np.abs(video.frames - read_picture(clip.reference(number)).astype(int)).mean((1, 2, 3)).argmin()
            == frame // 2
        )


@pytest.mark.parametrize("poses", [UNTIMED, replace(SCENE.poses, fps=32), replace(SCENE.poses[::2], fps=16)])
def test_video_keypoints_and_masks_stay_in_step(tmp_path, poses):
    write_clip(tmp_path / "source", "x", poses=poses)
    (clip,) = prepare(tmp_path / "source").clips()
    assert_is_the_scene_at_half_rate(clip)
    assert clip.caption() == "Two people are dancing"


def test_keypoints_may_cover_only_the_start(tmp_path):
    write_clip(tmp_path / "source", "x", poses=UNTIMED[:20])
    assert_is_the_scene_at_half_rate(prepare(tmp_path / "source").clips()[0], frames=10)


def test_folders_of_frames_as_in_the_tiktok_data_set(tmp_path):
    for number, frame in enumerate(SCENE.frames):
        write_picture(tmp_path / f"source/00001/images/{number + 1}.png", frame)
        write_picture(tmp_path / f"source/00001/masks/{number + 1:04}.png", numbered_mask(number))
    write_poses(tmp_path / "poses/00001.dwpose.json", UNTIMED)
    (clip,) = prepare(tmp_path / "source", "--poses", tmp_path / "poses", "--folder-fps", 32).clips()
    assert_is_the_scene_at_half_rate(clip)


def test_a_folder_of_frames_may_hold_other_things_and_takes_its_keypoints_rate(tmp_path):
    folder = tmp_path / "source/x"
    for number, frame in enumerate(SCENE.frames):
        write_picture(folder / f"{number}.png", frame)
        write_picture(folder / f"masks/{number}.png", numbered_mask(number))
    write_poses(folder.with_suffix(".json"), replace(UNTIMED, fps=32))
    write_video(folder / "preview.mp4", SCENE.frames, 32)
    (folder / "notes").mkdir()
    for source in (folder.parent, folder):
        dataset = prepare(source)
        assert_is_the_scene_at_half_rate(dataset.clip("x"))
        assert list(dataset.record.left_out) == [str(folder / "preview.mp4")]


def test_corrections_are_never_lost(tmp_path, refusal):
    write_clip(tmp_path / "source", "x")
    (clip,) = prepare(tmp_path / "source").clips()
    clip.caption_file.write_text("Corrected")
    assert not prepare(tmp_path / "source", "--min-frames", 10).record.left_out
    refusal("prepare", tmp_path / "source", "--out", tmp_path / "dataset", "--references", 2)
    assert "has corrections" in json.dumps(Dataset.open(tmp_path / "dataset").record.left_out)
    assert clip.caption() == "Corrected"


def test_files_as_users_name_and_save_them(tmp_path):
    source = tmp_path / "source"
    write_clip(source / "train", "My Clip [1].v2")
    write_clip(source / "test", "My Clip [1].v2")
    (source / "train/My Clip [1].v2.mp4").rename(source / "train/MY CLIP [1].V2.MOV")
    (source / "train/my clip [1].v2.TXT").write_bytes("\ufeffZoë\r\ndances \r\n\r\n".encode())
    (source / "train/._My Clip [1].v2.mp4").write_bytes(b"from macOS")
    dataset = prepare(source, "--no-clean")
    assert [clip.caption() for clip in dataset.clips()] == ["Two people are dancing", "Zoë dances"]
    assert not dataset.record.left_out


def test_a_large_clip_shrinks_with_its_keypoints(tmp_path):
    write_clip(tmp_path / "source", "x")
    (clip,) = prepare(tmp_path / "source", "--max-short-side", 24).clips()
    assert read_video(clip.video).frames.shape == (15, 24, 32, 3)
    np.testing.assert_allclose(read_poses(clip.poses).joints[..., :2], SCENE.poses.joints[::2, ..., :2] / 2, atol=1e-3)


def test_every_clip_that_is_left_out_is_listed_with_its_reason(tmp_path, capsys):
    source = tmp_path / "source"
    for name in ("good", "damaged", "ambiguous", "mask-missing"):
        write_clip(source, name)
    write_clip(source, "short", frames=10, poses=UNTIMED[:10])
    write_clip(source, "no-keypoints", poses=None)
    write_clip(source, "nobody", poses=replace(UNTIMED, joints=UNTIMED.joints * 0))
    write_clip(source, "sideways", poses=replace(UNTIMED, size=Size(64, 48)))
    write_clip(source, "faster", poses=UNTIMED[np.arange(60) // 2])
    write_clip(source, "longer", poses=SCENE.poses)
    write_clip(source, "larger", poses=UNTIMED.moved(3, (0, 0)))
    (source / "damaged.mp4").write_text("not a video")
    (source / "mask-missing.masks/3.png").unlink()
    shutil.copy((source / "ambiguous.json").rename(source / "ambiguous.a.json"), source / "ambiguous.b.json")
    reasons = {
        "damaged": "not a video", "ambiguous": "ambiguous.a.json, ambiguous.b.json", "nobody": "nobody is in",
        "mask-missing": "29 masks for 30 frames", "short": "5 frames at 16 fps, of 9 needed",
        "no-keypoints": "no keypoints", "sideways": "for a 48x64 frame, but the clip is 64x48",
        "faster": "last 60 frames but the clip only 30", "longer": "last 30 frames but the clip only 15",
        "larger": "of the joints are outside",
    }  # fmt: skip
    dataset, printed = prepare(source, "--dwpose", tmp_path), capsys.readouterr().err
    assert [clip.folder.name for clip in dataset.clips()] == ["good"]
    assert len(dataset.record.left_out) == len(reasons)
    for name, reason in reasons.items():
        recorded = dataset.record.left_out[str(source / f"{name}.mp4")]
        assert reason in recorded
        assert f"{name}.mp4: {recorded}" in printed
    assert read_picture(dataset.folder / "contact-sheets/001.jpg").std() > 10


def test_it_is_an_error_if_no_clip_is_left(tmp_path, refusal):
    write_clip(tmp_path / "source", "short", frames=10)
    assert "no clip in" in refusal("prepare", tmp_path / "source", "--out", tmp_path / "dataset")
    assert "the dataset is empty" in refusal("train", f"data.animation={tmp_path}/dataset", f"output={tmp_path}/run")


def test_an_interrupted_job_resumes_and_redoes_only_what_changed(tmp_path, monkeypatch, refusal):
    source, written, stop_at = tmp_path / "source", [], 2
    for name in "abc":
        write_clip(source, name)

    def counted(*arguments, **options):
        written.append(write_video(*arguments, **options))
        if len(written) == stop_at:
            raise KeyboardInterrupt

    monkeypatch.setattr("codance.data.prepare.clips.write_video", counted)
    with pytest.raises(SystemExit):
        prepare(source, "--no-clean")
    assert "did not finish" in refusal("train", f"data.animation={tmp_path}/dataset", f"output={tmp_path}/run")
    assert (len(prepare(source, "--no-clean").clips()), len(written)) == (3, 4)
    (source / "b.txt").write_text("A new caption")
    assert (prepare(source, "--no-clean").clip("b").caption(), len(written)) == ("A new caption", 5)


def test_a_case_keeps_its_own_reference_mask_and_prompt(cases, datasets):
    case, clip = cases / "wide/00001", Dataset.open(datasets / "animation").clip("wide-00001")
    np.testing.assert_array_equal(read_picture(clip.reference(0)), read_picture(case / "reference.png"))
    np.testing.assert_array_equal(read_mask(clip.mask(0)), read_mask(case / "mask.png"))
    assert (clip.caption(), clip.record().frames) == ((case / "prompt.txt").read_text().strip(), 11)
