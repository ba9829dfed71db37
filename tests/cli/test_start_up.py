"""Commands that need no network never import torch, which takes longer than all of their work."""

import shutil
import subprocess
import sys

import pytest

DANCE = "--image {case}/reference.png --mask {case}/mask.png --motion {case}/poses.json"
COMMANDS = {
    "poses {case}/poses.json --out x.json": "Wrote",
    "mask {case}/reference.png --mask {case}/mask.png --preview x.png": "Wrote",
    f"animate {DANCE} --model nano --dry-run --out x.png": "Wrote",
    f"animate {DANCE} --out x.mp4": "Wrote",
    "rig {case}/reference.png --mask {case}/mask.png --out x.json --preview x.png": "Wrote",
    f"animate {DANCE} --model nano --mirror 7 --out x.mp4": "subject 7",
    "evaluate {case} results --metrics psnr,ssim,background_change": "Wrote",
    "prepare {case} --out data": "data",
}


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_torch_is_not_imported(command, cases, tmp_path):
    case = cases / "wide/00000"
    shutil.copytree(case / "target", tmp_path / "results/00000")
    arguments = [sys.executable, "-X", "importtime", "-m", "codance", *command.format(case=case).split()]
    job = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    said = [line for line in (job.stdout + job.stderr).splitlines() if not line.startswith("import time:")]
    assert COMMANDS[command] in "\n".join(said)
    assert " numpy\n" in job.stderr and " torch\n" not in job.stderr
