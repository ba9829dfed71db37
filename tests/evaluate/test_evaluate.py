"""`codance evaluate`, from folders to metrics.json and the page."""

import json
import shutil
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.stats
import torch
from support.browser import HOSTILE, assert_fits, assert_plays, open_browser
from torch import nn

from codance import read_video, write_video
from codance.cli import main
from codance.evaluate.frames import is_copy
from codance.evaluate.networks import NETWORKS, Network
from codance.evaluate.pixels import mean_psnr
from codance.media.pictures import list_pictures, read_picture, write_picture
from codance.pose.dwpose import DETECTOR, ESTIMATOR
from codance.pose.files import read_poses, write_poses


@pytest.fixture
def bench(cases, tmp_path):
    """Three cases, and a system that answers case n with its truth, darkened by n + 1."""
    shutil.copytree(cases / "wide", tmp_path / "cases")
    for number, case in enumerate(sorted((tmp_path / "cases").iterdir())):
        for file in list_pictures(case / "target"):
            write_picture(file, frame := read_picture(file).clip(9))
            write_picture(tmp_path / "ours" / case.name / file.name, frame - number - 1)
    return tmp_path


def evaluate(bench, metrics, *folders):
    absent = ["--networks", str(bench), "--dwpose", str(bench)]
    main(["evaluate", *(str(bench / name) for name in ("cases", "ours", *folders)), "--metrics", metrics, *absent])
    return json.loads((bench / "ours/metrics.json").read_text())


def test_means_intervals_and_what_is_missing(bench, capsys):
    scores = evaluate(bench, "L1, error-ratio,fvd,oks")
    assert [case["l1"] for case in scores["cases"].values()] == [1, 2, 3]
    assert scores["interval"]["l1"] == pytest.approx(scipy.stats.ttest_1samp([1, 2, 3], 0).confidence_interval())
    assert (scores["mean"]["l1"], list(scores["mean"]), scores["still"]["mean"]["error_ratio"]) == (
        2,
        ["l1", "error_ratio"],
        1,
    )
    assert "needs i3d_pretrained_400.pt" in scores["missing"]["fvd"] and "DWPose" in scores["missing"]["oks"]
    assert "Missing FVD: needs i3d" in capsys.readouterr().out


def test_two_systems_are_compared_case_by_case(bench, capsys):
    for darkening, case in zip((2, 3, 5), sorted((bench / "cases").iterdir()), strict=True):
        for file in list_pictures(case / "target"):
            write_picture(bench / "peer" / case.name / file.name, read_picture(file) - darkening)
    evaluate(bench, "l1", "peer")
    paired = json.loads((bench / "peer/metrics.json").read_text())["paired"]
    assert paired["l1"]["interval"] == pytest.approx(scipy.stats.ttest_rel([2, 3, 5], [1, 2, 3]).confidence_interval())
    for text in (capsys.readouterr().out, (bench / "ours/report.html").read_text()):
        assert "+1.33 ± 1.43 (no clear difference)" in text


def test_a_datasets_held_out_clips_are_cases(own_dataset, trained, tmp_path, refusal):
    (own_dataset / "held-out.txt").write_text("wide-00001\ntall-00000")
    main(["batch", str(own_dataset), "--model", str(trained / "best"), "--out", str(tmp_path / "ours")])
    assert sorted(file.name for file in tmp_path.glob("ours/*.mp4")) == ["tall-00000.mp4", "wide-00001.mp4"]
    for name in ("wide-00001", "tall-00000"):
        shutil.copy(own_dataset / f"clips/{name}/video.mp4", tmp_path / f"ours/{name}.mp4")
    main(["evaluate", str(own_dataset), str(tmp_path / "ours"), "--metrics", "l1"])
    assert json.loads((tmp_path / "ours/metrics.json").read_text())["mean"] == {"l1": 0}
    (own_dataset / "held-out.txt").write_text("")
    assert "no clip is held out" in refusal("batch", own_dataset, "--model", "nano", "--out", tmp_path / "ours")


def test_keypoints_beside_the_results_need_no_estimator(bench):
    for case in (bench / "cases").iterdir():
        shutil.copy(case / "poses.json", bench / f"ours/{case.name}.json")
    scores = evaluate(bench, "oks,count,keypoint_map")
    assert scores["mean"] == {"oks": 1, "keypoint_map": 1, "count": 1} and scores["still"]["mean"]["oks"] < 0.9
    assert scores["cases"]["00000"]["subjects"] == {"1": {"oks": 1}}


@pytest.mark.thorough
def test_the_zero_shot_table_on_real_clip_and_dino(bench):
    for name in ("00001", "00002"):
        shutil.rmtree(bench / "cases" / name)
    shutil.copy(bench / "cases/00000/poses.json", bench / "ours/00000.json")
    scores = evaluate(bench, "zero-shot")
    ours, still = scores["mean"], scores["still"]["mean"]
    assert still["dino"] == pytest.approx(1, abs=1e-5) and 0.3 < ours["dino"] < 0.999
    assert ours["h"] == pytest.approx(2 * ours["dino"] / (ours["dino"] + 1))
    if reason := scores["missing"].get("clip_i"):
        pytest.skip(reason)
    assert still["clip_i"] == pytest.approx(1, abs=1e-5) and 0.5 < ours["clip_i"] < 0.999


def test_without_them_dwpose_looks_at_the_results(bench, dwpose):
    for file in bench.glob("ours/*/*.png"):
        write_picture(file, read_picture(file) * 0)
    main(f"evaluate {bench}/cases {bench}/ours --metrics oks,count --dwpose {dwpose}".split())
    assert json.loads((bench / "ours/metrics.json").read_text())["mean"] == {"oks": 0, "count": 0}


def test_a_frechet_distance_says_what_it_rests_on(bench, monkeypatch):
    for name in ("fid", "fvd"):
        colours = Network("w.pt", lambda _: nn.Linear(1, 1), lambda _, x: x.mean((2, 3, 4)), NETWORKS[name].side)
        monkeypatch.setitem(NETWORKS, name, colours)
    torch.save({}, bench / "w.pt")
    scores = evaluate(bench, "fid,fvd")
    assert scores["samples"] == {"fid": 33} and scores["mean"]["fid"] >= 3 * 2**2 - 1e-3
    assert "too few samples" in scores["missing"]["fvd"]


def test_a_peers_larger_video_is_scored_at_the_cases_size(bench):
    for case in (bench / "cases").iterdir():
        frames = (read_picture(file).repeat(2, 0).repeat(2, 1) for file in list_pictures(case / "target"))
        write_video(bench / f"peer/{case.name}.MOV", frames, 30)
    evaluate(bench, "psnr", "peer")
    assert json.loads((bench / "peer/metrics.json").read_text())["mean"]["psnr"] > 28


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda result: shutil.rmtree(result), "no finished result for 00001"),
        (lambda result: (result / "00010.png").unlink(), "has 10 frames, but case 00001 has 11"),
        (lambda result: result.with_suffix(".mp4").touch(), "case 00001 has two results"),
        (lambda result: write_picture(result / "00003.png", np.zeros((9, 9, 3), np.uint8)), "00001: is 9x9"),
        (lambda result: shutil.rmtree(result.parents[1] / "cases/00001/target"), "00001: has no true video"),
    ],
)
def test_a_case_is_never_dropped_from_the_mean(bench, refusal, spoil, cause):
    spoil(bench / "ours/00001")
    assert cause in refusal("evaluate", bench / "cases", bench / "ours", "--metrics", "psnr")
    assert not (bench / "ours/metrics.json").exists()


@pytest.mark.slow
def test_the_report_plays_in_a_browser_and_text_stays_text(bench):
    (bench / "cases/00000/prompt.txt").write_text(HOSTILE)
    shutil.copytree(bench / "ours", bench / "<b>peer")
    evaluate(bench, "l1,fid", "<b>peer")
    alone, requests = shutil.copy(bench / "ours/report.html", bench / "alone.html"), []
    with open_browser() as browser:
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url[:5]))
        page.goto(alone.as_uri())
        assert_fits(page)
        assert_plays(page.locator("video").first)
        assert page.locator("video[controls]").count() == 0
        assert page.locator("video").first.evaluate("video => video.videoWidth") == 5 * 320
        assert (page.locator(".prompt").first.inner_text(), page.locator("img, b").count()) == (HOSTILE, 0)
        assert page.locator("#means td").first.inner_text() == "2.00 ± 2.48"
    assert [each for each in requests if each != "data:"] == ["file:"]


def test_copies_of_the_reference_count_in_no_metric(bench, monkeypatch):
    colours = Network("w.pt", lambda _: nn.Linear(1, 1), lambda _, x: x.mean((2, 3, 4)))
    monkeypatch.setitem(NETWORKS, "fid", colours)
    torch.save({}, bench / "w.pt")
    still = []
    for case in (bench / "cases").iterdir():
        reference = read_picture(case / "reference.png")
        write_picture(case / "target/00000.png", reference)
        write_picture(case / "target/00001.png", reference ^ 1)
        frames = [read_picture(file).astype(float) for file in list_pictures(case / "target")[2:]]
        still += [10 * np.log10(255**2 / np.square(frame - reference).mean()) for frame in frames]
        poses = read_poses(case / "poses.json")
        poses.joints[:2, ..., :2] += 9
        write_poses(bench / f"ours/{case.name}.json", poses)
    scores = evaluate(bench, "psnr,l1,oks,fid")
    assert scores["still"]["mean"]["psnr"] == pytest.approx(np.mean(still))
    assert (scores["mean"]["l1"], scores["mean"]["oks"]) == pytest.approx((2, 1))
    assert (scores["samples"]["fid"], scores["unscored_frames"]["00000"]) == (27, [0, 1])


def test_compression_makes_a_copy_and_a_small_movement_does_not(tmp_path):
    picture = np.tile(np.linspace(50, 150, 320).astype(np.uint8)[:, None], (240, 1, 3))
    write_video(tmp_path / "a.mp4", [picture], 16, crf=23)
    moved = picture.copy()
    moved[:5, :5] += 80
    assert is_copy(read_video(tmp_path / "a.mp4").frames[0], picture) and not is_copy(moved, picture)


def test_an_exact_frame_counts_as_rounding_and_a_better_one_never_lowers_the_psnr():
    assert mean_psnr([0, 1e-6, 650.25, 6502.5]) == pytest.approx((2 * 58.92 + 30) / 4, abs=0.01)
    scores = [mean_psnr([error, 100]) for error in (0, 0.01, 0.1, 1, 10)]
    assert scores == sorted(scores, reverse=True)
    assert mean_psnr([0, 0]) == mean_psnr([1e-9]) == 100


@pytest.mark.parametrize(
    ("error", "cause"),
    [(KeyError("x"), "a bug"), (RuntimeError("x"), "a bug"), (torch.OutOfMemoryError("x"), "error: out of memory")],
)
def test_only_a_failed_download_makes_a_metric_missing(bench, refusal, monkeypatch, error, cause):
    monkeypatch.setattr("timm.create_model", Mock(side_effect=error))
    command = ("evaluate", bench / "cases", bench / "ours", "--metrics", "identity")
    assert cause in refusal(*command, is_a_bug=cause == "a bug")
    monkeypatch.setattr("timm.create_model", Mock(side_effect=ConnectionError("offline")))
    assert "offline" in evaluate(bench, "identity")["missing"]["identity"]


def test_damaged_or_foreign_weights_are_not_missing(bench, refusal):
    command = "evaluate", bench / "cases", bench / "ours", "--networks", bench, "--dwpose", bench, "--metrics"
    torch.save({}, bench / NETWORKS["fid_vid"].file_name)
    for name in (NETWORKS["fvd"].file_name, DETECTOR, ESTIMATOR):
        (bench / name).write_bytes(b"damaged")
    for metric in ("fid_vid", "fvd", "oks"):
        assert "cannot load" in refusal(*command, metric)


def test_memory_does_not_grow_with_the_frames(tmp_path):
    peaks = []
    for frames in (5, 5, 40):  # the first run pays for imports
        bench = tmp_path / str(len(peaks))
        main(f"synth --out {bench}/cases --count 1 --frames {frames} --height 160 --width 256".split())
        shutil.copytree(bench / "cases/00000/target", bench / "ours/00000")
        tracemalloc.start()
        evaluate(bench, "psnr,background_change")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 20 * 160 * 256 * 3
