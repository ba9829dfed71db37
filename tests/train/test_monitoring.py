"""What a run says of itself, and its moving average."""

import shutil

import numpy as np
import pytest
import torch
from support.runs import assert_same_run, interrupt, read_log

from codance.distributed.ranks import Ranks
from codance.infer import CoDancePipeline
from codance.model.adapter import Adapter
from codance.train import validation as samples
from codance.train.config import TrainConfig
from codance.train.data.loader import TrainData
from codance.train.inputs import check_inputs


def data_of(run):
    config = TrainConfig.from_arguments([str(run / "config.yaml")])
    return TrainData(config, check_inputs(config, None, Ranks()), Ranks())


def test_the_tasks_losses_make_up_the_loss(trained):
    sampler, mixed = data_of(trained).sampler, 0
    for row in read_log(trained):
        tasks = [spec.clip.windows.task for spec in sampler.draw(row["step"], 4)]
        assert {key for key in ("animation", "text") if f"{key}_loss" in row} == set(tasks)
        assert np.mean([row[f"{task}_loss"] for task in tasks]) == pytest.approx(row["loss"])
        assert row["samples_per_second"] > 0 and row["peak_memory_gb"] > 0
        mixed += len(set(tasks)) > 1
    assert mixed


def test_the_average_weighs_each_step_by_its_decay_and_resumes(train, tmp_path):
    plain, averaged = (train("checkpoint_every=1", "keep_checkpoints=9", f"optimizer.ema={d}") for d in (0, 0.8))
    steps = [Adapter.read(folder).weights for folder in sorted(plain.glob("checkpoints/*"))]
    shares = 0.8 ** torch.arange(3, -1, -1)
    expected = {key: torch.stack([step[key] for step in steps], -1) @ shares / shares.sum() for key in steps[0]}
    torch.testing.assert_close(Adapter.read(averaged).weights, expected)
    run = interrupt(shutil.copytree(averaged, tmp_path / "run"), after=2)
    assert_same_run(train(f"output={run}", "optimizer.ema=0.8"), averaged, 0)


def test_samples_change_nothing_and_are_what_the_pipeline_makes(train, trained, monkeypatch):
    videos, write_video = [], samples.write_video
    monkeypatch.setattr(samples, "write_video", lambda *given: videos.append(given[1]) or write_video(*given))
    run = train("sample_every=3", "samples=2", "sampling.negative_prompt=blur", "sampling.guidance_scale=3")
    assert_same_run(run, trained, 0)
    names = [f"step-0000000{step}-{number}.mp4" for step in (3, 4) for number in (0, 1)]
    assert sorted(file.name for file in run.glob("samples/*")) == names

    spec = data_of(run).shown[0]
    clip, generator = spec.clip.windows.clip, torch.Generator().manual_seed(spec.seed)
    pipeline = CoDancePipeline.from_pretrained(run)
    expected = pipeline(clip.reference(0), clip.poses, clip.mask(0), clip.caption(), num_frames=5, generator=generator)
    _, result, _ = np.split(videos[2], 3, axis=2)
    np.testing.assert_allclose(result, expected.frames[0] * 255, atol=0.51)


@pytest.mark.slow
def test_a_resumed_run_continues_its_wandb_run(train, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for kind in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path))
    settings = ["wandb=team/dances", "sample_every=4"]
    run = interrupt(train(*settings), after=2)
    train(*settings, f"output={run}")

    first, second = sorted(run.glob("wandb/offline-run-*/run-*.wandb"))
    assert first.name == second.name
    losses = [repr(row["loss"]).encode() for row in read_log(run)]
    assert [loss in first.read_bytes() for loss in losses] == [True] * 4
    assert [loss in second.read_bytes() for loss in losses] == [False, False, True, True]
    assert len(list(second.parent.rglob("*.mp4"))) == 2
