"""Windows, weights and held-out clips."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.runs import interrupt

from codance.data.dataset import Clip, ClipRecord, Dataset, DatasetRecord
from codance.data.held_out import held_out_clips
from codance.train.config import TrainConfig
from codance.train.data.config import DataConfig
from codance.train.data.mixture import Mixture, total_weight
from codance.train.data.windows import WindowedDataset, clip_windows
from codance.train.history import History
from codance.wan.backbone import Geometry

pytestmark = pytest.mark.slow

WAN, CONFIG = Geometry(4, 8, 16, (1, 2, 2)), DataConfig(frames=81, min_frames=17, held_out=0)


def record(video, frames):
    names = dict.fromkeys(("footage_fingerprint", "inputs_fingerprint", "files_fingerprint"), video)
    return ClipRecord(source=f"/footage/{video}.mp4", **names, frames=frames, height=64, width=64, references=1)


def dataset(folder, lengths):
    """Clips of these lengths by name. What comes before a name's dot is its video."""
    records = {Clip(Path(folder, name)): record(name.partition(".")[0], frames) for name, frames in lengths.items()}
    clips = [clip_windows(clip, each, CONFIG, WAN) for clip, each in records.items() if each.frames >= 17]
    return WindowedDataset(
        Dataset(Path(folder), DatasetRecord(task="animation", fps=16, finished=True)), records, clips, []
    )


def mix(*datasets, **keys):
    return Mixture.of(datasets, [], CONFIG.model_copy(update=keys))


def share(weights, prefix):
    own = {clip: weight for clip, weight in weights.items() if clip.clip.folder.name.startswith(prefix)}
    return total_weight(own) / total_weight(weights)


def names(clips):
    return {each.clip.folder.name for each in clips}


@given(st.integers(81, 2000))
def test_every_frame_of_a_clip_is_in_a_window_and_no_window_is_spare(frames):
    windows = clip_windows(Clip(Path()), record("a", frames), CONFIG, WAN)
    assert {start + n for start in windows.starts for n in range(81)} == set(range(frames))
    assert 81 * (len(windows.starts) - 1) < frames == windows.frames_used


@pytest.mark.parametrize("long", [{"long": 1280}, {"long": 57600}, {f"long.part{n}": 81 for n in range(16)}])
def test_one_long_video_does_not_crowd_out_seven_short_ones(long):
    clips = dataset("a", {f"short{n}": 81 for n in range(7)} | long)
    assert share(mix(clips).animation, "long") == pytest.approx(3 / 10)
    assert share(mix(clips, max_video_weight=None).animation, "long") >= 16 / 23


def test_datasets_are_drawn_by_their_weights_or_else_their_sizes():
    small, large = dataset("a", {"a": 81}), dataset("b", {f"b{n}": 162 for n in range(5)})
    assert share(mix(small, large).animation, "a") == pytest.approx(1 / 11)
    assert share(mix(small, large, animation_weights=(3, 1)).animation, "a") == pytest.approx(3 / 4)


@pytest.mark.parametrize(("count", "fraction", "held"), [(1, 0.05, 0), (2, 0.05, 1), (100, 0.05, 5), (9, 0, 0)])
def test_whole_videos_are_held_out_and_never_trained_on(count, fraction, held):
    lengths = {f"{video}.part{part}": 81 for video in range(count) for part in (1, 2)}
    mixture = mix(dataset("a", lengths), dataset("copy", lengths), held_out=fraction)
    assert len(mixture.held_out) == 4 * held and len(mixture.animation) == 4 * (count - held)
    assert not {clip.footage for clip in mixture.held_out} & {clip.footage for clip in mixture.animation}


def test_the_video_that_is_most_of_the_footage_is_not_the_one_held_out():
    assert names(mix(dataset("a", {"0": 1280, "1": 81, "2": 81}), held_out=0.05).held_out) == {"1"}


def test_what_batch_takes_as_cases_is_held_out_even_if_a_run_finds_some_clips_too_short():
    lengths = {f"{n:02}": 81 for n in range(20)} | {"99": 9}
    assert names(mix(dataset("a", lengths), held_out=0.05).held_out) == {"00", "01"}
    assert names(mix(dataset("a", {"0": 9, "1": 81, "2": 81}), held_out=0.05).held_out) == {"1"}


@pytest.mark.parametrize("text", ["b.part2", "B.MP4\r\n\r\n", '\ufeff# mine\n "b" \n', "/footage/b.mp4"])
def test_held_out_clips_can_be_named_as_users_would(tmp_path, text):
    (tmp_path / "held-out.txt").write_bytes(text.encode())
    clips = dataset(tmp_path, {"a": 81, "b.part1": 81, "b.part2": 81, "c": 81})
    assert names(mix(clips, held_out=0.05).held_out) == {"b.part1", "b.part2"}


def test_a_run_holds_out_what_is_named_and_does_not_resume_on_another_choice(train, small, own_dataset, refusal):
    choice = own_dataset / "held-out.txt"
    choice.write_text("tall-00001\nwide-00002\n")
    run = interrupt(train(f"data.animation={own_dataset}"), after=2)
    held_out = [(run / folder).resolve() for folder in History.read(run).data.held_out]
    assert held_out == [clip.folder for clip in held_out_clips(Dataset.open(own_dataset))]
    assert [folder.name for folder in held_out] == ["tall-00001", "wide-00002"]

    for text, complaint in (
        ("tall-00001", "its datasets have changed"),
        ("\ntal-00001", "line 2: no clip or video is called 'tal-00001'; did you mean 'tall-00001'?"),
        ("00000\n00001\n00002", "every clip that is long enough is held out"),
    ):
        choice.write_text(text)
        assert complaint in refusal("train", run / "config.yaml")


def test_several_datasets_train_and_resume(train, small, own_dataset, datasets, refusal):
    shutil.rmtree(own_dataset / "clips/tall-00000")
    both = f"data.animation=[{datasets / 'animation'}, {own_dataset}]"
    run = train(both, "data.animation_weights=[3, 1]")
    stored = TrainConfig.from_arguments([str(run / "config.yaml")]).data
    assert (stored.folders("animation"), stored.animation_weights) == ([datasets / "animation", own_dataset], (3, 1))
    assert "animation_weights has 1 for 2 datasets" in refusal("train", *small, both, "data.animation_weights=[1]")
    assert "are written data.animation=[a,b]" in refusal("train", *small, "data.animation=a,b")
