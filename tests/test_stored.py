"""What earlier releases wrote. These samples are never regenerated."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support.paths import TESTS
from support.runs import assert_same_run, interrupt

from codance.cli import main
from codance.infer import CoDancePipeline
from codance.model.adapter import Adapter, set_weights
from codance.model.network import CoDanceModel
from codance.train.history import DataRecord

pytestmark = pytest.mark.slow

VERSIONS = sorted((TESTS / "stored").iterdir())


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
def test_an_adapter_opens_whole_on_the_backbone_it_was_trained_on(stored):
    files = (stored / "run/adapter").glob("*.safetensors")
    weights = {key: tensor for file in files for key, tensor in load_file(file).items()}
    adapter = Adapter.read(stored / "run")
    set_weights(model := CoDanceModel.load(adapter.find_backbone(), adapter.config.model, torch.float32), weights)
    torch.testing.assert_close(model.trainable(), weights)
    model.transformer.fuse_lora()
    model.transformer.unload_lora()
    torch.testing.assert_close(CoDancePipeline.from_pretrained(stored / "run").model.state_dict(), model.state_dict())


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
def test_a_run_resumes_on_its_dataset_to_the_same_end(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "copy"))
    run = interrupt(Path("run"), after=2)
    main(["train", "run/config.yaml"])
    assert_same_run(run, stored / "run", 1e-3, ignored=["animation_loss"] if stored.name == "1" else [])


def test_a_run_from_before_the_window_keys_goes_on_choosing_windows_as_it_did(train, tmp_path):
    expected = train("data.min_leftover=0.5", "data.max_video_weight=null")
    run = interrupt(shutil.copytree(expected, tmp_path / "run", ignore=shutil.ignore_patterns("best", "*.html")), 2)
    config = re.sub(r"  (min_leftover|max_video_weight):.*\n", "", (run / "config.yaml").read_text())
    (run / "config.yaml").write_text(config)
    shutil.rmtree(run / ".codance")
    (run / "data.json").unlink()
    assert_same_run(train(f"output={run}"), expected, 0)


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
def test_a_run_and_its_dataset_can_be_reported_on_and_exported(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "copy"))
    for command in ("report dataset", "report run", "export run --out shared"):
        main(command.split())
    assert Path("dataset/report.html").read_text().count("<article") == len(list(Path("dataset/clips").iterdir()))
    assert Adapter.read("shared").weights.keys() == Adapter.read("run").weights.keys()


def test_version_2_of_a_runs_record_opens():
    assert DataRecord.read(TESTS / "stored-runs/2/data.json").origin.objective == "FlowMatching"


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
def test_a_finished_run_still_matches_its_dataset(stored, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "copy"))
    main(["train", "run/config.yaml"])
    assert "not checked" not in capsys.readouterr().err
