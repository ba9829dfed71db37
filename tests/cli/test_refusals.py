"""Bad input gets one line that names the cause, before any of the backbone's models loads."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.backbones import write_backbone
from support.runs import interrupt

from codance import write_video
from codance.core.fingerprint import fingerprint
from codance.infer import CoDancePipeline
from codance.media.pictures import write_picture


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("stpes=3", "unknown key 'stpes'; did you mean 'steps'?"),
        ("lr=1e-4", "did you mean 'optimizer.lr'?"),
        ("data.p_animation=2", "data.p_animation: Input should be less than or equal to 1"),
        ("data.frames=8", "not 1 more than a multiple of 4"),
        ("missing.yaml", "missing.yaml: no such file"),
        ("data.animation=null", "nothing to train on"),
        ("data.animation={tmp}/missing", "missing: no such folder"),
        ("data.animation={tmp}", "not a prepared dataset"),
        ("data.animation={data}/text", "was prepared with --task text"),
        ("data.frames=81 data.min_frames=17", "11 frames at 16 fps, of 17 needed"),
        ("backbone={tmp}", "not a Wan model"),
        ("init={tmp}", "not an adapter"),
        ("output={data}", "is not empty and not a run"),
        ("offload=optimizer", "start even one GPU with `torchrun"),
        ("offload=all", "needs zero_stage=3"),
        ("fp8=true", "needs activation_checkpointing=true"),
        ("--steps 3", "written key=value"),
        ("data.text=", "or null for none"),
        ("sampling.negative_drops=pose", "expected a list"),
        ("output={data}/text/dataset.json/run", "cannot be written"),
    ],
)
def test_train(refusal, small, datasets, tmp_path, argument, cause):
    arguments = argument.format(tmp=tmp_path, data=datasets).split()
    assert cause in refusal("train", *small, f"output={tmp_path}/run", *arguments)
    assert not list(tmp_path.iterdir())


def test_a_run_is_never_overwritten(refusal, small, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    before = fingerprint(run)
    assert "holds a finished run with seed=0" in refusal("train", *small, f"output={run}", "seed=1")
    assert fingerprint(run) == before
    assert "an unfinished run with seed=0" in refusal("train", *small, f"output={interrupt(run, 2)}", "seed=1")


def test_a_full_size_wan_is_not_trained_with_the_cpu_defaults(refusal, shared, datasets, tmp_path):
    wan = shared / "model-configs/wan2.1-t2v-1.3b"
    line = refusal("train", f"backbone={wan}", f"data.animation={datasets}/animation", f"output={tmp_path}")
    assert "name a config first: nano, nano-adapter, nano-finetune, wan2.1" in line


@pytest.fixture
def animate(refusal, trained, cases, tmp_path):
    case = cases / "wide/00000"
    files = f"--image {case}/reference.png --motion {case}/poses.json --mask {case}/mask.png --out {tmp_path}/out.mp4"
    return lambda *arguments: refusal("animate", "--model", trained, *files.split(), *arguments)


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--image {tmp}/missing.png", "missing.png: No such file"),
        ("--motion {tmp}/missing.json", "missing.json: No such file"),
        ("--mask {tmp}/missing.png", "missing.png: No such file"),
        ("--model {tmp}/missing", "missing: no such folder"),
        ("--image {case}/poses.json", "not a picture"),
        ("--motion {case}/prompt.txt", "not keypoints in a known format"),
        ("--motion {tmp}/dance.mp4", "dance.mp4: No such file"),
        ("--assign 2=1", "there is no subject 2, only 1"),
        ("--assign 1=2", "there is no dancer 2, only 1"),
        ("--assign 1={tmp}/missing.json", "missing.json: No such file"),
        ("--delay soon", "expected SUBJECT=VALUE"),
        ("--mirror 1 --no-retarget", "leave retargeting on"),
        ("--sound {case}/reference.png", "holds no sound"),
        ("--lora {case}/poses.json", "poses.json: not a file of tensors alone"),
        ("--mask {tmp}/black.png", "the mask is empty"),
        ("--mask {case}/../../tall/00000/mask.png", "the mask is 32x48"),
        ("--mask {case}/reference.png", "looks like a picture, not a mask"),
        ("--box 1,2,3", "expected four numbers"),
        ("--box 1,2,30,30", "in one way"),
        ("--by-prompt --prompt robot", "in one way"),
        ("--frames 12", "the motion has 11"),
        ("--height 33 --width 48", "as even numbers"),
        ("--out {tmp}/dance.gif", "must end in .mp4"),
        ("--out {tmp}/black.png/dance.mp4", "cannot be written"),
    ],
)
def test_animate(animate, cases, tmp_path, argument, cause):
    write_picture(tmp_path / "black.png", np.zeros((32, 48), np.uint8))
    assert cause in animate(*argument.format(tmp=tmp_path, case=cases / "wide/00000").split())


def test_an_adapter_for_another_backbone(animate, t2v, i2v, tmp_path):
    twin = write_backbone(tmp_path / "same-shapes", image_to_video=False, seed=1)
    assert f"was trained on {t2v}, not on {twin} (the weights differ)" in animate("--backbone", twin)
    assert f"was trained on {t2v}, not on {i2v} (T2V with 2 layers" in animate("--backbone", i2v)


def test_an_adapter_without_prompts_cannot_choose_by_one(animate, train):
    assert "trained without prompts" in animate("--model", train("model.text=false", "steps=0"), "--by-prompt")


def test_an_unfinished_run_names_its_checkpoint(animate, trained, tmp_path):
    run = interrupt(shutil.copytree(trained, tmp_path / "run"), after=2)
    assert f"{run}/checkpoints/step-00000002" in animate("--model", run)


def test_a_backbone_may_move_and_be_stored_in_bfloat16(trained, t2v, tmp_path):
    moved = shutil.copytree(t2v, tmp_path / "moved")
    for file in moved.glob("transformer/*.safetensors"):
        save_file({key: tensor.bfloat16() for key, tensor in load_file(file).items()}, file)
    pipeline = CoDancePipeline.from_pretrained(trained, backbone=moved)
    weight = pipeline.model.transformer.proj_out.weight
    assert torch.equal(weight, weight.bfloat16().float())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weights: {f"diffusion_model.{key}": w for key, w in weights.items()}, "40 missing, such as"),
        (lambda weights: weights | {"extra": torch.zeros(1)}, "1 unknown, such as extra"),
        (lambda weights: {key: w.T.contiguous() for key, w in weights.items()}, "40 of another shape"),
    ],
)
def test_tensors_that_do_not_match(animate, trained, t2v, tmp_path, change, cause):
    adapter = shutil.copytree(trained / "adapter", tmp_path / "adapter")
    file = adapter / "pytorch_lora_weights.safetensors"
    save_file(change({key: w.clone() for key, w in load_file(file).items()}), file)
    assert f"the tensors of {adapter} do not fit {t2v}: {cause}" in animate("--model", adapter)


def test_an_adapter_from_a_later_release(animate, trained, tmp_path):
    file = shutil.copytree(trained / "adapter", tmp_path / "adapter") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99, "new": 1}))
    assert "format version 99 is from a later release" in animate("--model", file.parent)


def test_folders_that_hold_something_else_are_left_alone(refusal, cases, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    assert "is not empty" in refusal("synth", "--out", tmp_path)
    assert "is not empty and not a dataset" in refusal("prepare", cases, "--out", tmp_path)
    assert "holds no videos" in refusal("prepare", tmp_path, "--out", tmp_path / "dataset")
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.txt"]


def test_the_real_command_prints_the_line_and_nothing_else():
    job = subprocess.run([sys.executable, "-m", "codance", "train", "stpes=3"], capture_output=True, text=True)
    assert (job.returncode, job.stdout) == (1, "")
    assert job.stderr == "error: config: unknown key 'stpes'; did you mean 'steps'?\n"


def test_import_does_not_replace_a_folder_of_hidden_files(refusal, tmp_path):
    (tmp_path / ".git").mkdir()
    assert "is not empty" in refusal("import", "model.ckpt", "--out", tmp_path)


def test_a_result_never_replaces_the_video_that_its_keypoints_came_from(refusal, cases, tmp_path):
    case = cases / "wide/00000"
    shutil.copy(case / "poses.json", tmp_path / "dance.json")
    write_video(tmp_path / "dance.mp4", [case / "reference.png"], 30, generated=False)
    files = ["--image", case / "reference.png", "--mask", case / "mask.png", "--motion", tmp_path / "dance.json"]
    assert "the video that the keypoints came from" in refusal("animate", *files, "--out", tmp_path / "dance.mp4")
