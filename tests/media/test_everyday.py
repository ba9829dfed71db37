"""Files as people really have them, each against its clean twin."""

import json
import os
import shutil
import signal
import subprocess
import sys
import unicodedata

import av
import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageFilter

from codance import CodanceError, read_video, write_video
from codance.cli import main
from codance.data.prepare.sources import find_sources
from codance.infer import Scene
from codance.media import pictures, video
from codance.media.masks import read_mask
from codance.media.pictures import GENERATED, read_picture
from codance.pose.files import read_poses
from codance.train.config import PRESETS, TrainConfig
from codance.wan.backbone import Backbone

COLOURS = np.array([(200, 60, 40), (30, 160, 90), (255, 255, 255), (50, 70, 210)], np.uint8)
CLEAN = COLOURS[np.arange(4).reshape(2, 2).repeat(16, 0).repeat(24, 1)]
GREY = np.array(Image.fromarray(CLEAN).convert("L"))
TURNED, SIDEWAYS = Image.fromarray(np.rot90(CLEAN)), Image.Exif()
SIDEWAYS[0x0112] = 6


def with_clear_white():
    is_white = (CLEAN == 255).all(-1, keepdims=True)
    return Image.fromarray(np.where(is_white, 0, np.dstack([CLEAN, GREY * 0 + 255])).astype(np.uint8))


def with_red_and_blue_swapped_by_its_profile():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    return Image.fromarray(CLEAN[..., ::-1]), {"icc_profile": swapped}


@pytest.mark.parametrize(
    ("name", "image", "options", "tolerance"),
    [
        ("Téléphone 写真.JPG", TURNED, {"exif": SIDEWAYS, "quality": 100, "subsampling": 0}, 2),
        ("IMG_0001.HEIC", TURNED, {"exif": SIDEWAYS.tobytes(), "quality": -1, "chroma": 444}, 2),
        ("web.webp", Image.fromarray(CLEAN), {"lossless": True}, 0),
        ("alpha.png", with_clear_white(), {}, 0),
        ("palette.png", Image.fromarray(CLEAN).quantize(4), {}, 0),
        ("print.jpg", Image.fromarray(CLEAN).convert("CMYK"), {"quality": 100}, 2),
        ("profile.png", *with_red_and_blue_swapped_by_its_profile(), 1),
    ],
)  # fmt: skip
def test_pictures(tmp_path, name, image, options, tolerance):
    image.save(tmp_path / name, **options)
    np.testing.assert_allclose(read_picture(tmp_path / name).astype(int), CLEAN, atol=tolerance, rtol=0)


@pytest.mark.parametrize("values", [GREY, GREY.astype(np.uint16) * 257, GREY / np.float32(255)], ids=["8", "16", "32"])
def test_grey_pictures(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "grey.tif")
    np.testing.assert_array_equal(read_picture(tmp_path / "grey.tif"), np.dstack([GREY] * 3))


def test_a_16_bit_colour_picture(tmp_path):
    cv2.imwrite(str(tmp_path / "deep.png"), CLEAN[..., ::-1].astype(np.uint16) * 257)
    np.testing.assert_array_equal(read_picture(tmp_path / "deep.png"), CLEAN)


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "heic", "tif", "avif"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.6])
def test_a_picture_that_is_cut_short_is_named(tmp_path, suffix, kept):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save(
        file := tmp_path / f"half.{suffix}"
    )
    os.truncate(file, int(kept * file.stat().st_size))
    with pytest.raises(CodanceError, match=rf"^\S+half\.{suffix}: damaged[^\n]*$"):
        read_picture(file)


def write_noise(file, codec, options=None):
    rng = np.random.default_rng(0)
    with av.open(file, "w", options=options) as output:
        stream = output.add_stream(codec, 10, width=32, height=32)
        for pixels in rng.integers(256, size=(50, 32, 32, 3), dtype=np.uint8):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        output.mux(stream.encode())
    return file


@pytest.mark.parametrize(("name", "codec"), [("a.webm", "libvpx"), ("a.MKV", "libx264"), ("a.mp4", "libx264")])
def test_a_video_that_is_cut_between_two_frames_is_named(tmp_path, name, codec):
    file = write_noise(tmp_path / name, codec, {"movflags": "faststart"} if "mp4" in name else None)
    assert len(read_video(file).frames) == 50
    with av.open(file) as opened:
        places = [packet.pos for packet in opened.demux()]
    os.truncate(file, places[25])
    with pytest.raises(CodanceError, match=rf"{name}: damaged"):
        read_video(file)


@pytest.mark.parametrize(
    ("module", "limit", "value", "cause"),
    [
        (pictures, "MAX_PIXELS", 1000, "megapixels"), (pictures, "MAX_BYTES", 10, "MB"),
        (video, "MAX_FRAME_PIXELS", 1000, "megapixels"), (video, "MAX_BYTES", 10, "MB"),
        (video, "MAX_FRAMES", 49, "frames"),
    ],
)  # fmt: skip
def test_a_file_past_a_limit_is_refused_before_its_first_frame(tmp_path, monkeypatch, module, limit, value, cause):
    Image.fromarray(CLEAN).save(picture := tmp_path / "a.png")
    clip = write_noise(tmp_path / "a.mp4", "libx264")
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(CodanceError, match=rf"a\.\w+: .* the limit of \d+ {cause}"):
        read_picture(picture) if module is pictures else next(video.stream_video(clip))


def test_every_form_of_a_mask_gives_the_same_video(trained, cases, tmp_path):
    case = cases / "wide/00000"
    white = Image.fromarray((read_mask(case / "mask.png") > 0).astype(np.uint8) * 255)
    large = white.resize((48 * 5, 32 * 5), Image.Resampling.NEAREST)
    red = Image.merge("RGB", [white, *[white.point(lambda _: 0)] * 2])
    forms = [white.point(lambda v: v // 255), white, red, Image.merge("LA", [white, white]), large]
    for number, form in enumerate([*forms, large.filter(ImageFilter.GaussianBlur(1))]):
        form.save(mask := tmp_path / f"{number}.png")
        given = f"--image {case}/reference.png --motion {case}/poses.json --mask {mask} --frames 1"
        main(f"animate --model {trained} {given} --out {tmp_path}/{number}.mp4".split())
    assert len({file.read_bytes() for file in tmp_path.glob("*.mp4")}) == 1


def as_windows_saves(text, file):
    file.write_bytes(("\n" + text.replace("\n", "\n\n")).replace("\n", "\r\n").encode("utf-8-sig"))
    return file


def test_keypoints(cases, tmp_path):
    clean = cases / "wide/00000/poses.json"
    text = json.dumps(json.loads(clean.read_text()), indent=1).replace("people", "People").replace("_2d", "_2D")
    ours, theirs = read_poses(as_windows_saves(text, tmp_path / "Ballett ü.JSON")), read_poses(clean)
    np.testing.assert_array_equal(ours.joints, theirs.joints)
    assert (ours.size, ours.fps) == (theirs.size, theirs.fps)


def test_a_config(tmp_path):
    file = as_windows_saves("Steps: 7\nOPTIMIZER:\n  LR: 1e-4\n  schedule: Constant\n", tmp_path / "My Run.YML")
    clean = TrainConfig.from_arguments(["steps=7", "optimizer.lr=0.0001", "optimizer.schedule=constant", "seed=2"])
    assert TrainConfig.from_arguments([str(file), "Seed=2"]) == clean
    with pytest.raises(CodanceError, match="given twice"):
        TrainConfig.from_arguments([str(as_windows_saves("steps: 1\nSteps: 2", file))])


def test_a_scene(tmp_path):
    clean = shutil.copytree(PRESETS / "zero-shot", tmp_path / "scenes") / "nano.yaml"
    text = clean.read_text().replace("people:", "People:").replace("image:", "Image:").replace("0.67", "67e-2")
    assert Scene.read(as_windows_saves(text, clean.with_name("Scène.YAML"))) == Scene.read(clean)


def test_a_clip_finds_its_caption_and_keypoints_however_their_accents_are_stored(tmp_path):
    write_noise(tmp_path / unicodedata.normalize("NFD", "Café 춤.MOV"), "libx264")
    as_windows_saves("Two dancers;\none café", tmp_path / "café 춤.TXT")
    for name in ("CAFÉ 춤.json", ".DS_Store", "._Café 춤.MOV"):
        (tmp_path / name).write_text("")
    (source,) = find_sources(tmp_path)
    assert (source.read_caption(), len(source.poses)) == ("Two dancers; one café", 1)


def test_a_backbone_that_came_on_a_macs_drive(t2v, tmp_path):
    for file in list(shutil.copytree(t2v, tmp_path / "wan").rglob("*.*")):
        file.with_name(f"._{file.name}").write_bytes(b"\0\5\26\7")
    assert Backbone(tmp_path / "wan").id.fingerprint == Backbone(t2v).id.fingerprint


def comment(file):
    with av.open(file) as opened:
        return opened.metadata.get("comment")


def test_results_are_tagged_as_generated_and_footage_is_not(trained, cases, datasets, tmp_path):
    for form in ("mp4", "png"):
        main(f"batch {cases}/wide/00000 --model {trained} --format {form} --out {tmp_path}/{form}".split())
    write_video(tmp_path / "python.mp4", [CLEAN], 16)
    assert comment(tmp_path / "mp4/00000.mp4") == comment(tmp_path / "python.mp4") == GENERATED
    assert Image.open(tmp_path / "png/00000/00000.png").info["Comment"] == GENERATED
    assert comment(next(datasets.glob("animation/clips/*/video.mp4"))) is None


@pytest.mark.parametrize(
    "command",
    [
        "animate --image {case}/reference.png --motion {clip} --out {clip}",
        "animate --image {case}/reference.png --motion {case}/poses.json --sound {clip} --out {clip}",
        "poses {case}/poses.json --out {case}/poses.json",
        "poses {clip} --out {case}/new.json --preview {clip}",
        "mask {case}/reference.png --mask {case}/mask.png --out {case}/mask.png",
        "mask {case}/reference.png --preview {case}/../00000/reference.png",
    ],
)
def test_no_command_overwrites_its_input(refusal, cases, tmp_path, command):
    case, clip = shutil.copytree(cases / "wide/00000", tmp_path / "00000"), write_noise(tmp_path / "a.mp4", "libx264")
    assert "is one of the inputs" in refusal(*command.format(case=case, clip=clip).split())


@pytest.mark.slow
def test_ctrl_c_ends_cleanly_and_keeps_the_earlier_video(cases, tmp_path):
    (out := tmp_path / "dance.mp4").write_text("earlier")
    given = f"--image {(case := cases / 'wide/00000')}/reference.png --motion {case}/poses.json --mask {case}/mask.png"
    command = [sys.executable, "-m", "codance", "animate", "--model=nano", *given.split(), "--steps=1000", "--out", out]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        next(line for line in job.stderr if "Sampling" in line)
        job.send_signal(signal.SIGINT)
        assert "Traceback" not in job.stderr.read()
    assert job.returncode == 128 + signal.SIGINT
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
