"""Every optimisation that claims to keep the result, against the plain path."""

import runpy
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from contenders import Task
from diffusers import FlowMatchEulerDiscreteScheduler, WanTransformer3DModel
from diffusers.models.attention_dispatch import dispatch_attention_fn
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from speed import PEERS, line_up
from support.devices import NEEDS_A_GPU
from support.launching import REAL_RANKS, launch, thorough
from support.paths import SUPPORT
from torch.utils._python_dispatch import TorchDispatchMode
from wide import write_wide_backbone

from codance import read_video
from codance.cli import main
from codance.infer import CoDancePipeline
from codance.model.config import ModelConfig
from codance.model.encoders import PoseEncoder
from codance.model.network import CoDanceModel
from codance.model.sampling import Guidance
from codance.model.sampling import sample as run_sampler
from codance.train.config import TrainConfig
from codance.wan.backbone import Backbone, Geometry
from codance.wan.speed import blocks
from codance.wan.speed.attention import fill_last_tile
from codance.wan.speed.convolutions import skip_blank_lines
from codance.wan.speed.fp8 import frozen_linears, quantize_layer
from codance.wan.speed.lora_merge import LoraDelta, apply_loras
from codance.wan.speed.optimize import Optimizations, optimize
from codance.wan.speed.shortcuts import FAST, Shortcuts

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
NEEDS_A_COMPILER = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")]
SMALL = ["data.frames=5", "data.height=128", "data.width=160", "model.lora.rank=2", "model.encoder_channels=4"]


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    shape = {"num_layers": 3, "num_attention_heads": 2, "attention_head_dim": 128, "ffn_dim": 48, "in_channels": 16}
    folder = write_wide_backbone(tmp_path_factory.mktemp("wide") / "wan", torch.device("meta"), **shape)
    return Task.draw(Backbone(folder), TrainConfig.from_arguments([*SMALL, "activation_checkpointing=true"]), CPU)


def trained_model(task):
    torch.manual_seed(0)
    model = CoDanceModel(task.transformer(shared=True), task.backbone, task.config.model)
    for weight in model.trainable().values():
        weight.data += torch.randn(weight.shape) / 10
    return model


def optimized(model, compile=False, kept=None, fp8=False):
    options = Optimizations(fp8, compile=compile, checkpointing=kept is not None, kept_attention_bytes=kept or 0)
    optimize(model.transformer, options)
    return model


def output_and_gradients(model, task, given=None):
    output = model(task.batch.noise, torch.tensor([700.0]), given or task.batch.conditioning)
    return output, torch.autograd.grad((output * task.batch.latents).mean(), list(model.trainable().values()))


def assert_alike(found, expected):
    (output, gradients), (plain, plain_gradients) = found, expected
    for ours, theirs in zip([output, *gradients], [plain, *plain_gradients], strict=True):
        assert (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max() + 1e-8


@pytest.mark.parametrize(
    ("compile", "kept"),
    [(False, None), (False, 0), (False, 1e9), pytest.param(True, 1e9, marks=NEEDS_A_COMPILER)],
)
def test_training_has_the_output_and_gradients_of_stock_blocks_on_whole_inputs(task, compile, kept, monkeypatch):
    found = output_and_gradients(optimized(trained_model(task), compile, kept), task)
    monkeypatch.setattr("codance.model.network.skip_blank_lines", lambda encode, video, *_: encode(video))
    assert_alike(found, output_and_gradients(trained_model(task), task))


@pytest.mark.parametrize(("outputs", "recomputed"), [(0, 3), (1.9, 2), (2, 1), (9, 0)])
def test_self_attention_is_recomputed_only_past_the_budget(task, outputs, recomputed):
    tokens, seen = task.backbone.geometry.tokens(5, 128, 160), []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if "attention" in str(func) and "backward" not in str(func) and args[1].shape[2] == tokens:
                seen.append(func)
            return func(*args, **kwargs or {})

    model = optimized(trained_model(task), kept=outputs * 4 * tokens * task.backbone.width)
    with Counting():
        output_and_gradients(model, task)
    assert len(seen) == 3 + recomputed


@settings(max_examples=20)
@given(st.integers(0, 3), st.integers(0, 2), st.lists(st.tuples(st.integers(0, 127), st.integers(0, 159)), max_size=3))
def test_skipping_black_rows_and_columns_keeps_the_pose_features_and_their_gradients(before, after, dots):
    torch.manual_seed(0)
    config = ModelConfig(encoder_channels=2, full_size_layers=before, latent_size_layers=after)
    encoder, drawn = PoseEncoder(config, Geometry(4, 8, 16, (1, 2, 2)), 4), np.zeros((1, 1, 128, 160, 3), np.uint8)
    for row, column in dots:
        drawn[..., row, column, :] = 255
    video, weights = torch.tensor(drawn), torch.rand(16, 20)
    outputs = skip_blank_lines(encoder, video, drawn.any((0, 1, 4)), 8, encoder.reach), encoder(video)
    assert_alike(
        *((each, torch.autograd.grad((each * weights).sum(), encoder.layers.parameters())) for each in outputs)
    )


@pytest.mark.parametrize("layer", [0, 2])
def test_convolving_four_pixels_at_a_time_keeps_the_output_and_gradients(layer):
    torch.manual_seed(0)
    conv = PoseEncoder(ModelConfig(encoder_channels=8, full_size_layers=2), Geometry(4, 8, 16, (1, 2, 2)), 4).layers[
        layer
    ]
    video, weights = torch.randn(2, conv.in_channels, 3, 5, 16, requires_grad=True), torch.rand(5, 16)
    outputs = conv.forward_packed(video), conv(video)
    assert_alike(
        *((each, torch.autograd.grad((each * weights).sum(), [video, *conv.parameters()])) for each in outputs)
    )


@given(st.floats(0, 4), st.floats(-30, 30))
@settings(max_examples=10)
def test_filling_the_last_tile_at_480p_changes_attention_by_less_than_its_share_of_the_keys(sharpness, offset):
    torch.manual_seed(0)
    query, (key, value) = torch.randn(1, 9, 2, 8, dtype=float) * sharpness, torch.randn(2, 1, 32760, 2, 8, dtype=float)
    filled = fill_last_tile(key + offset, value)
    assert filled[0].shape[1] == 32768
    plain = dispatch_attention_fn(query, key + offset, value)
    torch.testing.assert_close(dispatch_attention_fn(query, *filled), plain, rtol=8 / 32760, atol=1e-12)


@torch.no_grad()
def test_among_ranks_a_short_prompt_runs_the_same_modules_as_a_long_one(task, monkeypatch):
    """ZeRO-3 stops if they differ."""
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    model, traces = optimized(trained_model(task)).eval(), []
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda module, _: traces[-1].append(module)):
        for length in (20, 200):
            traces.append([])
            model(task.batch.noise, torch.ones(1), replace(task.batch.conditioning, text_lengths=[length]))
    assert traces[0] == traces[1]


def with_update(t2v, dtype, size, fp8=False, name="blocks.0.ffn.net.2"):
    """Whether an update of this size was merged, and how wrong its effect on a layer is."""
    torch.manual_seed(0)
    transformer = WanTransformer3DModel.from_pretrained(t2v / "transformer", dtype=dtype)
    for each in list(frozen_linears(transformer.requires_grad_(False))) if fp8 else ():
        quantize_layer(transformer, each)
    layer = transformer.get_submodule(name)
    outputs, inputs = layer.weight.shape
    down, up = torch.randn(2, inputs), torch.randn(outputs, 2)
    before = layer.weight.double().clone()
    up *= size * before.norm() / (up @ down).norm()
    apply_loras(transformer, [LoraDelta(name, down[:1], up[:, :1]), LoraDelta(name, down[1:], up[:, 1:])])
    tokens, after = torch.randn(4000, inputs).to(dtype), transformer.get_submodule(name)
    # The fit of many outputs averages their own rounding out, and leaves that of the weights.
    fitted = torch.linalg.lstsq(tokens.double(), after(tokens).double() - layer.bias).solution.T
    return after is layer, (fitted - before - up @ down).norm() / (up @ down).norm()


@pytest.mark.parametrize(
    ("dtype", "size", "fp8", "merges"),
    [
        (torch.float32, 0.01, False, True),
        (torch.bfloat16, 0.01, False, False),
        (torch.bfloat16, 0.3, False, True),
        (torch.bfloat16, 0.3, True, False),
    ],
)
@pytest.mark.parametrize("layer", ["net.0.proj", "net.2"])
def test_a_lora_is_merged_only_where_the_precision_keeps_it(t2v, dtype, size, fp8, merges, layer):
    was_merged, error = with_update(t2v, dtype, size, fp8, f"blocks.0.ffn.{layer}")
    assert was_merged == merges and error < (1e-4 if dtype == torch.float32 else 0.03)


def test_merging_a_small_update_into_bfloat16_would_lose_much_of_it(t2v, monkeypatch):
    monkeypatch.setattr("codance.wan.speed.lora_merge.MERGE_TOLERANCE", 1)
    assert with_update(t2v, torch.bfloat16, 0.01)[1] > 0.1


@pytest.mark.parametrize(("fp8", "kept"), [(False, None), (False, 1e9), (True, 0)])
def test_all_blocks_share_one_compiled_graph(task, monkeypatch, fp8, kept):
    graphs, model = [], trained_model(task).eval()
    torch.compiler.reset()
    monkeypatch.setattr(blocks, "_compiled", torch.compile(backend=lambda graph, _: graphs.append(graph) or graph))
    optimized(model, compile=True, kept=kept, fp8=fp8)
    model(task.batch.noise, torch.ones(1), task.batch.conditioning)
    assert len(graphs) == 1


def test_compiling_without_a_compiler_is_refused_when_asked_for_and_skipped_otherwise(
    task, small, refusal, monkeypatch, tmp_path, caplog
):
    monkeypatch.setattr(blocks, "_compiler_fault", lambda _: "no g++")
    monkeypatch.setattr(blocks, "_compiled", lambda _: pytest.fail("it compiled"))
    monkeypatch.setattr(blocks, "MIN_WIDTH_TO_COMPILE", 0)
    assert "cannot compile (no g++)" in refusal("train", *small, "compile=true", f"output={tmp_path}")
    monkeypatch.setattr(blocks, "_can_compile", cache(blocks._can_compile.__wrapped__))
    model = optimized(trained_model(task), compile=None)
    assert model(task.batch.noise, torch.ones(1), task.batch.conditioning).isfinite().all()
    assert caplog.text.count("runs uncompiled, which is slower, as compiling fails here (no g++)") == 1


@pytest.mark.parametrize("trains", [False, True])
def test_the_benchmarks_contenders_all_take_the_same_step(task, trains):
    pytest.importorskip("diffsynth", reason="`make install` adds it")
    field = line_up(task, trains)
    results = [field[name].step() for name in (*PEERS, "codance")]
    torch.testing.assert_close(results[1:], [results[0]] * 2, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("shortcuts", "passes"), [(Shortcuts(), 100), (FAST, 28)])
def test_reused_steps_are_exact_where_the_prediction_moves_evenly(shortcuts, passes):
    def sample(shortcuts, steps):
        def predict(latents, timestep, _condition):
            calls.append(1)
            return (latents - (2 + timestep / 1000)) / (timestep / 1000)

        scheduler, path = FlowMatchEulerDiscreteScheduler(shift=3), []
        options = {"shortcuts": shortcuts, "on_step_end": lambda *given: path.append(given[2]) or given[2]}
        run_sampler(predict, torch.ones(3), "cond", "uncond", scheduler, steps, Guidance(2), **options)
        return torch.stack(path)

    calls, steps = [], shortcuts.step_count(50)
    trajectory = sample(shortcuts, steps)
    assert sum(calls) == passes
    torch.testing.assert_close(trajectory, sample(Shortcuts(), steps), atol=1e-4, rtol=0)


def test_fast_is_off_by_default_and_reaches_the_sampler_from_the_command(train, cases, tmp_path, monkeypatch):
    run, case, calls, velocity = train("steps=0", "sampling.steps=10"), cases / "wide/00000", [], CoDanceModel.velocity
    monkeypatch.setattr(CoDanceModel, "velocity", lambda *given: calls.append(1) or velocity(*given))
    command = f"animate --model {run} --image {case}/reference.png --motion {case}/poses.json --mask {case}/mask.png"
    for option, passes in (("", 20), ("--fast", 6)):
        calls.clear()
        main(f"{command} --frames 5 --out {tmp_path}/out.mp4 {option}".split())
        assert len(calls) == passes


@NEEDS_A_GPU
def test_on_a_gpu_a_compiled_pass_never_waits_for_the_host_and_agrees_with_the_plain_one():
    launch("python", SUPPORT / "unwaiting_pass.py", on_gpus=True)


class TestRanks:
    pytestmark = REAL_RANKS

    @pytest.mark.parametrize(
        ("ranks", "options"), [(2, []), thorough(3, []), thorough(4, []), thorough(2, ["compile"])]
    )
    def test_they_sample_what_one_does_whatever_the_tokens_and_heads(self, cases, tmp_path, ranks, options):
        script = SUPPORT / "parallel_sampling.py"
        launch("torchrun", script, cases / "wide/00000", tmp_path, *options, ranks=ranks)
        sample = runpy.run_path(script)["sample"]
        expected = sample(CoDancePipeline.from_pretrained("nano-2"), cases / "wide/00000", seed=0)
        for rank in range(ranks):
            torch.testing.assert_close(load_file(tmp_path / f"{rank}.safetensors"), expected, atol=1e-4, rtol=0)

    def test_animate_under_a_launcher_writes_the_same_video_once(self, cases, tmp_path):
        case = cases / "wide/00000"
        command = (
            f"animate --image {case}/reference.png --motion {case}/poses.json --mask {case}/mask.png --out".split()
        )
        main([*command, f"{tmp_path}/one.mp4"])
        assert launch("torchrun", "-m", "codance", *command, tmp_path / "two.mp4").count("Wrote") == 1
        one, two = (read_video(tmp_path / name).frames.astype(int) for name in ("one.mp4", "two.mp4"))
        assert np.abs(one - two).mean() < 1
