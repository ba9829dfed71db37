"""Two real ranks, under the launchers that users start them with."""

import shutil
import subprocess
import sys

import pytest
import torch
from support.devices import NEEDS_A_GPU
from support.launching import REAL_RANKS, TRAIN, Job, launch, thorough
from support.paths import SUPPORT
from support.runs import assert_same_run, interrupt, learnt, read_log, region_settings

import codance
from codance.core.fingerprint import fingerprint
from codance.data.dataset import Dataset
from codance.model.adapter import Adapter

pytestmark = REAL_RANKS

WATCHED = SUPPORT / "watched_training.py"


@pytest.mark.parametrize(
    ("launcher", "stage", "offload"),
    [
        ("two nodes", 1, "none"), ("accelerate", 2, "optimizer"), ("torchrun", 3, "all"),
        *(thorough("deepspeed", stage, "none") for stage in (1, 2, 3)), thorough("two nodes", 3, "none"),
    ],
)  # fmt: skip
def test_zero_equals_one_process(small, train, i2v, tmp_path, tmp_path_factory, launcher, stage, offload):
    """A sample per pass, 40% of them text, so the ranks often hold different tasks. Half the steps are on regions."""
    settings = [*region_settings(tmp_path_factory.mktemp("regions")), "data.p_region=0.5", "data.p_animation=0.6"]
    settings += [
        "data.held_out=0.05",
        f"backbone={i2v}",
        "steps=10",
        "micro_batch_size=1",
        "optimizer.max_grad_norm=0.01",
    ]
    settings += ["activation_checkpointing=true", f"zero_stage={stage}", "optimizer.ema=0.5"]
    settings += ["sample_every=7", "samples=1"]
    output = launch(launcher, WATCHED, *small, *settings, f"offload={offload}", f"output={tmp_path}")
    assert "this rank had only text" in output
    assert min(row["grad_norm"] for row in read_log(tmp_path)) > 0.01, "clipping is in force"
    assert_same_run(tmp_path, alone := train(*settings), 1e-5)
    ours, theirs = (codance.read_video(run / "samples/step-00000010-0.mp4").frames for run in (tmp_path, alone))
    assert abs(ours.astype(int) - theirs).mean() < 2


@pytest.mark.parametrize(
    ("stage", "offload", "on_gpus"),
    [
        thorough(2, "none", False),
        (3, "none", False),
        *(
            pytest.param(stage, offload, True, marks=NEEDS_A_GPU, id=f"cuda-{stage}-{offload}")
            for stage, offload in [(1, "none"), (2, "none"), (2, "optimizer"), (3, "none"), (3, "all")]
        ),
    ],
)
def test_a_wan_preset_trains_in_bfloat16(small, train, tmp_path, stage, offload, on_gpus):
    settings = ["wan2.1-t2v-14b", f"zero_stage={stage}"]
    launch("deepspeed", WATCHED, *small, *settings, f"offload={offload}", f"output={tmp_path}", on_gpus=on_gpus)
    runs = (tmp_path, train(*settings), train(*settings, "steps=0"))
    ours, alone, start = (torch.cat([w.flatten() for w in Adapter.read(run).weights.values()]) for run in runs)
    assert (ours - alone).norm() < 0.05 * (alone - start).norm()
    assert learnt(read_log(tmp_path)[-1]) == pytest.approx(learnt(read_log(runs[1])[-1]), rel=0.01)


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        thorough(["fp8=true", "activation_checkpointing=true"], 1e-5),
        thorough(["compile=true", "activation_checkpointing=true"], 1e-4),
        thorough(["compile=true", "zero_stage=3"], 1e-4),
    ],
)
def test_fp8_and_compiled_blocks_train_under_deepspeed(small, train, tmp_path, settings, tolerance):
    launch("srun", TRAIN, *small, *settings, f"output={tmp_path}")
    assert_same_run(tmp_path, train(*settings, "compile=false"), tolerance)


@pytest.mark.thorough
def test_two_jobs_build_one_cache_at_once(small, train, tmp_path):
    settings = [*small, "data.composed=2", f"data.cache={tmp_path}/cache"]
    with Job("python", TRAIN, *settings, f"output={tmp_path}/a") as one:
        launch("python", TRAIN, *settings, f"output={tmp_path}/b")
        assert one.wait() == [0]
    alone = train("data.composed=2")
    for run in "ab":
        assert_same_run(tmp_path / run, alone, 1e-5)
    assert not list(tmp_path.rglob(".partial-*"))


@pytest.mark.parametrize("stage", [thorough(2), 3])
def test_checkpoints_move_between_one_process_and_two(small, train, trained, tmp_path, stage):
    run = interrupt(shutil.copytree(trained, tmp_path / "run"), after=2)
    launch("torchrun", "-m", "codance.train", *small, f"zero_stage={stage}", "checkpoint_every=1", f"output={run}")
    assert_same_run(run, trained, 1e-5)
    assert_same_run(train(f"output={interrupt(run, after=3)}"), trained, 1e-5)


def test_ranks_share_the_preparing_composing_and_caching(small, cases, datasets, train, tmp_path):
    launch("torchrun", "-m", "codance", "prepare", cases, "--out", tmp_path / "data")
    assert len(Dataset.open(tmp_path / "data").clips()) == 5
    assert fingerprint(tmp_path / "data/clips") == fingerprint(datasets / "animation/clips")
    launch(
        "torchrun",
        TRAIN,
        *small,
        "data.composed=1",
        f"data.animation={tmp_path / 'data'}",
        f"output={tmp_path / 'run'}",
    )
    assert_same_run(tmp_path / "run", train("data.composed=1"), 1e-4)


@pytest.mark.thorough
def test_fine_tuning_on_real_footage_and_animating_a_photograph(footage, tmp_path):
    def run(*arguments):
        subprocess.run([sys.executable, "-m", "codance", *map(str, arguments)], cwd=tmp_path, check=True)

    run("prepare", footage / "clips", "--poses", footage / "poses", "--out", "dance", "--references", 1)
    run("synth", "--out", "drawn", "--count", 4, "--subjects", 1)
    run("prepare", "drawn", "--task", "text", "--out", "text")
    data = [f"data.animation={tmp_path / 'dance'}", f"data.text={tmp_path / 'text'}"]
    launch("deepspeed", WATCHED, *data, "steps=60", "zero_stage=2", "sample_every=0", f"output={tmp_path / 'run'}")
    log = read_log(tmp_path / "run")
    assert log[-1]["held_out_loss"] < 0.9 * log[0]["held_out_loss"]

    picture, motion = footage / "pictures/two_women_jeans.png", footage / "poses/solo_rooftop.openpose18.json"
    files = ["--image", picture, "--motion", motion, "--sound", footage / "clips/solo_rooftop.mp4"]
    run("animate", "--model", "run/adapter", *files, "--out", "dance.mp4")
    frames = torch.tensor(codance.read_video(tmp_path / "dance.mp4").frames).float()
    assert frames.shape == (5 * 16, 128, 128, 3)  # the keypoints are 120 frames at the clip's 24 fps
    assert frames.std(0).mean() > 1
