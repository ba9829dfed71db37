"""What a whole video is spared: umT5, most of a still's frames, the frame outside the box, and many steps."""

import os
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from codance.infer import CoDancePipeline, parts
from codance.infer.options import VideoOptions
from codance.wan import encoding_cache
from codance.wan.backbone import Backbone
from codance.wan.vae import VideoVAE


def sample(pipeline, cases, prompt="a", **options):
    case = cases / "wide/00000"
    inputs = case / "reference.png", case / "poses.json", case / "mask.png", prompt
    return pipeline(*inputs, generator=torch.Generator().manual_seed(0), **options).frames


def test_umt5_loads_only_for_a_new_prompt_or_changed_files_or_a_damaged_entry(trained, t2v, cases, tmp_path):
    backbone = shutil.copytree(t2v, tmp_path / "wan")

    def loads(prompt):
        pipeline = CoDancePipeline.from_pretrained(trained, backbone=backbone)
        return sample(pipeline, cases, prompt, num_frames=1), "text_encoder" in vars(pipeline)

    (first, loaded), (again, loaded_again) = loads("a"), loads("a")
    assert loaded and not loaded_again and np.array_equal(first, again)
    assert loads("b")[1]
    for file in encoding_cache._folder().iterdir():
        file.write_bytes(b"damaged")
    assert loads("a")[1]
    os.utime(backbone / "text_encoder/model.safetensors", (1, 1))
    assert loads("a")[1]


def test_the_cache_is_bounded_and_may_be_out_of_reach(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding_cache, "MAX_ENTRIES", 2)
    for folder in (tmp_path, tmp_path / "file"):
        monkeypatch.setattr(encoding_cache, "_folder", lambda folder=folder: folder)
        for number in range(4):
            assert encoding_cache.remembered([number], lambda n=number: torch.tensor([n])) == number
        assert len(list(tmp_path.glob("*.safetensors"))) == 2
        (tmp_path / "file").touch()


@pytest.mark.parametrize("name", ["nano-2", "nano-3"])
def test_a_stills_latents_are_those_of_its_whole_video(name):
    vae, picture = VideoVAE.load(Backbone(name)), np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
    whole = vae.encode(np.repeat(picture[None], 41, axis=0))
    assert (vae.encode_still(picture, 41) - whole).square().mean().sqrt() < 0.03


def test_only_the_box_around_a_small_dancer_is_decoded(cases):
    from codance.data.synthetic.dance import Dance
    from codance.data.synthetic.scenes import draw_scene
    from codance.media.canvas import Size
    from codance.wan.vae import to_frames

    rng, pipeline = np.random.default_rng(0), CoDancePipeline.from_pretrained("nano")
    scene, options = draw_scene(rng, Dance.random(rng, 2, 16), Size(176, 288), 1), VideoOptions()
    prepared = pipeline.preprocess(scene.reference, scene.poses, scene.mask, options)
    latents = pipeline.denoise(prepared, options, pipeline.embed_prompts(prepared, options))
    widths = []
    pipeline.vae.autoencoder.decoder.register_forward_pre_hook(lambda _, inputs: widths.append(inputs[0].shape[-1]))
    boxed = np.stack(list(prepared.finish(to_frames(next(pipeline.decode(latents, prepared))))))
    assert max(widths) < 0.8 * latents.shape[-1]
    whole = np.stack(list(prepared.finish(to_frames(pipeline.vae.decode(latents)))))
    assert np.abs(boxed.astype(int) - whole).mean() < 0.05


def test_few_steps_adds_the_lora_and_takes_its_published_schedule(trained, t2v, cases, tmp_path, monkeypatch, refusal):
    assert "only for 14B" in refusal("batch", cases, "--out", tmp_path / "out", "--model", trained, "--few-steps")
    width, file = Backbone(t2v).width, tmp_path / "distilled.safetensors"
    layer = "diffusion_model.blocks.0.self_attn.q"
    save_file(
        {f"{layer}.lora_down.weight": torch.randn(2, width), f"{layer}.lora_up.weight": torch.randn(width, 2)}, file
    )
    monkeypatch.setattr(parts, "DISTILLATION_LORAS", str(tmp_path))
    monkeypatch.setitem(parts.FEW_STEP_LORAS, Backbone(t2v).architecture, file.name)

    pipeline, passes = CoDancePipeline.from_pretrained(trained, few_steps=True), []
    pipeline.model.transformer.register_forward_pre_hook(lambda _, inputs: passes.append(float(inputs[1])))
    video = sample(pipeline, cases, num_frames=5)
    assert passes == pytest.approx([1000, 937.5, 833.3, 625], abs=0.1)
    plain = CoDancePipeline.from_pretrained(trained)
    plain.scheduler = pipeline.scheduler
    assert not np.allclose(video, sample(plain, cases, num_frames=5, num_inference_steps=4, guidance_scale=1))
