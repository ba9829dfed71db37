import re
import runpy
import subprocess
import sys

import pytest
from support.paths import ROOT

from codance.core.files import atomic

LAYERS = [
    "core", "distributed", "media", "pose", "subjects", "data", "wan", "model", "zero_shot", "infer", "jobs", "train",
    "evaluate", "demo", "ui", "cli",
]  # fmt: skip


@pytest.mark.parametrize("layer", LAYERS)
def test_each_folder_imports_only_from_those_before_it(layer):
    files = [*ROOT.glob(f"codance/{layer}/**/*.py"), *ROOT.glob(f"codance/{layer}.py")]
    source = "".join(file.read_text() for file in files if file.stem != "__main__")
    assert source
    assert set(re.findall(r"(?:from|import) codance\.(\w+)", source)) <= set(LAYERS[: LAYERS.index(layer) + 1])


@pytest.mark.parametrize("command", [[], ["train"]])
def test_help_answers_without_torch(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "codance", *command, "--help"]
    job = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "Usage: codance" in job.stdout
    assert "typer" in job.stderr and "torch" not in job.stderr


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "file") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_page_of_config_keys_is_current():
    assert (ROOT / "docs/config.md").read_text() == runpy.run_path(ROOT / "docs/config.py")["page"]()
