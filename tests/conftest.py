import gc
import os
import shutil

# The hub's client reads this on import, and a wait of more than 24 days overflows its sockets' poll.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(3600, int(os.environ.get("HF_HUB_ETAG_TIMEOUT", "10"))))

import pytest
from hypothesis import settings
from support.backbones import write_backbone
from support.devices import GPUS
from support.onnx_graphs import write_dwpose
from support.paths import SHARED

from codance.cli import GC_THRESHOLD, main
from codance.train import train as run_training
from codance.train.config import TrainConfig
from codance.wan.layouts.tensors import StoredTensor

gc.set_threshold(GC_THRESHOLD)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=3, help="How often one run is killed and resumed.")
    parser.addoption("--thorough", action="store_true", help="Also run the tests that CI has no time for.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("thorough") and not item.config.getoption("thorough"):
        pytest.skip("needs --thorough")
    if item.get_closest_marker("gpu") and not GPUS:
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "footage").is_dir():
        pytest.skip("needs the footage in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def footage(shared):
    return shared / "footage"


@pytest.fixture(scope="session")
def t2v(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("t2v"), image_to_video=False)


@pytest.fixture(scope="session")
def i2v(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("i2v"), image_to_video=True)


@pytest.fixture(scope="session")
def vace(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("vace"), image_to_video=False, num_layers=3, vace_layers=[0, 2])


@pytest.fixture(scope="session", params=["t2v", "i2v"])
def backbone(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def dwpose(tmp_path_factory):
    return write_dwpose(tmp_path_factory.mktemp("dwpose"))


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    """Three landscape and two portrait cases of 11 frames."""
    folder = tmp_path_factory.mktemp("cases")
    for name, count, height, width in (("wide", 3, 32, 48), ("tall", 2, 48, 32)):
        main(f"synth --out {folder / name} --count {count} --frames 11 --height {height} --width {width}".split())
    return folder


@pytest.fixture(scope="session")
def datasets(cases, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for task in ("animation", "text"):
        main(["prepare", str(cases), "--task", task, "--out", str(folder / task)])
    return folder


@pytest.fixture
def own_dataset(datasets, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(datasets / "animation", tmp_path / "dataset", ignore=shutil.ignore_patterns("cache"))


@pytest.fixture(scope="session")
def small(t2v, datasets):
    """The arguments of a run that takes a moment. Later arguments override them."""
    return [
        f"backbone={t2v}", f"data.animation={datasets / 'animation'}", f"data.text={datasets / 'text'}",
        "data.frames=5", "data.height=32", "data.width=48", "data.p_animation=0.6", "steps=4", "batch_size=4",
        "checkpoint_every=2", "held_out_samples=3", "model.lora.rank=2", "model.encoder_channels=4",
        "optimizer.warmup_steps=1", "sampling.steps=2", "sample_every=0",
    ]  # fmt: skip


@pytest.fixture(scope="session")
def train(small, tmp_path_factory):
    """Trains in this process, and returns the run's folder."""

    def run(*arguments):
        config = TrainConfig.from_arguments([*small, f"output={tmp_path_factory.mktemp('run')}", *arguments])
        return run_training(config).parent

    return run


@pytest.fixture(scope="session")
def trained(train):
    return train()


@pytest.fixture
def at_any_size(monkeypatch):
    """Lets a toy adapter, whose own size is tiny, work at any size that it is asked for."""
    monkeypatch.setattr("codance.finishing.framing.MAX_AREA_RATIO", 1000)


@pytest.fixture
def refusal(monkeypatch):
    """Runs a command that must stop with one line before it loads any of a backbone's models, and returns the line."""

    def run(*arguments, is_a_bug=False):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(StoredTensor, "read", lambda *_, **__: pytest.fail("a model was loaded"))
            main([str(argument) for argument in arguments])
        (line,) = str(stop.value.code).splitlines()
        assert line.startswith("error: ") and ("a bug in codance" in line) == is_a_bug
        return line

    return run
