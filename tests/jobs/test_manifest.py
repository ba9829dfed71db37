"""Manifests with open quotes, decimal commas and too many jobs."""

import csv
import random

import pytest

from codance import CodanceError
from codance.jobs.job import Job
from codance.jobs.manifest import read_manifest

HEADER = "name,image,motion,prompt\n"


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "jobs.csv").write_text(text)
        return read_manifest(tmp_path / "jobs.csv", {})

    return run


@pytest.mark.parametrize(
    "rest",
    ["", "\nc,c.jpg,d.json,Dogs\n", '\nc,c.jpg,d.json,"Dogs"\n', '\nc,c.jpg,d.json,Dogs"\n', "\nc,c,d,Dogs" * 20_000],
    ids=["last line", "to the end", "to the next quote", "closed by a stray one", "long"],
)
def test_an_open_quote_is_refused_by_its_line(read, rest):
    with pytest.raises(CodanceError, match=r"line 3: a quote .* is not closed"):
        read(HEADER + 'a,a.jpg,d.json,Bears\nb,b.jpg,d.json,"Two cats' + rest)


@pytest.mark.parametrize("separator", ",;\t")
def test_any_prompt_that_a_spreadsheet_writes_is_read_back(tmp_path, separator):
    rng = random.Random(0)
    prompts = ["a" + "".join(rng.choices('ab ,;"\n\t', k=12)) + "z" for _ in range(100)]
    with (tmp_path / "jobs.csv").open("w", newline="") as file:
        rows = [[number, "a.jpg", "d.json", prompt] for number, prompt in enumerate(prompts)]
        csv.writer(file, delimiter=separator).writerows([HEADER.strip().split(","), *rows])
    assert [job.prompt for job in read_manifest(tmp_path / "jobs.csv", {}).values()] == prompts


def test_decimal_commas_in_every_numeric_cell(read):
    header = "image;motion;delay;point;guidance;motion_fps;frames\n"
    (job,) = read(header + "a.jpg;d.json;2=0,5|3=-1,25;10,5 20,5|3,4;1,5;23,976;81,0").values()
    assert (job.delay, job.point) == ({2: 0.5, 3: -1.25}, [(10.5, 20.5), (3, 4)])
    assert (job.guidance, job.motion_fps, job.frames) == (1.5, 23.976, 81)


def test_a_comma_in_a_cell_of_text_is_left_alone(read):
    (job,) = read("image;motion;prompt\na.jpg;d.json;1,5").values()
    assert job.prompt == "1,5"


@pytest.mark.parametrize("seed", ["1,000", "1.000"])
def test_a_thousand_is_not_read_as_one(read, seed):
    with pytest.raises(CodanceError, match=r"line 2: seed: .* thousands .* write 1000"):
        read(f"image;motion;seed\na.jpg;d.json;{seed}")


def test_too_many_jobs_are_refused_before_any_is_parsed(read, monkeypatch):
    monkeypatch.setattr(Job, "parse", lambda *_: pytest.fail("a job was parsed"))
    with pytest.raises(CodanceError, match="limit of 100,000 jobs"):
        read(HEADER + "a,a.jpg,d.json\n" * 100_001)
