"""No command loses a file that it did not write, and no two commands write one folder at once."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from support.paths import TESTS
from support.runs import interrupt

from codance import demo
from codance.cli import main
from codance.core.errors import CodanceError, FromLaterRelease
from codance.core.files import atomic, write_text
from codance.core.fingerprint import fingerprint
from codance.core.ownership import NotOurs, OutputFolder, claim_beside, claim_folder
from codance.data.dataset import Dataset
from codance.media.canvas import Size
from codance.media.output import VideoOutput
from codance.media.pictures import list_pictures
from codance.media.video import MAX_BYTES, write_video
from codance.model.adapter import Adapter
from codance.train import run as runs
from codance.train.config import PRESETS

pytestmark = pytest.mark.slow

STORED = TESTS / "stored-outputs"
THEIRS = b'{"step": 1, "loss": 0.5, "author": "someone else"}\n'
QUICK_FIT = "fit.steps=1 fit.null_iterations=1 fit.iterations=1 fit.variants=1 fit.variants_per_iteration=1"


def run(command):
    """Returns None, or the line that the command stopped with. A bug fails the test."""
    try:
        main(command.split())
    except SystemExit as stop:
        assert stop.__cause__ is None or isinstance(stop.__cause__, CodanceError | OSError), stop.code
        return str(stop.code)
    return None


def put(file, content=THEIRS):
    if file.is_dir():
        shutil.rmtree(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    return file


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(autouse=True)
def without_sam(monkeypatch):
    monkeypatch.setattr(
        "codance.subjects.masks.Segmenter.__call__", lambda _, picture, *__: np.ones(picture.shape[:2], np.uint8)
    )


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-case")
    main(f"synth --out {folder} --count 1 --frames 2 --height 32 --width 32".split())
    return folder / "00000"


@pytest.fixture
def videos(cases, tmp_path):
    """Two folders, each with a different dance called `a.mp4` and its keypoints."""
    for name, source in (("monday", cases / "wide/00000"), ("tuesday", cases / "wide/00001")):
        write_video(tmp_path / name / "a.mp4", list_pictures(source / "target"), 16)
        shutil.copy(source / "poses.json", tmp_path / name / "a.json")
    return tmp_path / "monday", tmp_path / "tuesday"


# Every path of every command


@pytest.fixture
def commands(case, videos, small, trained, tmp_path, monkeypatch):
    """For each command: how to run it into {out}, and how to run it again so that it redoes its work."""
    one_step = [*demo.FINE_TUNING, "steps=1", "batch_size=1", "init=nano-2", "data.frames=1"]
    shorter = {"CLIPS": 2, "FINE_TUNING": one_step, "BIRD_FRAMES": 1, "GROUP_FRAMES": 1, "SIZE": Size(32, 64)}
    for name, value in shorter.items():
        monkeypatch.setattr(demo, name, value)
    monkeypatch.setattr(demo, "CoDancePipeline", Mock())
    one_frame = VideoOutput([[Image.new("RGB", (48, 32))]], 25)
    monkeypatch.setattr(demo.PuppetPipeline, "__call__", Mock(return_value=one_frame))
    monkeypatch.setattr(demo, "draw_poses", lambda poses, _: np.zeros((1, *poses.size, 3), np.uint8))
    monkeypatch.setattr(demo, "_animate", lambda _, scene, __: scene.frames)
    monkeypatch.setattr("codance.wan.layer_names.read_foreign_weights", lambda _: {})
    monkeypatch.setattr("codance.model.unianimate.import_unianimate", lambda *_: Adapter.read(trained))
    scene = shutil.copytree(PRESETS / "zero-shot", tmp_path / "scene") / "nano.yaml"
    scene.write_text(scene.read_text() + "frames: 1\nheight: 64\nwidth: 64\n")

    batch = f"batch {case} --model {trained} --steps 1 --out {{out}}"
    train = f"train {' '.join(small)} steps=2 batch_size=1 checkpoint_every=1 keep_checkpoints=1 output={{out}}"
    train += " samples=1 sample_every=2 sampling.steps=1 held_out_samples=1"
    zero_shot = f"zero-shot {scene} {QUICK_FIT} --out {{out}}/named.mp4"
    return {
        "demo": ["demo --out {out}"] * 2,
        "synth": ["synth --count 1 --frames 1 --height 32 --width 32 --out {out}"] * 2,
        "prepare": [f"prepare {videos[0]} --references 1 --max-short-side {side} --out {{out}}" for side in (32, 16)],
        "cases": [f"cases {videos[0]} --frames {frames} --out {{out}}" for frames in (2, 3)],
        "batch mp4": [batch, f"{batch} --seed 1"],
        "batch png": [f"{batch} --format png", f"{batch} --format png --seed 1"],
        "batch mp4 to png": [batch, f"{batch} --format png"],
        "batch png to mp4": [f"{batch} --format png", batch],
        "evaluate": [f"evaluate {case} {{out}} --metrics l1"] * 2,
        "train": [train] * 2,
        "import": ["import model.ckpt --backbone nano --out {out}"] * 2,
        "zero-shot": [zero_shot] * 2,
    }


def paths_written(command, out, monkeypatch):
    """Everything that is in `out` at any rename during the command, or at its end, as (path, is a folder)."""
    before, seen, replace = set(out.rglob("*")), {}, os.replace

    def look():
        for path in sorted(set(out.rglob("*")) - before):
            if ".partial-" not in str(path):  # these names are random
                seen[path.relative_to(out)] = path.is_dir()

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", lambda *given: replace(*given) or look())
        assert run(command) is None
    look()
    # One of each numbered series will do.
    return list({re.sub(r"[0-9a-f]{16,}|\b\d{3,5}\b", "#", str(path)): (path, seen[path]) for path in seen}.values())


@pytest.mark.parametrize(
    "name",
    [
        *["synth", "prepare", "cases", "batch mp4", "batch png", "batch mp4 to png", "batch png to mp4"],
        *["evaluate", "train", "import", "zero-shot", pytest.param("demo", marks=pytest.mark.slow)],
    ],
)
def test_a_strangers_file_at_every_path_that_a_command_writes_is_kept(name, commands, case, tmp_path, monkeypatch):
    out, new, used = tmp_path / "out", tmp_path / "new", tmp_path / "used"
    first, again = (command.format(out=out) for command in commands[name])
    new.mkdir()
    if name == "evaluate":
        shutil.copytree(case / "target", new / case.name)
    shutil.copytree(new, out)
    paths = paths_written(first, out, monkeypatch)
    assert len(paths) >= 4
    out.rename(used)
    if name == "train":
        interrupt(used, after=2)

    places = [path for path, _ in paths if path.name != "named.mp4"]  # the user asked for that one to be replaced
    places += [path / "notes.txt" for path, is_folder in paths if is_folder]
    for place in places:
        for start, command in ((new, first), (used, again)):
            shutil.copytree(start, out)
            put(out / place)
            run(command)
            set_aside = [file for file in out.glob("checkpoints/damaged-*/*") if file.name == place.name]
            assert THEIRS in [file.read_bytes() for file in [out / place, *set_aside] if file.is_file()], (start, place)
            shutil.rmtree(out)


@pytest.mark.parametrize("name", ["demo", "synth", "prepare", "cases", "batch mp4", "evaluate", "train", "import"])
def test_a_folder_that_is_in_use_or_a_looping_link_is_refused(name, commands, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "LOCK_SECONDS", 0)
    with claim_folder(tmp_path / "out"):
        assert "another codance command is writing there" in run(commands[name][0].format(out=tmp_path / "out"))
    assert not (tmp_path / "out").exists()
    (tmp_path / "loop").symlink_to("loop")
    assert re.fullmatch(r"error: \S+/loop: .*folder.*", run(commands[name][0].format(out=tmp_path / "loop")))


# The mechanism


def write_frames(output, *texts):
    with output.writing(output.folder / "frames") as partial:
        for number, text in enumerate(texts):
            write_text(partial / f"{number}.txt", text)


def test_at_any_moment_of_a_replacement_only_our_own_files_are_ours(tmp_path, monkeypatch):
    """A copy of the folder after each step stands for a kill at that step, and for a move."""
    out, moments = tmp_path / "out", []

    def copying_after(step):
        return lambda *given, **options: (
            step(*given, **options) or moments.append(shutil.copytree(out, tmp_path / str(len(moments))))
        )

    with claim_folder(out) as output, monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, copying_after(getattr(os, name)))
        write_frames(output, "a", "b")
        write_frames(output, "c")
        output.remove(out / "frames")
    assert len(moments) >= 12
    for moment in moments:
        with claim_folder(moment) as output:
            assert not list(moment.rglob(".partial-*"))
            output.check_replaceable(moment / "frames")
            put(moment / "frames/0.txt")
            with pytest.raises(NotOurs, match="frames"):
                write_frames(output, "d")


def test_a_file_that_appears_while_an_output_is_being_made_is_kept(tmp_path):
    with claim_folder(tmp_path) as output:
        for writing, name in ((output.writing, "a"), (output.creating, "b")):
            with pytest.raises(NotOurs), writing(tmp_path / name) as partial:
                partial.write_text("ours")
                put(tmp_path / name)
    assert list(contents(tmp_path).values()) == [THEIRS] * 2


@pytest.mark.parametrize(
    ("change", "is_ours"),
    [
        (lambda frames: put(frames / ".DS_Store"), True),
        (lambda frames: (frames / "0.txt").unlink(), True),
        (lambda frames: put(frames / "0.txt", b"b"), False),
        (lambda frames: put(frames / ".notes"), False),
        (lambda frames: (frames / "link").symlink_to("0.txt"), False),
        (lambda frames: frames.symlink_to(frames.rename(frames.with_name("elsewhere"))), False),
    ],
)
def test_what_counts_as_a_change(tmp_path, change, is_ours):
    write_frames(output := OutputFolder(tmp_path), "a", "b")
    change(tmp_path / "frames")
    assert output.remove(tmp_path / "frames") == is_ours != (tmp_path / "frames").exists()


def test_atomic_never_deletes_a_folder(tmp_path):
    put(tmp_path / "folder/file")
    with pytest.raises(OSError, match="folder"), atomic(tmp_path / "folder") as partial:
        write_text(partial / "new", "ours")
    assert list(contents(tmp_path).values()) == [THEIRS]


def test_a_lock_holds_against_another_process_until_it_is_killed(tmp_path):
    code = "import sys, pathlib, codance.core.ownership as o\nwith o.claim_folder(pathlib.Path(sys.argv[1])):\n"
    code += "    print('torch' in sys.modules, flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline().strip() == b"False"
        with pytest.raises(CodanceError, match="another codance command"), claim_folder(tmp_path):
            pass
        job.kill()
    with claim_folder(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


def test_files_beside_a_named_one_lock_only_its_name(tmp_path):
    with claim_beside(tmp_path / "a.mp4"), claim_beside(tmp_path / "b.mp4"), claim_folder(tmp_path) as output:
        output.write_text(tmp_path / "c.txt", "ours")
        with pytest.raises(CodanceError, match=r"a\.mp4: another codance command"), claim_beside(tmp_path / "a.mp4"):
            pass


# Each command


def test_the_demo_refuses_a_folder_with_a_group_of_your_own(refusal, tmp_path):
    put(tmp_path / "group/photo.jpg")
    assert f"{tmp_path}/group: was not written by codance" in refusal("demo", "--out", tmp_path)
    assert contents(tmp_path) == {Path("group/photo.jpg"): THEIRS}


@pytest.mark.parametrize("log", [THEIRS, b""])
def test_another_tools_experiment_is_not_a_run(refusal, small, tmp_path, log):
    put(tmp_path / "log.jsonl", log)
    put(tmp_path / "config.yaml", b"steps: 100\nseed: 1\n")
    before = contents(tmp_path)
    assert "not a run" in refusal("train", *small, f"output={tmp_path}")
    assert contents(tmp_path) == before


def test_a_resumed_run_keeps_an_edited_config_and_a_checkpoint_with_notes(trained, tmp_path, capsys):
    folder = interrupt(shutil.copytree(trained, tmp_path / "run"), after=2)
    edited = "# Tuesday's run\n" + (folder / "config.yaml").read_text()
    (folder / "config.yaml").write_text(edited)
    notes = put(folder / "checkpoints/step-00000002/notes.txt")
    assert run(f"train {folder}/config.yaml checkpoint_every=1 keep_checkpoints=1") is None
    assert (folder / "config.yaml").read_text() == edited
    assert sorted(each.name for each in folder.glob("checkpoints/*")) == ["step-00000002", "step-00000004"]
    assert capsys.readouterr().err.count(f"{notes.parent}: ") == 1


@pytest.mark.parametrize(("form", "other", "file"), [("mp4", "png", "00000.mp4"), ("png", "mp4", "00000/00007.png")])
def test_a_changed_result_outlives_a_change_of_format_and_is_named(case, trained, tmp_path, capsys, form, other, file):
    batch = f"batch {case} --model {trained} --out {tmp_path} --format"
    run(f"{batch} {form}")
    put(tmp_path / file)
    assert run(f"{batch} {other}") is None
    assert re.search(rf"{tmp_path / file}: .*so it is kept", capsys.readouterr().err)
    assert (tmp_path / file).read_bytes() == THEIRS and len(list(tmp_path.glob("00000*"))) == 2


def test_a_file_saved_under_an_interrupted_jobs_name_is_kept_and_named(case, trained, tmp_path, capsys, monkeypatch):
    def press_ctrl_c(*_):
        raise KeyboardInterrupt

    batch, video = f"batch {case} --model {trained} --out {tmp_path}", tmp_path / "00000.mp4"
    with monkeypatch.context() as patch:
        patch.setattr("codance.jobs.lazy_pipeline.LazyPipeline.frames", press_ctrl_c)
        assert run(batch) == "130"
    write_video(video, list_pictures(case / "target"), 16)  # it even has codance's comment
    mine = video.read_bytes()
    assert "1 of 1 failed" in run(batch)
    assert f"{video}: was not written by codance" in capsys.readouterr().err and video.read_bytes() == mine
    video.unlink()
    assert run(batch) is None


def test_another_systems_scores_are_kept_and_ours_get_another_name(case, tmp_path, capsys):
    shutil.copytree(case / "target", tmp_path / case.name)
    put(tmp_path / "metrics.json")
    for _ in range(2):
        assert run(f"evaluate {case} {tmp_path} --metrics l1") is None
    assert (tmp_path / "metrics.json").read_bytes() == THEIRS
    assert json.loads((tmp_path / "codance-metrics.json").read_text())["mean"] == {"l1": 0}
    assert f"Wrote {tmp_path}/codance-metrics.json and {tmp_path}/report.html" in capsys.readouterr().out


def test_your_pictures_and_folders_in_a_dataset_are_left_alone(videos, tmp_path):
    run(prepare := f"prepare {videos[0]} --references 1 --out {tmp_path}/data")
    names = ["contact-sheets/001.jpg", "contact-sheets/2024.jpg", "clips/stray/notes.txt"]
    files = [put(tmp_path / "data" / name) for name in names]
    assert run(prepare) is None
    assert [file.read_bytes() for file in files] == [THEIRS] * 3
    assert [clip.folder.name for clip in Dataset.open(tmp_path / "data").clips()] == ["a"]
    assert Image.open(tmp_path / "data/contact-sheets/002.jpg").width == 1600


def test_an_edited_dataset_index_is_not_overwritten(videos, tmp_path):
    run(prepare := f"prepare {videos[0]} --references 1 --out {tmp_path}/data")
    index = tmp_path / "data/dataset.json"
    put(index, edited := index.read_bytes().replace(b"{}", b'{"b.mp4": "blurry"}'))
    assert "has been edited" in run(prepare) and index.read_bytes() == edited


def test_a_cache_does_not_replace_a_strangers_index_or_entry(train, small, tmp_path):
    index = put(tmp_path / "cache/index.json")
    train(f"data.cache={index.parent}", "steps=1")
    entry = put(next(index.parent.glob("text-*")))
    assert f"{entry}: was not" in run(f"train {' '.join(small)} data.cache={index.parent} output={tmp_path}/run")
    assert index.read_bytes() == entry.read_bytes() == THEIRS


@pytest.mark.parametrize("has_origin", [True, False])
def test_a_case_does_not_pass_for_that_of_another_video(videos, tmp_path, capsys, has_origin):
    monday, tuesday = (f"cases {folder} --out {tmp_path}/cases" for folder in videos)
    run(monday)
    if not has_origin:
        (tmp_path / "cases/a/.source.json").unlink()
    before = contents(tmp_path / "cases")
    assert run(monday) is None
    assert "no clip" in run(tuesday) and "a case of another video" in capsys.readouterr().err
    assert "no clip" in run(f"{monday} --fps 8")
    assert contents(tmp_path / "cases") == before


def test_import_writes_into_an_empty_working_directory(commands, trained, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert run(commands["import"][0].format(out=".")) is None
    assert contents(Path()).keys() == contents(trained / "adapter").keys()
    assert run(commands["import"][0].format(out=".")) == "error: .: is not empty; choose a new folder"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
@pytest.mark.parametrize(("command", "made"), [("prepare", "clips/a"), ("cases", "a")])
def test_a_clip_with_a_latin_1_name_is_left_out_in_one_line(videos, tmp_path, capsys, command, made):
    folder = videos[0].rename(tmp_path / os.fsdecode(b"\xe9t\xe9"))
    for suffix in (".mp4", ".json"):
        shutil.copy(folder / f"a{suffix}", folder / (os.fsdecode(b"caf\xe9") + suffix))
    assert run(f"{command} {folder} --out {tmp_path}/out") is None
    assert r"/caf\xe9.mp4: its name is not UTF-8; rename it" in capsys.readouterr().err
    assert (tmp_path / "out" / made / "poses.json").exists()


@pytest.mark.parametrize("command", ["prepare {folder}", "cases {folder}", "batch {folder}/jobs.csv --model {model}"])
def test_a_video_over_the_size_limit_is_refused_before_it_is_hashed(
    command, videos, case, trained, tmp_path, capsys, monkeypatch
):
    def guarded_digest(file, *given):
        assert os.fstat(file.fileno()).st_size <= MAX_BYTES
        return file_digest(file, *given)

    file_digest = hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", guarded_digest)
    os.truncate(videos[0] / "a.mp4", MAX_BYTES + 1)  # sparse
    (videos[0] / "jobs.csv").write_text(f"image,motion\n{case}/reference.png,a.mp4\n")
    assert run(command.format(folder=videos[0], model=trained) + f" --out {tmp_path}/out")
    assert "larger than the limit of 65,536 MB" in capsys.readouterr().err


# What earlier releases wrote. These samples are never regenerated.


@pytest.fixture(params=["unrecorded", "1"])
def stored(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "stored", copy_function=shutil.copy)


@pytest.mark.parametrize(("form", "other", "left"), [("mp4", "png", "a"), ("png", "mp4", "a.mp4")])
def test_stored_results_are_replaced(stored, trained, form, other, left):
    again = shutil.copytree(stored / form, stored / "again")
    assert run(f"batch {stored}/cases --model {trained} --out {again} --format {form}") is None
    assert fingerprint(again) != fingerprint(stored / form)
    assert run(f"batch {stored}/cases --model {trained} --out {stored / form} --format {other}") is None
    assert [each.name for each in (stored / form).glob("a*")] == [left]


def test_stored_results_that_were_edited_are_kept(stored, trained):
    put(stored / "mp4/a.mp4", (stored / "mp4/a.mp4").read_bytes() + b"a chapter mark")
    Image.open(stored / "png/a/00001.png").rotate(90).save(stored / "png/a/00001.png")
    for form in ("mp4", "png"):
        before = fingerprint(stored / form)
        assert "1 of 1 failed" in run(f"batch {stored}/cases --model {trained} --out {stored / form} --format {form}")
        assert fingerprint(stored / form) == before


def test_a_stored_case_is_known_for_its_videos(stored):
    assert run(f"cases {STORED}/unrecorded/videos --out {stored}/cases") is None


def test_stored_scores_are_replaced(stored):
    assert run(f"evaluate {stored}/cases {stored}/mp4 --metrics l1") is None
    assert list(json.loads((stored / "mp4/metrics.json").read_text())["mean"]) == ["l1"]
    assert not list(stored.glob("mp4/codance-*"))


@pytest.mark.parametrize("version", ["1", "2", "3", "4", "5"])
def test_a_stored_dataset_and_its_runs_checkpoints_are_ours(version, case, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED.with_name("stored") / version, tmp_path / "copy"))
    folder = interrupt(Path("run"), after=2)
    assert run("train run/config.yaml checkpoint_every=1 keep_checkpoints=1") is None
    assert [each.name for each in folder.glob("checkpoints/*")] == ["step-00000003"]

    record = Dataset.open(Path("dataset")).clip("00000").record()
    record.model_copy(update={"footage_fingerprint": fingerprint(case / "target")}).write(
        Path("dataset/clips/00000/clip.json")
    )
    assert run(f"prepare {case} --min-frames 1 --out dataset") is None
    assert Dataset.open(Path("dataset")).clip("00000").record().frames == 2 != record.frames


def test_a_record_from_a_later_release_is_refused(tmp_path):
    write_frames(output := OutputFolder(tmp_path), "a")
    put(next(tmp_path.glob(".codance/*.json")), b'{"format_version": 2}')
    with pytest.raises(FromLaterRelease):
        write_frames(output, "b")
