"""8-bit arithmetic, against the plain product and a closed form."""

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from codance.infer import CoDancePipeline
from codance.wan.speed import attention
from codance.wan.speed.int8 import Int8, Int8Linear


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


def test_whole_numbers_times_a_scale_for_each_row_are_multiplied_exactly():
    torch.manual_seed(0)
    tokens, linear = torch.randint(-127, 128, (2, 20, 32)).float(), nn.Linear(32, 24).requires_grad_(False)
    linear.weight.copy_(torch.randint(-127, 128, (24, 32)))
    tokens[..., 0] = linear.weight[:, 1] = 127
    tokens *= 2.0 ** torch.randint(-9, 9, (2, 20, 1))
    linear.weight *= 2.0 ** torch.randint(-9, 9, (24, 1))
    tokens[0, 0] = 0
    torch.testing.assert_close(Int8Linear(linear)(tokens), linear(tokens))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_at_wans_width_a_product_and_its_gradient_are_within_one_and_a_half_percent(dtype):
    torch.manual_seed(0)
    linear = nn.Linear(1536, 1536).requires_grad_(False)
    tokens, upstream = torch.randn(1, 32, 1536, requires_grad=True), torch.randn(1, 32, 1536)
    plain = linear(tokens)
    (plain_gradient,) = torch.autograd.grad(plain, tokens, upstream)
    ours = Int8Linear(linear.to(dtype))(tokens)
    (gradient,) = torch.autograd.grad(ours, tokens, upstream.to(dtype))
    assert ours.dtype == dtype
    assert 0.005 < relative_error(ours.detach(), plain.detach()) < 0.015
    assert 0.005 < relative_error(gradient, plain_gradient) < 0.015


def video(model, case, **options):
    pipeline = CoDancePipeline.from_pretrained(model, **options)
    inputs = case / "reference.png", case / "poses.json", case / "mask.png"
    return pipeline(*inputs, generator=torch.Generator().manual_seed(0), output_type="latent").frames


def test_sampling_changes_a_little(trained, cases):
    plain, ours = (video(trained, cases / "wide/00000", int8=int8) for int8 in (False, True))
    assert 0 < relative_error(ours, plain) < 0.01


def test_training_learns_nearly_the_same(train, trained):
    plain, ours = (load_file(run / "adapter/pytorch_lora_weights.safetensors") for run in (trained, train("int8=true")))
    plain, ours = (torch.cat([w.flatten() for key, w in each.items() if "lora_B" in key]) for each in (plain, ours))
    assert 0 < relative_error(ours, plain) < 0.3


def test_attention_goes_to_diffusers_backend_and_is_refused_on_a_cpu(trained, cases, refusal, tmp_path, monkeypatch):
    assert "only on a GPU" in refusal("batch", cases, "--out", tmp_path, "--model", trained, "--int8-attention")
    asked, dispatch = set(), attention.dispatch_attention_fn
    monkeypatch.setattr(Int8, "check", lambda *_: None)
    monkeypatch.setattr(attention, "dispatch_attention_fn", lambda *qkv, backend: asked.add(backend) or dispatch(*qkv))
    video(trained, cases / "wide/00000", int8_attention=True)
    from diffusers.models.attention_dispatch import AttentionBackendName

    assert set(map(AttentionBackendName, asked)) == {AttentionBackendName.COMFY_KITCHEN_INT8}
