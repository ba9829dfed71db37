"""UniAnimate-DiT's checkpoint and other people's LoRAs, against DiffSynth's Wan and diffusers' loader."""

import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from diffusers import WanPipeline, WanTransformer3DModel, WanVACETransformer3DModel
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers
from einops import rearrange
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from support.backbones import write_backbone
from support.real_shapes import write_real_configs
from torch import nn
from torchvision.transforms import Normalize

from codance import CodanceError
from codance.cli import main
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import draw_scene
from codance.distributed.ranks import Ranks
from codance.infer import CoDancePipeline
from codance.infer.options import VideoOptions
from codance.infer.preprocess import Preprocessor
from codance.media.canvas import Size
from codance.media.pictures import read_picture
from codance.model.adapter import Adapter
from codance.model.unianimate import DRAWING, import_unianimate
from codance.pose.draw import draw_poses
from codance.pose.files import read_poses
from codance.train.config import TrainConfig
from codance.train.data.cache import build_cache
from codance.train.inputs import check_inputs, inherit
from codance.wan.backbone import Backbone, BackboneId
from codance.wan.lora_files import ExtraLoras
from codance.wan.schedulers import load_scheduler
from codance.wan.speed.lora_merge import apply_loras

pytestmark = pytest.mark.slow

LAYERS = [f"{attention}.{part}" for attention in ("self_attn", "cross_attn") for part in "qkvo"] + ["ffn.0", "ffn.2"]
WIDTH, FEED_FORWARD = 64, 48


def encoders(width):
    """As UniAnimate-DiT's authors define them."""
    moving = [nn.Conv3d(16 if n else 3, 16, 3, s, 1) for n, s in enumerate([1, 1, 1, (1, 2, 2), 2, 2])]
    moving.append(nn.Conv3d(16, width, (1, 2, 2), (1, 2, 2)))
    still = [nn.Conv2d(16 if n else 3, 16 if n < 5 else 20, 3, 1 + (n > 2), 1) for n in range(6)]
    for conv in moving + still:
        nn.init.kaiming_normal_(conv.weight)
    stacks = (nn.Sequential(*[each for conv in convs for each in (conv, nn.SiLU())][:-1]) for convs in (moving, still))
    return nn.ModuleDict(zip(("dwpose_embedding", "randomref_embedding_pose"), stacks, strict=True))


def checkpoint(blocks, width, feed_forward, rank):
    weights = encoders(width).state_dict()
    for name in (f"pipe.dit.blocks.{block}.{layer}" for block in range(blocks) for layer in LAYERS):
        weights[f"{name}.lora_A.default.weight"] = torch.randn(rank, feed_forward if "ffn.2" in name else width) / 8
        weights[f"{name}.lora_B.default.weight"] = torch.randn(feed_forward if "ffn.0" in name else width, rank) / 8
    return weights


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    """DiffSynth's Wan with random weights, and the same weights as a backbone, converted by diffusers."""
    theirs = pytest.importorskip("diffsynth.models.wan_video_dit", reason="`make install` adds it")
    shape = {"attention_head_dim": 32, "ffn_dim": FEED_FORWARD, "added_kv_proj_dim": WIDTH, "image_dim": 1280}
    folder = write_backbone(tmp_path_factory.mktemp("peer"), image_to_video=True, **shape)
    dit = theirs.WanModel(WIDTH, 36, FEED_FORWARD, 16, 16, 256, 1e-6, (1, 2, 2), 2, 2, has_image_input=True).eval()
    ours = WanTransformer3DModel.from_pretrained(folder / "transformer")
    ours.load_state_dict(convert_wan_transformer_to_diffusers(dit.state_dict()))
    ours.save_pretrained(converted := folder / "converted")
    for file in converted.iterdir():
        file.replace(folder / "transformer" / file.name)
    return dit, folder


def run_peer(dit, updates, latents, text, condition, image_tokens, pose=0):
    def add_pose(_module, _inputs, tokens):
        return tokens + pose

    merged = {key: weight + updates.get(key, 0) for key, weight in dit.named_parameters()}
    with (
        dit.patch_embedding.register_forward_hook(add_pose),
        torch.nn.utils.stateless._reparametrize_module(dit, merged),
    ):
        from diffsynth.pipelines.wan_video import model_fn_wan_video

        context = nn.functional.pad(text, (0, 0, 0, 512 - len(text)))[None]
        given = {"context": context, "clip_feature": image_tokens[None], "y": condition[None]}
        return model_fn_wan_video(dit, latents=latents, timestep=torch.tensor([1000.0]), **given)


def one_step(pipeline, cases, monkeypatch):
    """The velocity at pure noise, and what the frozen encoders said."""
    case, noise, tokens = cases / "wide/00000", torch.randn(1, 16, 3, 4, 6), torch.randn(257, 1280)
    monkeypatch.setattr(pipeline.vae, "_image_tokens", lambda _: tokens)
    options = VideoOptions(prompt="a", frames=9, height=32, width=48, steps=1)
    files = case / "reference.png", case / "poses.json", case / "mask.png"
    prepared = pipeline.preprocess(*files, options, reference_pose=case / "reference_pose.json")
    velocity = noise - pipeline.render(prepared, options, "b", latents=noise, output_type="latent").frames
    return velocity, prepared, noise, *pipeline.vae.encode_reference(prepared.picture, 9)


@pytest.fixture(scope="module")
def imported(peer, tmp_path_factory):
    torch.manual_seed(0)
    folder, weights = tmp_path_factory.mktemp("imported"), checkpoint(2, WIDTH, FEED_FORWARD, rank=3)
    torch.save(weights, folder / "model.ckpt")
    main(f"import {folder}/model.ckpt --out {folder}/adapter --backbone {peer[1]}".split())
    return weights, folder / "adapter"


@torch.no_grad()
def test_an_imported_checkpoint_gives_diffsynths_guided_velocity(peer, imported, cases, monkeypatch):
    weights, adapter = imported
    pipeline = CoDancePipeline.from_pretrained(adapter)
    ours, prepared, noise, condition, tokens = one_step(pipeline, cases, monkeypatch)

    (theirs := encoders(WIDTH)).load_state_dict({key: w for key, w in weights.items() if "lora" not in key})
    video, still = (torch.tensor(draw_poses(each, DRAWING)) / 255 for each in (prepared.poses, prepared.reference_pose))
    pose = theirs.dwpose_embedding(rearrange(torch.cat([video[[0] * 3], video]), "t h w c -> 1 c t h w"))
    condition = condition + theirs.randomref_embedding_pose(rearrange(still, "1 h w c -> c h w"))[:, None]
    updates = {
        key[9:].replace("lora_B.default.", ""): up @ weights[key.replace("_B", "_A")]
        for key, up in weights.items()
        if "lora_B" in key
    }
    cond = run_peer(peer[0], updates, noise, pipeline.text_encoder("a"), condition, tokens, pose)
    uncond = run_peer(peer[0], updates, noise, pipeline.text_encoder("b"), condition, tokens)
    print(f"largest difference: {(ours - uncond.lerp(cond, 1.5)).abs().max():.1e}")
    torch.testing.assert_close(ours, uncond.lerp(cond, 1.5), atol=1e-4, rtol=0)
    assert (ours - cond).abs().max() > 0.01


def test_its_timesteps_are_diffsynths(peer, imported):
    theirs = pytest.importorskip("diffsynth.diffusion").FlowMatchScheduler("Wan")
    theirs.set_timesteps(50, shift=5)
    sampling = Adapter.read(imported[1]).config.sampling
    (ours := load_scheduler(Backbone(peer[1]), sampling.scheduler, sampling.shift)).set_timesteps(50)
    torch.testing.assert_close(ours.timesteps, theirs.timesteps, atol=1e-3, rtol=0)


def test_copies_under_shorter_names_import_alike_and_others_are_refused(peer, imported, refusal, tmp_path):
    weights, adapter = imported
    command = ["import", tmp_path / "copy.safetensors", "--out", tmp_path / "new", "--backbone", peer[1]]
    for changed, cause in (
        (weights | {"pipe.dit.head.extra": torch.ones(1)}, "no place for pipe.dit.head.extra (1)"),
        ({key: w for key, w in weights.items() if "1.ffn.2" not in key}, "2 missing"),
        ({key: w for key, w in weights.items() if "lora" in key}, "goes to `animate --lora`"),
    ):
        save_file(changed, command[1])
        assert cause in refusal(*command)
    save_file({re.sub(r"pipe\.dit\.|\.default", "", key): w for key, w in weights.items()}, command[1])
    main(list(map(str, command)))
    torch.testing.assert_close(Adapter.read(tmp_path / "new").weights, Adapter.read(adapter).weights)


def test_an_imported_adapter_is_fine_tuned_with_a_mask(imported, datasets, tmp_path, monkeypatch):
    monkeypatch.setattr("codance.wan.vae.VideoVAE._image_tokens", lambda *_: torch.ones(257, 1280))
    settings = "data.frames=5 data.height=32 data.width=48 steps=2 batch_size=2 sample_every=0 held_out_samples=0"
    data = f"data.animation={datasets}/animation data.cache={tmp_path}/cache"
    main(f"train init={imported[1]} {data} {settings} output={tmp_path}/run".split())
    before, after = Adapter.read(imported[1]), Adapter.read(tmp_path / "run")
    after.find_backbone()
    assert after.weights.keys() == before.weights.keys() and after.config.sampling.prompt is None
    assert not before.weights[key := "mask_encoder.projection.weight"].any() and after.weights[key].any()
    torch.testing.assert_close(after.weights, {key: before.weights[key] for key in after.weights}, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_at_real_size_all_826_tensors_are_used(tmp_path, monkeypatch):
    monkeypatch.setattr(Backbone, "id", BackboneId(name="", architecture="", fingerprint=""))
    with torch.device("meta"):
        weights = checkpoint(40, 5120, 13824, rank=128)
    wan = write_real_configs(tmp_path, "wan2.1-i2v-14b-480p")
    adapter = import_unianimate(weights, Backbone(wan), "the checkpoint")
    assert len(weights) == sum(weight.is_meta for weight in adapter.weights.values()) == 826


@pytest.mark.parametrize("naming", ["diffsynth", "comfy", "kohya", "wan-fun", "lycoris"])
@torch.no_grad()
def test_a_lora_under_wans_own_names_equals_merging_it(peer, cases, tmp_path, monkeypatch, naming):
    dit, folder = peer
    torch.manual_seed(0)
    lora, updates = {}, {}
    for name, layer in dit.named_modules():
        if isinstance(layer, nn.Linear):
            down, up = torch.randn(2, layer.in_features) / 8, torch.randn(layer.out_features, 2) / 8
            updates[f"{name}.weight"] = 0.7 * up @ down * (1 if naming == "diffsynth" else 0.5)
            if naming == "diffsynth":
                lora |= {f"{name}.lora_A.default.weight": down, f"{name}.lora_B.default.weight": up}
            else:
                prefix = {"kohya": "lora_unet_", "wan-fun": "lora_unet__", "lycoris": "lycoris_"}.get(naming)
                stem = prefix + name.replace(".", "_") if prefix else f"diffusion_model.{name}"
                lora |= {
                    f"{stem}.lora_down.weight": down,
                    f"{stem}.lora_up.weight": up,
                    f"{stem}.alpha": torch.ones(()),
                }
    for key, weight in dit.named_parameters() if naming == "comfy" else ():
        if key not in updates:
            name = f"diffusion_model.{key}".replace(".weight", ".diff").replace(".bias", ".diff_b")
            name = name.replace(".modulation", ".diff_m")
            lora[name] = torch.randn_like(weight) / 20
            updates[key] = 0.7 * lora[name]
    save_file(lora, tmp_path / "lora.safetensors")
    sampling = "sampling.scheduler=euler sampling.guidance_scale=1"
    main(f"train backbone={folder} steps=0 {sampling} output={tmp_path}/run".split())
    pipeline = CoDancePipeline.from_pretrained(tmp_path / "run", loras={tmp_path / "lora.safetensors": 0.7})
    ours, _, noise, *reference = one_step(pipeline, cases, monkeypatch)
    theirs = run_peer(dit, updates, noise, pipeline.text_encoder("a"), *reference)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_lora_that_diffusers_saved_acts_as_it_does_there(t2v, train):
    with torch.enable_grad():
        file = train("model.lora.alpha=1", "optimizer.lr=0.05") / "adapter/pytorch_lora_weights.safetensors"
    stock, ours = WanPipeline.from_pretrained(t2v), WanTransformer3DModel.from_pretrained(t2v / "transformer")
    stock.load_lora_weights(file)
    inputs = torch.randn(1, 16, 1, 4, 4), torch.ones(1), torch.randn(1, 3, 16)
    plain = ours(*inputs).sample
    apply_loras(ours, ExtraLoras.read({file: 1}, Backbone(t2v)).deltas)
    torch.testing.assert_close(ours(*inputs).sample, stock.transformer(*inputs).sample, atol=1e-5, rtol=0)
    assert not np.allclose(ours(*inputs).sample, plain, atol=1e-3)
    with pytest.raises(CodanceError, match="does not fit nano-2: it is for a Wan of width 24"):
        ExtraLoras.read({file: 1}, Backbone("nano-2"))


@torch.no_grad()
def test_a_lora_that_peft_saved_acts_as_it_does_there(vace, tmp_path):
    stock, ours = (WanVACETransformer3DModel.from_pretrained(vace / "transformer") for _ in range(2))
    settings = LoraConfig(r=2, lora_alpha=5, target_modules=["to_q", "proj_out", "proj_in"], init_lora_weights=False)
    (stock := get_peft_model(stock, settings)).save_pretrained(tmp_path)
    apply_loras(ours, ExtraLoras.read({tmp_path / "adapter_model.safetensors": 1}, Backbone(vace)).deltas)
    torch.testing.assert_close(ours.state_dict(), stock.merge_and_unload().state_dict())


def test_a_text_to_video_loras_patch_embedding_goes_to_the_noisy_channels(i2v, tmp_path):
    save_file({"diffusion_model.patch_embedding.diff": torch.ones(24, 16, 1, 2, 2)}, file := tmp_path / "a.safetensors")
    offset = ExtraLoras.read({file: 0.5}, Backbone(i2v)).offsets["patch_embedding.weight"]
    assert offset[0, :, 0, 0, 0].tolist() == [0.5] * 16 + [0] * 20


@pytest.mark.parametrize(
    ("key", "shape", "cause"),
    [
        ("lora_unet_blocks_0_self_attn_q.dora_scale", (24, 1), "this is a DoRA"),
        ("transformer.blocks.0.attn1.to_q.lora_magnitude_vector", (24,), "this is a DoRA"),
        ("lycoris_blocks_0_attn1_to_q.lokr_w1", (2, 2), "this is a LoKr"),
        ("diffusion_model.blocks.0.self_attn.q.lora_A.weight", (2, 3072), "it is for Wan2.2's 5B"),
        ("diffusion_model.blocks.0.cross_attn.k_img.lora_A.weight", (2, 24), "it is for an image-to-video model"),
    ],
)
def test_a_lora_that_cannot_be_used_is_refused_for_its_real_cause(t2v, tmp_path, key, shape, cause):
    save_file({key: torch.ones(shape)}, file := tmp_path / "lora.safetensors")
    with pytest.raises(CodanceError, match=cause):
        ExtraLoras.read({file: 1}, Backbone(t2v))


def test_tensors_that_unianimate_lacks_are_listed_with_their_shapes(peer, imported, refusal, tmp_path, capsys):
    extra = {"mask_embedding.0.weight": torch.ones(16, 1, 3, 3), "mask_embedding.0.bias": torch.ones(16)}
    torch.save(imported[0] | extra, file := tmp_path / "codance.ckpt")
    line = refusal("import", file, "--out", tmp_path / "new", "--backbone", peer[1])
    assert "no place for mask_embedding.0.weight (16 x 1 x 3 x 3) or the 1 listed above" in line
    assert "mask_embedding.0.bias (16)" in capsys.readouterr().err


def test_an_import_resizes_for_clip_as_diffsynth_does(imported):
    theirs = pytest.importorskip("diffsynth.models.wan_video_image_encoder").WanImageEncoder
    vae, seen = CoDancePipeline.from_pretrained(imported[1]).vae, []
    picture = np.random.default_rng(0).integers(256, size=(48, 80, 3), dtype=np.uint8)
    vae.clip.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    vae.encode_reference(picture, 1)

    normalise = Normalize(vae.clip_processor.image_mean, vae.clip_processor.image_std)
    model = SimpleNamespace(image_size=16, visual=lambda pixels, **_: pixels)
    encoder = SimpleNamespace(model=model, transforms=SimpleNamespace(transforms=[normalise]))
    expected = theirs.encode_image(encoder, [rearrange(torch.tensor(picture), "h w c -> 1 c h w") / 127.5 - 1])
    torch.testing.assert_close(seen[0], expected, atol=1e-5, rtol=0)


def test_an_import_has_its_one_caption_and_warns_of_a_group(imported, caplog):
    rng = np.random.default_rng(0)
    duo = draw_scene(rng, Dance.random(rng, 5, 16), Size(32, 64), subjects=2)
    preprocess = Preprocessor.for_model(str(imported[1]), None, "", "")
    prepared = preprocess(duo.reference, duo.poses, duo.mask, VideoOptions(), reference_pose=duo.reference_pose)
    assert prepared.prompt == "a person is dancing" and "at most 1 at a time, so it may not move all 2" in caplog.text


def test_step_0_of_a_fine_tune_is_the_import(imported, cases, tmp_path, monkeypatch):
    main(f"train init={imported[1]} steps=0 output={tmp_path}".split())
    velocities = []
    for model in (imported[1], tmp_path):
        pipeline = CoDancePipeline.from_pretrained(model)
        torch.manual_seed(0)
        velocities.append(one_step(pipeline, cases, monkeypatch)[0])
    torch.testing.assert_close(*velocities, atol=0, rtol=0)


def test_a_fine_tunes_reference_is_encoded_as_sampling_encodes_it(imported, cases, tmp_path):
    case = shutil.copytree(cases / "wide/00000", tmp_path / "case")
    shutil.copy(case / "target/00007.png", case / "reference.png")
    main(f"prepare {case} --out {tmp_path}/data".split())
    config = TrainConfig.from_arguments([f"data.animation={tmp_path}/data", "data.height=32", "data.width=48"])
    adapter = Adapter.read(imported[1])
    inputs = check_inputs(inherit(config, adapter), adapter, Ranks())
    (clip,) = build_cache(inputs.clips, inputs.backbone, torch.float32, Ranks(), reference_pose=inputs.reference_pose)
    pipeline = CoDancePipeline.from_pretrained(imported[1])
    plain = pipeline.vae.encode_reference(read_picture(case / "reference.png"), clip.windows.frames)
    expected = pipeline.reference_pose.added_to(plain, read_poses(case / "poses.json")[[7]])
    torch.testing.assert_close(clip.load(0, 0)[1], expected, atol=1e-3, rtol=0)
