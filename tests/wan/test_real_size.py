"""The real models' shapes, from their published hyper-parameters."""

import json

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLWan
from support.backbones import write_backbone
from support.paths import SHARED
from support.real_shapes import DITS, real_configs, write_real_configs
from transformers import UMT5Config, UMT5EncoderModel

from codance.media.canvas import Size
from codance.model.conditioning import Conditioner, Controls
from codance.model.network import CoDanceModel
from codance.pose.keypoints import Poses
from codance.train.config import TrainConfig
from codance.wan.backbone import Backbone, Geometry
from codance.wan.vae import Reference

pytestmark = pytest.mark.slow

MODELS = [
    ("wan2.1-t2v-1.3b", "wan2.1-t2v-1.3b", 1_418_996_800),
    ("wan2.1-t2v-14b", "wan2.1-t2v-14b", 14_288_491_584),
    ("wan2.1-i2v-14b", "wan2.1-i2v-14b-480p", 16_394_878_784),
    ("wan2.1-i2v-14b-recommended", "wan2.1-i2v-14b-480p", 16_394_878_784),
    ("wan2.1-vace-1.3b", "wan2.1-vace-1.3b", 2_153_972_032),
    ("wan2.1-vace-1.3b", "wan2.1-vace-14b", 17_337_592_896),
]


def count(parameters):
    return sum(parameter.numel() for parameter in parameters)


@pytest.mark.skipif(not (SHARED / "model-configs").is_dir(), reason="needs the model configs in ../shared")
@pytest.mark.parametrize("name", DITS)
def test_the_hyper_parameters_agree_with_copies_of_the_models_configs(name):
    for file, values in real_configs(name).items():
        if "vace" in name and not file.startswith("transformer"):
            continue  # its VAE and umT5 are Wan2.1's
        published = json.loads((SHARED / "model-configs" / name / file).read_text())
        assert values == {key: published[key] for key in values}, file


@pytest.mark.parametrize(("preset", "folder", "parameters"), MODELS)
def test_each_preset_builds_and_runs_at_81x480x832(tmp_path, preset, folder, parameters):
    config, backbone = TrainConfig.from_arguments([preset]), Backbone(write_real_configs(tmp_path, folder))
    assert (config.data.frames, config.data.height, config.data.width) == (81, 480, 832)
    assert backbone.geometry == Geometry(4, 8, 16, (1, 2, 2))
    model = CoDanceModel.on_meta_device(backbone, config.model)
    assert count(p for p in model.parameters() if not p.requires_grad) == parameters
    with torch.device("meta"):
        vae = AutoencoderKLWan.from_config(backbone.layout.config("vae"))
        umt5 = UMT5EncoderModel(UMT5Config(**backbone.layout.config("text_encoder")))
    assert (count(vae.parameters()), count(umt5.parameters())) == (126_892_531, 5_680_910_336)

    reference = Reference(torch.zeros(16, 1, 60, 104), torch.zeros(0, 0))
    if backbone.is_image_to_video:
        reference = Reference(torch.zeros(20, 21, 60, 104), torch.zeros(257, 1280))
    controls = Controls(*torch.zeros(2, 33, 21, 60, 104)) if backbone.is_vace else None
    rng = np.random.default_rng(0)
    poses = Poses(rng.uniform(1, 400, (81, 1, 18, 3)), Size(480, 832), (0,))
    given = Conditioner(config.model, backbone.geometry)(
        torch.zeros(7, 4096), reference, poses, np.ones((480, 832)), rng=rng, controls=controls
    )
    noisy = torch.zeros(1, 16, 21 + backbone.leading_frames, 60, 104, device="meta")
    assert model(noisy, torch.zeros(1, device="meta"), given.to(noisy.device)).shape == noisy.shape


def test_a_block_of_the_real_width_trains_in_bfloat16(train, tmp_path, monkeypatch):
    wide = write_backbone(tmp_path, False, num_layers=1, num_attention_heads=12, attention_head_dim=128, ffn_dim=8960)
    seen, load = {}, CoDanceModel.load

    def watch(*given):
        model = load(*given)
        seen["model"], seen["before"] = model, {key: p.detach().clone() for key, p in model.named_parameters()}
        dit = model.transformer
        for name, module in (("block", dit.blocks[0].ffn), ("time", dit.condition_embedder.time_embedder)):
            module.register_forward_hook(lambda _module, _inputs, out, name=name: seen.update({name: out.dtype}))
        return model

    monkeypatch.setattr(CoDanceModel, "load", watch)
    preset = ["wan2.1-t2v-1.3b", "model.lora.rank=64", "model.encoder_channels=16", "data.workers=0", "compile=false"]
    train(*preset, f"backbone={wide}", "steps=2", "batch_size=2", "data.p_animation=1", "optimizer.weight_decay=0")

    assert (seen["block"], seen["time"]) == (torch.bfloat16, torch.float32)
    assert seen["model"].transformer.blocks[0].attn1.to_q.base_layer.weight.dtype == torch.bfloat16
    assert {p.dtype for p in seen["model"].trainable().values()} == {torch.float32}
    for key, parameter in seen["model"].named_parameters():
        assert torch.equal(parameter, seen["before"][key]) != parameter.requires_grad, key
