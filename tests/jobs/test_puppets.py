"""Puppets as the default model of `animate` and `batch`, and from Python."""

import wave
from pathlib import Path

import numpy as np
import pytest
from support.cartoons import PIPELINE, Cartoon, scene
from support.mannequins import dance

from codance import CodanceError, read_video
from codance.cli import main
from codance.infer import Role
from codance.media.canvas import Size
from codance.media.pictures import write_picture
from codance.media.sound import has_sound
from codance.pose.files import read_poses, write_poses

SIZE = Size(150, 260)
PICTURE, LABELS, _ = scene(Cartoon(100, 65 + 135j), Cartoon(100, 195 + 135j), size=SIZE)
DANCE = dance(0.75).with_fps(24)
ANIMATE = ["animate", "--image", "duo.png", "--motion", "dance.json", "--out", "out.mp4"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_picture(tmp_path / "duo.png", PICTURE)
    write_picture(tmp_path / "mask.png", LABELS)
    write_poses(tmp_path / "dance.json", DANCE)
    (tmp_path / "jobs.csv").write_text("name,image,motion,mask\nduo,duo.png,dance.json,mask.png\n")


def test_a_drawing_dances_with_no_mask_at_its_own_size_and_the_dances_rate(capsys):
    main(ANIMATE)
    video = read_video("out.mp4")
    assert video.frames.shape == (12, *SIZE, 3)
    assert video.fps == pytest.approx(24)
    assert "2 puppets" in (said := capsys.readouterr().out)
    assert "--model" in said


def test_the_command_draws_what_python_does_and_ignores_a_seed_and_a_prompt():
    main([*ANIMATE, "--mask", "mask.png", "--seed", "7", "--prompt", "Two cats", "--mirror", "2"])
    expected = PIPELINE("duo.png", "dance.json", "mask.png", roles={2: Role(mirror=True)}).frames[0]
    assert np.abs(read_video("out.mp4").frames - 255 * expected).mean() < 2.5


def test_a_size_a_rate_a_part_and_a_sound():
    with wave.open("music.wav", "w") as music:
        music.setparams((1, 2, 8000, 0, "NONE", ""))
        music.writeframes(bytes(16000))
    options = "--width 200 --height 200 --fps 40 --start 0.25 --duration 0.25 --sound music.wav"
    main([*ANIMATE, *options.split()])
    assert read_video("out.mp4").frames.shape == (10, 200, 200, 3)
    assert has_sound(Path("out.mp4"))


def test_a_subject_that_starts_late_dances_the_same_later():
    main([*ANIMATE[:-1], "check.png", "--dry-run", "--delay", "2=0.125"])
    tracks = read_poses("check.json").points
    arms = np.angle(tracks[..., 4] - tracks[..., 2])
    np.testing.assert_allclose(arms[5:-1, 1], arms[2:-4, 0], atol=0.1)


@pytest.mark.parametrize(
    "option",
    [
        *["--steps 4", "--guidance 2", "--fast", "--by-prompt", "--background generate", "--lora x.safetensors"],
        *["--few-steps", "--int8", "--int8-attention", "--memory 8", "--compile", "--backbone x"],
    ],
)
def test_an_option_that_only_a_network_has_is_refused(option, refusal):
    assert "--model" in refusal(*ANIMATE, *option.split())


def test_python_refuses_them_too():
    with pytest.raises(CodanceError, match="num_inference_steps"):
        PIPELINE(PICTURE, DANCE, LABELS, num_inference_steps=4)


def test_every_output_type_holds_the_same_frames():
    kinds = {kind: PIPELINE(PICTURE, DANCE[:2], LABELS, output_type=kind).frames[0] for kind in ("np", "pt", "pil")}
    np.testing.assert_allclose(kinds["np"] * 255, np.stack(kinds["pil"]), atol=1e-3)
    np.testing.assert_array_equal(kinds["pt"].permute(0, 2, 3, 1), kinds["np"])


def test_a_manifest_makes_puppets_once_whatever_the_seed(capsys):
    for seed in ("0", "1"):
        main(["batch", "jobs.csv", "--out", "results", "--seed", seed])
    assert "0 made, and 1 already up to date" in capsys.readouterr().out
    assert read_video("results/duo.mp4").frames.shape == (12, *SIZE, 3)


def test_another_models_result_is_replaced_only_when_a_model_is_named(trained, refusal, tmp_path, capsys):
    batch = ["batch", "jobs.csv", "--out", "results"]
    main([*batch, "--model", str(trained)])
    generated = (tmp_path / "results/duo.mp4").read_bytes()
    for form in ("mp4", "png"):
        refusal(*batch, "--format", form)
        assert "made by another model; give --model" in capsys.readouterr().err
        assert (tmp_path / "results/duo.mp4").read_bytes() == generated
    main([*batch, "--model", "puppet"])
    assert (tmp_path / "results/duo.mp4").read_bytes() != generated


def test_cases_ask_for_a_model_and_take_puppets(cases, refusal):
    assert "--model" in refusal("batch", cases, "--out", "results")
    main(["batch", str(cases / "tall"), "--out", "results", "--model", "puppet"])
    assert read_video("results/00000.mp4").frames.shape == (11, 48, 32, 3)
