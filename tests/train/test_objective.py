"""A user's own objective and callbacks."""

import shutil
from functools import partial

import pytest
import torch
from support.runs import assert_same_run, interrupt, read_log

from codance import CodanceError
from codance.train import Callback, FlowMatching, TrainConfig, plan_run, train


class WithRandomTerm(FlowMatching):
    def __init__(self, config, weight=1):
        super().__init__(config)
        self.weight = weight

    def losses(self, prediction, batch):
        weights = self.weight * torch.tensor([rng.random() for rng in batch.rngs("weights")], dtype=torch.float32)
        return super().losses(prediction, batch) | {"size": weights * prediction.clean.flatten(1).abs().mean(1)}


@pytest.fixture(scope="module")
def run(small):
    def run(folder, *arguments, objective=WithRandomTerm, callbacks=()):
        config = TrainConfig.from_arguments([*small, f"output={folder}", *arguments])
        return train(config, objective=objective(config.loss), callbacks=callbacks).parent

    return run


@pytest.fixture(scope="module")
def custom(run, tmp_path_factory):
    return run(tmp_path_factory.mktemp("custom"))


def test_terms_are_summed_logged_and_trained_on_and_change_no_other_draw(custom, trained):
    rows, plain = read_log(custom), read_log(trained)
    for row in rows:
        assert row["loss"] == pytest.approx(row["loss/flow"] + row["loss/size"]) and row["loss/size"] > 0
    assert rows[0]["loss/flow"] == plain[0]["loss"]
    assert rows[0]["grad_norm"] != pytest.approx(plain[0]["grad_norm"])


def test_its_draws_do_not_depend_on_the_micro_batches(run, custom, tmp_path):
    assert_same_run(run(tmp_path, "micro_batch_size=1"), custom, 1e-4)


def test_a_run_resumes_with_its_own_objective_and_with_no_other(run, custom, tmp_path):
    folder = interrupt(shutil.copytree(custom, tmp_path / "run"), after=2)
    with pytest.raises(CodanceError, match="trained with the objective WithRandomTerm"):
        run(folder, objective=FlowMatching)
    with pytest.raises(CodanceError, match=r"WithRandomTerm\(weight=1\)"):
        run(folder, objective=partial(WithRandomTerm, weight=50))
    assert_same_run(run(folder), custom, 0)


def test_a_term_that_is_a_mean_over_the_batch_is_refused(run, tmp_path):
    def averaged(config):
        return lambda model, batch: {"flow": FlowMatching(config)(model, batch)["flow"].mean()}

    with pytest.raises(ValueError, match=r"'flow' has the shape \(\)"):
        run(tmp_path, objective=averaged)


@pytest.mark.slow
def test_a_plan_counts_the_objectives_own_passes(small, tmp_path):
    config = TrainConfig.from_arguments([*small, f"output={tmp_path}"])
    once = FlowMatching(config.loss)

    def twice(model, batch):
        return {"first": once(model, batch)["flow"], "second": once(model, batch)["flow"]}

    assert plan_run(config, objective=twice).flops == pytest.approx(2 * plan_run(config).flops)


def test_callbacks_are_called_in_order_and_may_add_to_the_log(run, tmp_path):
    events = []

    class Recorder(Callback):
        def on_start(self, trainer):
            events.append(f"start {trainer.step}")

        def on_step_end(self, trainer, row):
            row["doubled"] = 2 * trainer.step

        def on_checkpoint(self, trainer, folder):
            events.append(f"{folder.name} {(folder / 'checkpoint.json').exists()}")

        def on_end(self, trainer):
            events.append(f"end {trainer.run.adapter.exists()}")

    assert [row["doubled"] for row in read_log(run(tmp_path, callbacks=[Recorder()]))] == [2, 4, 6, 8]
    assert events == ["start 0", "step-00000002 True", "step-00000004 True", "end True"]
