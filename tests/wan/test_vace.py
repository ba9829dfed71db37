"""VACE, against diffusers' `WanVACEPipeline` and VACE's own drawing."""

import importlib.util
import os
import sys
from pathlib import Path
from unittest.mock import Mock

import cv2
import diffusers
import numpy as np
import pytest
import torch
from diffusers import WanVACEPipeline
from PIL import Image
from support.launching import REAL_RANKS, TRAIN, launch, thorough
from support.real_shapes import write_real_configs
from support.runs import assert_same_run, interrupt, read_log, region_settings

from codance.cli import main
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import draw_scene
from codance.infer import CoDancePipeline
from codance.infer.options import VideoOptions
from codance.media.canvas import Size
from codance.model import sampling, stock_vace
from codance.model.adapter import Adapter
from codance.model.conditioning import Conditioner, Controls
from codance.model.config import ModelConfig, UnbindConfig
from codance.pose.draw_vace import draw_vace_poses
from codance.train.config import TrainConfig
from codance.train.plan import plan_run
from codance.wan.backbone import Geometry
from codance.wan.vae import Reference, VideoVAE

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
DUO = draw_scene(RNG, Dance.random(RNG, 21, 16), Size(32, 64), subjects=2)
SOLO = draw_scene(RNG, Dance.random(RNG, 9, 16), Size(32, 160), subjects=1)
STEPS = 3


def seeded():
    return torch.Generator().manual_seed(1)


def stock_pipeline(vace):
    stock = WanVACEPipeline.from_pretrained(vace)
    stock.scheduler = type(stock.scheduler).from_config(stock.scheduler.config, flow_shift=16)
    return stock


def run_stock(stock, prepared, video, **options):
    height, width = prepared.poses.size
    return stock(
        prepared.prompt, stock_vace.NEGATIVE_PROMPT, video, reference_images=[Image.fromarray(prepared.picture)],
        height=height, width=width, num_frames=len(prepared.poses), num_inference_steps=STEPS, generator=seeded(),
        **options,
    ).frames  # fmt: skip


def prepare(pipeline, scene, **settings):
    options = VideoOptions(frames=9, steps=STEPS, **scene.poses.size._asdict(), **settings)
    return pipeline.preprocess(scene.reference, scene.poses, scene.mask, options), options


@pytest.fixture(scope="module")
def untrained(vace, train):
    return train("wan2.1-vace-1.3b", f"backbone={vace}", "steps=0", "data.frames=9", "precision=float32")


@pytest.mark.parametrize("model", ["vace", "untrained"])
def test_with_no_adapter_or_an_untrained_one_it_is_stock_vace(vace, model, request):
    ours = CoDancePipeline.from_pretrained(request.getfixturevalue(model))
    prepared, options = prepare(ours, DUO)
    skeletons = list(map(Image.fromarray, draw_vace_poses(prepared.poses)))
    stock = stock_pipeline(vace)
    expected = run_stock(stock, prepared, skeletons)
    frames = ours.render(prepared, options, generator=seeded()).frames
    print(f"largest difference: {np.abs(frames - expected).max():.1e}")
    np.testing.assert_allclose(frames, expected, atol=1e-5, rtol=0)
    assert np.abs(run_stock(stock, prepared, skeletons[::-1]) - expected).max() > 1e-4


def test_the_preset_samples_as_stock_vace_does():
    assert TrainConfig.from_arguments(["wan2.1-vace-1.3b"]).sampling == stock_vace.SAMPLING


def test_a_kept_background_goes_through_vaces_own_mask(vace):
    ours, stock = CoDancePipeline.from_pretrained(vace), stock_pipeline(vace)
    prepared, options = prepare(ours, SOLO, background="keep")
    region = prepared.background.region
    is_generated = region[[0, 1, 1, 1, 1, 2, 2, 2, 2]].repeat(8, 1).repeat(8, 2)
    assert 0 < is_generated.mean() < 1
    video = np.where(is_generated[..., None], draw_vace_poses(prepared.poses), prepared.picture)
    masks = [Image.fromarray(each).convert("RGB") for each in is_generated]

    given = []
    with stock.transformer.vace_patch_embedding.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):
        run_stock(stock, prepared, list(map(Image.fromarray, video)), mask=masks, output_type="latent")
    with ours.model.transformer.vace_patch_embedding.register_forward_pre_hook(lambda _, each: given.append(each[0])):
        (frames,) = ours.render(prepared, options).frames
    torch.testing.assert_close(given[-1], given[0], atol=1e-5, rtol=0)
    far = ~prepared.background.shown(0)
    assert far.any() and np.array_equal((frames[0] * 255).round()[far], SOLO.reference[far])


@pytest.mark.slow
def test_each_window_of_a_long_video_follows_its_own_frames_after_the_picture(untrained):
    pipeline, given = CoDancePipeline.from_pretrained(untrained), []
    pipeline.model.transformer.vace_patch_embedding.register_forward_pre_hook(lambda _, each: given.append(each[0][0]))
    output = pipeline(DUO.reference, DUO.poses, DUO.mask, height=32, width=64, num_inference_steps=1, guidance_scale=1)
    assert output.frames.shape == (1, 21, 32, 64, 3) and len(given) == 4
    picture = pipeline.vae.encode(DUO.reference[None])
    for start, control in zip((0, 4, 8, 12), given, strict=True):
        torch.testing.assert_close(control[:16, :1], picture)
        torch.testing.assert_close(control[16:32, 1:], pipeline.vae.encode(draw_vace_poses(DUO.poses[start:][:9])))


@pytest.mark.slow
def test_a_dry_run_and_the_command_take_a_vace_and_refuse_a_plain_wan(vace, t2v, cases, refusal, tmp_path):
    case = cases / "wide/00000"
    command = f"animate --image {case}/reference.png --motion {case}/poses.json --mask {case}/mask.png".split()
    main(
        [
            *command,
            "--model",
            str(write_real_configs(tmp_path, "wan2.1-vace-14b")),
            "--dry-run",
            "--out",
            f"{tmp_path}/a.png",
        ]
    )
    main([*command, *f"--model {vace} --steps 1 --height 32 --width 48 --memory 0.1 --out {tmp_path}/a.mp4".split()])
    assert (tmp_path / "a.json").exists() and (tmp_path / "a.mp4").exists()
    assert "cannot follow a dance by itself" in refusal(*command, "--model", t2v, "--out", tmp_path / "b.mp4")
    assert "give it as backbone" in refusal("train", f"init={vace}", "steps=0", f"output={tmp_path}/run")


def test_only_an_aligned_sample_goes_through_the_control_path():
    conditioner = Conditioner(ModelConfig(), Geometry(4, 8, 16, (1, 2, 2)), UnbindConfig(probability=0.5))
    controls, poses = Controls(torch.ones(33, 3, 4, 20), torch.zeros(33, 3, 4, 20)), SOLO.poses
    given = (torch.ones(1, 8), Reference(torch.ones(16, 4, 4, 20), torch.ones(0)), poses, SOLO.mask)
    aligned = conditioner.eval()(*given, controls=controls)
    assert aligned.control.all() and not conditioner(*given, ["pose"], controls=controls).control.any()
    samples = [conditioner.train()(*given, rng=np.random.default_rng(seed), controls=controls) for seed in range(20)]
    is_in_place = [torch.equal(each.skeletons, aligned.skeletons) for each in samples]
    assert [bool(each.control.any()) for each in samples] == is_in_place and 4 < sum(is_in_place) < 16


@pytest.mark.slow
def test_an_adapter_learns_with_no_vae_pass_and_resumes(vace, train, monkeypatch):
    settings = [
        f"backbone={vace}",
        "steps=12",
        "checkpoint_every=6",
        "activation_checkpointing=true",
        "optimizer.lr=0.02",
    ]
    whole = train(*settings)
    first, *_, last = (row["held_out_loss"] for row in read_log(whole) if "held_out_loss" in row)
    assert last < 0.95 * first
    monkeypatch.setattr(VideoVAE, "load", lambda *_, **__: pytest.fail("the VAE was loaded"))
    stopped = interrupt(train(*settings), after=6)
    main(["train", str(stopped / "config.yaml")])
    assert_same_run(stopped, whole, 1e-6)


@pytest.mark.slow
def test_an_adapter_trains_and_samples_on_regions_and_makes_sample_videos(vace, train, tmp_path):
    run = train(f"backbone={vace}", *region_settings(tmp_path), "sample_every=4", "samples=1", "sampling.retarget=true")
    assert Adapter.read(run).config.drops_tokens and list(run.glob("samples/*.mp4"))
    pipeline, counts = CoDancePipeline.from_pretrained(run), []
    with pipeline.model.transformer.before_each_block(lambda tokens: counts.append(tokens.shape[1])):
        pipeline(SOLO.reference, SOLO.poses[:5], SOLO.mask, height=48, width=192, background="keep")
    assert 36 < max(counts) < 3 * 36


class TestRanks:
    pytestmark = REAL_RANKS

    @pytest.mark.parametrize("stage", [thorough(2), 3])
    def test_zero_trains_an_adapter_as_one_process_does(self, vace, small, train, tmp_path, stage):
        settings = [f"backbone={vace}", "activation_checkpointing=true"]
        launch("torchrun", TRAIN, *small, *settings, f"zero_stage={stage}", f"output={tmp_path}")
        assert_same_run(tmp_path, train(*settings), 1e-4)


@pytest.mark.slow
def test_the_preset_plans_to_under_24_gb(tmp_path):
    main(f"synth --out {tmp_path}/cases --count 1 --frames 81 --height 48 --width 84".split())
    main(f"prepare {tmp_path}/cases --out {tmp_path}/data".split())
    wan = write_real_configs(tmp_path, "wan2.1-vace-1.3b")
    arguments = ["wan2.1-vace-1.3b", f"backbone={wan}", f"data.animation={tmp_path}/data", f"output={tmp_path}/run"]
    plan = plan_run(TrainConfig.from_arguments(arguments))
    print("\n".join(plan.lines()))
    assert plan.tokens == 22 * 30 * 52 and sum(plan.memory.values()) < 24e9


@pytest.mark.skipif("VACE_REPOSITORY" not in os.environ, reason="needs a clone of ali-vilab/VACE in VACE_REPOSITORY")
@pytest.mark.parametrize(("size", "canvas"), [((480, 832), (1024, 1792)), ((832, 480), (1792, 1024))])
def test_skeletons_are_drawn_as_vaces_own_code_draws_them(size, canvas, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", Mock())  # which only its hands need
    source = Path(os.environ["VACE_REPOSITORY"], "vace/annotators/dwpose/util.py")
    specification = importlib.util.spec_from_file_location("vace_drawing", source)
    specification.loader.exec_module(theirs := importlib.util.module_from_spec(specification))
    rng = np.random.default_rng(1)
    poses = draw_scene(rng, Dance.random(rng, 4, 16), Size(*size), subjects=3).poses
    joints = poses.joints.astype(float)
    joints[..., 2] = rng.random(joints.shape[:3]) > 0.1
    poses = type(poses)(joints.astype(np.float32), poses.size, poses.ids)
    for ours, frame in zip(draw_vace_poses(poses), joints, strict=True):
        indices = np.where(frame[..., 2] > 0.3, np.arange(54).reshape(3, 18), -1)
        drawn = theirs.draw_bodypose(
            np.zeros((*canvas, 3), np.uint8), frame[..., :2].reshape(-1, 2) / size[::-1], indices
        )
        np.testing.assert_array_equal(ours, cv2.resize(drawn[..., ::-1], size[::-1], interpolation=cv2.INTER_AREA))


def test_sampling_runs_when_the_first_two_timesteps_are_equal():
    scheduler = diffusers.UniPCMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=16
    )
    noise, clean = torch.randn(2, 1, 2, 1, 2, 2, generator=torch.Generator().manual_seed(0))
    result = sampling.sample(lambda *_: noise - clean, noise, None, None, scheduler, 64, sampling.Guidance(1))
    assert scheduler.timesteps[0] == scheduler.timesteps[1]
    torch.testing.assert_close(result, clean, atol=1e-3, rtol=0)
