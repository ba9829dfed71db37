"""The shipped models."""

import re

import numpy as np
import pytest
import torch
from support.paths import ROOT
from trials import Row, draw_cases, run_trials, share_of_arms

from codance import demo, read_video
from codance.cli import main
from codance.core.hub import SHIPPED
from codance.infer import CoDancePipeline
from codance.media.canvas import Size
from codance.media.pictures import list_pictures, read_picture
from codance.model.adapter import Adapter
from codance.train.config import TrainConfig
from codance.wan.backbone import Backbone
from codance.zero_shot.model_files import ModelFiles


@pytest.fixture(scope="module")
def nano():
    return CoDancePipeline.from_pretrained()


def trials(pipeline, row, **settings):
    return list(run_trials(pipeline, row._replace(frames=5), 4, seed=1, **settings))


def mean_error(some_trials):
    return np.mean([trial.error_ratio() for trial in some_trials])


@pytest.mark.slow
def test_by_default_a_group_is_drawn_with_its_arms(nano):
    group = trials(nano, Row(3))
    assert mean_error(group) < 0.2 and share_of_arms(group) > 0.8


@pytest.mark.slow
def test_a_group_follows_one_misplaced_skeleton(nano):
    own, other = (mean_error(trials(nano, Row(3, skeleton=each), retarget=False)) for each in ("misplaced", "another"))
    assert own < 0.27 and other > 2.5 * own


@pytest.mark.slow
def test_each_subject_follows_the_dance_assigned_to_it(nano):
    own, swapped = (mean_error(trials(nano, Row(2, skeleton=each))) for each in ("assigned", "swapped"))
    assert own < 0.2 and swapped > 3 * own


@pytest.mark.slow
def test_a_bystander_stays_still_by_the_mask_or_by_the_prompt_alone(nano):
    assert np.mean([trial.bystander_error() for trial in trials(nano, Row(2, bystanders=1))]) < 0.05
    assert sum(trial.only_subjects_move() for trial in trials(nano, Row(1, 1, named_by="colour"))) >= 3


def test_the_vae_codes_each_frame_alone_however_many_there_are(nano):
    frames = next(draw_cases(Row(1, frames=3, size=Size(64, 64)), seed=0))[0].frames
    alone = torch.cat([nano.vae.encode(frame[None]) for frame in frames], dim=1)
    torch.testing.assert_close(nano.vae.encode(frames), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("name", "recipe"), [("nano", ROOT / "train/nano/adapter.yaml"), ("nano-2", "nano-adapter")])
def test_an_adapter_is_what_its_recipe_makes(name, recipe):
    shipped, preset = Adapter.read(name), TrainConfig.from_arguments([str(recipe)])
    assert (shipped.config.model, shipped.config.sampling) == (preset.model, preset.sampling)
    assert shipped.find_backbone().name == Backbone(preset.backbone).name


def test_released_backbones_never_change_and_all_fits_its_allowance():
    assert [Backbone(name).values_fingerprint for name in ("nano-1", "nano-2", "nano-3")] == [
        "eb1893de1b304e2798b66cd2",
        "d29ab1cb5a69a626d81430f9",
        "6a2e097b4d9bdc6caaf32ee7",
    ]
    assert ModelFiles("nano").fingerprint == "0c05b7a17dc8f77da13ad3b5"
    sizes = {folder.name: sum(file.stat().st_size for file in folder.rglob("*.*")) for folder in SHIPPED.iterdir()}
    assert sizes["backbones"] + sizes["adapters"] < 45e6
    assert sizes["zero-shot"] < 15e6


@pytest.mark.slow
def test_the_demo_learns_birds_and_shows_a_dance_that_is_near_the_truth(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(demo, "CLIPS", 80)
    monkeypatch.setattr(demo, "FINE_TUNING", [*demo.FINE_TUNING, "steps=120"])
    main(["demo", "--out", str(tmp_path)])
    before, after = map(float, re.search(r"from (\d\.\d+) to (\d\.\d+)", capsys.readouterr().out).groups())
    assert after < 0.75 * before

    video = read_video(tmp_path / "lesson.mp4").frames
    truth = np.stack([read_picture(file) for file in list_pictures(tmp_path / "group/target")]).astype(float)
    picture, result = (video[-len(truth) :, 24:, left : left + 288] for left in (2, 586))
    assert np.square(result - truth).mean() < 0.25 * np.square(picture - truth).mean()
    assert video.shape[2] >= 720
    assert read_video(tmp_path / "demo.mp4").frames.shape == (150, 600, 960, 3)
    assert len(read_video(tmp_path / "demo.gif").frames) == 150
