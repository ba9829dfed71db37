"""Damaged files, a lack of memory and bugs are told apart."""

import errno

import pytest
import torch
from safetensors.torch import load_file, save_file

from codance.core.errors import ModelUnavailable, describe
from codance.core.hub import loading


@pytest.mark.parametrize("reader", [load_file, lambda file: torch.load(file, weights_only=True)])
def test_a_file_cut_anywhere_is_a_bad_file(tmp_path, reader):
    file = tmp_path / "weights"
    (save_file if reader is load_file else torch.save)({"a": torch.ones(9)}, file)
    whole = file.read_bytes()
    for length in range(0, len(whole), 13):
        file.write_bytes(whole[:length])
        with pytest.raises(ModelUnavailable, match=f"cannot load {file}"), loading(file):
            reader(file)


def test_a_file_without_a_tensor_is_a_bad_file(tmp_path):
    save_file({"a": torch.ones(1)}, file := tmp_path / "weights")
    with pytest.raises(ModelUnavailable, match=r"incomplete .*picture"), loading(file):
        load_file(file).pop("picture")


def test_a_failed_allocation_is_not_a_bad_file_even_when_wrapped():
    with pytest.raises(RuntimeError) as direct, loading("model"):
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(MemoryError) as wrapped, loading("model"):
        raise OSError("Unable to load weights") from OSError(errno.ENOMEM, "Cannot allocate memory")
    assert describe(direct.value).startswith("out of memory") and describe(wrapped.value).startswith("out of memory")


@pytest.mark.parametrize("debug", ["", "1"])
def test_a_bug_gets_one_line_and_a_traceback_on_request(refusal, monkeypatch, capsys, debug):
    monkeypatch.setenv("CODANCE_DEBUG", debug)
    monkeypatch.setattr("codance.train.config.TrainConfig.from_arguments", lambda _: 1 / 0)
    assert "a bug in codance (ZeroDivisionError" in refusal("plan", is_a_bug=True)
    assert ("Traceback" in capsys.readouterr().err) == bool(debug)
