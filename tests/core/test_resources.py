"""Downloads, host memory and precision: what would otherwise surprise late."""

from types import SimpleNamespace

import pytest
import torch

from codance import CodanceError
from codance.core import hub, memory
from codance.distributed.devices import sampling_dtype, training_dtype
from codance.infer import CoDancePipeline


@pytest.fixture
def repository(monkeypatch, tmp_path):
    """A hub whose one repository has 19 GB that are not yet cached. Returns the list of real downloads."""
    downloads = []

    def snapshot_download(name, allow_patterns, dry_run=False):
        if dry_run:
            return [SimpleNamespace(file_size=size, will_download=size > 1e9) for size in (7e9, 12e9, 5e8)]
        downloads.append(name)
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    return downloads


def test_a_download_is_announced_or_refused_before_it_starts(repository, monkeypatch, caplog):
    monkeypatch.setattr(hub.shutil, "disk_usage", lambda _: SimpleNamespace(free=18e9))
    with pytest.raises(CodanceError, match=r"a/b needs 19\.0 GB in .*, which has 18\.0 GB free"):
        hub.locate("a/b", ["*.safetensors"])
    assert not repository
    monkeypatch.setattr(hub.shutil, "disk_usage", lambda _: SimpleNamespace(free=20e9))
    hub.locate("a/b", ["*.safetensors"])
    assert repository == ["a/b"] and "Downloading 19.0 GB of a/b" in caplog.text


def test_a_local_folder_named_wan_ai_hides_only_what_it_holds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("Wan-AI/Wan2.1-I2V-14B-720P", "runs"):
        (tmp_path / folder).mkdir(parents=True)
    names = ("Wan-AI/Wan2.1-I2V-14B-720P-Diffusers", "Wan-AI/Wan2.1-I2V-14B-720P", "runs/typo", "someone/model")
    assert [hub.is_hub_name(name) for name in names] == [True, False, False, True]


def test_a_containers_limit_is_checked_for_all_its_ranks_before_anything_loads(
    refusal, small, trained, cases, tmp_path, monkeypatch
):
    (limit := tmp_path / "memory.max").write_text("3000000000\n")
    monkeypatch.setattr(memory, "CONTAINER_LIMITS", [limit])
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    case = cases / "wide/00000"
    files = f"--image {case}/reference.png --motion {case}/poses.json --mask {case}/mask.png --out {tmp_path}/a.mp4"
    for command in (["animate", "--model", trained, *files.split()], ["train", *small, f"output={tmp_path}/run"]):
        assert "for each of 4 ranks of host memory, and there is 3.0 GB" in refusal(*command)
    limit.write_text("max\n")
    assert memory.host_memory() > 3e9


@pytest.mark.parametrize(
    ("capability", "dtypes"), [((7, 5), (torch.float16, torch.float32)), ((8, 6), (torch.bfloat16, torch.bfloat16))]
)
def test_a_card_from_before_ampere_gets_no_bfloat16(monkeypatch, capability, dtypes):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert (sampling_dtype(torch.device("cuda")), training_dtype("bfloat16", torch.device("cuda"))) == dtypes


def test_float16_samples_what_float32_does_with_umt5_left_in_bfloat16(trained, cases):
    case, videos = cases / "wide/00000", []
    for dtype in (torch.float32, torch.float16):
        pipeline = CoDancePipeline.from_pretrained(trained, torch_dtype=dtype)
        files = case / "reference.png", case / "poses.json", case / "mask.png"
        videos.append(pipeline(*files, num_frames=5, generator=torch.Generator().manual_seed(0)).frames)
    assert pipeline.text_encoder.umt5.dtype == torch.bfloat16 and 0 < abs(videos[0] - videos[1]).max() < 0.01
