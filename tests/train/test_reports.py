"""The reports on a dataset and on runs, in a real browser, and at a size that a studio reaches."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support.browser import HOSTILE, assert_fits, assert_plays, open_browser

from codance.cli import main
from codance.core.ownership import claim_folder
from codance.data.dataset import Dataset
from codance.data.prepare.previews import Previews, write_previews
from codance.data.prepare.report import write_report
from codance.distributed.ranks import Ranks
from codance.train import Callback, TrainConfig, train
from codance.train.charts import BOTTOM, LEFT, RIGHT, TOP, Chart

NAME = "<i>#a?%20 é"


def test_a_charts_points_lie_where_its_ticks_say():
    chart = Chart.of("", [np.array([(0, 0.2), (500, 0.3), (1000, 0.4), (1000, np.nan)]), np.zeros((0, 2))])
    assert chart.lines[0].tolist() == [[LEFT, BOTTOM], [(LEFT + RIGHT) / 2, chart.y_ticks["0.3"]], [RIGHT, TOP]]
    assert (chart.x_ticks["0"], chart.x_ticks["1,000"]) == (LEFT, RIGHT)


def test_the_report_is_kept_up_to_date_and_a_users_own_is_kept(small, tmp_path, refusal):
    seen = []

    class Watch(Callback):
        def on_step_end(self, trainer, row):
            if row["step"] == 3:
                seen.append((tmp_path / "report.html").read_text())
                main(["report", str(tmp_path)])  # while the run holds its folder

    train(TrainConfig.from_arguments([*small, "sample_every=2", f"output={tmp_path}"]), callbacks=[Watch()])
    assert "Step 2 of 4" in seen[0] and "Step 4 of 4" in (tmp_path / "report.html").read_text()
    (tmp_path / "report.html").write_text("Mine")
    main(["report", str(tmp_path)])
    assert (tmp_path / "report.html").read_text() == "Mine" and (tmp_path / "codance-report.html").exists()
    assert "not a run" in refusal("report", tmp_path, tmp_path / "samples")


@pytest.mark.slow
def test_runs_of_100_000_steps_can_be_compared_in_a_browser(train, tmp_path):
    short = train("sample_every=2", "data.composed=1", f"sampling.negative_prompt={HOSTILE}")
    long = shutil.copytree(short, tmp_path / NAME)
    rows = ({"step": step, "loss": step**-0.2, "held_out_loss": step**-0.1} for step in range(1, 100_001))
    (long / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"step": 10')
    for step in range(100, 100_001, 100):
        shutil.copy(short / "samples/step-00000002-0.mp4", long / f"samples/step-{step:08}-0.mp4")
    main(["report", str(short), str(long)])
    assert (short / "report.html").stat().st_size < 100_000

    with open_browser() as browser:
        page = browser.new_page()
        page.goto((short / "report.html").as_uri())
        assert_fits(page)
        assert "fell by 68%, from 1 at step 1 to 0.3162 at step 100,000" in page.locator(".verdict").last.inner_text()
        assert page.locator("img, b, i").count() == 0 and HOSTILE in page.locator(".settings").last.text_content()
        assert page.locator("svg").first.locator("polyline").count() == 2
        for position, steps in (("1002", ("4", "100,000")), ("0", ("0", "0"))):
            page.locator("#step").fill(position)
            assert page.locator(".samples .note").all_inner_texts() == [f"at step {step}" for step in steps]
            assert_plays(page.locator(".samples").last.locator("video").first)
        assert_plays(page.locator("#groups video").first)


@pytest.mark.slow
def test_a_dataset_of_2_000_clips_plays_and_sorts_in_a_browser(own_dataset):
    dataset = Dataset.open(own_dataset)
    dataset = replace(dataset, record=dataset.record.model_copy(update={"left_out": {"/a/b.mp4": HOSTILE}}))
    first = dataset.clips()[0]
    with claim_folder(own_dataset) as output:
        previews = write_previews(dataset, output, Ranks())
        clips = dict(previews.clips)
        for number in range(1995):
            clip = dataset.clip(f"{NAME}{number}")
            clip.folder.mkdir()
            clip.record_file.write_text(first.record().model_copy(update={"frames": 20 + number}).model_dump_json())
            clip.caption_file.write_text(HOSTILE)
            clips[clip] = clips[first]
        file = write_report(dataset, Previews(clips, {}, previews.groups), output)

    with open_browser() as browser:
        page = browser.new_page()
        page.goto(file.as_uri())
        assert_fits(page)
        assert_plays(page.locator("#groups video").first)
        assert page.locator("img, b, i").count() == 0 and HOSTILE in page.locator("#left-out").inner_text()
        page.locator("#sort").select_option("seconds")
        longest = page.locator("article").first
        assert_plays(longest.locator("video"))
        assert longest.inner_text().startswith(f"{NAME}1994") and longest.locator(".caption").inner_text() == HOSTILE
        assert_plays(page.locator("article video").last)
        assert page.locator("article").count() == 2000 and page.locator("video[src]").count() < 30
        page.locator("#find").fill("TALL-")
        assert page.locator("article:not([hidden])").count() == 2


def test_a_datasets_report_follows_its_corrections(own_dataset):
    dataset = Dataset.open(own_dataset)
    before = set(dataset.previews_folder.iterdir())
    first, second, *_ = dataset.clips()
    shutil.copy(second.poses, first.poses)
    first.caption_file.write_text("Corrected")
    second.video.write_text("damaged")
    main(["report", str(own_dataset)])
    page, after = (own_dataset / "report.html").read_text(), set(dataset.previews_folder.iterdir())
    assert "Corrected" in page and "Damaged clips" in page
    assert after - before and all(f"previews/{file.name}" in page for file in after)
