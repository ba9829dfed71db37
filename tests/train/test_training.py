import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from support.runs import assert_same_run, interrupt, poison_cache, read_log

from codance import CodanceError
from codance.cli import main
from codance.core.fingerprint import fingerprint
from codance.model.adapter import Adapter
from codance.model.flow import bell_weights, shift_sigmas
from codance.model.network import CoDanceModel
from codance.train import objective, step
from codance.train.config import LossConfig, OptimizerConfig, read_yaml
from codance.wan.backbone import Backbone

pytestmark = pytest.mark.slow


def test_only_the_adapter_trains(backbone, train, monkeypatch):
    models, load = [], CoDanceModel.load
    monkeypatch.setattr(CoDanceModel, "load", lambda *given: models.append(load(*given)) or models[-1])
    before, after = (train(f"backbone={backbone}", f"steps={n}", "optimizer.weight_decay=0") for n in (0, 4))

    stored = load_file(backbone / "transformer/diffusion_pytorch_model.safetensors")
    state = {key.replace(".base_layer", ""): value for key, value in models[1].transformer.state_dict().items()}
    assert all(torch.equal(state[key], value) for key, value in stored.items())
    before, after = Adapter.read(before).weights, Adapter.read(after).weights
    assert [key for key in before if torch.equal(before[key], after[key])] == []
    assert any("add_k_proj" in key for key in after) == Backbone(backbone).is_image_to_video


def test_a_run_logs_every_step(trained):
    log = read_log(trained)
    assert [row["step"] for row in log] == [1, 2, 3, 4]
    assert [row["step"] for row in log if "held_out_loss" in row] == [1, 4]
    names = {entry.name for entry in trained.iterdir()} - {".codance"}
    assert names == {"config.yaml", "log.jsonl", "checkpoints", "adapter", "best", "data.json", "report.html"}


def test_held_out_loss_is_measured_on_fixed_samples(train):
    log = read_log(train("optimizer.lr=1e-30", "held_out_every=1"))
    assert len({row["loss"] for row in log}) == 4
    assert len({row["held_out_loss"] for row in log}) == 1


@pytest.mark.parametrize("setting", ["micro_batch_size=1", "activation_checkpointing=true", "data.workers=2"])
def test_how_a_run_is_carried_out_does_not_change_it(train, trained, setting):
    assert_same_run(train(setting), trained, 1e-4)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="compiling needs a C++ compiler")
def test_nor_does_compiling(train):
    one_shape = ["micro_batch_size=1", "data.text=null", "held_out_samples=0"]
    assert_same_run(train(*one_shape, "compile=true"), train(*one_shape), 1e-4)


def test_resuming_equals_not_stopping(train, trained, tmp_path):
    run = interrupt(shutil.copytree(trained, tmp_path / "moved"), after=2)
    assert_same_run(train(f"output={run}"), trained, 0)


def test_a_checkpoint_holds_no_frozen_weight(trained):
    keys = {key for file in trained.glob("checkpoints/*/*.safetensors") for key in load_file(file)}
    assert {key.partition("/")[0] for key in keys} == Adapter.read(trained).weights.keys()


def test_a_checkpoint_is_an_adapter(train, trained):
    again = train(f"init={trained}/checkpoints/step-00000004", "steps=0")
    torch.testing.assert_close(Adapter.read(again).weights, Adapter.read(trained).weights, atol=0, rtol=0)


def test_at_a_constant_rate_an_unfinished_run_may_end_elsewhere(train):
    constant = "optimizer.schedule=constant"
    for steps in (2, 5):
        run = interrupt(train(constant), after=2)
        weights = [Adapter.read(train(constant, f"steps={steps}", *where)).weights for where in ([], [f"output={run}"])]
        torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_runs_own_config_resumes_it_after_it_has_moved_and_its_init_has_gone(train, trained, tmp_path, capsys):
    init = shutil.copytree(trained / "adapter", tmp_path / "init")
    whole = train(f"init={init}")
    shutil.rmtree(init)
    run = interrupt(shutil.copytree(whole, tmp_path / "moved"), after=2)
    main(["train", f"{run}/config.yaml"])
    assert_same_run(run, whole, 0)
    assert "Nothing was trained" not in capsys.readouterr().out
    main(["train", f"{run}/config.yaml"])
    assert "Nothing was trained" in capsys.readouterr().out


def test_init_outranks_a_preset_and_the_command_line_outranks_both(trained, tmp_path):
    (tmp_path / "slurm-1.out").touch()
    main(["train", "wan2.1-i2v-14b", f"init={trained}", "steps=0", "sampling.steps=3", f"output={tmp_path}"])
    ours, theirs = Adapter.read(tmp_path).config.flat(), Adapter.read(trained).config.flat()
    assert ours == theirs | {"sampling.steps": 3}
    assert read_yaml(tmp_path / "config.yaml")["optimizer.lr"] == 1e-4


def test_every_file_is_as_readable_as_the_users_others(trained, tmp_path):
    (tmp_path / "file").touch()
    assert {file.stat().st_mode for file in trained.rglob("*") if file.is_file()} == {
        (tmp_path / "file").stat().st_mode
    }


def test_old_checkpoints_are_deleted(train):
    kept = sorted(file.name for file in train("checkpoint_every=1").glob("checkpoints/*"))
    assert kept == ["step-00000003", "step-00000004"]


def test_a_run_is_not_resumed_on_other_data(train, own_dataset):
    run = interrupt(train(f"data.animation={own_dataset}"), after=2)
    shutil.rmtree(own_dataset / "clips/wide-00000")
    with pytest.raises(CodanceError, match="datasets have changed since step 2"):
        train(f"data.animation={own_dataset}", f"output={run}")


def test_init_starts_from_an_adapter(train, trained):
    again = train(f"init={trained}", "steps=0", "seed=5")
    torch.testing.assert_close(Adapter.read(again).weights, Adapter.read(trained).weights, atol=0, rtol=0)
    with pytest.raises(CodanceError, match=r"has model\.lora\.rank=2"):
        train(f"init={trained}", "model.lora.rank=3")


def test_init_lowers_the_default_rate_alone(train, trained):
    runs = (trained, train(f"init={trained}", "steps=0"), train(f"init={trained}", "steps=0", "optimizer.lr=2e-3"))
    assert [read_yaml(run / "config.yaml")["optimizer.lr"] for run in runs] == [2e-3, 1e-4, 2e-3]


def test_a_nan_stops_the_run_before_the_update(train, own_dataset):
    arguments = [f"data.animation={own_dataset}", "data.text=null"]
    run = interrupt(train(*arguments), after=2)
    checkpoint = fingerprint(run / "checkpoints")
    poison_cache(own_dataset)
    with pytest.raises(CodanceError, match=r"step 3: the loss is not finite on .*clips/(wide|tall)-0000"):
        train(*arguments, f"output={run}")
    assert fingerprint(run / "checkpoints") == checkpoint


@pytest.mark.parametrize(
    ("setting", "gone"),
    [
        ("model.pose=false", "pose_encoder"),
        ("model.mask=false", "mask_encoder"),
        ("model.reference=false", "reference_embedding"),
        ("model.lora.feed_forward=false", "ffn"),
        ("model.lora.rank=0", "lora"),
    ],
)
def test_each_part_can_be_left_out(train, trained, setting, gone):
    everything = Adapter.read(trained).weights.keys()
    assert Adapter.read(train(setting)).weights.keys() == {key for key in everything if gone not in key} != everything


@pytest.mark.parametrize(
    "setting",
    [
        "model.text=false", "unbind.pose=false", "unbind.features=false", "data.text=null", "seed=1", "loss.shift=1",
        "loss.weighting=bell", "optimizer.max_grad_norm=0.001", "dropout.pose=1", "dropout.mask=1",
        "dropout.reference=1", "dropout.text=1", "data.composed=2", "model.lora.output=true",
        "model.encoder_growth=2", "model.latent_size_layers=1",
    ],
)  # fmt: skip
def test_each_switch_changes_what_is_learnt(train, trained, setting):
    assert read_log(train(setting))[-1]["held_out_loss"] != read_log(trained)[-1]["held_out_loss"]


def test_neighbouring_timesteps_stay_distinct_in_bfloat16(train, monkeypatch):
    timesteps, load = [], CoDanceModel.load

    def watched(*arguments):
        model = load(*arguments)
        sinusoids = model.transformer.condition_embedder.timesteps_proj
        sinusoids.register_forward_pre_hook(lambda _module, inputs: timesteps.extend(inputs[0].tolist()))
        return model

    monkeypatch.setattr(CoDanceModel, "load", watched)
    monkeypatch.setattr(objective, "shift_sigmas", lambda quantiles, _: torch.where(quantiles < 0.5, 0.98717, 0.98849))
    train("precision=bfloat16")
    assert sorted(set(timesteps)) == pytest.approx([987.17, 988.49])


def test_the_true_velocity_has_no_loss():
    data, noise = torch.randn(2, 3, 2, 2, 4, 4, generator=torch.Generator().manual_seed(0))

    def towards_data(noisy, timesteps, _conditioning):
        return (noisy - data) / (timesteps / 1000).view(-1, 1, 1, 1, 1)

    given = SimpleNamespace(is_kept=torch.ones(3, 1, 2, 4, 4, dtype=torch.bool))
    batch = SimpleNamespace(latents=data, noise=noise, quantiles=torch.tensor([0.1, 0.5, 1.0]), conditioning=given)
    flow = objective.FlowMatching(LossConfig())
    assert flow(towards_data, batch)["flow"].max() < 1e-10
    torch.testing.assert_close(flow.predict(towards_data, batch).clean, data)
    assert flow(lambda *given: towards_data(*given) + 2, batch)["flow"].tolist() == pytest.approx([4] * 3)
    given.is_kept[..., 0] = False  # a dropped token has no error
    assert flow(lambda *given: towards_data(*given) + 2, batch)["flow"].tolist() == pytest.approx([3] * 3)


def test_shift_and_loss_weight():
    assert shift_sigmas(torch.tensor([0, 0.5, 1]), 3).tolist() == [0, 0.75, 1]
    sigmas = shift_sigmas(torch.linspace(0, 1, 5001), 5)
    weights = bell_weights(sigmas, 5)
    assert weights.mean() == pytest.approx(1, abs=1e-3)
    assert sigmas[weights.argmax()] == pytest.approx(0.5, abs=1e-3)


def test_the_rate_warms_up_and_then_follows_torchs_cosine():
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    cosine, expected = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 8), [0.05, 0.1]
    for _ in range(8):
        expected += cosine.get_last_lr()
        optimiser.step()
        cosine.step()
    config = OptimizerConfig(lr=0.1, warmup_steps=2)
    assert [step.learning_rate(number, 10, config) for number in range(1, 11)] == pytest.approx(expected)
