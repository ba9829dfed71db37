from pathlib import Path

import pytest
from support.real_shapes import write_real_configs

from codance.cli import main
from codance.model.adapter import Adapter
from codance.train.config import TrainConfig
from codance.train.history import History
from codance.train.plan import plan_run
from codance.wan.layouts.diffusers_folder import DiffusersFolder

pytestmark = pytest.mark.slow

FOLDED_TEXT = 24


def size(files):
    return sum(file.stat().st_size for file in files)


def test_the_plan_is_what_a_run_then_does(small, train, backbone, tmp_path, monkeypatch):
    settings = [f"backbone={backbone}", f"data.cache={tmp_path}", "data.height=96", "data.width=144", "steps=2"]
    settings += ["model.lora.rank=64"]
    with monkeypatch.context() as patch:
        patch.setattr(DiffusersFolder, "folder", property(lambda _: pytest.fail("the weights were fetched")))
        planned = plan_run(TrainConfig.from_arguments([*small, *settings]), gpus=1)
    run = train(*settings)
    assert (planned.clips, planned.windows, planned.tokens) == ({"animation": 5, "text": 5}, 30, 2 * 6 * 9)
    assert planned.epochs == pytest.approx(2 * 4 * 0.6 / (4 * 3)) and planned.unused_seconds == 0
    assert planned.held_out == [Path(folder).name for folder in History.read(run).data.held_out]
    assert planned.trainable == sum(weight.numel() for weight in Adapter.read(run).weights.values())
    assert planned.cache_bytes == pytest.approx(size(tmp_path.glob("clip-*")), rel=0.1)
    assert planned.checkpoint_bytes == pytest.approx(size(run.glob("checkpoints/*/*")), rel=0.05)


@pytest.mark.slow
def test_operations_follow_the_closed_formula(small, tmp_path):
    wan = write_real_configs(tmp_path, "wan2.1-t2v-1.3b")
    settings = ["wan2.1-t2v-1.3b", f"backbone={wan}", "model.lora.rank=1"]
    settings += ["kept_attention_gb=0"]
    planned = plan_run(TrainConfig.from_arguments([*small, *settings, "data.height=1600", "data.width=2400"]), gpus=2)
    tokens, width = planned.tokens, 1536
    linear = 2 * tokens * width * (6 * width + 2 * 8960) + 2 * FOLDED_TEXT * 2 * width**2
    attention = 4 * tokens * (tokens + FOLDED_TEXT) * width
    # Forwards twice. Backwards, frozen weights need no gradient, and attention takes 5 products for its 2.
    assert planned.flops == pytest.approx(4 * 30 * (3 * linear + 4.5 * attention), rel=0.02)
    # Each checkpointed block keeps its input, and the other activations of only one are alive at a time.
    inputs, one_block = 30 * 2 * tokens * width, 4 * 30 * tokens * width
    assert inputs < planned.memory["activations"] / 2 < inputs + 4 * one_block


def test_footage_that_fits_no_window_is_counted(small):
    planned = plan_run(TrainConfig.from_arguments([*small, "data.frames=13"]))
    assert (planned.footage_seconds, planned.unused_seconds) == (10 * 11 / 16, 10 * 2 / 16)


def test_the_command_prints_a_plan_or_what_training_would_refuse(small, refusal, tmp_path, capsys):
    main(["plan", *small, f"output={tmp_path}/run", "--gpus", "2"])
    assert "tokens per sample         12 at most (5 x " in capsys.readouterr().out
    assert "a multiple of 3 ranks" in refusal("plan", *small, "--gpus", 3)
    assert not list(tmp_path.iterdir())
