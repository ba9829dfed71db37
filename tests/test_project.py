import ast
import re
import runpy
import subprocess
import sys

import pytest
from support.paths import ROOT

from codance.core.files import atomic

LAYERS = [
    "core", "distributed", "media", "pose", "example", "subjects", "puppet", "finishing", "data", "wan", "model",
    "zero_shot", "infer", "jobs", "train", "evaluate", "check", "demo", "ui", "cli",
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


def undocumented(node, name):
    """Yield the dotted names of `node` and its public members, where they have no docstring."""
    if not ast.get_docstring(node):
        yield name
    if isinstance(node, ast.Module | ast.ClassDef):
        for member in definitions(node):
            if not member.name.startswith("_"):
                yield from undocumented(member, f"{name}.{member.name}")


def definitions(scope):
    """Yield the classes and functions of a scope, including those under an `if`, a `try` or a `with`."""
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield child
        else:
            yield from definitions(child)


def parse_package():
    files = sorted(ROOT.glob("codance/**/*.py"))
    return {file.relative_to(ROOT / "codance").as_posix(): ast.parse(file.read_bytes()) for file in files}


def test_everything_public_has_a_docstring():
    missing = [name for file, module in parse_package().items() for name in undocumented(module, file)]
    assert not missing, "\n".join(missing)


def test_the_library_logs_and_does_not_print():
    may_print = ("core/logs.py", "cli/", "ui/server.py", "distributed/watchdog.py")
    calls = [
        f"{file}:{node.lineno}"
        for file, module in parse_package().items()
        if not file.startswith(may_print)
        for node in ast.walk(module)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("print", "tqdm.write", "tqdm.tqdm.write")
    ]
    assert not calls, "\n".join(calls)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "file") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_page_of_config_keys_is_current():
    assert (ROOT / "docs/config.md").read_text() == runpy.run_path(ROOT / "docs/config.py")["page"]()
