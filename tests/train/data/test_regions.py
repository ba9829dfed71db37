"""Training on the tokens near the dancers."""

import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from support.runs import assert_same_run, interrupt, region_settings

from codance import read_video, write_video
from codance.cli import main
from codance.distributed.ranks import Ranks
from codance.media.canvas import Size
from codance.model.adapter import Adapter
from codance.train import TrainConfig, plan_run
from codance.train.data.loader import TrainData
from codance.train.data.regions import TokenNeed, load_region
from codance.train.data.sampler import MixedSampler, RegionSampler
from codance.train.inputs import check_inputs, inherit
from codance.wan.backbone import Geometry

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def settings(small, tmp_path_factory):
    return [*small, *region_settings(tmp_path_factory.mktemp("regions"))]


@pytest.fixture(scope="module")
def run(train, settings):
    return train(*settings)


def load(*settings):
    config = TrainConfig.from_arguments(settings)
    return TrainData(config, check_inputs(config, None, Ranks()), Ranks())


class FakeClip:
    def __init__(self, windows):
        self.windows = SimpleNamespace(starts=range(windows), frames=81, size=Size(480, 832))


def test_a_steps_samples_run_as_many_tokens_and_every_window_is_drawn_as_often_as_ever():
    rng = np.random.default_rng(0)
    animation, text = [FakeClip(3) for _ in range(50)], [FakeClip(2)]
    needs = {clip: [TokenNeed(int(n), 900) for n in rng.integers(5000, 25000, 3)] for clip in animation}
    needs[animation[0]] = [TokenNeed(32760, 900)] * 3  # its camera moves
    sampler = RegionSampler(
        MixedSampler(dict.fromkeys(animation, 1), {text[0]: 1}, 0.8, 0), needs, Geometry(4, 8, 16, (1, 2, 2)), 0.9, True
    )
    steps = [sampler.draw(step, 4) for step in range(3000)]
    assert all(len({spec.token_budget for spec in specs}) == 1 for specs in steps)
    specs = [spec for specs in steps for spec in specs]
    for spec in filter(lambda spec: spec.token_budget, specs):
        assert 0 <= spec.token_budget - sum(needs[spec.clip][spec.window]) < 5000
    assert len({spec.token_budget for spec in specs}) == 9
    drawn = Counter(spec.clip for spec in specs)
    assert drawn[text[0]] / len(specs) == pytest.approx(0.2, abs=0.02)
    assert [drawn[clip] / len(specs) for clip in animation] == pytest.approx([0.016] * 50, rel=0.3)
    assert np.mean([bool(spec.token_budget) for spec in specs]) == pytest.approx(0.9 * 0.8 * 0.98, abs=0.03)


def test_a_run_does_not_depend_on_its_micro_batches_and_resumes(train, settings, run, tmp_path):
    counts = {batch.conditioning.kept_tokens.shape[1] for _, step in load(*settings).steps(0) for batch in step}
    assert counts - {0, 72}, "some steps drop tokens"
    assert_same_run(train(*settings, "micro_batch_size=1"), run, 1e-4)
    stopped = interrupt(shutil.copytree(run, tmp_path / "run"), after=2)
    main(["train", str(stopped / "config.yaml")])
    assert_same_run(stopped, run, 0)


def test_fine_tuning_its_adapter_goes_on_with_regions(run, trained):
    for start, p_region in ((run, 0.9), (trained, 0)):
        assert inherit(TrainConfig(init=str(start)), Adapter.read(start)).data.p_region == p_region


@pytest.mark.slow
def test_clips_whose_camera_moves_stay_whole(train, settings, tmp_path, caplog):
    region_settings(tmp_path)
    texture = np.random.default_rng(0).integers(256, size=(6, 30, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
    for video in tmp_path.glob("data/clips/*/video.mp4"):
        write_video(video, [texture[:, 4 * frame :][:, :192] for frame in range(9)], 16, generated=False)
    run = train(*settings, f"data.animation={tmp_path}/data", "steps=1")
    assert "Every step runs whole frames" in caplog.text and not Adapter.read(run).config.drops_tokens


def test_an_adapter_that_never_dropped_a_token_says_so(train, settings, caplog):
    assert not Adapter.read(train(*settings, "data.p_region=1e-9", "steps=1")).config.drops_tokens
    assert "Every step" not in caplog.text
    assert not Adapter.read(train("data.p_region=1", "steps=1")).config.drops_tokens
    assert "the dancers fill the frame" in caplog.text


@pytest.mark.slow
def test_a_composed_groups_region_holds_the_copies_that_have_no_skeleton(settings):
    data = load(*settings, "data.composed=2", "data.different_dances=0", "data.height=64", "data.width=384")
    groups = {clip for clip, _ in data.sampler.windows if clip.windows.clip.all_poses.exists()}
    assert len(groups) == 6
    for clip in groups:
        frames = read_video(clip.windows.clip.video).frames.astype(int)
        has_moved = np.abs(frames[4] - frames[0]).max(axis=-1) > 40
        assert load_region(clip, 0, 0).any(axis=0).repeat(8, 0).repeat(8, 1)[has_moved].mean() > 0.99


@pytest.mark.slow
def test_the_plan_counts_the_tokens_that_a_run_draws(settings, tmp_path):
    settings = [*settings, f"output={tmp_path}", "data.text=null", "steps=200", "batch_size=1"]
    counts = [batch.conditioning.kept_tokens.shape[1] or 72 for _, step in load(*settings).steps(0) for batch in step]
    plan, whole = (plan_run(TrainConfig.from_arguments([*settings, *more])) for more in ([], ["data.p_region=0"]))
    assert plan.mean_tokens == pytest.approx(np.mean(counts), rel=0.05) and plan.mean_tokens < whole.mean_tokens == 72
    assert plan.flops < whole.flops
