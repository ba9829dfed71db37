"""What a run says of itself, and its moving average."""

import shutil

import numpy as np
import pytest
import torch
from support.runs import assert_same_run, interrupt, read_log

from codance.cli import main
from codance.distributed.ranks import Ranks
from codance.infer import CoDancePipeline
from codance.media.panels import MARGIN, TITLE_HEIGHT
from codance.media.pictures import read_picture
from codance.model.adapter import Adapter
from codance.pose.files import read_poses, write_poses
from codance.train import Trainer
from codance.train import validation as samples
from codance.train.config import TrainConfig
from codance.train.data.loader import TrainData
from codance.train.history import History
from codance.train.inputs import check_inputs

pytestmark = pytest.mark.slow


def panels(frames, count):
    return [each[:, TITLE_HEIGHT:, MARGIN:-MARGIN] for each in np.split(np.stack(frames), count, axis=2)]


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
    names = [f"step-0000000{step}-{number}.mp4" for step in (0, 3, 4) for number in (0, 1)]
    assert sorted(file.name for file in run.glob("samples/*")) == names

    spec = data_of(run).shown[0]
    clip, generator = spec.clip.windows.clip, torch.Generator().manual_seed(spec.seed)
    pipeline = CoDancePipeline.from_pretrained(run)
    expected = pipeline(clip.reference(0), clip.poses, clip.mask(0), clip.caption(), num_frames=5, generator=generator)
    picture, _, result, _ = panels(videos[4], 4)
    np.testing.assert_allclose(result, expected.frames[0] * 255, atol=0.51)
    np.testing.assert_array_equal(picture[0], read_picture(clip.reference(0)))
    torch.testing.assert_close(Adapter.read(run / "adapters/step-00000004").weights, Adapter.read(run).weights)


@pytest.mark.parametrize("name", ["i2v", "vace"])
def test_the_users_own_pictures_are_sampled_with_keys_that_the_adapter_does_not_keep(
    name, request, train, tmp_path, monkeypatch
):
    videos, write_video = [], samples.write_video
    monkeypatch.setattr(samples, "write_video", lambda *given: videos.append(given[1]) or write_video(*given))
    main(f"synth --out {tmp_path} --count 1 --subjects 3 --frames 9 --height 32 --width 48".split())
    case = tmp_path / "00000"
    write_poses(case / "one.json", read_poses(case / "poses.json").track(1))
    (tmp_path / "mine.csv").write_text("image,motion,mask,seed\n00000/reference.png,00000/one.json,00000/mask.png,7\n")
    keys = [f"validation.jobs={tmp_path / 'mine.csv'}", "validation.steps=1", "validation.guidance_scale=2"]
    run = train(f"backbone={request.getfixturevalue(name)}", "sample_every=4", "samples=0", *keys)

    for video, adapter in zip(videos, ("adapters/step-00000000", "adapter"), strict=True):
        pipeline = CoDancePipeline.from_pretrained(run / adapter)
        assert (pipeline.config.sampling.steps, pipeline.config.sampling.guidance_scale) == (2, 1.5)
        inputs, generator = (case / "reference.png", case / "one.json", case / "mask.png"), torch.Generator()
        expected = pipeline(
            *inputs, num_frames=5, num_inference_steps=1, guidance_scale=2, generator=generator.manual_seed(7)
        )
        np.testing.assert_allclose(panels(video, 3)[2], expected.frames[0] * 255, atol=0.51)


def test_a_missing_validation_picture_is_refused_before_any_model_loads(small, refusal, tmp_path):
    (tmp_path / "mine.csv").write_text("image,motion\nnone.png,none.json\n")
    for command in ("train", "plan"):
        keys = ["sample_every=2", f"validation.jobs={tmp_path / 'mine.csv'}", f"output={tmp_path / 'run'}"]
        assert "none.png: No such file" in refusal(command, *small, *keys)


def test_the_best_adapter_outlives_its_checkpoint_and_a_resume(train, small, tmp_path, monkeypatch, capsys):
    losses = [1.0, 0.9, 0.5, 0.7, 0.8]
    monkeypatch.setattr(Trainer, "_held_out_loss", lambda trainer: losses[trainer.step])
    keys = ["held_out_every=1", "checkpoint_every=1", "optimizer.schedule=constant"]
    second = Adapter.read(train(*keys, "steps=2")).weights
    run = interrupt(train(*keys, "optimizer.ema=0.9"), after=3)
    main(["train", str(run / "config.yaml")])
    assert not (run / "checkpoints/step-00000002").exists()
    torch.testing.assert_close(Adapter.read(run / "best").weights, second)
    verdict = "helped: the held-out loss fell by 50%, from 1 at step 0 to 0.5 at step 2, and then rose to 0.8. The best"
    assert f"{verdict} adapter kept, of step 2, is in {run / 'best'}" in capsys.readouterr().out

    losses[0] = 0.4
    assert "did not help: the held-out loss was 0.4 at step 0" in History.read(train(*keys)).verdict()
    assert "nothing says whether" in History.read(train("data.held_out=0")).verdict()


def test_the_loss_at_the_start_is_that_of_the_untrained_adapter(train, trained):
    unmoved = read_log(train("optimizer.lr=1e-30", "steps=1"))[0]["held_out_loss"]
    first = read_log(trained)[0]
    assert first["held_out_loss_at_start"] == pytest.approx(unmoved, rel=1e-6) != first["held_out_loss"]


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
