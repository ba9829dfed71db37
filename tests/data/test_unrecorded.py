"""Outputs that have no record are adopted once, and from then on only their record counts."""

import shutil

import pytest
from support.paths import TESTS

from codance.core.ownership import OutputFolder, claim_folder
from codance.data import unrecorded


@pytest.fixture
def adopted(tmp_path):
    def adopt(sample, recognisers, change=lambda folder: None):
        folder = shutil.copytree(TESTS / sample, tmp_path / "copy")
        change(folder)
        with claim_folder(folder, adopt=recognisers):
            return OutputFolder(folder)

    return adopt


@pytest.mark.parametrize(
    ("sample", "recognisers", "names"),
    [
        ("stored-outputs/unrecorded/mp4", unrecorded.RESULTS, ["a.mp4"]),
        ("stored-outputs/unrecorded/png", unrecorded.RESULTS, ["a"]),
        ("stored-outputs/unrecorded/mp4", unrecorded.SCORES, ["metrics.json", "report.html"]),
        ("stored/1/dataset", unrecorded.DATASET, ["dataset.json", "clips/00000"]),
        ("stored/6/dataset", unrecorded.DATASET, ["dataset.json", "clips/b", "sources/b.json"]),
        ("stored/6/run", unrecorded.RUN, ["config.yaml", "data.json", "best"]),
    ],
)
def test_stored_outputs_are_put_on_record(adopted, sample, recognisers, names):
    output = adopted(sample, recognisers)
    assert [name for name in names if output.is_intact(output.folder / name)] == names


def test_an_output_is_not_recognised_without_adoption(adopted):
    output = adopted("stored-outputs/unrecorded/mp4", None)
    assert not output.is_ours(output.folder / "a.mp4")


def test_a_users_copy_of_a_result_is_not_adopted(adopted):
    output = adopted(
        "stored-outputs/unrecorded/mp4", unrecorded.RESULTS, lambda out: shutil.copy(out / "a.mp4", out / "b.mp4")
    )
    assert not output.has_record(output.folder / "b.mp4")


def test_an_edit_after_adoption_is_noticed_even_if_it_looks_like_ours(adopted):
    output = adopted("stored-outputs/unrecorded/mp4", unrecorded.SCORES)
    report = output.folder / "report.html"
    report.write_bytes(report.read_bytes().replace(b"</html>", b"My notes</html>"))
    with claim_folder(output.folder, adopt=unrecorded.SCORES):
        assert not output.is_ours(report)
