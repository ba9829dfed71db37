from dataclasses import fields

import numpy as np
import pytest
import torch
from support.backbones import write_backbone
from support.runs import flip_bit

from codance import CodanceError, read_video
from codance.core.files import atomic
from codance.data.dataset import Dataset
from codance.distributed.ranks import Ranks
from codance.infer import CoDancePipeline
from codance.media.masks import read_mask
from codance.media.pictures import write_picture
from codance.media.video import write_video
from codance.model.conditioning import Conditioner
from codance.model.config import ModelConfig
from codance.pose.files import read_poses, write_poses
from codance.train.data import index
from codance.train.data.batches import BatchMaker
from codance.train.data.cache import build_cache
from codance.train.data.config import DataConfig, DropoutConfig
from codance.train.data.sampler import SampleSpec
from codance.train.data.windows import dataset_windows
from codance.wan.backbone import Backbone
from codance.wan.layouts.tensors import StoredTensor
from codance.wan.vae import VideoVAE

pytestmark = pytest.mark.slow

NO_DROPOUT = DropoutConfig(pose=0, mask=0, reference=0, text=0)


def cache(folder, backbone, **settings):
    wan = Backbone(backbone)
    clips = dataset_windows(
        Dataset.open(folder), DataConfig(**{"frames": 5, "height": 32, "width": 48} | settings), wan.geometry
    ).clips
    return build_cache(dict.fromkeys(clips, folder / "cache"), wan, torch.float32, Ranks())


def maker(backbone, dropout=NO_DROPOUT):
    return BatchMaker(Conditioner(ModelConfig(), Backbone(backbone).geometry), dropout)


def test_a_second_run_loads_no_encoder(datasets, trained, train, monkeypatch):
    loaded, read = set(), StoredTensor.read
    monkeypatch.setattr(StoredTensor, "read", lambda t, *given: loaded.add(t.file.parent.name) or read(t, *given))
    train()
    assert loaded == {"transformer"}


def test_latents_are_those_of_the_windows_frames(datasets, t2v):
    cached = cache(datasets / "animation", t2v)[0]
    assert (cached.windows.size, cached.windows.starts) == ((48, 32), (0, 3, 6))
    latents, _, poses, _ = cached.load(window=2, reference=0)
    expected = VideoVAE.load(Backbone(t2v)).encode(read_video(cached.windows.clip.video).frames[6:])
    torch.testing.assert_close(latents, expected)
    np.testing.assert_allclose(poses.joints, read_poses(cached.windows.clip.poses).joints[6:])


def test_a_clip_shorter_than_the_window_trains_whole(own_dataset, t2v):
    assert {(clip.windows.frames, clip.windows.starts) for clip in cache(own_dataset, t2v, frames=81)} == {(9, (0,))}


@pytest.mark.parametrize("change", ["video", "poses", "mask", "caption", "size", "frames", "encoders"])
def test_a_change_rebuilds_the_entry(own_dataset, t2v, tmp_path, change):
    def contents(cached):
        latents, _, poses, mask = cached.load(0, 0)
        parts = {"latents": latents, "poses": poses.joints, "mask": mask, "caption": cached.load_text("caption")}
        return {name: np.asarray(part).tobytes() for name, part in parts.items()}

    first, other, *_ = cache(own_dataset, t2v)
    before, clip = contents(first), first.windows.clip
    if change == "video":
        write_video(clip.video, read_video(clip.video).frames[::-1], 16)
    elif change == "poses":
        write_poses(clip.poses, read_poses(clip.poses).moved(1, (2, 0)))
    elif change == "mask":
        write_picture(clip.mask(0), 1 - read_mask(clip.mask(0)))
    elif change == "caption":
        clip.caption_file.write_text("Another caption")
    settings = {"size": {"height": 64, "width": 96}, "frames": {"frames": 9}}.get(change, {})
    backbone = write_backbone(tmp_path / "other", False, seed=1) if change == "encoders" else t2v

    first, other_after, *_ = cache(own_dataset, backbone, **settings)
    expected = {
        "video": {"latents"}, "size": {"latents", "poses", "mask"}, "frames": {"latents", "poses"},
        "encoders": {"latents", "caption"},
    }.get(change, {change})  # fmt: skip
    assert {name for name, part in contents(first).items() if part != before[name]} == expected
    assert (other_after.file == other.file) == (change not in ("size", "frames", "encoders"))


def test_an_entry_that_was_cut_short_is_rebuilt(own_dataset, t2v):
    file = cache(own_dataset, t2v)[0].file
    whole = file.read_bytes()
    file.write_bytes(whole[:-100])
    assert cache(own_dataset, t2v)[0].file.read_bytes() == whole


def test_an_entry_with_a_flipped_bit_is_never_used_and_is_rebuilt(own_dataset, t2v):
    cached = cache(own_dataset, t2v, frames=9)[0]
    whole = cached.file.read_bytes()
    flip_bit(cached.file)
    with pytest.raises(CodanceError, match=f"{cached.file}: this cache entry was damaged"):
        cached.load(0, 0)
    assert cache(own_dataset, t2v, frames=9)[0].file.read_bytes() == whole


def test_a_second_start_reads_only_the_clips_that_changed(own_dataset, t2v, monkeypatch):
    first, read, read_poses = cache(own_dataset, t2v), [], index.read_poses
    monkeypatch.setattr(index, "read_poses", lambda file: read.append(file) or read_poses(file))
    first[2].windows.clip.video.touch()
    assert cache(own_dataset, t2v) == first
    assert read == [first[2].windows.clip.poses]
    (own_dataset / "cache/index.json").write_text('{"half": ')
    assert cache(own_dataset, t2v) == first


def test_of_two_jobs_that_compose_one_group_the_first_to_finish_is_kept(tmp_path):
    group = tmp_path / "group"
    with atomic(group, keep_existing=True) as slow, atomic(group, keep_existing=True) as quick:
        for folder, name in ((slow, "slow"), (quick, "quick")):
            folder.mkdir()
            (folder / name).touch()
    assert [file.name for file in tmp_path.rglob("*")] == ["group", "quick"]


def test_training_and_sampling_give_the_model_the_same_conditioning(backbone, datasets, train):
    size = {"height": 64, "width": 96}
    cached = cache(datasets / "animation", backbone, **size)[-1]
    batches = maker(backbone)
    batches.conditioner.eval()
    in_training = batches.make([SampleSpec(cached, 0, seed=0, weight=1, quantile=0.5)]).conditioning

    run = train(f"backbone={backbone}", "steps=0", *(f"data.{key}={value}" for key, value in size.items()))
    pipeline, clip, seen = CoDancePipeline.from_pretrained(run), cached.windows.clip, []
    pipeline.conditioner.register_forward_hook(lambda _module, _inputs, given: seen.append(given))
    pipeline(clip.reference(0), clip.poses, clip.mask(0), clip.caption(), num_frames=5)
    assert in_training.skeletons.any()
    for field in fields(in_training):
        torch.testing.assert_close(getattr(seen[0], field.name), getattr(in_training, field.name), atol=0, rtol=0)


def test_a_text_sample_starts_on_its_reference_and_has_no_pose_or_mask(datasets, t2v):
    batch = maker(t2v).make([SampleSpec(cache(datasets / "text", t2v)[0], 1, seed=0, weight=1, quantile=0.5)])
    assert not batch.conditioning.has_pose and not batch.conditioning.has_mask
    torch.testing.assert_close(batch.conditioning.reference, batch.latents[:, :, :1])


def test_conditions_are_dropped_at_their_rates(datasets, t2v):
    cached = cache(datasets / "animation", t2v)[0]
    batches = maker(t2v, DropoutConfig(pose=0.1, mask=0.3, reference=0.5, text=0.7))
    given = batches.make([SampleSpec(cached, 0, seed, 1, 0.5) for seed in range(500)]).conditioning
    kept = (given.has_pose, given.has_mask, given.reference.flatten(1).any(1), given.text[:, 1].any(1))
    assert [1 - each.float().mean().item() for each in kept] == pytest.approx([0.1, 0.3, 0.5, 0.7], abs=0.06)
