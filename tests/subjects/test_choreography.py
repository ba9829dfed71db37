"""Who dances what, against drawn scenes whose true skeletons are known."""

from dataclasses import replace

import numpy as np
import pytest
from support.preprocessing import nano_preprocessor

from codance import CodanceError
from codance.data.synthetic.dance import LEGS, REST_LIMBS, Dance
from codance.data.synthetic.scenes import draw_scene
from codance.infer import Role
from codance.media.canvas import Size
from codance.media.pictures import write_picture
from codance.pose.body import Body
from codance.pose.files import write_poses
from codance.pose.keypoints import BODY_LIMBS, Poses
from codance.pose.retarget import retarget
from codance.pose.rigger import Cutout
from codance.subjects.labels import coloured


@pytest.fixture(scope="module")
def stage():
    return nano_preprocessor()


def scenes(seed, count=2):
    """The same dances, by other figures on another canvas."""
    rng = np.random.default_rng(seed)
    dances = [Dance.random(rng, 24, 16) for _ in range(count)]
    return [draw_scene(rng, dances, size, count) for size in (Size(96, 160), Size(400, 500))]


def miss(found, scene, track):
    """In body heights."""
    return np.abs(found.points[:, 0] - scene.poses.points[:, track]).mean() / scene.places[track][1]


def test_a_track_lands_on_its_subject():
    by_mask, by_pose = [], []
    for scene, driver in map(scenes, range(20)):
        bodies = Cutout.of(scene.reference, scene.mask, 2).rig().body, Body.from_pose(scene.reference_pose.track(1))
        for misses, body in zip((by_mask, by_pose), bodies, strict=True):
            misses.append(miss(retarget(driver.poses.track(1), body, scene.poses.size), scene, 1))
    assert np.mean(by_mask) < 0.045 and np.mean(by_pose) < 0.035


def test_limbs_take_the_subjects_lengths_and_keep_the_dancers_directions():
    limbs = np.exp(1j * np.random.default_rng(0).uniform(-1, 1, (5, 17)))
    leggy = REST_LIMBS * np.where(np.isin(np.arange(17), LEGS), 1.4, 1)
    dancer, subject = (
        Poses(np.stack([p.real, p.imag, np.ones(p.shape)], -1)[:, None], Size(999, 999), (0,))
        for p in (
            500j + 100 * Dance(limbs).performed_by(REST_LIMBS),
            300 + 900j + 300 * Dance(limbs).performed_by(leggy),
        )
    )
    found = retarget(dancer, Body.from_pose(subject), subject.size)
    np.testing.assert_allclose(found.limbs, subject.limbs, atol=0.01)


def test_each_subject_gets_its_part(stage, tmp_path):
    scene, driver = scenes(0, count=3)
    write_poses(tmp_path / "other.json", driver.poses.track(0)[:10])
    roles = {1: Role(dancer=3, mirror=True), 2: Role(dancer=2, delay=0.25), 3: Role(motion=tmp_path / "other.json")}
    staged = stage(scene.reference, driver.poses, scene.mask, roles=roles).poses
    ours, given = (np.exp(1j * np.angle(poses.limbs[..., :BODY_LIMBS])) for poses in (staged, driver.poses))
    np.testing.assert_allclose(ours[:, 0, [2, 3, 7]], -given[:, 2, [4, 5, 10]].conj(), atol=0.01)
    np.testing.assert_allclose(ours[:, 1], given[[0] * 4 + list(range(20)), 1], atol=0.01)
    np.testing.assert_allclose(ours[:, 2], given[list(range(10)) + [9] * 14, 0], atol=0.01)
    np.testing.assert_allclose(staged.points.real.mean((0, 2)), [place.real for place, _ in scene.places], atol=10)


def test_by_default_one_dance_drives_all_unless_the_keypoints_are_the_pictures_own(stage):
    scene, driver = scenes(1)
    assert len(stage(scene.reference, driver.poses, scene.mask).poses.ids) == 1
    assert len(stage(scene.reference, driver.poses, scene.mask, retarget=False).poses.ids) == 2
    np.testing.assert_allclose(stage(scene.reference, scene.poses, scene.mask).poses.joints, scene.poses.joints)
    copies = stage(scene.reference, driver.poses, scene.mask, retarget=True).poses
    assert len(copies.ids) == 2 and copies.in_unison


def test_a_reference_pose_is_matched_to_the_subjects_by_place(stage):
    scene, driver = scenes(2)
    swapped = replace(scene.reference_pose, joints=scene.reference_pose.joints[:, ::-1])
    prepared = stage(scene.reference, driver.poses, scene.mask, roles={2: Role(2)}, reference_pose=swapped)
    np.testing.assert_allclose(prepared.reference_pose.joints, scene.reference_pose.joints)
    assert miss(prepared.poses.track(1), scene, 1) < 0.06


def test_another_videos_dancers_who_merely_overlap_the_subjects_are_not_the_pictures_own(stage):
    scene, _ = scenes(1)
    origins = np.array([(place.real, place.imag, 1) for place, _ in scene.places])[:, None]
    halved = replace(scene.poses, joints=(scene.poses.joints + origins) / 2)
    assert len(stage(scene.reference, halved, scene.mask).poses.ids) == 1
    trio, _ = scenes(1, count=3)
    assert len(stage(trio.reference, Poses.join([trio.poses.track(n) for n in (0, 1)]), trio.mask).poses.ids) == 1
    assert len(stage(scene.reference, scene.poses, prompt="The robot", by_prompt=True).poses.ids) == 1


def test_an_assigned_file_keeps_its_own_rate(stage):
    scene, driver = scenes(0)
    main, roles = replace(driver.poses, fps=None), {1: Role(motion=driver.poses.track(0))}
    slow, plain = (stage(scene.reference, main, scene.mask, roles=roles, motion_fps=fps).poses for fps in (8, 16))
    np.testing.assert_allclose(slow.joints[:24, 0], plain.joints[:, 0])


@pytest.mark.parametrize("wrong", [{"motion": np.ones((1, 19, 3))}, {"motion": "no.npy"}, {"box": [(1, 2, 3)]}])
def test_python_callers_get_our_own_error(stage, wrong):
    scene, _ = scenes(0)
    with pytest.raises(CodanceError):
        stage(**{"image": scene.reference, "motion": scene.poses, "mask": scene.mask} | wrong)


@pytest.mark.parametrize("edit", [(0, 0, 0, 0), (10, 10, 10, 255), (0, 0, 0, 255)], ids=["eraser", "stray", "none"])
@pytest.mark.parametrize("touching", [[1, 2, 0, 3], [1, 0, 1, 0]])
def test_a_saved_mask_keeps_its_subjects_through_a_small_edit(stage, tmp_path, edit, touching):
    labels = np.pad(np.repeat([touching], 20, axis=1).repeat(40, 0), ((28, 28), (40, 40))).astype(np.uint8)
    rgba = np.dstack([coloured(labels), np.full_like(labels, 255)])
    rgba[2:4, 2:4] = edit
    write_picture(tmp_path / "mask.png", rgba)
    prepared = stage(rgba[..., :3].copy(), scenes(0)[0].poses, tmp_path / "mask.png")
    np.testing.assert_array_equal(prepared.labels, labels)
