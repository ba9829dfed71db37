"""The manual's commands, as written, on small drawn files under the names that it uses.

Runs are cut to a step, and launchers to one process. SAM, DETR and DWPose have stand-ins here, and tests elsewhere.
"""

import re
import shlex
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
import typer
from support.paths import ROOT

from codance.cli import app, main
from codance.core.hub import SHIPPED
from codance.data.cases import write_case
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import draw_scene
from codance.media.canvas import Size
from codance.media.pictures import write_picture
from codance.media.video import write_video
from codance.pose.dwpose import DWPose
from codance.pose.files import write_poses
from codance.pose.keypoints import BODY, WHOLE_BODY
from codance.subjects.masks import Segmenter

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS_REAL_WEIGHTS = re.compile(r"wan2\.1|unianimate|ARGUMENTS", re.IGNORECASE)
RUN_ELSEWHERE = {"demo", "ui"}  # by test_nano.py and test_ui.py
PROGRAMS = {
    "codance": [], "codance.train": ["train"], "train/train.py": ["train"],
    "infer/batch.py": ["batch"], "infer/zero_shot.py": ["zero-shot"],
}  # fmt: skip
SHORTER = {
    "train": "steps=1 batch_size=2 sample_every=0 held_out_samples=0 data.frames=5 data.height=32 data.width=48",
    "synth": "--count 2 --frames 9",
    "prepare": "--references 1",
    "zero-shot": "ddim fit.steps=1",
    "evaluate": "--metrics psnr,error_ratio",
}


def commands(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", "")
    for words in (shlex.split(line, comments=True) for line in blocks.splitlines()):
        for place, word in enumerate(words):
            if word in PROGRAMS and words[0] not in ("docker", "cd"):
                yield PROGRAMS[word] + words[place + 1 :]
                break


RNG = np.random.default_rng(0)
SOLO, DUET, TRIO = (draw_scene(RNG, Dance.random(RNG, 9, 16), Size(32, 48), count) for count in (1, 2, 3))


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    with wave.open(str(sound := folder / "music.wav"), "w") as music:
        music.setparams((1, 2, 8000, 0, "NONE", ""))
        music.writeframes(bytes(16000))
    for name in ("clips/solo", "videos/solo", "dance", "duet"):
        write_video(folder / f"{name}.mp4", SOLO.frames, 16, sound=sound)
    for name in ("keypoints/solo", "solo", "dance", "runs/demo/skeleton"):
        write_poses(folder / f"{name}.json", SOLO.poses)
    for name in ("picture", "group", "trio"):
        write_picture(folder / f"{name}.png", TRIO.reference)
    write_case(folder / "runs/demo/group", TRIO)
    write_poses(folder / "openpose_frames/0.json", SOLO.poses[:1])
    (folder / "plain").mkdir()
    np.save(folder / "plain/0.npy", SOLO.poses.joints[0] / (48, 32, 1))
    write_video(folder / "other-results/solo.mp4", SOLO.frames, 16)
    (folder / "videos/solo.txt").write_text("A robot is waving")
    (folder / "jobs.csv").write_text("image,motion\ngroup.png,dance.json\n")
    shutil.copytree(ROOT / "configs", folder / "configs")
    (folder / "scene.yaml").write_text(
        (ROOT / "configs/zero-shot/nano.yaml").read_text().replace("drawn/", "configs/zero-shot/drawn/")
    )
    return folder


@pytest.fixture
def stand_ins(monkeypatch):
    people = np.pad(DUET.poses.joints[0], ((0, 0), (0, WHOLE_BODY - BODY), (0, 0)))
    monkeypatch.setattr(DWPose, "load", lambda _: None)
    monkeypatch.setattr(DWPose, "__call__", lambda *_: people)
    monkeypatch.setattr("codance.subjects.choose.find_people", lambda *_: [(0, 0, 9, 9)] * 3)
    monkeypatch.setattr(
        Segmenter, "__call__", lambda _, picture, boxes, points=(): TRIO.mask * (TRIO.mask <= len(boxes))
    )


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.stem)
def test_a_pages_commands_run_in_order(page, users_files, datasets, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "user"))
    if not any(command[0] == "prepare" for command in commands(page)):  # it takes up where the README leaves off
        for name in ("dance", "mine", "drawn"):
            shutil.copytree(datasets / "animation", f"data/{name}", ignore=shutil.ignore_patterns("cache"))
        for name in ("dance", "wan"):
            shutil.copytree(SHIPPED / "adapters/nano", f"runs/{name}/adapter")
    for name, *arguments in commands(page):
        if name in RUN_ELSEWHERE or NEEDS_REAL_WEIGHTS.search(" ".join(arguments)):
            typer.main.get_command(app).commands[name].make_context(name, arguments)
            continue
        main([name, *arguments, *SHORTER.get(name, "").split()])
        assert "--out" not in arguments or Path(arguments[arguments.index("--out") + 1]).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.stem}".removeprefix(ROOT.name))
def test_a_pages_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (name, anchor)
