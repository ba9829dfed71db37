"""`codance cases` and `codance batch`."""

import json
import shutil
import threading
from collections import Counter

import numpy as np
import pytest
from support.launching import REAL_RANKS, Job, launch
from support.paths import ROOT

from codance import CodanceError, read_video, write_video
from codance.cli import main
from codance.core.fingerprint import fingerprint
from codance.infer import CoDancePipeline
from codance.jobs.manifest import read_manifest
from codance.media.masks import read_mask
from codance.media.pictures import list_pictures, read_picture
from codance.pose.files import read_poses, write_poses

pytestmark = pytest.mark.slow

BATCH = ROOT / "infer/batch.py"


@pytest.fixture
def batch(trained, capsys):
    def run(jobs, out, *options):
        main(list(map(str, ["batch", jobs, "--out", out, "--model", trained, *options])))
        return capsys.readouterr().out.splitlines()[-1].partition(": ")[2]

    return run


@pytest.fixture
def own_cases(cases, tmp_path):
    return shutil.copytree(cases / "wide", tmp_path / "cases")


def test_a_case_is_the_same_alone_and_in_a_batch_that_loads_once(batch, cases, tmp_path, monkeypatch):
    loads, load = [], CoDancePipeline.__init__
    monkeypatch.setattr(CoDancePipeline, "__init__", lambda *given: loads.append(load(*given)))
    assert batch(cases, tmp_path / "all", "--format", "png") == "5 made, and 0 already up to date"
    assert len(loads) == 1
    batch(cases / "wide/00002", tmp_path / "alone", "--format", "png")
    assert fingerprint(tmp_path / "alone/00002") == fingerprint(tmp_path / "all/wide-00002")
    assert fingerprint(tmp_path / "alone/00002") != fingerprint(tmp_path / "all/wide-00001")


def test_only_what_has_changed_is_made_again(batch, own_cases, train, tmp_path):
    out = tmp_path / "out"
    batch(own_cases, out)
    own_cases = own_cases.rename(tmp_path / "moved")
    assert batch(own_cases, out).startswith("0 made")
    (own_cases / "00001/prompt.txt").write_text("Another prompt")
    (out / "00002.mp4").unlink()
    assert batch(own_cases, out).startswith("2 made")
    for change in (["--model", train("seed=1")], ["--seed", 1], ["--protocol", "single"], ["--format", "png"]):
        assert batch(own_cases, out, *change).startswith("3 made")
    assert sorted(each.name for each in out.glob("0*")) == ["00000", "00001", "00002"]


def test_bad_cases_are_listed_and_no_old_result_passes_for_a_new_one(batch, own_cases, refusal, tmp_path, capsys):
    (out := tmp_path / "out").mkdir()
    batch(own_cases, out)
    (own_cases / "00000/poses.json").write_text("[]")
    (own_cases / "00001/mask.png").unlink()
    with pytest.raises(SystemExit, match="2 of 3 failed"):
        batch(own_cases, out, "--seed", 1)
    printed = capsys.readouterr()
    assert "Failed 00000: " in printed.err and "00001/mask.png: No such file" in printed.err and "1 made" in printed.out
    assert "outdated result for 00000, 00001" in refusal("evaluate", own_cases, out)


def test_someone_elses_video_is_not_overwritten(batch, cases, tmp_path):
    (tmp_path / "00000.mp4").write_text("theirs")
    with pytest.raises(SystemExit, match="1 of 1 failed"):
        batch(cases / "wide/00000", tmp_path)
    assert (tmp_path / "00000.mp4").read_text() == "theirs"


def test_a_users_files_beside_and_among_the_results_are_kept(batch, cases, tmp_path):
    batch(case := cases / "wide/00000", tmp_path)
    (tmp_path / "00000").mkdir()
    (tmp_path / "00000/1.png").write_text("theirs")
    batch(case, tmp_path, "--seed", 1)
    batch(case, out := tmp_path / "frames", "--format", "png")
    (out / "00000/notes.txt").write_text("theirs")
    with pytest.raises(SystemExit, match="1 of 1 failed"):
        batch(case, out, "--format", "png", "--seed", 1)
    batch(case, out)
    assert (tmp_path / "00000/1.png").exists() and (out / "00000/notes.txt").exists()


def test_a_mistyped_command_or_less_memory_costs_no_result_but_a_changed_case_does(batch, own_cases, refusal, tmp_path):
    batch(own_cases, out := tmp_path / "out")
    with pytest.raises(SystemExit, match="as even numbers"):
        batch(own_cases, out, "--height", 101, "--width", 100)
    assert batch(own_cases, out, "--memory", 20).startswith("0 made")
    shutil.copy(own_cases / "00000/poses.json", own_cases / "00001")
    assert "an outdated result for 00001;" in refusal("evaluate", own_cases, out)


def test_a_job_gets_the_savings_of_its_own_size(batch, own_cases, tmp_path, monkeypatch, at_any_size):
    files = "00000/reference.png,00000/mask.png,00000/poses.json,1"
    (own_cases / "jobs.csv").write_text(
        f"name,image,mask,motion,frames,height,width\na,{files},32,32\nb,{files},288,288"
    )
    tiled, denoise = [], CoDancePipeline.denoise
    monkeypatch.setattr(
        CoDancePipeline, "denoise", lambda own, *a: tiled.append(own.memory_plan.tile_vae) or denoise(own, *a)
    )
    batch(own_cases / "jobs.csv", tmp_path / "out", "--memory", 1.55)
    assert tiled == [False, True]


@pytest.mark.parametrize("protocol", ["all", "single"])
@pytest.mark.usefixtures("at_any_size")
def test_the_model_gets_the_skeletons_as_given_and_results_lie_on_their_case(batch, tmp_path, monkeypatch, protocol):
    main(f"synth --out {tmp_path}/cases --count 1 --subjects 3 --frames 3 --height 75 --width 131".split())
    case, prepared_inputs = tmp_path / "cases/00000", []
    monkeypatch.setattr(
        "codance.jobs.lazy_pipeline.LazyPipeline.frames",
        lambda _model, prepared, *_: prepared_inputs.append(prepared) or [prepared.picture],
    )
    batch(case, tmp_path / "out", "--protocol", protocol, "--format", "png", "--height", 160, "--width", 240)
    given = read_poses(case / "poses.json").points[:, : 3 if protocol == "all" else 1]
    np.testing.assert_allclose(prepared_inputs[0].poses.points, given * 240 / 131, atol=1)
    pose = read_poses(case / "reference_pose.json").points
    np.testing.assert_allclose(prepared_inputs[0].reference_pose.points, pose * 240 / 131, atol=1)
    result, reference = read_picture(tmp_path / "out/00000/00000.png"), read_picture(case / "reference.png")
    assert np.abs(result.astype(int) - reference).mean() < 1


def test_a_manifests_job_is_what_animate_makes(batch, trained, own_cases, tmp_path):
    files = {"image": "00000/reference.png", "mask": "00000/mask.png", "motion": "00001/poses.json"}
    (own_cases / "jobs.jsonl").write_text(json.dumps(files | {"name": "a b", "seed": 4, "mirror": [1], "frames": 5}))
    batch(own_cases / "jobs.jsonl", tmp_path / "out")
    options = " ".join(f"--{key} {own_cases / file}" for key, file in files.items())
    main(f"animate --model {trained} {options} --seed 4 --mirror 1 --frames 5 --out {tmp_path}/one.mp4".split())
    assert (tmp_path / "one.mp4").read_bytes() == (tmp_path / "out/a b.mp4").read_bytes()


CLEAN = 'image,motion,box,motion_fps,prompt\na.png,b.json,"1,2,3,4|5,6,7,8",29.97,"Two, dancing"\nc.png,b.json,,,\n'


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My jobs\n\n,,\n" + CLEAN.replace("\nc", "\n,,,,\n\nc"),
        "sep=;\nImage ;MOTION;Box;Motion FPS;Prompt;\na.png;b.json;1,2,3,4 | 5,6,7,8;29,97;Two, dancing;\nc.png;b.json",
        "image\tmotion\tbox\tmotion-fps\tprompt\na.png\tb.json\t1 2 3 4|5 6 7 8\t29.97\tTwo, dancing\nc.png\tb.json\n",
        CLEAN.replace("prompt\n", "prompt,My notes\n").replace('dancing"', 'dancing",redo'),
        '{"Image": "a.png", "motion": "b.json", "box": [[1, 2, 3, 4], [5, 6, 7, 8]], "motion_fps": 29.97, '
        '"prompt": "Two, dancing"}\n\n{"image": "c.png", "motion": "b.json", "prompt": null}',
    ],
    ids=["windows", "title and empty rows", "semicolons", "tabs", "notes", "json lines"],
)
def test_a_manifest_as_users_save_it_is_the_clean_one(tmp_path, text):
    for name, content in (("clean", CLEAN), ("saved", text)):
        (tmp_path / name).write_bytes(content.encode())
    jobs = read_manifest(tmp_path / "saved", {})
    assert jobs == read_manifest(tmp_path / "clean", {}) and list(jobs) == ["a-b", "c-b"]
    assert (jobs["a-b"].image, jobs["a-b"].box) == (tmp_path / "a.png", [(1, 2, 3, 4), (5, 6, 7, 8)])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("picture,motion\na,b", "no row names the columns"),
        ("image,motion", "holds no jobs"),
        ("image,motion,promt\na,b,c", "line 2: unknown key 'promt'; did you mean 'prompt'"),
        ("image,motion,negative prompt\na,b,c", "line 2: unknown key 'negative_prompt'"),
        ("image,motion,prompt\na,b,Two, dancing", "line 2: a cell has no heading"),
        ("image,motion,box\na,b,1", "line 2: box: 1: expected four numbers"),
        ("image,motion\na,b\nA,b", "line 3: 'A-b' is also the result of line 2"),
        ("image,motion,name\na,b,../c", "a plain file name"),
        ('[{"image": "a"}]', "not JSON Lines"),
    ],
)
def test_a_manifest_that_cannot_be_used_is_refused_by_line(tmp_path, text, cause):
    (tmp_path / "jobs").write_text(text)
    with pytest.raises(CodanceError, match=cause):
        read_manifest(tmp_path / "jobs", {})


def test_someone_who_comes_in_late_counts_neither_for_nor_against_a_result(tmp_path, monkeypatch):
    main(f"synth --out {tmp_path}/drawn --count 1 --subjects 2 --frames 5".split())
    poses, labels = read_poses(tmp_path / "drawn/00000/poses.json"), read_mask(tmp_path / "drawn/00000/mask.png")
    poses.joints[0, 1] = 0
    write_poses(tmp_path / "truth/a.json", poses)
    write_video(tmp_path / "truth/a.mp4", list_pictures(tmp_path / "drawn/00000/target"), 16)
    monkeypatch.setattr("codance.subjects.masks.Segmenter.__call__", lambda *_: labels * (labels == 1))
    main(f"cases {tmp_path}/truth --out {tmp_path}/cases".split())
    main(f"evaluate {tmp_path}/cases {tmp_path}/truth --metrics count,keypoint_map".split())
    assert json.loads((tmp_path / "truth/metrics.json").read_text())["mean"] == {"keypoint_map": 1, "count": 1}


class TestRealRanks:
    pytestmark = REAL_RANKS

    @pytest.mark.parametrize("launcher", ["torchrun", pytest.param("accelerate", marks=pytest.mark.thorough)])
    def test_two_ranks_after_a_kill_make_the_same_frames(self, batch, trained, cases, tmp_path, launcher):
        options = ["--format", "png", "--steps", 30]
        batch(cases, tmp_path / "one", *options)
        arguments = [BATCH, cases, "--model", trained, *options, "--out", out := tmp_path / "two"]
        with Job("python", *arguments) as job:
            job.wait_until(lambda: any(out.glob("tall-*")) and any(out.glob(".partial-*")))
        output = launch(launcher, *arguments)
        assert "Rank 1" in output and "5 made" not in output
        assert fingerprint(out) == fingerprint(tmp_path / "one")


@pytest.mark.slow
def test_real_groups_become_cases_and_are_scored(batch, footage, tmp_path):
    for name in ("duo_night_square", "group_seated_musicians"):
        main(f"cases {footage}/clips/{name}.mp4 --poses {footage}/poses --out {tmp_path}/cases --frames 5".split())
        case = tmp_path / "cases" / name
        assert (case / "prompt.txt").read_text() == "Two people are dancing\n"
        np.testing.assert_array_equal(read_picture(case / "reference.png"), read_video(case / "target.mp4").frames[0])
        noses = read_poses(case / "poses.json").joints[0, :, 0, :2].astype(int)
        assert read_mask(case / "mask.png")[noses[:, 1], noses[:, 0]].tolist() == [1, 2]
    batch(tmp_path / "cases", tmp_path / "out")
    main(f"evaluate {tmp_path}/cases {tmp_path}/out --metrics psnr".split())
    scores = json.loads((tmp_path / "out/metrics.json").read_text())
    assert len(scores["cases"]) == 2 and scores["mean"]["psnr"] < scores["still"]["mean"]["psnr"]


def test_the_next_job_is_prepared_and_the_last_written_while_one_samples(batch, own_cases, tmp_path, monkeypatch):
    from codance.jobs import batch as module

    third_is_prepared, second_samples, counts = threading.Event(), threading.Event(), Counter()

    def watched(name, at_call, action, owner=module):
        function = getattr(owner, name)

        def call(*arguments):
            counts[name] += 1
            if counts[name] == at_call:
                action()
            return function(*arguments)

        monkeypatch.setattr(owner, name, call)

    waits = []  # in a batch that did one thing at a time, both would run out
    watched("prepare_case", 3, third_is_prepared.set)
    watched("denoise", 2, lambda: (second_samples.set(), waits.append(third_is_prepared.wait(60))), CoDancePipeline)
    watched("write_case", 1, lambda: waits.append(second_samples.wait(60)))
    batch(own_cases, tmp_path / "overlapped")
    assert waits == [True, True]
    monkeypatch.setattr(module, "MAX_HELD_BYTES", 0)
    batch(own_cases, tmp_path / "streamed")
    for video in (tmp_path / "streamed").glob("*.mp4"):
        assert video.read_bytes() == (tmp_path / "overlapped" / video.name).read_bytes()
