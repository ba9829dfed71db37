from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.devices import NEEDS_A_GPU
from support.launching import launch
from support.real_shapes import write_real_configs

from codance import CodanceError, read_video
from codance.cli import main
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import draw_scene
from codance.infer import CoDancePipeline
from codance.infer.memory import MemoryPlan, WeightBytes
from codance.infer.windows import blend, decode_windows, plan_windows, with_first_latents
from codance.media.canvas import Size
from codance.media.masks import read_mask
from codance.media.pictures import read_picture
from codance.media.video import write_video
from codance.model.adapter import Adapter
from codance.pose.files import read_poses
from codance.wan.backbone import Backbone


@pytest.fixture(scope="module")
def pipeline(train):
    return CoDancePipeline.from_pretrained(train("optimizer.lr=0.03", "data.frames=9"))


@pytest.fixture(scope="module")
def inputs(cases):
    case = cases / "wide/00000"
    picture, mask = read_picture(case / "reference.png"), read_mask(case / "mask.png")
    return {"image": picture, "motion": read_poses(case / "poses.json"), "mask": mask}


def sample(pipeline, inputs, seed=0, **changes):
    return pipeline(**inputs | changes, generator=torch.Generator().manual_seed(seed)).frames


@pytest.mark.parametrize("count", [1, 2, 5, 6, 13, 97, pytest.param(400, marks=pytest.mark.slow)])
def test_as_many_frames_come_out_as_go_in(pipeline, inputs, count):
    frames = sample(pipeline, inputs, motion=inputs["motion"][np.arange(count) % 11])
    assert frames.shape == (1, count, 32, 48, 3)
    assert np.isfinite(frames).all()


@pytest.mark.parametrize(("fps", "count"), [(8, 22), (29.97, 6), (16, 11)])
def test_motion_keeps_its_duration(pipeline, inputs, fps, count):
    assert sample(pipeline, inputs, motion=replace(inputs["motion"], fps=fps)).shape[1] == count


def test_every_input_matters_and_a_seed_repeats(pipeline, inputs):
    first = sample(pipeline, inputs, prompt="a")
    np.testing.assert_array_equal(sample(pipeline, inputs, prompt="a"), first)
    changes = {"image": 255 - inputs["image"], "motion": inputs["motion"][::-1], "mask": 1 - inputs["mask"]}
    changes |= {"prompt": "b", "negative_prompt": "c", "guidance_scale": 2, "num_inference_steps": 3, "seed": 1}
    for name, value in changes.items():
        assert not np.array_equal(sample(pipeline, inputs, **{"prompt": "a"} | {name: value}), first), name


def test_a_dropped_condition_adds_nothing_which_an_empty_one_does_not(pipeline, inputs):
    model, noisy = pipeline.model, torch.ones(1, 16, 3, 4, 6)
    text, reference = pipeline.text_encoder(""), pipeline.vae.encode_reference(inputs["image"], 9)
    nobody, no_mask = replace(inputs["motion"][:9], joints=np.zeros((9, 1, 18, 3))), np.zeros((32, 48))
    given, dropped = (pipeline.conditioner(text, reference, nobody, no_mask, drop) for drop in ([], ["pose", "mask"]))
    video, window = model.encode_video(dropped), model.encode_window(dropped)
    assert model.encode_video(given).mask.any() and not video.mask.any()
    empty, absent, other = (
        model.velocity(noisy, torch.ones(1), video, each)
        for each in (model.encode_window(given), window, window._replace(pose=window.pose + 1))
    )
    assert torch.equal(absent, other) and not torch.equal(absent, empty)


def test_choosing_by_prompt_gives_the_model_no_mask(pipeline, inputs):
    seen = []
    with pipeline.conditioner.register_forward_hook(lambda _module, _given, made: seen.append(made.has_mask.item())):
        sample(pipeline, inputs, mask=None, prompt="The robot is dancing", by_prompt=True)
    assert seen and not any(seen)
    with pytest.raises(CodanceError, match="give one that says who dances"):
        sample(pipeline, inputs, mask=None, by_prompt=True)


def test_a_callback_sees_and_may_replace_the_latents(pipeline, inputs):
    steps = []

    def to_zero(_pipeline, step, _timestep, tensors):
        steps.append(step)
        return {"latents": tensors["latents"] * 0}

    assert not sample(pipeline, inputs, output_type="latent", callback_on_step_end=to_zero).any()
    assert steps == [0, 1]


@given(st.integers(1, 120), st.integers(2, 21))
def test_windows_overlap_and_blend_without_a_trace(length, window):
    windows = plan_windows(length, window, time_stride=4)
    assert {len(each.latents) for each in windows} == {min(length, window)}
    assert window == 2 or all(set(earlier.latents) & set(later.latents) for earlier, later in pairwise(windows))
    assert all(sum(each.latents[0] in other.latents for other in windows) == 1 for each in windows)
    latents = with_first_latents(torch.arange(float(length)).view(1, 1, -1, 1, 1), windows)
    torch.testing.assert_close(blend(latents, windows, lambda _, part: 2 * part), 2 * latents)

    def frame_numbers(part):
        return (4 * part[0, 0, 0] + torch.arange(4 * part.shape[2] - 3)).view(1, 1, -1, 1, 1)

    video = torch.cat(list(decode_windows(latents, windows, frame_numbers, stride=4)), dim=2)
    torch.testing.assert_close(video.flatten(), torch.arange(4.0 * length - 3))


@given(st.integers(1, 120), st.integers(2, 21))
def test_with_a_time_stride_of_1_windows_share_a_frame_and_add_no_latent(length, window):
    windows = plan_windows(length, window, time_stride=1)
    assert len(windows) == max(1, -(-(length - 1) // (window - 1)))
    assert all(set(earlier.latents) & set(later.latents) for earlier, later in pairwise(windows))
    frames = torch.arange(float(length)).view(1, 1, -1, 1, 1)
    assert torch.equal(with_first_latents(frames, windows), frames)
    torch.testing.assert_close(blend(frames, windows, lambda _, part: 2 * part), 2 * frames)
    torch.testing.assert_close(torch.cat(list(decode_windows(frames, windows, torch.clone, stride=1)), dim=2), frames)


@pytest.mark.slow
def test_the_background_keeps_its_colour_over_many_windows(tmp_path):
    main(["train", "backbone=nano-2", "steps=0", f"output={tmp_path}"])
    rng = np.random.default_rng(0)
    scene = draw_scene(rng, Dance.random(rng, 1, 16), Size(96, 160), subjects=1)
    still = {"image": scene.reference, "motion": scene.poses[[0] * 41], "mask": scene.mask}
    (frames,) = sample(CoDancePipeline.from_pretrained(tmp_path), still, guidance_scale=1) * 255
    assert np.median(np.abs(frames - scene.reference), axis=(1, 2, 3)).max() < 6


def test_each_window_gets_its_own_part_of_the_dance(pipeline, inputs):
    motion, seen = inputs["motion"][np.arange(18) % 11], []
    with pipeline.conditioner.register_forward_pre_hook(lambda _module, given: seen.append(given[2].joints)):
        sample(pipeline, inputs, motion=motion, guidance_scale=1)
    expected = [range(9), range(4, 13), range(8, 17), [*range(12, 18), 17, 17, 17]]
    np.testing.assert_allclose(seen, [motion.joints[list(frames)] for frames in expected])


def test_animate_writes_what_the_pipeline_makes(trained, cases, inputs, tmp_path):
    case, out = cases / "wide/00000", tmp_path / "new/dance.mp4"
    files = f"--image {case}/reference.png --motion {case}/poses.json --mask {case}/mask.png"
    main(f"animate --model {trained}/adapter {files} --out {out} --frames 7 --seed 3".split())
    (frames,) = sample(CoDancePipeline.from_pretrained(trained), inputs, seed=3, num_frames=7, output_type="pil")
    write_video(tmp_path / "expected.mp4", frames, 16)
    assert out.read_bytes() == (tmp_path / "expected.mp4").read_bytes()
    assert read_video(out).frames.shape == (7, 32, 48, 3)


def test_a_stream_is_the_same_video_a_window_at_a_time(pipeline, inputs, monkeypatch):
    motion, decoded, decode = inputs["motion"][np.arange(40) % 11], [], pipeline.vae.decode
    (whole,) = sample(pipeline, inputs, motion=motion)
    monkeypatch.setattr(pipeline.vae, "decode", lambda latents: decoded.append(1) or decode(latents))
    (stream,) = sample(pipeline, inputs, motion=motion, output_type="stream")
    first = next(stream)
    assert len(decoded) == 1
    np.testing.assert_allclose([first, *stream], whole * 255, atol=0.51)


def test_saving_memory_keeps_the_video(trained, inputs):
    frugal, plain = (CoDancePipeline.from_pretrained(trained, memory=memory) for memory in (0.1, None))
    assert (frugal.memory_plan, plain.memory_plan) == (MemoryPlan(True, False, True, True), MemoryPlan())
    np.testing.assert_array_equal(sample(frugal.to("cpu"), inputs), sample(plain, inputs))


@NEEDS_A_GPU
@pytest.mark.parametrize("option", ["--memory=0.1", "--memory=1000", "--int8"])
def test_a_gpu_makes_nearly_the_cpus_video(cases, tmp_path, option):
    case = cases / "wide/00000"
    files = f"--image {case}/reference.png --motion {case}/poses.json --mask {case}/mask.png"
    command = ["animate", "--model", "nano", *files.split(), "--out"]
    main([*command, f"{tmp_path}/cpu.mp4"])
    output = launch("python", "-m", "codance", *command, tmp_path / "gpu.mp4", option, on_gpus=True)
    cpu, gpu = (read_video(tmp_path / name).frames.astype(int) for name in ("cpu.mp4", "gpu.mp4"))
    assert "on cuda:0" in output and np.abs(cpu - gpu).mean() < 4


@pytest.mark.slow
def test_smaller_cards_get_more_savings(tmp_path):
    wan = Backbone(write_real_configs(tmp_path, "wan2.1-i2v-14b-480p"))
    config = Adapter.read("nano-2").config.model_copy(update={"frames": 81, "height": 480, "width": 832})
    weights = WeightBytes.of(config, wan, torch.bfloat16)
    assert (weights.vae, weights.text_encoder) == (4 * (126_892_531 + 630_766_080), 2 * 5_680_910_336)
    chosen = [MemoryPlan.choose(card, config, wan, weights, None) for card in (80, 48, 32, 24, 12)]
    assert chosen == [
        MemoryPlan(), MemoryPlan(True), MemoryPlan(True, fp8=True), MemoryPlan(True, offload_blocks=True),
        MemoryPlan(True, offload_blocks=True, tile_vae=True),
    ]  # fmt: skip


def test_motion_may_be_an_array(pipeline, inputs, tmp_path):
    joints = inputs["motion"].joints[:, 0]
    np.save(tmp_path / "joints.npy", joints)
    from_array, from_file, reversed_ = (
        sample(pipeline, inputs, motion=motion, motion_fps=16)
        for motion in (joints, tmp_path / "joints.npy", joints[::-1])
    )
    assert np.array_equal(from_array, from_file) and not np.array_equal(from_array, reversed_)
