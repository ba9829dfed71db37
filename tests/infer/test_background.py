"""`--background keep`: the picture stays exactly as it is outside the region."""

import shutil

import numpy as np
import pytest
import torch
from support.cartoons import Cartoon, scene
from support.mannequins import Mannequin, as_poses, dance
from support.runs import train_on_regions

from codance import CodanceError
from codance.cli import main
from codance.finishing.compositing import Background, composite
from codance.infer import CoDancePipeline
from codance.infer.options import VideoOptions
from codance.infer.preprocess import Preprocessor
from codance.media.canvas import Size
from codance.media.pictures import read_picture, write_picture
from codance.pose.files import read_poses, write_poses
from codance.subjects.region import Grid

pytestmark = pytest.mark.slow

SIZE = Size(201, 603)
PICTURE = np.random.default_rng(0).integers(256, size=(*SIZE, 3), dtype=np.uint8)
MASK = Mannequin(110, 150 + 170j).mask(SIZE)


@pytest.fixture(scope="module")
def adapters(train, trained, tmp_path_factory):
    return {"box": trained, "tokens": train_on_regions(train, tmp_path_factory.mktemp("regions"))}


@pytest.fixture(scope="module", params=["tokens", "box"])
def pipeline(adapters, request):
    pipeline = CoDancePipeline.from_pretrained(adapters[request.param])
    assert pipeline.config.drops_tokens == (request.param == "tokens")
    return pipeline


def prepare(pipeline, motion, picture=PICTURE, mask=MASK, **options):
    return pipeline.preprocess(picture, motion, mask, VideoOptions(background="keep", **options))


def assert_kept(frames, background):
    for number, frame in enumerate(frames):
        is_shown = background.shown(number)
        np.testing.assert_array_equal(frame[~is_shown], background.picture[~is_shown])
        assert (frame != background.picture).any() and is_shown.mean() < 0.6


@pytest.mark.parametrize(
    "options", [{}, {"retarget": True}, {"retarget": False}, {"height": 64, "width": 128}], ids=str
)
def test_outside_the_region_every_frame_is_the_picture(pipeline, options):
    motion = dance(0.7)
    frames = pipeline(PICTURE, motion, MASK, background="keep", **options).frames[0]
    prepared = prepare(pipeline, motion, **options)
    assert frames.shape == (11, *((64, 128) if "height" in options else SIZE), 3)
    assert "height" in options or (prepared.background.picture == PICTURE).all()
    assert_kept((frames * 255).round(), prepared.background)
    assert "height" in options or prepared.background.shown(0)[MASK > 0].all()


@pytest.mark.parametrize("frames", [13, pytest.param(400, marks=pytest.mark.slow)])
def test_the_commands_png_frames_too_however_long(adapters, frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_picture(tmp_path / "picture.png", PICTURE)
    write_picture(tmp_path / "mask.png", MASK)
    write_poses(tmp_path / "dance.json", dance(frames / 16))
    (tmp_path / "jobs.csv").write_text("name,image,mask,motion,background\na,picture.png,mask.png,dance.json,Keep\n")
    main(f"batch jobs.csv --out out --format png --model {adapters['tokens']}".split())
    files = sorted((tmp_path / "out/a").iterdir())
    prepared = prepare(CoDancePipeline.from_pretrained(adapters["tokens"]), read_poses("dance.json"))
    assert len(files) == frames
    assert_kept(map(read_picture, files), prepared.background)

    command = f"animate --image picture.png --mask mask.png --motion dance.json --model {adapters['tokens']} --dry-run"
    for background in ("keep", "generate"):
        main(f"{command} --frames 13 --background {background} --out {background}.png".split())
    keep, generate = ((read_picture(f"{name}.png") == 255).all(axis=-1).sum() for name in ("keep", "generate"))
    assert keep > generate + 300, "the region's outline"


def test_only_an_adapter_that_was_trained_on_regions_drops_tokens(pipeline, at_any_size):
    counts, motion, options = [], dance(0.7), {"retarget": True, "height": 64, "width": 192}
    with pipeline.model.transformer.before_each_block(lambda tokens: counts.append(tokens.shape[1])):
        pipeline(PICTURE, motion, MASK, background="keep", **options)
    prepared = prepare(pipeline, motion, **options)
    total = pipeline.geometry.tokens(5, *prepared.poses.size)
    (count,) = set(counts)
    assert count < 0.6 * total if pipeline.config.drops_tokens else count == total
    enlargement = (prepared.labels > 0).mean() / (MASK > 0).mean()
    assert pipeline.config.drops_tokens or enlargement > 1.5, "the box is a picture of its own"


def test_the_latents_outside_the_region_are_those_of_the_picture_held_still(pipeline):
    motion = dance(5 / 16)
    prepared = prepare(pipeline, motion)
    (latents,) = pipeline(PICTURE, motion, MASK, background="keep", output_type="latent").frames
    still, region = pipeline.vae.encode(np.stack([prepared.picture] * 5)), prepared.background.region
    torch.testing.assert_close(latents[:, ~region], still[:, ~region], atol=1e-4, rtol=0)
    assert (latents - still)[:, region].abs().mean() > 0.1


@pytest.mark.parametrize("retarget", [None, False])
def test_a_misplaced_skeleton_is_not_shown(pipeline, retarget):
    elsewhere = as_poses(Mannequin(110, 480 + 170j).joints(), SIZE)
    assert not prepare(pipeline, elsewhere, retarget=retarget).background.shown(0)[:, 400:].any()


def test_a_case_keeps_its_picture_at_any_size(adapters, tmp_path):
    main(f"synth --out {tmp_path}/cases --count 1 --frames 5 --height 100 --width 450 --subjects 1".split())
    options = f"--format png --background keep --model {adapters['tokens']}"
    main(f"batch {tmp_path}/cases --out {tmp_path}/out {options}".split())
    is_same = read_picture(tmp_path / "out/00000/00003.png") == read_picture(tmp_path / "cases/00000/reference.png")
    assert 0.4 < is_same.all(axis=(0, 2)).mean() < 1


def test_a_large_picture_comes_out_at_1920_pixels(pipeline):
    picture, mask = (each.repeat(5, axis=0).repeat(5, axis=1) for each in (PICTURE, MASK))
    (frames,) = pipeline(picture, dance(1 / 16), mask, background="keep", output_type="stream").frames
    assert next(frames).shape == (640, 1920, 3)


def test_it_needs_a_mask(pipeline):
    with pytest.raises(CodanceError, match="needs to know where the subjects are"):
        pipeline(PICTURE, dance(1), prompt="a cat", by_prompt=True, background="keep")


def test_the_adapters_default_applies_except_to_cases(adapters, cases, tmp_path):
    keeping = shutil.copytree(adapters["tokens"] / "adapter", tmp_path / "adapter")
    config = keeping / "config.json"
    config.write_text(config.read_text().replace('"generate"', '"keep"'))
    assert CoDancePipeline.from_pretrained(keeping)(PICTURE, dance(1 / 16), MASK).frames.shape[2:4] == SIZE
    for name, options in {"a": f"{keeping}", "b": f"{adapters['tokens']}", "c": f"{keeping} --background keep"}.items():
        main(f"batch {cases}/tall --out {tmp_path / name} --format png --model {options}".split())
    default, whole, kept = (read_picture(tmp_path / name / "00000/00003.png") for name in "abc")
    assert (default == whole).all() and (kept != whole).any()


def test_a_change_of_colour_leaves_no_step_and_a_dancer_shows_whole():
    picture = np.tile(np.linspace(60, 180, 256).astype(np.uint8)[:, None], (128, 1, 3))
    region, labels = np.zeros((1, 16, 32), bool), np.zeros((128, 256), np.uint8)
    region[:, 2:14, 8:24], labels[40:90, 80:100] = True, 1
    generated = (picture + np.array([25, -15, 8])).astype(np.uint8)
    generated[40:90, 150:170] = (25, 200, 8)
    (result,) = composite([generated], Background(picture, 1, (0, 0), region, Grid(4, 8), picture, labels))
    expected = picture.copy()
    expected[40:90, 150:170] = (0, 215, 0)
    assert np.abs(result.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("height", [114, 285])
def test_a_small_subject_in_a_wide_shot_gets_the_pixels_that_nano_was_trained_on(height):
    picture, labels, _ = scene(Cartoon(height, 1300 + 800j), size=Size(1080, 1920))
    prepared = Preprocessor.for_model("nano", None, "", "no-such-folder/dwpose")(
        picture, dance(1), labels, VideoOptions()
    )
    assert 100 < np.ptp(np.nonzero(prepared.labels)[0]) < 150
    assert prepared.finish.size == Size(1080, 1920)


def test_a_subject_that_is_large_enough_is_not_enlarged():
    picture, labels, _ = scene(Cartoon(700, 1300 + 900j), size=Size(1080, 1920))
    prepared = Preprocessor.for_model("nano", None, "", "no-such-folder/dwpose")(
        picture, dance(1), labels, VideoOptions()
    )
    assert prepared.fit.keep == (0, 0, 1920, 1080)
