"""Signals, damage and a full disk, in one process."""

import json
import resource
import shutil
import signal
from functools import partial

import pytest
from support.runs import assert_same_run, flip_bit, interrupt, read_log

from codance import CodanceError
from codance.cli import main
from codance.core.fingerprint import fingerprint
from codance.model.network import CoDanceModel
from codance.train import run as runs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def every_step(train):
    return train("checkpoint_every=1", "keep_checkpoints=9")


@pytest.fixture
def unfinished(every_step, tmp_path):
    return interrupt(shutil.copytree(every_step, tmp_path / "run"), after=3)


@pytest.mark.parametrize(
    ("number", "direction", "checkpointing"),
    [
        (signal.SIGTERM, "forward", False),
        (signal.SIGHUP, "forward", True),
        (signal.SIGUSR1, "full_backward", False),
        (signal.SIGINT, "full_backward", True),
    ],
)
def test_a_signal_stops_the_run_within_a_block(
    small, train, trained, tmp_path, monkeypatch, request, number, direction, checkpointing
):
    request.addfinalizer(partial(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_DFL)))
    arguments = [f"output={tmp_path}", "checkpoint_every=0", f"activation_checkpointing={checkpointing}"]
    visits, load, handler = [], CoDanceModel.load, signal.getsignal(number)

    def visit(*_):
        if len(read_log(tmp_path)) == 2:
            visits.append(signal.raise_signal(number))

    def watched(*given):
        model = load(*given)
        for block in model.transformer.blocks:
            getattr(block.attn2, f"register_{direction}_hook")(visit)
        return model

    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(CoDanceModel, "load", watched)
        main(["train", *small, *arguments])
    assert (stop.value.code, len(visits), signal.getsignal(number)) == (128 + number, 1, handler)
    assert [folder.name for folder in tmp_path.glob("checkpoints/*")] == ["step-00000002"]
    assert_same_run(train(*arguments), trained, 1e-5)


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: flip_bit(folder / "optimizer.safetensors"),
        lambda folder: flip_bit(folder / "pytorch_lora_weights.safetensors"),
        lambda folder: (folder / "encoders.safetensors").unlink(),
        lambda folder: (folder / "checkpoint.json").write_text(""),
    ],
)
def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(train, trained, unfinished, capsys, damage):
    damage(newest := unfinished / "checkpoints/step-00000003")
    damaged = fingerprint(newest)
    assert_same_run(train(f"output={unfinished}"), trained, 0)
    said = capsys.readouterr().err
    assert str(newest) in said
    assert "resuming from step-00000002" in said
    assert [fingerprint(folder) for folder in unfinished.glob("checkpoints/damaged-*")] == [damaged]


def test_a_run_with_no_whole_checkpoint_is_not_started_again(refusal, small, unfinished):
    for file in unfinished.glob("checkpoints/*/optimizer.safetensors"):
        flip_bit(file)
    before = fingerprint(unfinished)
    assert "no earlier checkpoint is whole" in refusal("train", *small, f"output={unfinished}")
    assert fingerprint(unfinished) == before


def test_a_checkpoint_from_a_later_release_is_not_taken_for_damage(refusal, small, unfinished):
    (unfinished / "checkpoints/step-00000003/checkpoint.json").write_text(json.dumps({"format_version": 99}))
    assert "from a later release" in refusal("train", *small, f"output={unfinished}")


def test_a_save_that_finds_no_room_leaves_the_last_checkpoint(small, train, trained, unfinished):
    before, limits = fingerprint(unfinished / "checkpoints"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(SystemExit, match=f"error: {unfinished}/checkpoints/step-00000004: .*File too large"):
            main(["train", *small, f"output={unfinished}"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert fingerprint(unfinished / "checkpoints") == before
    assert_same_run(train(f"output={unfinished}"), trained, 0)


def test_what_a_killed_job_half_wrote_is_cleared(train, trained, unfinished):
    (unfinished / ("checkpoints/.partial-" + "1f" * 16)).mkdir()
    (unfinished / "log.jsonl").write_text((unfinished / "log.jsonl").read_text()[:-20])
    assert_same_run(train(f"output={unfinished}"), trained, 0)
    assert not list(unfinished.rglob(".partial-*"))


def test_two_jobs_cannot_train_one_run(train, unfinished, monkeypatch):
    monkeypatch.setattr(runs, "LOCK_SECONDS", 0)
    with runs.Run(unfinished).lock(), pytest.raises(CodanceError, match="another codance command is writing there"):
        train(f"output={unfinished}")
