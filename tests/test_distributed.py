"""Two real ranks, under the launchers that users start them with."""

import math
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import assert_same_run, interrupt, read_log
from safetensors.torch import load_file, save_file

import codance
from codance.core.fingerprint import fingerprint
from codance.data.dataset import Dataset
from codance.model.adapter import Adapter

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed needs Linux")]

TRAIN = Path(__file__).parents[1] / "train/train.py"
WATCHED = Path(__file__).with_name("watched_training.py")


def launch(launcher, *arguments, succeeds=True):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master_addr", "127.0.0.1", "--master_port", free.getsockname()[1]]
    two_ranks = {"deepspeed": "--num_gpus", "torchrun": "--nproc_per_node"}[launcher]
    command = [Path(sys.executable).with_name(launcher), two_ranks, 2, *address, *arguments]
    # On the CPU wherever this runs, since results are compared with one CPU process.
    environment = os.environ | {"DS_ACCELERATOR": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    job = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, env=environment)
    assert (job.returncode == 0) == succeeds, job.stdout + job.stderr
    return job.stderr


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_zero_equals_one_process(small, train, i2v, tmp_path, stage):
    """A sample per pass, 40% of them text, so the ranks often hold different tasks. Clipping is in force."""
    settings = [f"backbone={i2v}", "micro_batch_size=1", "optimizer.max_grad_norm=0.01"]
    settings += ["activation_checkpointing=true", f"zero_stage={stage}"]
    launch("deepspeed", WATCHED, *small, *settings, f"output={tmp_path}")
    assert min(row["grad_norm"] for row in read_log(tmp_path)) > 0.01
    assert_same_run(tmp_path, train(*settings), 1e-4)


@pytest.mark.parametrize("stage", [2, 3])
def test_a_wan_preset_trains_in_bfloat16(small, train, tmp_path, stage):
    settings = ["wan2.1-t2v-14b", f"zero_stage={stage}"]
    launch("deepspeed", WATCHED, *small, *settings, f"output={tmp_path}")
    runs = (tmp_path, train(*settings), train(*settings, "steps=0"))
    ours, alone, start = (torch.cat([w.flatten() for w in Adapter.read(run).weights.values()]) for run in runs)
    assert (ours - alone).norm() < 0.05 * (alone - start).norm()
    assert read_log(tmp_path)[-1] == pytest.approx(read_log(runs[1])[-1], rel=0.01)


@pytest.mark.parametrize("stage", [2, 3])
def test_checkpoints_move_between_one_process_and_two(small, train, trained, tmp_path, stage):
    run = interrupt(shutil.copytree(trained, tmp_path / "run"), after=2)
    launch("torchrun", "-m", "codance.train", *small, f"zero_stage={stage}", "checkpoint_every=1", f"output={run}")
    assert_same_run(run, trained, 1e-4)
    assert_same_run(train(f"output={interrupt(run, after=3)}"), trained, 1e-4)


def test_a_nan_on_one_rank_stops_both(small, train, own_dataset):
    settings = [f"data.animation={own_dataset}", "data.p_animation=0.2", "batch_size=2", "steps=12"]
    run = interrupt(train(*settings, "keep_checkpoints=9"), after=2)
    for file in own_dataset.glob("cache/clip-*"):
        save_file({key: t * math.nan if "latents" in key else t.clone() for key, t in load_file(file).items()}, file)
    errors = launch("torchrun", TRAIN, *small, *settings, "held_out_every=99", f"output={run}", succeeds=False)
    line = f"error: step {len(read_log(run)) + 1}: the loss is not finite on {own_dataset}/clips/"
    assert errors.count(line) == 2
    assert "," not in errors.partition(line)[2].partition(";")[0], "only one rank had the clip"
    assert all(t.isfinite().all() for file in run.glob("checkpoints/*/*.safetensors") for t in load_file(file).values())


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


def test_fine_tuning_on_real_footage_and_animating_a_photograph(footage, tmp_path):
    def run(*arguments):
        subprocess.run([sys.executable, "-m", "codance", *map(str, arguments)], cwd=tmp_path, check=True)

    run("prepare", footage / "clips", "--poses", footage / "poses", "--out", "dance", "--references", 1)
    run("synth", "--out", "drawn", "--count", 4, "--subjects", 1)
    run("prepare", "drawn", "--task", "text", "--out", "text")
    data = [f"data.animation={tmp_path / 'dance'}", f"data.text={tmp_path / 'text'}"]
    launch("deepspeed", WATCHED, *data, "steps=60", "zero_stage=2", f"output={tmp_path / 'run'}")
    log = read_log(tmp_path / "run")
    assert log[-1]["held_out_loss"] < 0.9 * log[0]["held_out_loss"]

    picture, motion = footage / "pictures/two_women_jeans.png", footage / "poses/solo_rooftop.openpose18.json"
    run("animate", "--model", "run/adapter", "--image", picture, "--motion", motion, "--out", "dance.mp4")
    frames = torch.tensor(codance.read_video(tmp_path / "dance.mp4").frames).float()
    assert frames.shape == (120, 128, 128, 3)
    assert frames.std(0).mean() > 1
