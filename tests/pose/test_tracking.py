"""Who is who, in keypoints that have lost their ids and their order."""

from dataclasses import replace

import numpy as np
import pytest

from codance.data.synthetic.dance import REST_LIMBS, Dance
from codance.media.canvas import Size
from codance.pose.files import read_poses
from codance.pose.keypoints import Poses
from codance.pose.track import follow, steadied


def switches(joints, rng, dropped=0.1):
    """How many more pairs of (person, track) there are than people."""
    orders = [[n for n in rng.permutation(joints.shape[1]) if rng.random() >= dropped] for _ in joints]
    tracks = follow([frame[order] for frame, order in zip(joints, orders, strict=True)])
    pairs = {pair for order, ids in zip(orders, tracks, strict=True) for pair in zip(order, ids, strict=True)}
    return len(pairs) - joints.shape[1]


def as_joints(points):
    return np.stack([points.real, points.imag, np.ones(points.shape)], axis=-1)


def crossing(rng, count, in_unison):
    """Over three seconds, each walks to the other side of the stage."""
    dances = [Dance.random(rng, 48, 16) for _ in range(count)]
    starts = np.linspace(-1, 1, count) * rng.uniform(120, 200, count)
    tracks = [
        dances[0 if in_unison else n].performed_by(REST_LIMBS) * rng.uniform(180, 220)
        + (400 + rng.uniform(390, 410) * 1j + np.linspace(starts[n], -starts[n], 48))[:, None]
        for n in range(count)
    ]
    return as_joints(np.stack(tracks, axis=1) + rng.normal(0, 2, (48, count, 18, 2)) @ [1, 1j])


@pytest.mark.parametrize("in_unison", [False, True])
@pytest.mark.parametrize("count", [2, 3])
def test_drawn_dancers_who_cross_stay_themselves(count, in_unison):
    rngs = [np.random.default_rng([count, seed]) for seed in range(25)]
    assert [switches(crossing(rng, count, in_unison), rng) for rng in rngs] == [0] * 25


def test_a_real_duo_stays_itself(footage):
    joints = read_poses(footage / "poses/duo_night_square.openpose18.json").joints
    assert [switches(joints, np.random.default_rng(seed)) for seed in range(10)] == [0] * 10


def test_jitter_falls_with_no_lag_and_only_short_gaps_are_bridged():
    rng = np.random.default_rng(0)
    true = as_joints(500 + 500j + 200 * Dance.random(rng, 120, 30).performed_by(REST_LIMBS)[:, None])
    seen = Poses(true + rng.normal(0, (3, 3, 0), true.shape), Size(999, 999), (0,), 30)
    assert np.std(steadied(seen).joints - true) < 0.65 * np.std(seen.joints - true)
    assert np.abs(steadied(replace(seen, joints=true)).joints - true).mean() < 0.2
    seen.joints[20:25] = seen.joints[60:90] = 0
    assert np.flatnonzero(~steadied(seen).present).tolist() == list(range(60, 90))
