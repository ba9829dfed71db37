"""MultiDance-Zero on a toy Stable Diffusion, against diffusers, closed formulas and drawn scenes."""

import json
import pkgutil
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, StableDiffusionControlNetPipeline
from PIL import Image, ImageOps
from support.backbones import write_stable_diffusion
from support.devices import NEEDS_A_GPU
from support.launching import REAL_RANKS, launch
from support.paths import ROOT, TESTS
from trials import error_ratio
from zero_shot_ablation import write_scene

from codance import CodanceError, read_video
from codance.cli import main
from codance.infer import MultiDanceZeroPipeline, Scene, ZeroShotSettings
from codance.media.pictures import read_picture, write_picture
from codance.pose.draw import draw_poses
from codance.pose.style import DrawingStyle
from codance.train.config import PRESETS
from codance.zero_shot.compose import compose_dances
from codance.zero_shot.consistency import ConsistencyGuidance
from codance.zero_shot.cutout import find_mask
from codance.zero_shot.fitted import FittedScene
from codance.zero_shot.inversion import ddim_inversion
from codance.zero_shot.networks import Networks

pytestmark = pytest.mark.slow

ENTRY = ROOT / "infer/zero_shot.py"
QUICK = ["fit.steps=3", "fit.null_iterations=1", "fit.iterations=1", "fit.variants=2", "fit.variants_per_iteration=1"]


def settings(*arguments):
    return ZeroShotSettings.from_arguments([*QUICK, *arguments])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_stable_diffusion(tmp_path_factory.mktemp("sd"))


@pytest.fixture(scope="module")
def pipeline(model):
    return MultiDanceZeroPipeline.from_pretrained(model)


@pytest.fixture
def truth(tmp_path, model):
    drawn = write_scene(tmp_path, seed=1, people=2, frames=3)
    edit(tmp_path, model=str(model))
    return drawn


@pytest.fixture
def scene(truth, tmp_path):
    return Scene.read(tmp_path / "scene.yaml")


def edit(folder, person=(), **changes):
    content = json.loads((folder / "scene.yaml").read_text()) | changes
    content["people"][0].update(person)
    (folder / "scene.yaml").write_text(json.dumps(content))


def command(folder, *more):
    return ["zero-shot", f"{folder}/scene.yaml", "--out", f"{folder}/out.mp4", *QUICK, *map(str, more)]


def test_with_every_stage_off_a_frame_is_diffusers(pipeline, model, scene):
    off = settings("ddim", "fit.invert=false")
    (ours,) = pipeline(scene, off, num_inference_steps=5, generator=torch.Generator().manual_seed(3)).frames
    stock = StableDiffusionControlNetPipeline.from_pretrained(model)
    stock.scheduler = DDIMScheduler.from_config(stock.scheduler.config, clip_sample=False)
    poses = compose_dances(scene, scene.read_dances(None), pipeline.compose(scene).paste())
    options = {"num_inference_steps": 5, "generator": torch.Generator().manual_seed(3), "output_type": "np"}
    (theirs,) = stock(scene.prompt, draw_poses(poses[[1]], DrawingStyle()) / np.float32(255), **options).images
    print(f"largest difference: {np.abs(ours[1] - theirs).max():.1e}")
    np.testing.assert_allclose(ours[1], theirs, atol=1e-4)
    assert np.abs(ours[0] - theirs).max() > 1e-3


def test_cut_outs_and_dances_land_where_they_were_drawn(pipeline, scene, truth):
    still = pipeline.compose(scene).paste()
    np.testing.assert_array_equal(still.labels, truth.mask)
    np.testing.assert_array_equal(still.picture, np.where(truth.mask[..., None], truth.reference, truth.background))
    np.testing.assert_allclose(still.poses.joints, truth.reference_pose.joints, atol=0.01)
    # The drawings' limbs may leave the canvas and their lower foot may sink, which a retargeted skeleton's do not.
    assert np.abs(compose_dances(scene, scene.read_dances(None), still).points - truth.poses.points).mean() < 2.5


def test_a_variants_poses_move_with_its_people(pipeline, scene):
    def trunks(still):
        x, y = still.poses.joints[0][:, [1, 1, 8, 11], :2].mean(1).astype(int).T
        return still.picture[y, x].astype(int), still.labels[y, x].tolist()

    composition = pipeline.compose(scene)
    for seed in range(8):
        colours, labels = trunks(variant := composition.paste(np.random.default_rng(seed)))
        assert labels == [1, 2] and np.median(np.abs(colours - trunks(composition.paste())[0])) < 40
        assert (variant.labels != composition.paste().labels).mean() > 0.01


@pytest.mark.parametrize(("layer", "front"), [(0, 2), (1, 1)])
def test_whoever_stands_lower_is_in_front_unless_a_layer_says_otherwise(pipeline, scene, layer, front):
    people = [scene.people[0].model_copy(update={"at": (0.5, y), "height": 0.9}) for y in (0.95, 0.97)]
    people[0] = people[0].model_copy(update={"layer": layer})
    labels = pipeline.compose(scene.model_copy(update={"people": people})).paste().labels
    assert np.bincount(labels.ravel())[1:].argmax() + 1 == front


def test_inversion_is_undone_by_unguided_steps(pipeline, scene):
    networks, still = pipeline.networks, pipeline.compose(scene).paste()
    latents = networks.encode(still.picture[None])
    text, skeleton = networks.encode_prompt("a"), networks.encode_skeletons(still.poses)
    timesteps = networks.set_timesteps(10)
    fixed = networks.predict(latents, timesteps[0], text, skeleton)
    with pytest.MonkeyPatch.context() as patch:  # DDIM is exact for a prediction that does not change
        patch.setattr(Networks, "predict", lambda _, noisy, *__: fixed.expand_as(noisy))
        path = ddim_inversion(networks, latents, text, skeleton)
        for step, timestep in enumerate(timesteps):
            landed, _ = networks.guided_step(path[step], timestep, torch.cat([text, text]), skeleton, 7.5)
            torch.testing.assert_close(landed, path[step + 1], atol=1e-4, rtol=0)


def test_each_fitting_stage_brings_the_reference_closer(pipeline, scene):
    def miss(*arguments):
        chosen, ends = settings("stages-2-3", "fit.variant_weight=0.1", *arguments), []
        fitted = pipeline.fit(scene, chosen)
        list(pipeline.render(fitted, fitted.reference.poses, chosen, lambda *given: ends.append(given[3]["latents"])))
        return (ends[-1] - pipeline.networks.encode(fitted.reference.picture[None])).norm()

    none, null = (miss("fit.iterations=0", f"fit.null_iterations={n}", "fit.null_lr=0.1") for n in (0, 6))
    assert max(null, miss("fit.null_iterations=0", "fit.iterations=6")) < 0.9 * none


def test_the_consistency_error_is_the_papers_and_its_correction_the_gradient_of_its_logarithm(pipeline, scene):
    still = pipeline.compose(scene).paste()
    consistency = ConsistencyGuidance.of(settings("paper").consistency, still, still.poses, "cpu")
    pictures = (consistency.reference[None] + 0.5).requires_grad_()
    background, joints = int(consistency.is_background.sum()), int(consistency.is_compared.sum())
    assert 0 < background < (still.labels == 0).sum() and joints > 30
    assert consistency.loss(pictures[0], 0).item() == pytest.approx(
        3 * 0.25 * (100 * background + 2000 * joints), rel=1e-4
    )
    # Along the error itself, the derivative of its squared length's logarithm is 2.
    slope = (consistency.correction(lambda clean: clean, pictures * 1, pictures) * 0.5).sum() / (
        10 * pictures.numel() / 16384
    )
    assert slope.item() == pytest.approx(2, rel=1e-4)


def test_the_batch_size_does_not_change_the_video(pipeline, scene):
    one, four = (pipeline(scene, settings(f"batch_size={size}")).frames[0] for size in (1, 4))
    np.testing.assert_allclose(one, four, atol=0.01)
    assert np.abs(pipeline(scene, settings("stages-2-3")).frames[0] - four).max() > 0.01


@pytest.mark.parametrize("stopped", ["codance.zero_shot.fitted.save_file", "PIL.Image.Image.save"])
def test_a_job_that_is_stopped_resumes_to_the_same_video(truth, tmp_path, tmp_path_factory, monkeypatch, stopped):
    main(command(whole := shutil.copytree(tmp_path, tmp_path_factory.mktemp("whole") / "scene"), "batch_size=1"))
    calls, write = [], pkgutil.resolve_name(stopped)

    def third_stops(*given, **options):
        calls.append(write(*given, **options))
        if len(calls) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(stopped, third_stops)
    with pytest.raises(SystemExit):
        main(command(tmp_path, "batch_size=1"))
    main(command(tmp_path, "batch_size=1"))
    assert (tmp_path / "out.mp4").read_bytes() == (whole / "out.mp4").read_bytes()
    assert len(calls) == (4 if "save_file" in stopped else 6) and not list(tmp_path.glob(".*.frames"))


def test_a_new_dance_reuses_the_fit_and_reads_it_once(truth, tmp_path, monkeypatch):
    main(command(tmp_path, "--until", "fit"))
    assert FittedScene.read(tmp_path / "out.safetensors").is_finished and not (tmp_path / "out.mp4").exists()
    edit(tmp_path, {"motion": "dance-2.json", "mirror": True, "delay": 0.125})
    monkeypatch.setattr("codance.zero_shot.fitting.ddim_inversion", lambda *_: pytest.fail("it was fitted again"))
    read = Mock(wraps=FittedScene.read)
    monkeypatch.setattr(FittedScene, "read", read)
    main(command(tmp_path)[:4])
    read.assert_called_once()
    assert read_video(tmp_path / "out.mp4").frames.shape == (5, 64, 96, 3)


@pytest.mark.parametrize(
    ("person", "changes", "cause"),
    [
        ({"image": "nobody.png"}, {}, "nobody.png: no such file"),
        ({"at": [30, 90]}, {}, "person 1 (person-1.png) is off the canvas"),
        ({"mask": "black.png"}, {}, "black.png: the mask is empty"),
        ({"pose": "person-2.json"}, {}, "has no skeleton on the person in person-1.png"),
        ({"dancer": 7}, {}, "there is no dancer 7"),
        ({"hieght": 1}, {}, "unknown key 'people.0.hieght'"),
        ({}, {"height": 63}, "as even numbers"),
        ({}, {"model": "."}, "not a Stable Diffusion"),
    ],
)
def test_a_bad_scene_is_refused_before_the_networks_load(truth, tmp_path, refusal, monkeypatch, person, changes, cause):
    monkeypatch.setattr(Networks, "__init__", lambda *_: pytest.fail("the networks were loaded"))
    write_picture(tmp_path / "black.png", truth.mask * 0)
    edit(tmp_path, person, **changes)
    assert cause in refusal(*command(tmp_path))


def test_a_fit_of_anything_else_is_refused_and_kept(truth, tmp_path, refusal):
    main(command(tmp_path, "--until", "fit"))
    before = (tmp_path / "out.safetensors").read_bytes()
    assert "was fitted with fit.lr=0.1;" in refusal(*command(tmp_path, "fit.lr=1"))
    edit(tmp_path, {"height": 0.5})
    assert "was fitted to other pictures" in refusal(*command(tmp_path))
    edit(tmp_path, model=str(write_stable_diffusion(tmp_path / "other", seed=1)))
    assert "was fitted for another model" in refusal(*command(tmp_path))
    assert (tmp_path / "out.safetensors").read_bytes() == before


def test_a_fit_in_memory_is_checked_too_and_overflow_is_no_video(pipeline, scene, monkeypatch):
    fitted = pipeline.fit(scene, settings())
    with pytest.raises(CodanceError, match="fitted to other pictures"):
        pipeline(scene.model_copy(update={"people": scene.people[:1]}), fitted=fitted)
    monkeypatch.setattr(Networks, "predict", lambda _, noisy, *__: noisy * torch.nan)
    with pytest.raises(CodanceError, match="not finite"):
        pipeline(scene, fitted=fitted)


@pytest.mark.slow
def test_on_nano_the_method_beats_holding_still_and_its_baseline(tmp_path):
    truth, nano = write_scene(tmp_path, seed=200, people=2, frames=2, every=8), MultiDanceZeroPipeline.from_pretrained()
    full, ddim = (
        error_ratio(nano(tmp_path / "scene.yaml", ZeroShotSettings.from_arguments(keys.split())).frames[0] * 255, truth)
        for keys in ("fit.steps=10 fit.iterations=8", "ddim fit.steps=10")
    )
    assert full < min(0.6, ddim / 2)


def test_a_stored_fit_renders_as_it_did():
    stored, nano = (TESTS / "stored-scenes") / "1", MultiDanceZeroPipeline.from_pretrained()
    fitted = FittedScene.read(stored / "fitted.safetensors")
    ((frame,),) = nano.render(
        fitted, fitted.reference.poses, ZeroShotSettings.from_arguments(["consistency.strength=10"])
    )
    assert np.abs(frame.movedim(0, -1).numpy() * 255 - read_picture(stored / "frame.png")).mean() < 1


class TestRealRanks:
    pytestmark = REAL_RANKS

    @pytest.mark.parametrize("on_gpus", [False, pytest.param(True, marks=NEEDS_A_GPU)])
    def test_ranks_share_the_frames(self, truth, tmp_path, tmp_path_factory, on_gpus):
        main(command(alone := shutil.copytree(tmp_path, tmp_path_factory.mktemp("alone") / "scene")))
        launch("torchrun", ENTRY, *command(tmp_path)[1:], on_gpus=on_gpus)
        ours, theirs = (read_video(folder / "out.mp4").frames.astype(int) for folder in (tmp_path, alone))
        assert np.abs(ours - theirs).mean() < (10 if on_gpus else 1)


@pytest.mark.parametrize("boxes", [[], [(0, 0, 9, 9)]], ids=["nobody is detected", "SAM takes the paper"])
def test_a_drawing_on_a_white_jpeg_is_cut_out_cleanly(boxes, tmp_path):
    figure = Image.open(PRESETS / "zero-shot/drawn/person-1.png").convert("RGBA")
    figure = ImageOps.expand(figure.resize((6 * figure.width, 6 * figure.height), Image.Resampling.BICUBIC), 40, 0)
    Image.fromarray(read_picture(figure)).save(tmp_path / "drawing.jpg", quality=75)
    segmenter = Mock(side_effect=lambda picture, *_: np.ones(picture.shape[:2], np.uint8), find_people=lambda _: boxes)
    found, true = find_mask(tmp_path / "drawing.jpg", None, None, segmenter) > 0, np.array(figure)[..., 3] > 64
    assert (found & true).sum() / (found | true).sum() > 0.9
