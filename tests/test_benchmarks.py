"""The measures, on videos whose scores are known."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from ablation import ARMS, arm_config
from trials import SMALL, Row, Trial, draw_cases, run_trials, share_of_arms

from codance.infer import CoDancePipeline


@pytest.fixture(scope="module")
def perfect():
    scene, all_dancing, skeleton, _ = next(draw_cases(Row(1, bystanders=1, named_by="kind"), seed=0))
    return Trial(scene, all_dancing, skeleton, scene.frames)


def test_the_truth_scores_0_holding_still_1_and_halfway_a_quarter(perfect):
    still = np.broadcast_to(perfect.scene.reference, perfect.video.shape)
    videos = (perfect.video, still, perfect.video / 2 + still / 2)
    assert [replace(perfect, video=video).error_ratio() for video in videos] == pytest.approx([0, 1, 0.25])


def test_arms_are_drawn_in_the_truth_and_not_in_a_still_a_blur_or_a_shifted_copy(perfect):
    truth, still = perfect.video, np.broadcast_to(perfect.scene.reference, perfect.video.shape)
    videos = (truth, 0.7 * truth + 0.3 * still, 0.6 * truth + 0.4 * still, still)
    assert [share_of_arms([replace(perfect, video=video)]) for video in videos] == [1, 1, 0, 0]
    assert share_of_arms([replace(perfect, video=np.roll(truth, 20, axis=2))]) < 0.5


@pytest.mark.parametrize("figures", range(1, 6))
def test_scored_figures_are_at_least_100_pixels_tall(figures):
    scenes = [case[0] for case in islice(draw_cases(Row(figures, frames=1), seed=0), 24)]
    assert min(height for scene in scenes for _, height in scene.places) >= 100


def test_a_bystander_who_dances_scores_1_and_only_the_truth_counts_as_chosen(perfect):
    still, everyone = np.broadcast_to(perfect.scene.reference, perfect.video.shape), perfect.all_dancing
    wrong_one = still + (everyone.astype(int) - perfect.video)
    trials = [replace(perfect, video=video) for video in (perfect.video, still, everyone, wrong_one)]
    assert [trial.bystander_error() for trial in trials] == pytest.approx([0, 0, 1, 1])
    assert [trial.only_subjects_move() for trial in trials] == [True, False, False, False]


def test_another_cases_skeleton_is_scored_on_the_same_scene():
    (own, _, skeleton, _), (other, _, wrong, _) = (
        next(draw_cases(Row(2, skeleton=k), 0)) for k in ("misplaced", "another")
    )
    np.testing.assert_array_equal(own.frames, other.frames)
    forearms = [
        (poses.joints[:, 0, 4] - poses.joints[:, 0, 3])[:, :2] @ [1, 1j] for poses in (own.poses, skeleton, wrong)
    ]
    assert np.abs(np.angle(forearms[1] / forearms[0])).max() < 0.01 < np.abs(np.angle(forearms[2] / forearms[0])).min()


def test_an_adapter_of_any_size_and_rate_is_scored(trained):
    pipeline = CoDancePipeline.from_pretrained(trained)
    pipeline.config = pipeline.preprocess.config = pipeline.config.model_copy(update={"fps": 24})
    (trial,) = run_trials(pipeline, Row(1, frames=5, size=SMALL), cases=1, seed=0)
    assert trial.video.shape == trial.scene.frames.shape


def test_each_arm_adds_one_thing_to_the_same_budget():
    arms = [arm_config(arm, Path("data"), Path("out")).flat() for arm in sorted(ARMS.glob("[0-9]*.yaml"))]
    changes = [
        {key for key in arms[0] if arms[a][key] != arms[b][key]} - {"output"}
        for a, b in ((0, 1), (1, 2), (2, 3), (3, 4), (3, 5))
    ]
    assert changes == [
        {"unbind.pose", "unbind.features"},
        {"model.mask"},
        {"model.text", "data.text"},
        {"data.composed"},
        {"data.animation"},
    ]
