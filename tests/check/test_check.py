"""`codance check`, on sound and damaged weights and on ranks that die."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.launching import REAL_RANKS, Job, launch
from support.paths import TESTS

from codance.cli import main
from codance.wan.backbone import Backbone
from codance.wan.speed import attention

pytestmark = pytest.mark.slow

SMALL = ["batch_size=2", "data.frames=5", "data.height=32", "data.width=48"]


def rows(output):
    """Each check's result and details."""
    cells = [[cell.strip() for cell in line.split("|")[1:4]] for line in output.splitlines() if line.startswith("| ")]
    return {check: (result, details) for check, result, details in cells[1:]}


@pytest.fixture
def check(capsys, dwpose, tmp_path):
    def run(model, *arguments):
        error = None
        try:
            main(["check", str(model), *SMALL, "--dwpose", str(dwpose), "--sam", f"{tmp_path}/absent", *arguments])
        except SystemExit as stop:
            error = stop.code
        return rows(capsys.readouterr().out), error

    return run


@pytest.mark.slow
def test_nano_passes_and_what_is_absent_is_not_checked(check):
    found, error = check("nano")
    assert error is None and len(found) == 9
    others = {name: result for name, (result, _) in found.items() if result != "passed"}
    assert others == {"collectives": "not checked", "mask model": "not checked"}
    assert "300 steps take about" in found["training step"][1] and "planned" in found["training step"][1]


@pytest.mark.parametrize("value", [float("nan"), 1e30, 0])
def test_a_damaged_tensor_is_named(check, tmp_path, value):
    (file,) = shutil.copytree(Backbone("nano-2").folder, tmp_path / "wan").glob("transformer/*.safetensors")
    weights = {key: weight.float() for key, weight in load_file(file).items()}
    weights[key := "blocks.3.attn1.to_v.weight"][slice(None) if value == 0 else (90, 90)] = value
    save_file(weights, file)
    found, error = check(tmp_path / "wan")
    assert error.startswith(f"error: the check of the weights failed: {key} in {file} is damaged")
    assert found["weights"][0] == "failed" and found["training step"][0] == "not checked"


@pytest.mark.slow
def test_a_wrong_forward_pass_and_an_untrained_vae_fail_on_a_vace(check, vace, monkeypatch):
    found, _ = check(vace)
    assert [found[name][0] for name in ("forward pass", "training step", "VAE")] == ["passed", "passed", "failed"]
    monkeypatch.setattr(attention, "attention", lambda query, *_, **__: torch.zeros_like(query))
    assert "differs from diffusers'" in check(vace)[0]["forward pass"][1]


class TestRanks:
    pytestmark = REAL_RANKS

    def test_two_ranks_pass(self, tmp_path):
        absent = ["--dwpose", tmp_path / "absent", "--sam", tmp_path / "absent"]
        found = rows(launch("torchrun", "-m", "codance", "check", "nano-2", *SMALL, *absent))
        assert found["collectives"][0] == found["training step"][0] == "passed" and "2 ranks" in found["collectives"][1]

    def test_a_dead_rank_is_named_as_the_cause(self):
        with Job("srun", TESTS / "support/dying_check.py", "nano-2", *SMALL) as job:
            codes = job.wait()
        result, details = rows(job.output)["collectives"]
        assert all(codes) and result == "failed" and "a rank has died" in details and "Traceback" not in job.output
