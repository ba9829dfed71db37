from pathlib import Path

import pytest

from codance import CodanceError
from codance.infer import Scene, ZeroShotSettings
from codance.train.config import TrainConfig

WANTED = TrainConfig.from_arguments(["steps=7", "optimizer.lr=0.0001", "sampling.negative_drops=[pose, mask]"])


def read(tmp_path, text, *overrides):
    (tmp_path / "config.yaml").write_bytes(text.encode())
    return TrainConfig.from_arguments([str(tmp_path / "config.yaml"), *overrides])


@pytest.mark.parametrize(
    "text",
    [
        "steps:\xa07\noptimizer:\n  lr: 1e-4\nsampling: {negative_drops: [pose, mask]}",
        "\ufeff# mine\r\n---\r\nsteps: '7'\r\n\r\noptimizer.lr: 1.0E-4\r\ndata:\r\n"
        "sampling.negative_drops:\r\n- pose\r\n- mask",
        WANTED.to_yaml(),
    ],
)
def test_a_file_as_users_type_it(tmp_path, text):
    assert read(tmp_path, text) == WANTED


def test_overrides_win_and_text_stays_text(tmp_path):
    config = read(tmp_path, "steps: 7", "steps=8", "output=1.10", "sampling.negative_prompt=no: a=b, #c")
    assert (config.steps, config.output, config.sampling.negative_prompt) == (8, Path("1.10"), "no: a=b, #c")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("steps: 1\nsteps: 2", "line 2: found duplicate key"),
        ("optimizer.lr: 1\noptimizer: {lr: 2}", "'optimizer.lr' is given twice"),
        ("data:\n\tframes: 5", "line 2"),
        ("", "expected lines of `key: value`"),
        ("steps=3", "expected lines of `key: value`"),
        ("data: {frmes: 5}", "unknown key 'data.frmes'; did you mean 'data.frames'"),
        ("steps: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("a: &a [1]\nb: [*a, *a]", "aliases"),
        ("a: " + "[" * 2000, "nesting past 8"),
        ("#" * 100_001, "larger than the limit"),
        ("optimizer: {lr: .nan}", "finite"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_that_cannot_be_used(tmp_path, text, cause):
    with pytest.raises(CodanceError, match=cause):
        read(tmp_path, text)


def test_the_nano_preset_is_the_defaults():
    assert TrainConfig.from_arguments(["nano"]) == TrainConfig()


def test_the_recommended_preset_has_the_nano_adapters_method_and_the_papers_has_no_more_than_the_paper():
    nano, recommended, paper = (
        TrainConfig.from_arguments([name]).flat()
        for name in ("nano-adapter", "wan2.1-i2v-14b-recommended", "wan2.1-t2v-14b")
    )
    switches = [key for key, value in nano.items() if isinstance(value, bool) and key.startswith(("model.", "unbind."))]
    additions = ["data.composed", "model.lora.feed_forward", "model.lora.output", "model.latent_size_layers"]
    assert recommended["model.drawing.extremities"]  # which drawn figures do not have
    assert all(
        recommended[key] == (nano | {"model.drawing.extremities": True})[key]
        for key in [*switches, *additions, "model.encoder_growth", "data.different_dances"]
    )
    assert {key for key in switches + additions if not paper[key]} == {*additions, "model.drawing.extremities"}


def test_a_tilde_is_the_home_folder(tmp_path):
    config = read(tmp_path, "output: ~/run\ndata: {cache: ~/cache}")
    assert (config.output, config.data.cache) == (Path.home() / "run", Path.home() / "cache")


def test_a_choice_is_read_in_any_case_and_other_text_keeps_its_own():
    config = TrainConfig.from_arguments(["offload=None", "sampling.negative_drops=[Pose, MASK]", "wandb=Dances"])
    assert (config.offload, config.sampling.negative_drops, config.wandb) == ("none", ("pose", "mask"), "Dances")


@pytest.mark.parametrize("text", ["[blurry], still", "[blurry]", "{a: b}", "0,5", "null"])
def test_a_text_key_takes_its_text_as_typed(tmp_path, text):
    config = TrainConfig.from_arguments([f"sampling.negative_prompt={text}", "output=[a]", "wandb=null"])
    assert (config.sampling.negative_prompt, config.output, config.wandb) == (text, Path("[a]"), None)
    assert read(tmp_path, config.to_yaml()) == config


@pytest.mark.parametrize(
    ("text", "arguments", "cause"),
    [
        ("optimizer:\n  lr: 1,5e-4", [], "optimizer.lr: 1,5e-4 has a comma; write decimals with a point"),
        ("steps: 1", ["sampling.shift=2,000"], "sampling.shift: 2,000 has a comma; write decimals with a point"),
        ("optimizer: {lr: 1,5}", [], "optimizer: .* a comma ends a value; write decimals with a point"),
        ("optimizer: {lr: 1,5e-4, ema: 0.9}", [], "optimizer: .* a comma ends a value"),
        ("steps: 10,000", [], "steps: 10,000 has a comma; expected one whole number"),
        ("steps: 10.000", [], "write 10000"),
        ("seed: 1", ["steps=10.000"], "write 10000"),
    ],
)
def test_a_number_that_could_be_misread_is_refused(tmp_path, text, arguments, cause):
    with pytest.raises(CodanceError, match=cause):
        read(tmp_path, text, *arguments)


def test_a_fraction_may_have_three_decimals(tmp_path):
    assert read(tmp_path, "loss: {shift: 2.000}").loss.shift == 2


def test_a_decimal_comma_in_a_zero_shot_key_is_refused():
    with pytest.raises(CodanceError, match=r"fit\.lr: 0,2 has a comma"):
        ZeroShotSettings.from_arguments(["fit.lr=0,2"])


@pytest.mark.parametrize(
    "person",
    [
        "image: a\n  motion: a\n  at: [0,1]\n  height: 0,67",
        "{image: a, motion: a, at: [0, 1], height: 0,67}",
        "{image: a, motion: a, at: [0,5, 0,9], height: 1}",
    ],
)
def test_a_decimal_comma_in_a_scene_is_refused(tmp_path, person):
    (tmp_path / "a").write_text(f"background: a\npeople:\n- {person}")
    with pytest.raises(CodanceError, match=r"people\.0.* write decimals with a point"):
        Scene.read(tmp_path / "a")
