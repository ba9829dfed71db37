"""A skeleton belongs to a moment and to a person: rates, frame numbers, identities, and what they cost in memory."""

import json
import logging
import tracemalloc
from dataclasses import replace

import av
import numpy as np
import pytest

from codance import CodanceError, write_video
from codance.cli import main
from codance.data.dataset import Dataset
from codance.infer import Scene
from codance.media.canvas import Fit, Size
from codance.media.pictures import write_picture
from codance.media.timing import full_rate
from codance.pose import detections, json_entries
from codance.pose.companion import companion_video
from codance.pose.draw import draw_poses
from codance.pose.files import read_poses, write_poses
from codance.pose.keypoints import STANDING, Poses
from codance.pose.layouts import COCO_JOINTS
from codance.pose.motion import read_motion
from codance.pose.skeletons import Skeletons
from codance.pose.style import DrawingStyle

WIDE, TALL = Size(1080, 1920), Size(1280, 720)


def body(x, height=300, y=200):
    """Someone standing with the neck at (x, y): [18, 3]."""
    points = x + y * 1j + height * STANDING
    return np.stack([points.real, points.imag, np.ones(18)], axis=-1).round(2)


def person(x, person_id=None, height=300):
    return {"person_id": person_id, "pose_keypoints_2d": body(x, height).ravel().tolist()}


def save(file, frames, size=WIDE, **fields):
    """Another tool's OpenPose list, from the people in each frame."""
    canvas = {"canvas_width": size.width, "canvas_height": size.height}
    file.write_text(json.dumps([{"version": 1.3, "people": people, **canvas, **fields} for people in frames]))
    return file


def video(file, fps, frames=4):
    write_video(file, np.zeros((frames, 48, 64, 3), np.uint8), fps, generated=False)
    return file


def spans(poses):
    """The first and last frame of each dancer, by id."""
    return {i: tuple(np.flatnonzero(shown)[[0, -1]]) for i, shown in zip(poses.ids, poses.present.T, strict=True)}


@pytest.fixture
def untimed(tmp_path):
    return save(tmp_path / "x.openpose18.json", [[person(500)]] * 48)


@pytest.mark.parametrize(
    ("videos", "options", "frames"),
    [
        ({"x.mp4": 24}, {}, 32),
        ({"X.MOV": 24, "y.mp4": 8}, {}, 32),
        ({"x.mp4": 24, "x.openpose18.mp4": 48}, {}, 16),
        ({"music.mp4": 48}, {"sound": "music.mp4"}, 16),
        ({"x.mp4": 24}, {"sound": "music.mp3"}, 32),
        ({"x.mp4": 24}, {"given_fps": 12}, 64),
        ({"x.mp4": 24}, {"default_fps": 12}, 32),
        ({}, {"default_fps": 12}, 64),
    ],
)
def test_keypoints_with_no_rate_take_that_of_their_video(tmp_path, untimed, videos, options, frames):
    for name, fps in videos.items():
        video(tmp_path / name, fps)
    options = {key: tmp_path / value if key == "sound" else value for key, value in options.items()}
    poses = read_motion(untimed, None, 16, **options)
    assert (len(poses), poses.fps) == (frames, 16)


def test_a_files_own_rate_comes_before_its_videos(tmp_path):
    file, beside = save(tmp_path / "x.json", [[person(500)]] * 8, fps=8), video(tmp_path / "x.mp4", 24)
    assert len(read_motion(file, None, 16, sound=beside)) == 16
    assert (companion_video(file), companion_video(beside)) == (beside, None)


def test_neither_our_own_result_nor_a_song_gives_a_rate(tmp_path, untimed):
    write_video(tmp_path / "x.mp4", np.zeros((4, 48, 64, 3), np.uint8), 16)
    with av.open(tmp_path / "song.mp4", "w") as song:
        track = song.add_stream("aac", 48_000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4800), np.float32), "fltp", "mono")
        silence.sample_rate = 48_000
        song.mux([*track.encode(silence), *track.encode(None)])
    with pytest.raises(CodanceError, match="no frame rate"):
        read_motion(untimed, None, 16, sound=tmp_path / "song.mp4")
    assert read_motion(untimed, None, 16, given_fps=8, sound=tmp_path / "song.mp4").fps == 16


def test_a_rate_is_never_made_up(tmp_path, untimed):
    for motion in (untimed, read_poses(untimed)):
        with pytest.raises(CodanceError, match=r"no frame rate.*--motion-fps.*motion_fps"):
            read_motion(motion, None, 16)
    with pytest.raises(CodanceError, match="--motion-fps"):
        read_poses(untimed).resampled(16)
    video(tmp_path / "x.mp4", 24)
    video(tmp_path / "x.mov", 30)
    with pytest.raises(CodanceError, match=r"x\.mov has 30 fps, x\.mp4 has 24 fps; give --motion-fps"):
        read_motion(untimed, None, 16)


def test_a_single_frame_and_a_reference_pose_need_no_rate(untimed):
    assert read_motion(untimed, None).fps is None
    assert len(read_motion(read_poses(untimed)[:1], None, 16)) == 1


def test_poses_fills_in_the_rate_or_converts_without_one(tmp_path, untimed, refusal):
    out = tmp_path / "out.json"
    assert "--fps" in refusal("poses", untimed, "--out", out, "--preview", tmp_path / "out.mp4")
    main(["poses", str(untimed), "--out", str(out)])
    assert read_poses(out).fps is None
    beside = video(tmp_path / "x.mp4", 24)
    assert "one of the inputs" in refusal("poses", untimed, "--out", tmp_path / "other.json", "--preview", beside)
    main(["poses", str(untimed), "--out", str(out)])
    assert read_poses(out).fps == 24


def test_a_scenes_dances_take_the_rate_of_their_own_video_or_of_its_sound(tmp_path, untimed):
    people = [{"image": "a.png", "motion": untimed, "at": (0.5, 0.9), "height": 0.5}]
    scene = Scene(background="a.png", people=people)
    with pytest.raises(CodanceError, match="motion_fps"):
        scene.read_dances(None)
    scene = Scene(background="a.png", people=people, sound=video(tmp_path / "music.mp4", 48))
    assert len(scene.read_dances(None)[0]) == 16
    video(tmp_path / "x.mp4", 24)
    assert len(scene.read_dances(None)[0]) == 32


@pytest.mark.parametrize(("shown", "is_said"), [(4, True), (5, False)])
def test_a_dance_with_nobody_in_most_frames_is_said(tmp_path, caplog, monkeypatch, shown, is_said):
    monkeypatch.setattr(logging.getLogger("codance"), "propagate", True)
    read_motion(save(tmp_path / "x.json", [[person(500)]] * shown + [[]] * (10 - shown), fps=16), None, 16)
    assert (f"nobody is in {10 - shown} of its 10 frames" in caplog.text) == is_said


def save_numbered(folder, form, numbers):
    """One person, whose neck is at x = 20 + n in the frame numbered n."""
    coco = {n: body(20 + n % 1000, 30, 10)[COCO_JOINTS] for n in numbers}
    flat = {n: joints.ravel().tolist() for n, joints in coco.items()}
    if form in ("json files", "npy files"):
        (folder / "x").mkdir()
        for n in numbers:
            if form == "npy files":
                np.save(folder / f"x/take2_{n:04}.npy", coco[n])
            else:
                (folder / f"x/{n}.json").write_text(json.dumps({"people": [{"pose_keypoints_2d": flat[n]}]}))
        return folder / "x"
    content = {
        "image names": [{"image_id": f"{n}.jpg", "keypoints": flat[n], "idx": [0.0]} for n in numbers],
        "image ids": [{"image_id": n, "keypoints": flat[n]} for n in reversed(numbers)],
        "frame ids": [{"frame_id": n, "instances": [{"keypoints": coco[n][:, :2].tolist()}]} for n in numbers],
        "by picture": {f"{n}.jpg": {"people": [{"pose_keypoints_2d": flat[n]}]} for n in numbers},
        "coco": {
            "images": [{"id": i, "file_name": f"{n:06}.png", "height": 48, "width": 64} for i, n in enumerate(numbers)],
            "annotations": [{"image_id": i, "keypoints": flat[n]} for i, n in enumerate(numbers)],
        },
    }[form]
    (folder / "x.json").write_text(json.dumps(content))
    return folder / "x.json"


@pytest.mark.parametrize(
    "form", ["image names", "image ids", "frame ids", "by picture", "coco", "json files", "npy files"]
)
@pytest.mark.parametrize(
    ("numbers", "first"),
    [
        ([*range(10), *range(22, 40)], 0),
        ([1, 2, 3, 7, 8], 1),
        ([5, 6, 7, 11], 0),
        ([0, 5, 10, 15], 0),
        ([4021, 4022, 4024], 4021),
    ],
    ids=["a gap", "from 1", "a late start", "a stride", "an excerpt"],
)
def test_frames_that_a_detector_left_out_stay_empty(tmp_path, form, numbers, first):
    poses = read_poses(save_numbered(tmp_path, form, numbers), Size(48, 64))
    assert (len(poses), poses.ids) == (numbers[-1] - first + 1, (0,))
    assert (np.flatnonzero(poses.present) + first).tolist() == numbers
    np.testing.assert_allclose(poses.points[poses.present][:, 1].real, 20 + np.array(numbers) % 1000, atol=0.01)


@pytest.mark.parametrize(
    "numbers", [[785, 40083, 196141, 197388], [139, 285, 632, 724, 776, 785], [9, 25, 30, 34], [42]]
)
def test_the_ids_of_cocos_pictures_are_not_frame_numbers(tmp_path, numbers):
    assert read_poses(save_numbered(tmp_path, "image ids", numbers)).present.sum(1).tolist() == [1] * len(numbers)


@pytest.mark.parametrize(
    ("numbers", "count", "shown"),
    [([100, 101], 120, [100, 101]), ([100, 101], 2, [0, 1]), ([1, 2, 5], 6, [1, 2, 5]), ([3, 4, 6], 6, [2, 3, 5])],
    ids=["a late start", "an excerpt", "only the first left out", "from 1"],
)
def test_the_video_says_where_frame_numbers_start(tmp_path, numbers, count, shown):
    video(tmp_path / "x.mp4", 16, frames=count)
    poses = read_motion(save_numbered(tmp_path, "image names", numbers), None, 16)
    assert np.flatnonzero(poses.present).tolist() == shown


def test_a_frame_number_past_the_limit_is_refused(tmp_path):
    with pytest.raises(CodanceError, match="limit of 200,000 frames"):
        read_poses(save_numbered(tmp_path, "frame ids", [0, 10**12]))


@pytest.mark.parametrize(("footage_kind", "first"), [("video", 0), ("pictures", 1)])
def test_prepare_pairs_each_frame_with_its_own_skeleton(tmp_path, footage_kind, first):
    source, shown = tmp_path / "source", [3, 4, 5, *range(9, 16)]
    for n in range(16):
        write_picture(source / f"x.masks/{n}.png", np.eye(48, 64, dtype=np.uint8))
        if footage_kind == "pictures":
            write_picture(source / f"x/{n + first}.png", np.zeros((48, 64, 3), np.uint8))
    if footage_kind == "video":
        video(source / "x.mp4", 16, frames=16)
    save_numbered(source, "image names", [n + first for n in shown])
    main(f"prepare {source} --out {tmp_path}/data --folder-fps 16 --no-clean".split())
    poses = read_poses(Dataset.open(tmp_path / "data").clip("x").poses)
    assert np.flatnonzero(poses.present).tolist() == shown
    np.testing.assert_allclose(poses.points[shown, 0, 1].real, np.array(shown) + 20 + first, atol=0.01)


@pytest.mark.parametrize("gap", [0, 3, 45])
def test_a_dancer_whose_id_changes_stays_one_dancer(tmp_path, gap):
    frames = [[person(700 + 2 * n, 5 + n // 60)] if n % 60 < 60 - gap else [] for n in range(180)]
    poses = read_poses(save(tmp_path / "x.json", frames, fps=30))
    assert (poses.ids, poses.lead().present.sum()) == ((5,), 180 - 3 * gap)


def test_an_id_may_come_back_or_overlap_its_successor(tmp_path):
    ids = [[0]] * 10 + [[1]] * 10 + [[0]] * 10 + [[0, 2]] * 2 + [[2]] * 10
    poses = read_poses(save(tmp_path / "x.json", [[person(700 + i, i) for i in frame] for frame in ids]))
    assert poses.ids == (0,) and poses.present.all()


@pytest.mark.parametrize("seed", range(8))
def test_each_of_a_group_keeps_their_place_through_random_changes_of_id(tmp_path, seed):
    rng = np.random.default_rng(seed)
    places = 500 + 150 * np.arange(4) + rng.normal(0, 3, (90, 4)) + 60 * np.sin(np.arange(90) / 9)[:, None]
    ids = np.arange(4) + 4 * np.cumsum(rng.random((90, 4)) < 0.05, axis=0)
    is_seen = rng.random((90, 4)) > 0.1
    is_seen[0] = True
    frames = [[person(places[n, k], int(ids[n, k])) for k in rng.permutation(4) if is_seen[n, k]] for n in range(90)]
    poses = read_poses(save(tmp_path / "x.json", frames, fps=30))
    left_to_right = poses.joints[0, :, 1, 0].argsort()
    np.testing.assert_allclose(poses.joints[:, left_to_right, 1, 0], places * is_seen, atol=0.01)


@pytest.mark.parametrize("ids", [(None, None), (0, 1)], ids=["without ids", "with ids"])
@pytest.mark.parametrize(
    ("size", "first", "gap", "second"),
    [
        (WIDE, (80, 300), 80, (1800, 300)),
        (WIDE, (80, 300), 0, (1800, 300)),
        (TALL, (100, 900), 80, (620, 900)),
        (WIDE, (900, 300), 30, (900, 700)),
    ],
    ids=["across the stage", "at once", "a narrow canvas", "another size"],
)
def test_a_stranger_is_another_dancer(tmp_path, ids, size, first, gap, second):
    frames = [[person(first[0], ids[0], first[1])]] * 20 + [[]] * gap + [[person(second[0], ids[1], second[1])]] * 20
    assert spans(read_poses(save(tmp_path / "x.json", frames, size, fps=30))) == {0: (0, 19), 1: (20 + gap, 39 + gap)}


def test_a_new_id_at_the_edge_where_someone_left_is_a_stranger(tmp_path):
    frames = [[person(80, 0)]] * 20 + [[]] * 40 + [[person(80, 1)]] * 20
    assert read_poses(save(tmp_path / "x.json", frames, fps=30)).ids == (0, 1)


@pytest.mark.parametrize(
    "frames",
    [
        [[person(200 + 10 * n)] if not 30 <= n < 80 else [] for n in range(100)],
        [[person(900)]] * 10 + [[]] * 300 + [[person(950)]] * 10,
        [[person(900)]] * 10 + [[person(700, height=700)]] * 10,
    ],
    ids=["behind something", "a long absence", "a cut to a close-up"],
)
def test_without_ids_one_dancer_is_not_split(tmp_path, frames):
    assert read_poses(save(tmp_path / "x.json", frames, fps=30)).ids == (0,)


def test_a_dancer_returns_to_their_number_after_a_passer_by(tmp_path):
    frames = [[person(500)]] * 10 + [[person(1500)]] * 5 + [[person(510)]] * 10
    assert spans(read_poses(save(tmp_path / "x.json", frames))) == {0: (0, 24), 1: (10, 14)}


def test_ids_that_are_right_are_kept(tmp_path):
    """Two who stand close together, and one who leaves at the left and comes back at the right."""
    frames = [[person(900, 3), person(930, 7), person(80 if n < 10 else 1800, 9)] for n in range(20)]
    assert spans(read_poses(save(tmp_path / "x.json", frames))) == {3: (0, 19), 7: (0, 19), 9: (0, 19)}


def test_our_own_files_read_back_as_written_even_where_one_takes_anothers_place(tmp_path):
    joints = np.zeros((20, 2, 18, 3), np.float32)
    joints[:10, 0] = joints[10:, 1] = body(900)
    write_poses(tmp_path / "x.json", Poses(joints, WIDE, (0, 4), 30))
    again = read_poses(tmp_path / "x.json")
    assert again.ids == (0, 4)
    np.testing.assert_array_equal(again.joints, joints)


@pytest.mark.parametrize("kind", ["one dancer", "strangers", "strangers without ids"])
def test_memory_follows_the_skeletons_that_exist(tmp_path, kind):
    def visitor(frame):
        """Each stranger crosses the stage in three frames."""
        number, step = divmod(frame, 3)
        return person(900 if kind == "one dancer" else 500 + 250 * step, None if "without" in kind else number)

    file = save(tmp_path / "x.json", [[visitor(frame)] for frame in range(1200)], fps=30)
    tracemalloc.start()
    poses = read_motion(file, None, 30)
    small = poses.fitted(Fit(WIDE, Size(9, 16)))
    draw_poses(small, DrawingStyle())
    assert small.lead().joints.shape == (1200, 1, 18, 3)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(poses.dancers) == (1 if kind == "one dancer" else 400)
    assert peak < 30 * 2**20  # the joints of 1,200 frames x 400 tracks alone would take 99 MB


def test_what_we_write_we_read_whatever_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(json_entries, "CHUNK", 1000)
    monkeypatch.setattr(json_entries, "MAX_TEXT_BYTES", 20_000)
    joints = np.random.default_rng(0).uniform((5, 5, 0.5), (900, 900, 1), (40, 6, 62, 3)).round(3).astype(np.float32)
    write_poses(file := tmp_path / "x.json", Poses(joints, WIDE, tuple(range(6)), 30))
    assert file.stat().st_size > 10 * json_entries.MAX_TEXT_BYTES
    np.testing.assert_array_equal(read_poses(file).joints, joints)

    monkeypatch.setattr(detections, "MAX_SKELETONS", 239)
    with pytest.raises(CodanceError, match="limit of 239 skeletons"):
        write_poses(tmp_path / "more.json", Poses(joints, WIDE, tuple(range(6)), 30))
    assert not (tmp_path / "more.json").exists()


@pytest.mark.parametrize("seed", range(5))
def test_sparse_poses_agree_with_plain_indexing(seed):
    rng = np.random.default_rng(seed)
    joints = rng.uniform(0, (99, 99, 1), (12, 3, 18, 3)) * (rng.random((12, 3, 1, 1)) < 0.5)
    poses = Poses(Skeletons.from_dense(joints), WIDE, (2, 4, 6), 30)
    for frames in (slice(None, None, -2), slice(3, 3), [-1], rng.integers(0, 12, 20), rng.random(12) < 0.5):
        np.testing.assert_array_equal(poses[frames].joints, joints[frames])
    np.testing.assert_array_equal(Poses.join([poses.track(-1), poses.track(0)]).joints, joints[:, [2, 0]])
    np.testing.assert_array_equal(poses.present, poses.visible_limbs.any(-1))
    poses.joints[:, 1] = 0
    assert poses.dancers == replace(poses, fps=8).dancers == [3, 7]


@pytest.mark.parametrize(
    ("times", "rate"),
    [(np.r_[0:60, 60:121:2] / 30, 30), (np.round(np.arange(91) / 30, 3), 30), (np.arange(49) / 24, 24)],
    ids=["30 and then 15", "in milliseconds", "steady"],
)
def test_a_dances_own_rate_drops_none_of_its_frames(times, rate):
    assert full_rate(times) == pytest.approx(rate)
