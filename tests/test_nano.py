"""The shipped models."""

import numpy as np
import pytest
from PIL import Image
from trials import Row, run_trials

from codance import read_video
from codance.cli import main
from codance.core.hub import SHIPPED
from codance.infer import CoDancePipeline
from codance.media.pictures import list_pictures, read_picture
from codance.model.adapter import Adapter
from codance.train.config import TrainConfig
from codance.wan.backbone import Backbone
from codance.zero_shot.model_files import ModelFiles


@pytest.fixture(scope="module")
def scores():
    pipeline = CoDancePipeline.from_pretrained()
    return lambda row, measure: np.mean([getattr(trial, measure)() for trial in run_trials(pipeline, row, 5, seed=1)])


@pytest.mark.slow
def test_a_group_follows_one_misplaced_skeleton(scores):
    own, other = (scores(Row(3, skeleton=skeleton), "error_ratio") for skeleton in ("misplaced", "another"))
    assert own < 0.4 and other > 1.8 * own


@pytest.mark.slow
def test_each_subject_follows_the_dance_assigned_to_it(scores):
    own, swapped = (scores(Row(2, skeleton=skeleton), "error_ratio") for skeleton in ("assigned", "swapped"))
    assert own < 0.35 and swapped > 2 * own


def test_a_bystander_stays_still(scores):
    assert scores(Row(2, bystanders=1), "bystander_error") < 0.15


def test_the_adapter_is_what_its_preset_makes():
    shipped, preset = Adapter.read("nano").config, TrainConfig.from_arguments(["nano-adapter"])
    assert (shipped.model, shipped.sampling, shipped.backbone) == (preset.model, preset.sampling, Backbone("nano").id)


def test_released_backbones_never_change_and_all_fits_its_allowance():
    assert [Backbone(name).id.fingerprint for name in ("nano-1", "nano-2")] == [
        "eb1893de1b304e2798b66cd2",
        "d29ab1cb5a69a626d81430f9",
    ]
    assert ModelFiles("nano").fingerprint == "0c05b7a17dc8f77da13ad3b5"
    whole, zero_shot = (sum(file.stat().st_size for file in SHIPPED.glob(f"{k}**/*.*")) for k in ("", "zero-shot/"))
    assert whole - zero_shot < 25e6 and zero_shot < 15e6


@pytest.mark.slow
def test_the_demo_shows_a_dance_that_is_near_the_truth(tmp_path):
    main(["demo", "--out", str(tmp_path)])
    video = read_video(tmp_path / "demo.mp4").frames
    truth = np.stack([read_picture(file) for file in list_pictures(tmp_path / "group/target")]).astype(float)
    picture, result = (
        np.stack([Image.fromarray(panel).resize((160, 96)) for panel in video[:, 24:, left : left + 320]])
        for left in (2, 974)
    )
    assert np.square(result - truth).mean() < 0.5 * np.square(picture - truth).mean()
    assert len(read_video(tmp_path / "demo.gif").frames) == len(truth)
