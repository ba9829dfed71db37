"""The DiT's loading and forward pass, against diffusers' own."""

import shutil

import pytest
import torch
from diffusers import WanTransformer3DModel
from safetensors.torch import load_file, save_file
from support.runs import read_log
from torch import nn

from codance import CodanceError
from codance.infer import CoDancePipeline
from codance.model.config import ModelConfig
from codance.model.network import CoDanceModel
from codance.train import Callback, TrainConfig
from codance.train import train as run_training
from codance.wan.backbone import Backbone
from codance.wan.dit import WanDiT
from codance.wan.loading import empty_transformer, load_weights
from codance.wan.speed.fp8 import FP8, Fp8Linear
from codance.wan.speed.optimize import Optimizations, optimize


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_tensor_is_as_diffusers_loads_it_from_shards(backbone, tmp_path, dtype):
    shutil.copytree(backbone, tmp_path / "wan", ignore=shutil.ignore_patterns("transformer"))
    whole = WanTransformer3DModel.from_pretrained(backbone / "transformer")
    whole.save_pretrained(folder := tmp_path / "wan/transformer", max_shard_size="20KB")
    assert len(list(folder.glob("*.safetensors"))) > 2

    ours = empty_transformer(wan := Backbone(folder.parent), dtype).requires_grad_(False)
    load_weights(ours, wan, lambda _: None, fp8=False)
    stock = WanTransformer3DModel.from_pretrained(folder, dtype=dtype)
    tensors = (dict(model.named_parameters()) | dict(model.named_buffers()) for model in (ours, stock))
    torch.testing.assert_close(*tensors, atol=0, rtol=0)


def test_a_missing_tensor_is_named(t2v, tmp_path):
    (file,) = shutil.copytree(t2v, tmp_path / "wan").glob("transformer/*.safetensors")
    save_file({key: t.clone() for key, t in load_file(file).items() if key != "proj_out.bias"}, file)
    with pytest.raises(CodanceError, match=r"lacks 1 tensors, such as proj_out\.bias"):
        CoDanceModel.load(Backbone(tmp_path / "wan"), ModelConfig(), torch.float32)


def test_an_unused_tensor_is_named_unless_diffusers_ignores_it_too(t2v, tmp_path):
    (file,) = shutil.copytree(t2v, tmp_path / "wan").glob("transformer/*.safetensors")
    extra = {key: torch.ones(1) for key in ("blocks.0.attn2.norm_added_q.weight", "vace_blocks.0.weight")}
    save_file({key: t.clone() for key, t in load_file(file).items()} | extra, file)
    with pytest.raises(CodanceError, match=r"has 1 unknown tensors, such as vace_blocks"):
        CoDanceModel.load(Backbone(tmp_path / "wan"), ModelConfig(), torch.float32)


@pytest.mark.parametrize("size", [1e-4, 0.02, 1000])
def test_fp8_keeps_weights_of_any_size_to_three_per_cent(size):
    weight = size * torch.randn(64, 256, generator=torch.Generator().manual_seed(0)).bfloat16()
    weight[0] = 0
    linear = nn.Linear(256, 64, dtype=torch.bfloat16).requires_grad_(False)
    linear.weight.copy_(weight)
    assert (Fp8Linear(linear).weight - weight).float().norm() < 0.03 * weight.float().norm()


def test_fp8_leaves_no_block_matrix_in_bfloat16_and_trains_alike(train, t2v):
    model = CoDanceModel.load(Backbone(t2v), ModelConfig(), torch.bfloat16, fp8=True)
    matrices = [t for t in model.transformer.blocks.state_dict().values() if t.ndim == 2 and t.shape[1] > 1]
    assert {matrix.dtype for matrix in matrices} == {FP8, torch.float32}
    settings = ["precision=bfloat16", "activation_checkpointing=true"]
    ours, exact = (read_log(train(*settings, f"fp8={fp8}"))[-1] for fp8 in (True, False))
    for key in ("held_out_loss", "grad_norm"):
        assert ours[key] != exact[key] and ours[key] == pytest.approx(exact[key], rel=0.02)


@pytest.mark.parametrize("optimized", [False, True])
def test_the_forward_pass_is_diffusers(backbone, optimized):
    stock, ours = (kind.from_pretrained(backbone / "transformer") for kind in (WanTransformer3DModel, WanDiT))
    if optimized:
        optimize(ours, Optimizations(inference_only=True))
    config = stock.config
    torch.manual_seed(0)
    text = nn.functional.pad(torch.randn(2, 5, config.text_dim), (0, 0, 0, 507))
    image_tokens = torch.randn(2, 257, config.image_dim) if config.image_dim else None
    inputs = (torch.randn(2, config.in_channels, 3, 4, 6), torch.tensor([30.0, 987.0]), text, image_tokens)
    with torch.no_grad():
        torch.testing.assert_close(ours(*inputs, text_length=5), stock(*inputs).sample, atol=1e-5, rtol=0)


def assert_is_not_patched(dit):
    assert type(dit) is WanDiT
    for module in dit.modules():
        assert not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def test_nothing_is_hooked_or_reassigned_in_training_or_sampling(small, tmp_path):
    checked = []

    class Check(Callback):
        def on_step_end(self, trainer, row):
            checked.append(assert_is_not_patched(trainer.engine.model.transformer))

    settings = [*small, f"output={tmp_path}", "steps=1", "activation_checkpointing=true", "fp8=true"]
    adapter = run_training(TrainConfig.from_arguments(settings), callbacks=[Check()])
    assert checked
    for memory in (1e-6, 1000):  # with every saving, and with none
        assert_is_not_patched(CoDancePipeline.from_pretrained(adapter, memory=memory).model.transformer)
