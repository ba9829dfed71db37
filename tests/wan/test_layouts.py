"""Wan's original folder, ComfyUI's files and copies that diffusers saved again, against DiffSynth's modules."""

import shutil

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLWan, WanVACEPipeline, WanVACETransformer3DModel
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers, convert_wan_vae_to_diffusers
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from codance import CodanceError
from codance.infer import CoDancePipeline
from codance.model.adapter import Adapter
from codance.wan.backbone import Backbone
from codance.wan.loading import load_encoder
from codance.wan.schedulers import load_scheduler
from codance.wan.text_encoder import TextEncoder

pytestmark = pytest.mark.slow

layouts = pytest.importorskip("support.layouts", reason="needs DiffSynth, which `make install` adds")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts") / "Wan2.1-VACE"
    return folder, *layouts.write_original(folder)


def dit_weights(folder):
    return {key: weight for file in folder.glob("*.safetensors") for key, weight in load_file(file).items()}


def write_comfy(folder, root, convert=lambda weights: weights):
    """Returns the DiT's file. The other folders also hold models that do not fit it."""
    text = load_encoder(Backbone(folder), "text_encoder", torch.float32).state_dict()
    t5 = {
        key: weight.repeat(1) if weight.ndim == 1 else weight
        for key, weight in text.items()
        if "1.layer.0.SelfAttention.rel" not in key
    }
    files = {
        "diffusion_models/wan/vace.safetensors": {
            f"model.diffusion_model.{k}": w for k, w in convert(dit_weights(folder)).items()
        },
        "vae/wan_2.1_vae.safetensors": torch.load(folder / "Wan2.1_VAE.pth"),
        "vae/sdxl.safetensors": {"encoder.conv_in.weight": torch.ones(999, 999)},
        "vae/look_alike.safetensors": {key: w.double() + 1 for key, w in torch.load(folder / "Wan2.1_VAE.pth").items()},
        "text_encoders/umt5_xxl.safetensors": text | {"spiece_model": torch.ones(3, dtype=torch.uint8)},
        "text_encoders/t5xxl.safetensors": t5 | {"padding": torch.ones(9999)},
    }
    for name, weights in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        save_file({key: weight.clone() for key, weight in weights.items()}, root / name)
    (root / "vae/gone.safetensors").symlink_to("nowhere")
    shutil.copytree(folder / "google", root / "diffusion_models/wan/google")
    return root / next(iter(files))


def scaled_fp8(weights):
    quantized = {"scaled_fp8": torch.zeros(2, dtype=torch.float8_e4m3fn)}
    for key, weight in weights.items():
        quantized[key] = weight.half()
        if weight.ndim == 2 and "blocks" in key:
            scale = quantized[key.replace(".weight", ".scale_weight")] = weight.abs().max() / 448
            quantized[key] = (weight / scale).to(torch.float8_e4m3fn)
    return quantized


def animate(model, cases, **options):
    case = cases / "wide/00000"
    pipeline = CoDancePipeline.from_pretrained(model, **options)
    settings = {"height": 32, "width": 48, "num_frames": 5, "num_inference_steps": 2}
    files = case / "reference.png", case / "poses.json", case / "mask.png"
    return pipeline(*files, generator=torch.Generator().manual_seed(0), **settings).frames


@pytest.fixture(scope="module")
def converted(original, tmp_path_factory):
    """The same weights, converted and saved by diffusers."""
    folder, out = original[0], tmp_path_factory.mktemp("converted")
    dit = WanVACETransformer3DModel(num_attention_heads=1, num_layers=2, ffn_dim=32, text_dim=16, vace_layers=[0])
    dit.load_state_dict(convert_wan_transformer_to_diffusers(dit_weights(folder)))
    (vae := AutoencoderKLWan(base_dim=4)).load_state_dict(
        convert_wan_vae_to_diffusers(torch.load(folder / "Wan2.1_VAE.pth"))
    )
    wan = Backbone(folder)
    parts = {"vae": vae, "transformer": dit, "text_encoder": load_encoder(wan, "text_encoder", torch.float32)}
    tokenizer = AutoTokenizer.from_pretrained(folder / "google/umt5-xxl")
    WanVACEPipeline(tokenizer=tokenizer, scheduler=load_scheduler(wan, "backbone", None), **parts).save_pretrained(out)
    return out


@pytest.mark.slow
def test_every_layout_gives_the_same_frames(original, converted, cases, tmp_path):
    expected = animate(converted, cases)
    assert expected.std() > 0.01
    for model in (original[0], write_comfy(original[0], tmp_path)):
        np.testing.assert_array_equal(animate(model, cases), expected)


@torch.no_grad()
def test_umt5_and_clip_from_wans_files_give_what_its_own_modules_do(tmp_path):
    umt5, clip = layouts.write_original(folder := tmp_path / "i2v", image_to_video=True)
    wan = Backbone(folder)
    encoder, pixels = TextEncoder(wan, torch.float32), torch.randn(1, 3, 28, 28)
    ids = encoder.tokenizer("Two red robots are dancing", return_tensors="pt").input_ids
    torch.testing.assert_close(encoder("Two red robots are dancing"), umt5(ids)[0], atol=1e-5, rtol=0)
    ours = load_encoder(wan, "image_encoder", torch.float32)(pixels, output_hidden_states=True).hidden_states[-2]
    torch.testing.assert_close(ours, clip(pixels, use_31_block=True), atol=1e-4, rtol=0)
    assert wan.is_image_to_video and wan.layout.image_processor()(images=np.zeros((9, 30, 3))).pixel_values[
        0
    ].shape == (3, 28, 28)


@pytest.mark.slow
def test_an_adapter_opens_on_any_layout_or_precision_of_its_backbone(original, converted, train, cases, vace, tmp_path):
    run = train(f"backbone={converted}", "steps=1")
    fp8 = write_comfy(original[0], tmp_path, scaled_fp8)
    exact, rounded = (animate(run, cases, backbone=backbone) for backbone in (original[0], fp8))
    assert 0 < np.abs(rounded - exact).mean() < 0.005

    (file,) = shutil.copytree(converted, tmp_path / "tuned").glob("transformer/*.safetensors")
    save_file({key: weight + 1e-3 * torch.randn_like(weight) for key, weight in load_file(file).items()}, file)
    with pytest.raises(CodanceError, match="the weights differ"):
        Adapter.read(run).find_backbone(tmp_path / "tuned")


def test_a_copy_without_the_tensors_that_diffusers_drops_is_the_same_backbone(i2v, tmp_path):
    (file,) = shutil.copytree(i2v, tmp_path / "published").glob("transformer/*.safetensors")
    weights = {key: weight.clone() for key, weight in load_file(file).items()}
    save_file(weights | {"blocks.0.attn2.norm_added_q.weight": torch.ones(12)}, file)
    assert Backbone(tmp_path / "published").id.fingerprint == Backbone(i2v).id.fingerprint


def test_a_tokenizer_that_has_lost_its_words_is_refused(t2v, tmp_path):
    (shutil.copytree(t2v, tmp_path / "wan") / "tokenizer/tokenizer.json").unlink()
    with pytest.raises(CodanceError, match="its tokenizer knows no words"):
        TextEncoder(Backbone(tmp_path / "wan"), torch.float32)


def test_what_cannot_be_used_is_refused_for_its_real_cause(original, converted, tmp_path):
    file = write_comfy(original[0], tmp_path / "comfy")
    (later := shutil.copytree(converted, tmp_path / "later") / "model_index.json").write_text('{"boundary_ratio": 0.9}')
    causes = {
        shutil.copy(file, file.with_name("wan2.2_t2v_high_noise_14B.safetensors")): "this is Wan2.2",
        later.parent: "this is Wan2.2",
        shutil.copy(file, file.with_suffix(".gguf")): "GGUF is not supported",
        shutil.copy(file, tmp_path / "alone.safetensors"): "VAE is neither in its folder nor in a folder vae/",
        tmp_path / "comfy/vae/wan_2.1_vae.safetensors": "not a whole Wan transformer",
        converted / "transformer": "only a part of a model",
        converted / "model_index.json": "not a .safetensors file",
        "vace_1.3b": "did you mean vace-1.3b",
    }
    for path, cause in causes.items():
        with pytest.raises(CodanceError, match=cause):
            Backbone(path)
