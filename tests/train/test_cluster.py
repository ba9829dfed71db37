"""What a cluster does to a job of real ranks."""

import random
import signal
import subprocess
import time
from itertools import cycle

import pytest
from safetensors.torch import load_file
from support.devices import NEEDS_A_GPU
from support.launching import REAL_RANKS, TRAIN, Job, launch, thorough
from support.paths import SUPPORT
from support.runs import assert_same_run, interrupt, learnt, poison_cache, read_log

from codance.train.checkpoints import find_damage

pytestmark = REAL_RANKS

TROUBLED = SUPPORT / "troubled_training.py"


def logged(run):
    return (run / "log.jsonl").read_bytes().count(b"\n") if (run / "log.jsonl").exists() else 0


def whole_checkpoints(run):
    folders = sorted(run.glob("checkpoints/step-*"))
    assert not any(map(find_damage, folders))
    return [int(folder.name.removeprefix("step-")) for folder in folders]


def test_a_run_that_is_killed_again_and_again_ends_the_same(small, train, tmp_path, pytestconfig):
    kills, rng, during_a_save = pytestconfig.getoption("kills"), random.Random(0), 0
    settings = [f"steps={5 * kills + 5}", "checkpoint_every=2", "optimizer.ema=0.9", "micro_batch_size=1"]
    ways = cycle([("python", 2), ("srun", 3), ("srun", 2), ("python", 2), ("deepspeed", 1), ("torchrun", 3)])
    for number, (launcher, stage) in zip(range(kills), ways, strict=False):
        goal = logged(tmp_path) + 2
        with Job(launcher, TRAIN, *small, *settings, f"zero_stage={stage}", f"output={tmp_path}") as job:
            job.wait_until(lambda goal=goal: logged(tmp_path) >= goal)
            victims = job.processes()
            if number % 2:
                job.wait_until(lambda: any(tmp_path.glob("checkpoints/.partial-*")))
            else:
                time.sleep(rng.uniform(0, 0.15))
            for victim in victims:
                victim.kill()
        during_a_save += any(tmp_path.glob("checkpoints/.partial-*"))
    print(f"{during_a_save} of {kills} kills came during a save")
    assert during_a_save and not (tmp_path / "adapter").exists()
    assert_same_run(train(*settings, f"output={tmp_path}"), train(*settings), 1e-5)


@pytest.mark.parametrize(
    ("launcher", "number", "stage"),
    [
        ("torchrun", signal.SIGTERM, 3), thorough("torchrun", signal.SIGUSR1, 1),
        ("deepspeed", signal.SIGUSR1, 2), thorough("deepspeed", signal.SIGTERM, 3),
        thorough("accelerate", signal.SIGTERM, 2), thorough("accelerate", signal.SIGUSR1, 3),
    ],
)  # fmt: skip
def test_a_signal_to_the_launcher_saves_during_a_step_of_a_minute(small, train, tmp_path, launcher, number, stage):
    settings = ["batch_size=8", "micro_batch_size=1", "activation_checkpointing=true", "checkpoint_every=0"]
    settings += [f"zero_stage={stage}", "data.workers=2"]
    with Job(launcher, TROUBLED, *small, *settings, f"output={tmp_path}", "slow") as job:
        job.wait_until(lambda: logged(tmp_path) == 2)
        job.processes()
        time.sleep(6)
        job.nodes[0].send_signal(number)
        job.wait()
    assert "with every finished step saved" in job.output
    assert (whole_checkpoints(tmp_path), logged(tmp_path)) == ([2], 2)
    assert_same_run(train(*settings, f"output={tmp_path}"), train(*settings), 1e-5)


@pytest.mark.parametrize("on_gpus", [thorough(False), pytest.param(True, marks=NEEDS_A_GPU)])
def test_a_bfloat16_run_saves_on_a_hangup_and_resumes_with_offload(small, train, tmp_path, on_gpus):
    arguments = [*small, *(settings := ["wan2.1-t2v-14b", "checkpoint_every=0"]), f"output={tmp_path}"]
    with Job("torchrun", TROUBLED, *arguments, "slow", on_gpus=on_gpus) as job:
        job.wait_until(lambda: logged(tmp_path) == 2)
        job.processes()
        time.sleep(10)
        job.nodes[0].send_signal(signal.SIGHUP)
        job.wait()
    assert whole_checkpoints(tmp_path) == [2], job.output
    launch("torchrun", TRAIN, *arguments, "zero_stage=3", "offload=all", on_gpus=on_gpus)
    assert learnt(read_log(tmp_path)[-1]) == pytest.approx(learnt(read_log(train(*settings))[-1]), rel=0.01)


def test_a_signal_to_one_rank_stops_both_with_the_status_that_requeues(small, tmp_path):
    with Job("srun", TRAIN, *small, "steps=9999", "checkpoint_every=0", f"output={tmp_path}") as job:
        job.wait_until(lambda: logged(tmp_path) >= 2)
        job.nodes[1].send_signal(signal.SIGUSR1)
        assert job.wait() == [128 + signal.SIGUSR1] * 2
    assert whole_checkpoints(tmp_path) == [logged(tmp_path)]


def test_a_dead_rank_ends_the_other_with_the_cause(small, tmp_path):
    with Job("srun", TROUBLED, *small, f"output={tmp_path}", "slow") as job:
        job.wait_until(lambda: any(tmp_path.glob("checkpoints/step-*")))
        job.nodes[1].kill()
        assert job.wait() == [1, -signal.SIGKILL]
    assert "error: another rank was killed" in job.output and "Traceback" not in job.output
    assert whole_checkpoints(tmp_path) == [2]


@pytest.mark.thorough
def test_a_frozen_rank_ends_the_other(small, tmp_path):
    with Job("srun", TROUBLED, *small, "steps=9999", f"output={tmp_path}", "impatient") as job:
        job.wait_until(lambda: any(tmp_path.glob("checkpoints/step-*")))
        job.nodes[1].send_signal(signal.SIGSTOP)
        assert job.nodes[0].wait(120) == 1
    assert "error: another rank was killed" in job.output and "Traceback" not in job.output
    assert whole_checkpoints(tmp_path)


@pytest.mark.thorough
def test_a_disk_that_really_fills_up(small, train, trained, tmp_path):
    size = sum(-(-file.stat().st_size // 4096) * 4096 for file in trained.glob("checkpoints/*2/*"))
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size * 3 // 2}", "tmpfs", tmp_path]).returncode:
        pytest.skip("needs the right to mount")
    try:
        output = launch("srun", TRAIN, *small, f"output={tmp_path}", succeeds=False)
        assert output.count(f"error: {tmp_path}/checkpoints/step-00000004: ") == 2 and "No space left" in output
        assert whole_checkpoints(tmp_path) == [2]
        subprocess.run(["mount", "-o", "remount,size=20m", tmp_path], check=True)
        assert_same_run(train(f"output={tmp_path}"), trained, 1e-5)
    finally:
        subprocess.run(["umount", tmp_path], check=True)


def test_no_room_for_a_save_is_named_on_every_rank(small, tmp_path):
    output = launch("srun", TROUBLED, *small, f"output={tmp_path}", "full", succeeds=False)
    assert output.count(f"error: {tmp_path}/checkpoints/step-00000004: ") == 2 and "Traceback" not in output
    assert whole_checkpoints(tmp_path) == [2]


def test_a_nan_on_one_rank_stops_both(small, train, own_dataset):
    settings = [f"data.animation={own_dataset}", "data.p_animation=0.2", "batch_size=2", "steps=12"]
    run = interrupt(train(*settings, "keep_checkpoints=9"), after=2)
    poison_cache(own_dataset)
    output = launch("torchrun", TRAIN, *small, *settings, "held_out_every=99", f"output={run}", succeeds=False)
    line = f"error: step {len(read_log(run)) + 1}: the loss is not finite on {own_dataset}/clips/"
    assert output.count(line) == 2
    assert "," not in output.partition(line)[2].partition(";")[0], "only one rank had the clip"
    assert all(t.isfinite().all() for file in run.glob("checkpoints/*/*.safetensors") for t in load_file(file).values())
