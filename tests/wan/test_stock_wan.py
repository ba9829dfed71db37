"""Against diffusers' own pipelines and LoRA loader."""

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline, WanImageToVideoPipeline
from PIL import Image

from codance.infer import CoDancePipeline
from codance.model.adapter import Adapter, set_weights
from codance.model.network import CoDanceModel
from codance.pose.files import read_poses
from codance.wan.backbone import Backbone
from codance.wan.speed.optimize import Optimizations, optimize
from codance.wan.speed.text_padding import fold_padding

PROMPT = "Two  robots &amp; a bear are dancing"


def sample_both(ours, stock, case, guidance=3.0):
    picture = Image.open(case / "reference.png")
    shared = {"prompt": PROMPT, "negative_prompt": "blurry", "height": 32, "width": 48, "num_frames": 9}
    shared |= {"num_inference_steps": 4, "guidance_scale": guidance}
    image = {"image": picture} if isinstance(stock, WanImageToVideoPipeline) else {}
    # diffusers adds a frame to any count where the time stride is 1.
    fewer = {"num_frames": 8} if stock.vae_scale_factor_temporal == 1 else {}
    motion = read_poses(case / "poses.json")
    return (
        ours(picture, motion, case / "mask.png", **shared, generator=torch.Generator().manual_seed(1)).frames,
        stock(**image, **shared | fewer, generator=torch.Generator().manual_seed(1)).frames,
    )


@pytest.mark.parametrize("guidance", [1.0, 3.0])
def test_an_untrained_adapter_is_stock_wan(backbone, train, cases, guidance):
    ours = CoDancePipeline.from_pretrained(train(f"backbone={backbone}", "steps=0", "data.frames=9"))
    frames, expected = sample_both(ours, DiffusionPipeline.from_pretrained(backbone), cases / "wide/00000", guidance)
    assert expected.std() > 0.01
    np.testing.assert_allclose(frames, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["nano-2", "nano-3"])
def test_so_is_one_on_a_shipped_backbone(train, cases, name):
    ours = CoDancePipeline.from_pretrained(train(f"backbone={name}", "steps=0", "data.frames=9"))
    stock = DiffusionPipeline.from_pretrained(Backbone(name).folder, dtype=torch.float32)
    np.testing.assert_allclose(*sample_both(ours, stock, cases / "wide/00000"), atol=1e-4, rtol=0)


def test_folding_the_padding_keeps_the_output_and_its_gradients(trained):
    adapter = Adapter.read(trained)
    set_weights(
        model := CoDanceModel.load(adapter.find_backbone(), adapter.config.model, torch.float32), adapter.weights
    )
    torch.manual_seed(0)
    transformer, noisy = model.transformer, torch.randn(2, 16, 2, 4, 6)
    text = torch.zeros(2, 512, 16)
    text[0, :3], text[1, :9] = torch.randn(3, 16), torch.randn(9, 16)

    optimize(transformer, Optimizations())

    def output_and_gradients(length):
        output = transformer(noisy, torch.tensor([100.0, 900.0]), text, text_length=length)
        return output, torch.autograd.grad(
            output.square().sum(), [p for p in transformer.parameters() if p.requires_grad]
        )

    assert fold_padding(text, 9, is_training=False).shape == (2, 16, 16)
    torch.testing.assert_close(output_and_gradients(9), output_and_gradients(None), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("merged", [False, True])
def test_diffusers_loads_the_lora_at_its_alpha(backbone, train, cases, merged):
    lora_only = ["model.pose=false", "model.mask=false", f"model.reference={backbone.name.startswith('i2v')}"]
    run = train(
        f"backbone={backbone}",
        "data.frames=9",
        "model.lora.alpha=1",
        "model.lora.output=true",
        "optimizer.lr=0.1",
        *lora_only,
    )
    ours, stock = CoDancePipeline.from_pretrained(run), DiffusionPipeline.from_pretrained(backbone)
    _, without_lora = sample_both(ours, stock, cases / "wide/00000")
    stock.load_lora_weights(run / "adapter")
    assert sum("lora_" in name for name, _ in stock.transformer.named_parameters()) == len(Adapter.read(run).weights)
    if merged:
        stock.fuse_lora()
        stock.unload_lora_weights()
    frames, expected = sample_both(ours, stock, cases / "wide/00000")
    assert np.abs(expected - without_lora).max() > 1e-2
    np.testing.assert_allclose(frames, expected, atol=1e-4, rtol=0)
