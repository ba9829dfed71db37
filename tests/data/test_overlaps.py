"""Clips that have frames in common stay on one side of the held-out line."""

import json
import shutil

import pytest
from support.takes import on_moving_backdrop, prepare, take, write

from codance.data.dataset import Dataset
from codance.data.held_out import held_out_clips
from codance.train.data.config import DataConfig
from codance.train.data.mixture import Mixture
from codance.train.data.windows import dataset_windows
from codance.wan.backbone import Geometry

pytestmark = pytest.mark.usefixtures("without_sam")

A, B, C = take(1), take(2), take(3)


def held_out(*datasets):
    """The names of the clips that a run holds out."""
    config = DataConfig()
    windowed = [dataset_windows(Dataset.open(each.folder), config, Geometry(4, 8, 16, (1, 2, 2))) for each in datasets]
    return sorted(each.clip.folder.name for each in Mixture.of(windowed, [], config).held_out)


def choose(dataset, name):
    (dataset.folder / "held-out.txt").write_text(name)
    return dataset


def as_format_1(dataset):
    shutil.rmtree(dataset.folder / ".codance")
    record = {"format_version": 1, "task": "animation", "fps": 16.0, "finished": True, "left_out": {}}
    (dataset.folder / "dataset.json").write_text(json.dumps(record))
    return dataset


@pytest.fixture
def with_an_excerpt(tmp_path):
    write(tmp_path / "in/excerpt.mp4", (A, slice(12, 24)), crf=20)
    write(tmp_path / "in/other.mp4", (B, slice(12)))
    return prepare(tmp_path / "in", tmp_path / "data")


@pytest.fixture
def with_its_whole(with_an_excerpt, tmp_path):
    return prepare(write(tmp_path / "in/whole.mp4", (A, slice(36))), with_an_excerpt.folder)


@pytest.mark.parametrize("named", ["excerpt", "whole"])
def test_an_excerpt_and_its_whole_video_are_held_out_together(with_its_whole, named):
    assert held_out(choose(with_its_whole, named)) == ["excerpt", "whole"]


def test_batch_and_evaluate_take_both_as_cases(with_its_whole):
    assert [clip.folder.name for clip in held_out_clips(choose(with_its_whole, "excerpt"))] == ["excerpt", "whole"]


def test_nothing_is_held_out_of_one_video_and_its_excerpt(with_its_whole):
    shutil.rmtree(with_its_whole.clip("other").folder)
    assert held_out(with_its_whole) == []


@pytest.mark.parametrize("clean", ["--clean", "--no-clean"])
def test_a_chain_of_partial_overlaps_is_held_out_together(tmp_path, clean):
    for name, frames in (("a", slice(18)), ("b", slice(8, 30)), ("c", slice(20, 40))):
        write(tmp_path / f"in/{name}.mp4", (A, frames))
    write(tmp_path / "in/other.mp4", (B, slice(12)))
    assert held_out(choose(prepare(tmp_path / "in", tmp_path / "data", clean), "a")) == ["a", "b", "c"]


def test_dancers_on_one_backdrop_do_not_overlap(tmp_path):
    for name, scene in (("a", A), ("b", B), ("c", C)):
        write(tmp_path / f"in/{name}.mp4", (on_moving_backdrop(scene), slice(12)))
    assert held_out(choose(prepare(tmp_path / "in", tmp_path / "data", "--no-clean"), "a")) == ["a"]


@pytest.fixture
def elsewhere(tmp_path):
    write(tmp_path / "more/whole.mp4", (A, slice(36)))
    write(tmp_path / "more/another.mp4", (C, slice(12)))
    return choose(prepare(tmp_path / "more", tmp_path / "second"), "")


def test_a_whole_video_in_another_dataset_is_held_out_with_its_excerpt(with_an_excerpt, elsewhere):
    assert held_out(choose(with_an_excerpt, "excerpt"), elsewhere) == ["excerpt", "whole"]


def test_datasets_of_format_1_keep_their_split(with_an_excerpt, elsewhere):
    assert held_out(as_format_1(choose(with_an_excerpt, "excerpt")), as_format_1(elsewhere)) == ["excerpt"]


def test_a_prepare_that_changes_no_clip_keeps_the_split_of_format_1(with_its_whole, tmp_path):
    dataset = as_format_1(choose(with_its_whole, "excerpt"))
    assert held_out(prepare(tmp_path / "in", dataset.folder)) == ["excerpt"]


def test_a_dataset_of_format_1_has_its_overlaps_found_once_a_clip_is_added(with_its_whole, tmp_path):
    dataset = as_format_1(choose(with_its_whole, "excerpt"))
    assert held_out(prepare(write(tmp_path / "new.mp4", (C, slice(12))), dataset.folder)) == ["excerpt", "whole"]
