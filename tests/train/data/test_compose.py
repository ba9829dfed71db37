import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.runs import assert_same_run, interrupt

from codance import read_video
from codance.core.fingerprint import fingerprint
from codance.data.dataset import Clip, ClipRecord, Dataset
from codance.data.groups.compose import Group, write_group
from codance.data.groups.panels import Solo, choose_group_canvas, lay_out
from codance.data.held_out import held_out_clips
from codance.distributed.ranks import Ranks
from codance.media.canvas import Size
from codance.media.masks import read_mask
from codance.media.pictures import read_picture, write_picture
from codance.media.video import write_video
from codance.pose.files import read_poses, write_poses
from codance.pose.keypoints import Poses
from codance.train.data.cache import build_cache
from codance.train.data.config import DataConfig
from codance.train.data.groups import compose_groups
from codance.train.data.windows import dataset_windows
from codance.wan.backbone import Backbone

pytestmark = pytest.mark.slow

CONFIG = DataConfig(frames=5, height=96, width=160, composed=8)


def swinging_bar(folder, size, rng, tracks=1):
    """A clip of a white bar on black, with every joint on the bar."""
    clip, height = Clip(folder), rng.uniform(0.5, 0.8) * min(size)
    middle = np.array(size[::-1]) / 2 + rng.uniform(-0.1, 0.1, 2) * min(size)
    angles = rng.uniform(-0.5, 0.5) + np.linspace(-0.5, 0.5, rng.integers(5, 8))[:, None]
    points = middle + np.stack([np.sin(angles), np.cos(angles)], -1) * np.linspace(-0.5, 0.5, 18)[:, None] * height
    pixels = np.stack(np.indices(size)[::-1], -1) + 0.5
    bars = np.linalg.norm(pixels - points[:, :, None, None], axis=-1).min(1) < 0.07 * height
    frames = (bars[..., None] * np.full(3, 255)).astype(np.uint8)
    joints = np.concatenate([points, np.ones((len(points), 18, 1))], -1)[:, None].repeat(tracks, 1)
    write_video(clip.video, frames, 16)
    write_poses(clip.poses, Poses(joints, size, tuple(range(tracks)), 16))
    clip.caption_file.write_text(f"Bar {folder.name} is dancing")
    for number, frame in enumerate((0, -1)):
        write_picture(clip.reference(number), frames[frame])
        write_picture(clip.mask(number), bars[frame].astype(np.uint8))
    names = dict.fromkeys(("source", "footage_fingerprint", "inputs_fingerprint", "files_fingerprint"), folder.name)
    ClipRecord(**names, frames=len(frames), height=size.height, width=size.width, references=2).write(clip.record_file)
    return clip


@pytest.fixture(scope="module")
def compose(t2v, tmp_path_factory):
    dataset, rng = Dataset(tmp_path_factory.mktemp("bars"), None), np.random.default_rng(0)
    for name, size in (("wide", Size(90, 160)), ("tall", Size(160, 90)), ("small", Size(48, 48))):
        swinging_bar(dataset.clip(name).folder, size, rng)
    swinging_bar(dataset.clip("duo").folder, Size(48, 48), rng, tracks=2)
    backbone = Backbone(t2v)
    clips = dataset_windows(dataset, DataConfig(frames=5, height=32, width=32), backbone.geometry).clips
    cached = build_cache(dict.fromkeys(clips, dataset.folder / "cache"), backbone, torch.float32, Ranks())

    def run(names=("wide", "tall", "small", "duo"), seed=0, config=CONFIG):
        clips = {clip: 1 for clip in cached if clip.windows.clip.folder.name in names and clip.dancers == 1}
        return [windows.clip for windows in compose_groups(clips, config, seed, backbone.geometry, Ranks())]

    return run


def members(clip):
    return clip.record().source.split(", ")


def test_skeletons_and_masks_stay_on_their_dancers(compose):
    for clip in compose():
        video, poses = read_video(clip.video).frames, read_poses(clip.poses)
        assert (
            video[0, ..., 0].size == pytest.approx(96 * 160, rel=0.2)
            and len(video) == len(poses) == clip.record().frames
        )
        x, y = np.moveaxis(poses.joints[..., :2].astype(int), -1, 0)
        assert video[np.arange(len(video))[:, None, None], y, x].min() > 150
        for number in range(2):
            assert read_picture(clip.reference(number))[read_mask(clip.mask(number)) > 0].mean() > 200


def test_those_in_the_mask_dance_and_the_rest_stand_still(compose):
    kinds = set()
    for clip in compose():
        video, picture = read_video(clip.video).frames.astype(int), read_picture(clip.reference(0))
        moves, mask = np.ptp(video, axis=0).max(-1) > 128, read_mask(clip.mask(0)) > 0
        stands_by = (picture.min(-1) > 250) & ~mask.any(0)
        assert moves[mask].mean() > 0.3 and not moves[stands_by].any()
        dancers, skeletons = len(members(clip)) - stands_by.any(), len(read_poses(clip.poses).ids)
        assert clip.caption().split()[0] == ["Bar", "Two", "Three", "Four", "Five"][dancers - 1]
        assert skeletons in (1, dancers)
        kinds |= {"copies"} if dancers > skeletons else {"different"} if skeletons > 1 else {"bystander"}
        assert stands_by.any() or dancers > 1
    assert kinds == {"copies", "different", "bystander"}


def test_groups_shrink_to_leave_their_dancers_room(compose):
    configs = (CONFIG.model_copy(update={"width": width}) for width in (96, 320))
    square, wide = (np.array([len(members(clip)) for clip in compose(config=config)]) for config in configs)
    assert (square >= 2).all() and (square <= wide).all() and square.max() < wide.max()


def test_only_solo_clips_are_used_and_one_is_enough(compose):
    assert {name for clip in compose() for name in members(clip)} == {"wide", "tall", "small"}
    assert [set(members(clip)) for clip in compose(["wide"])] == [{"wide"}] * 8


def test_a_seed_makes_the_same_groups_again(compose):
    few = CONFIG.model_copy(update={"composed": 1})
    folders = [clip.folder for clip in compose(seed=5, config=few)]
    before = fingerprint(*folders)
    for folder in folders:
        shutil.rmtree(folder)
    assert fingerprint(*(clip.folder for clip in compose(seed=5, config=few))) == before
    assert fingerprint(*(clip.folder for clip in compose(seed=6, config=few))) != before


@given(st.integers(0, 2**32), st.integers(2, 5))
def test_every_pixel_of_a_group_lies_within_its_source(seed, count):
    rng, solos = np.random.default_rng(seed), []
    for _ in range(count):
        size = Size(*rng.integers(32, 1300, 2).tolist())
        low, high = np.sort(rng.random((2, 2)), axis=0) * size[::-1]
        solos.append(Solo(Clip(Path()), 1, 0, Poses(np.zeros((1, 1, 18, 3)), size, (0,)), low, high))
    canvas = choose_group_canvas(solos, Size(480, 832), 16)
    panels = lay_out(solos, canvas, rng)
    assert sum(panel.crop.size.width for panel in panels) == canvas.width
    for crop in (panel.crop for panel in panels):
        assert np.ones(crop.scaled, bool)[crop.window].shape == (canvas.height, crop.size.width)
        assert crop.scaled.has_shape_of(crop.source) or min(crop.scaled) < 50


def test_a_copy_has_the_colours_of_its_source(own_dataset, tmp_path):
    solo, colour = Dataset.open(own_dataset).clips()[0], (224, 172, 140)
    write_video(solo.video, np.full((11, *solo.record().size, 3), colour, np.uint8), 16)
    write_group(Group([solo] * 3, [], seed=0), Clip(tmp_path / "group"), Size(48, 80), 16, 9)
    assert len(read_poses(Clip(tmp_path / "group").all_poses).ids) > 1
    assert np.abs(read_video(Clip(tmp_path / "group").video).frames - np.array(colour)).max() <= 4


def test_real_dancers_are_whole_in_their_strips(footage, tmp_path):
    solos = []
    for file in sorted(footage.glob("poses/solo_*.json")):
        poses = read_poses(file)
        low, high = (corner.clip(0, poses.size[::-1]) for corner in poses.bounds())
        solos.append(Solo(Clip(tmp_path), 1, 0, poses, low, high))
    for seed in range(20):
        rng = np.random.default_rng(seed)
        chosen = [solos[n] for n in rng.permutation(6)[: 2 + seed % 4]]
        canvas = choose_group_canvas(chosen, Size(480, 832), 16)
        for panel in lay_out(chosen, canvas, rng):
            own, moved = panel.solo.poses, panel.poses(canvas)
            points = moved.joints[
                own.visible & ((own.joints[..., :2] >= 0) & (own.joints[..., :2] <= own.size[::-1])).all(-1)
            ]
            assert (points[:, :2] > (panel.left - 5, -5)).all()
            assert (points[:, :2] < (panel.left + panel.crop.size.width + 5, canvas.height + 5)).all()


def test_training_composes_from_no_held_out_clip_and_resumes(train, own_dataset):
    settings = [f"data.animation={own_dataset}", "data.composed=2"]
    run = train(*settings)
    dataset = Dataset.open(own_dataset)
    training = set(dataset.clips()) - set(held_out_clips(dataset))
    used = {name for folder in own_dataset.glob("cache/composed/*") for name in members(Clip(folder))}
    assert used == {clip.folder.name for clip in training} and len(used) == 4

    again = interrupt(shutil.copytree(run, own_dataset.with_name("again")), after=2)
    shutil.rmtree(own_dataset / "cache")
    assert_same_run(train(*settings, f"output={again}"), run, 0)
