import shutil

import pytest
import torch
from huggingface_hub import ModelCard

from codance.cli import main
from codance.model.adapter import Adapter


def export(source, out, *options):
    main(["export", str(source), "--out", str(out), *options])
    return ModelCard.load(out / "README.md")


def test_an_export_holds_the_best_adapter_and_nothing_private(trained, t2v, datasets, tmp_path):
    card = export(trained, tmp_path / "shared")
    files = sorted((tmp_path / "shared").iterdir())
    names = ["README.md", "config.json", "encoders.safetensors", "pytorch_lora_weights.safetensors"]
    assert [file.name for file in files] == names
    for private in (trained.name, t2v.name, datasets.name, str(trained.parent), "wide-0", "tall-0"):
        assert not any(private.encode() in file.read_bytes() for file in files), private
    exported = Adapter.read(tmp_path / "shared")
    torch.testing.assert_close(exported.weights, Adapter.read(trained / "best").weights)
    assert exported.find_backbone(t2v).name == str(t2v)
    assert (card.data.base_model, card.data.license) == (None, "other")
    assert "--backbone BACKBONE" in card.text
    assert "| optimizer.lr | 0.002 |" in card.text

    card = export(trained / "checkpoints/step-00000002", tmp_path / "shared", "--base-model", "a/b", "--license", "MIT")
    assert (card.data.base_model, card.data.license) == ("a/b", "mit")
    assert "| steps | 2 |" in card.text
    assert sorted((tmp_path / "shared").iterdir()) == files


@pytest.mark.parametrize(
    "name",
    [
        "Wan-AI/Wan2.1-VACE-1.3B-diffusers",
        "/home/me/models/Wan2.1-VACE-1.3B",
        "/home/me/.cache/huggingface/hub/models--Wan-AI--Wan2.1-VACE-1.3B-diffusers/snapshots/0a1b",
    ],
)
def test_a_downloaded_backbone_gets_its_hub_name_and_licence(name, trained, t2v, tmp_path):
    config = shutil.copytree(trained / "adapter", tmp_path / "adapter") / "config.json"
    config.write_text(config.read_text().replace(str(t2v), name))
    card = export(tmp_path / "adapter", tmp_path / "shared")
    assert (card.data.base_model, card.data.license) == ("Wan-AI/Wan2.1-VACE-1.3B-diffusers", "apache-2.0")
    assert Adapter.read(tmp_path / "shared").config.backbone.name == card.data.base_model


def test_an_export_replaces_nothing_of_the_users(trained, tmp_path, refusal):
    export(trained, tmp_path / "shared")
    (tmp_path / "shared/README.md").write_text("Mine")
    assert "README.md: has been changed" in refusal("export", trained, "--out", tmp_path / "shared")
    assert "was not written by codance" in refusal("export", trained, "--out", tmp_path)
    assert "is no export" in refusal("export", trained / "adapter", "--out", trained / "best")
    assert "is one of the inputs" in refusal("export", trained, "--out", trained)
