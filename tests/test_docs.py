"""The manual's commands and Python blocks, as written, on small drawn files under the names that it uses.

Runs are cut to a step, and launchers to one process. SAM, DETR and DWPose have stand-ins here, and tests elsewhere.
A command that needs real weights is only parsed, as far as its config or its job.
"""

import logging
import re
import shlex
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
import typer
from support.cartoons import Cartoon, scene
from support.paths import ROOT

from codance import CodanceError, read_video
from codance.cli import app, main
from codance.core.hub import SHIPPED
from codance.data.cases import write_case
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import draw_scene
from codance.infer import ZeroShotSettings
from codance.jobs.job import Job
from codance.media.canvas import Size
from codance.media.pictures import write_picture
from codance.media.video import write_video
from codance.pose.dwpose import DWPose
from codance.pose.files import write_poses
from codance.pose.keypoints import BODY, WHOLE_BODY
from codance.subjects.masks import Segmenter
from codance.train import TrainConfig

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS_REAL_WEIGHTS = re.compile(r"wan2\.1|vace|unianimate|ARGUMENTS", re.IGNORECASE)
ARGUMENTS = "wan2.1-t2v-1.3b data.animation=data/dance output=runs/wan"  # what that placeholder stands for
RUN_ELSEWHERE = {"demo", "ui", "check"}  # by test_nano.py, test_ui.py and test_check.py
PROGRAMS = {
    "codance": [], "codance.train": ["train"], "train/train.py": ["train"],
    "infer/batch.py": ["batch"], "infer/zero_shot.py": ["zero-shot"],
}  # fmt: skip
SHORTER = {
    "train": "steps=1 batch_size=2 sample_every=0 held_out_samples=1 data.frames=5 data.height=32 data.width=48",
    "synth": "--count 2 --frames 9",
    "prepare": "--references 1",
    "zero-shot": "ddim fit.steps=1",
    "evaluate": "--metrics psnr,error_ratio",
}


def blocks(page):
    """The language and the source of each shell or Python block, in order."""
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)


def commands(source):
    """The arguments of `codance` that each line of a shell block amounts to, if it starts codance."""
    for line in source.replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        places = [place for place, word in enumerate(words) if word in PROGRAMS]
        if places and words[:2] != ["docker", "build"] and words[0] != "cd":
            yield PROGRAMS[words[places[-1]]] + words[places[-1] + 1 :]


def page_commands(page):
    return [command for language, source in blocks(page) if language == "sh" for command in commands(source)]


def is_runnable(command):
    return command[0] not in RUN_ELSEWHERE and not NEEDS_REAL_WEIGHTS.search(" ".join(command))


def has_something_to_run(page):
    return any(map(is_runnable, page_commands(page))) or "python" in dict(blocks(page))


def parse(command):
    """Check a command's flags, and then its config or its job, without running it."""
    name, *arguments = shlex.split(shlex.join(command).replace("ARGUMENTS", ARGUMENTS))
    values = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    if name in ("train", "plan"):
        TrainConfig.from_arguments(values["arguments"])
    if name == "animate":
        Job.parse({key: values[key] for key in Job.model_fields if values[key] not in (None, (), [])}, name)


def run_command(command):
    main([*command, *SHORTER.get(command[0], "").split()])
    assert "--out" not in command or Path(command[command.index("--out") + 1]).exists()


def run_python(source, page, namespace):
    """Run a block with its settings cut short, as a command's are."""
    logger = logging.getLogger("codance")
    with pytest.MonkeyPatch.context() as patch:
        for settings, name in ((TrainConfig, "train"), (ZeroShotSettings, "zero-shot")):
            patch.setattr(settings, "from_arguments", with_more_arguments(settings.from_arguments, SHORTER[name]))
        level = logger.level
        try:
            exec(compile(source, f"a block of {page.name}", "exec"), namespace)
        finally:
            logger.setLevel(level)


def with_more_arguments(from_arguments, more):
    return lambda arguments: from_arguments([*arguments, *more.split()])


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
    write_picture(folder / "drawing.png", scene(Cartoon(50, 40 + 65j), size=Size(72, 80))[0])
    write_case(folder / "runs/demo/group", TRIO)
    write_poses(folder / "openpose_frames/0.json", SOLO.poses[:1])
    (folder / "pickled").mkdir()
    bodies = {"candidate": SOLO.poses.joints[0, 0, :BODY, :2] / (48, 32), "subset": np.arange(BODY)[None]}
    np.save(folder / "pickled/0.npy", {"bodies": bodies})
    np.save(folder / "joints.npy", SOLO.poses.joints)
    write_case(folder / "drawn-groups/00000", TRIO)
    write_video(folder / "drawn-results/00000.mp4", TRIO.frames, 16)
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
    monkeypatch.setattr(DWPose, "__call__", lambda *_, **__: people)
    monkeypatch.setattr("codance.subjects.masks.Segmenter.find_people", lambda *_: [(0, 0, 9, 9)] * 3)
    monkeypatch.setattr(
        Segmenter, "__call__", lambda _, picture, boxes, points=(): TRIO.mask * (TRIO.mask <= len(boxes))
    )


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(has_something_to_run, PAGES)), ids=lambda page: page.stem)
def test_a_pages_commands_and_python_run_in_order(page, users_files, datasets, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "user"))
    names = {command[0] for command in page_commands(page)}
    # A page takes up where the README leaves off, unless it makes those files itself.
    if "prepare" not in names:
        for name in ("dance", "mine", "drawn"):
            shutil.copytree(datasets / "animation", f"data/{name}", ignore=shutil.ignore_patterns("cache"))
        for name in ("dance", "wan"):
            shutil.copytree(SHIPPED / "adapters/nano", f"runs/{name}/adapter")
    if page.stem == "fine-tuning":  # with a second video, to hold out
        write_video("videos/duet.mp4", DUET.frames, 16)
    if "synth" not in names:
        shutil.copytree("drawn-groups", "drawn")

    namespace = {"__name__": "__main__"}  # a page's Python blocks are one script
    for language, source in blocks(page):
        if language == "python":
            run_python(source, page, namespace)
        else:
            for command in filter(is_runnable, commands(source)):
                run_command(command)

    if page.stem == "fine-tuning":
        assert_animates_elsewhere("my-adapter", users_files, tmp_path / "elsewhere", monkeypatch)


def assert_animates_elsewhere(adapter, users_files, folder, monkeypatch):
    """With nothing left of the folder that it was made in."""
    home, expected = Path.cwd(), read_video("result.mp4").frames
    shutil.move(adapter, shutil.copytree(users_files, folder) / "received")
    monkeypatch.chdir(folder)
    shutil.rmtree(home)
    main(["animate", "--model", "received", "--image", "group.png", "--motion", "dance.mp4", "--out", "result.mp4"])
    np.testing.assert_array_equal(read_video("result.mp4").frames, expected)


@pytest.mark.parametrize("page", list(filter(page_commands, PAGES)), ids=lambda page: page.stem)
def test_a_pages_commands_parse(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for command in page_commands(page):
        parse(command)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("train wan2.1-no-such-preset bogus=1", "no-such-preset|bogus"),
        ("train wan2.1-no-such-preset", "no-such-preset"),
        ("train wan2.1-t2v-14b bogus=1", "bogus"),
        ("plan ARGUMENTS zero_stage=4 --gpus 8", "zero_stage"),
        ("animate --model unianimate --image a.png --motion a.mp4 --out b.mp4 --assign 1", "SUBJECT=VALUE"),
    ],
)
def test_a_wrong_command_does_not_parse(command, complaint):
    with pytest.raises(CodanceError, match=complaint):
        parse(command.split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.stem}".removeprefix(ROOT.name))
def test_a_pages_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (name, anchor)
