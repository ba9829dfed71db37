"""A run's best adapter, its export and its finished adapter are checked against what they were made from."""

import json
import shutil

import pytest
import torch
from support.paths import TESTS
from support.runs import interrupt

from codance import CodanceError
from codance.cli import main
from codance.model.adapter import Adapter
from codance.train import Callback, FlowMatching, TrainConfig, train
from codance.train.history import read_best
from codance.train.run import Run
from codance.train.trainer import Trainer

pytestmark = pytest.mark.slow


class OtherObjective(FlowMatching):
    pass


class AfterFirstBest(Callback):
    def __init__(self, act):
        self.act = act

    def on_step_end(self, trainer, row):
        if trainer.step == 2:
            self.act(trainer.run.best)


@pytest.fixture
def run(small, tmp_path, monkeypatch):
    """Trains three steps in one folder, with these held-out losses from step 0 on."""

    def run(*arguments, losses=(1, 0.9, 0.8, 0.7), objective=FlowMatching, callbacks=()):
        monkeypatch.setattr(Trainer, "_held_out_loss", lambda trainer: losses[trainer.step])
        keys = ["steps=3", "batch_size=1", "held_out_every=1", f"output={tmp_path / 'run'}"]
        config = TrainConfig.from_arguments([*small, *keys, *arguments])
        return train(config, objective=objective(config.loss), callbacks=callbacks).parent

    return run


@pytest.fixture
def export(tmp_path):
    def export(source):
        main(["export", str(source), "--out", str(tmp_path / "shared")])
        return Adapter.read(tmp_path / "shared")

    return export


def add_notes(best):
    (best / ".ipynb_checkpoints").mkdir()
    (best / ".ipynb_checkpoints/notes.txt").write_text("mine")


def edit_config(adapter, **sampling):
    config = json.loads((adapter / "config.json").read_text())
    config["sampling"] |= sampling
    (adapter / "config.json").write_text(json.dumps(config))


# The best adapter


def test_the_true_best_is_exported_despite_a_stray_folder(run, export):
    folder = run(callbacks=[AfterFirstBest(add_notes)])
    assert read_best(folder).step == 3
    torch.testing.assert_close(export(folder).weights, Adapter.read(folder / "adapter").weights)


def test_a_stray_folder_stays_where_it_was_put(run):
    folder = run(callbacks=[AfterFirstBest(add_notes)])
    assert (folder / "best/.ipynb_checkpoints/notes.txt").read_text() == "mine"
    assert not list(folder.glob("earlier-*"))


def test_an_edited_best_is_set_aside_for_a_better_one(run):
    folder = run(callbacks=[AfterFirstBest(lambda best: edit_config(best, prompt="mine"))])
    (aside,) = folder.glob("earlier-best-*")
    assert Adapter.read(aside).config.sampling.prompt == "mine"
    assert read_best(folder).step == 3


def test_a_run_that_starts_again_does_not_keep_the_earlier_best(run):
    folder = interrupt(run(losses=(1, 0.1, 0.2, 0.3)), after=0)
    add_notes(folder / "best")
    run("seed=1")
    assert read_best(folder).held_out_loss == 0.7


def test_a_best_that_the_log_has_overtaken_is_not_exported(run, export, monkeypatch):
    keep_best = Run.keep_best
    monkeypatch.setattr(Run, "keep_best", lambda *given: keep_best(*given) if given[-1].step == 1 else None)
    folder = run(losses=(1, 0.9, 0.5, 0.7))
    torch.testing.assert_close(export(folder).weights, Adapter.read(folder / "checkpoints/step-00000002").weights)


# Settings that change on resuming


@pytest.fixture
def resumed(run):
    """A run whose best step came before its prompt was changed."""
    losses = (1, 0.5, 0.6, 0.7)
    interrupt(run("sampling.prompt=removed", losses=losses), after=2)
    return run("sampling.prompt=current", losses=losses)


@pytest.mark.parametrize("part", ["", "checkpoints/step-00000002"])
def test_an_export_has_the_runs_present_prompt(resumed, export, part):
    assert export(resumed / part).config.sampling.prompt == "current"


def test_the_best_adapter_has_the_runs_present_prompt(resumed):
    assert Adapter.read(resumed / "best").config.sampling.prompt == "current"


@pytest.mark.parametrize("part", ["", "adapter"])
def test_a_prompt_that_is_deleted_from_the_config_is_not_exported(run, export, part):
    config = run("sampling.prompt=removed") / "config.yaml"
    config.write_text(config.read_text().replace("  prompt: removed\n", ""))
    assert export(config.parent / part).config.sampling.prompt is None


@pytest.mark.parametrize("part", ["best", "adapter", "checkpoints/step-00000002"])
def test_a_prompt_that_is_edited_in_the_adapter_is_exported(run, export, part):
    adapter = run("sampling.prompt=removed") / part
    edit_config(adapter, prompt="mine")
    assert export(adapter).config.sampling.prompt == "mine"


# A finished run


def test_a_finished_run_refuses_another_objective(run):
    run("checkpoint_every=0")
    with pytest.raises(CodanceError, match="trained with the objective FlowMatching"):
        run("checkpoint_every=0", objective=OtherObjective)


def test_a_finished_run_is_returned_for_its_own_objective(run):
    assert run(objective=OtherObjective) == run(objective=OtherObjective)


def test_a_finished_run_with_version_1_of_its_record_is_checked_by_its_checkpoint(run):
    shutil.copy(TESTS / "stored/6/run/data.json", run())
    with pytest.raises(CodanceError, match="trained with the objective FlowMatching"):
        run(objective=OtherObjective)


def test_a_finished_run_refuses_a_dataset_that_has_changed(run, own_dataset):
    run(f"data.animation={own_dataset}")
    next(own_dataset.glob("clips/*/caption.txt")).write_text("Another caption")
    with pytest.raises(CodanceError, match="datasets have changed since it finished"):
        run(f"data.animation={own_dataset}")


def test_a_finished_run_does_not_need_its_dataset(run, own_dataset):
    folder = run(f"data.animation={own_dataset}")
    shutil.rmtree(own_dataset)
    assert run(f"data.animation={own_dataset}") == folder
