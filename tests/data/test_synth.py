from dataclasses import replace

import numpy as np

from codance.cli import main
from codance.core.fingerprint import fingerprint
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.figures import Figure
from codance.data.synthetic.scenes import draw_scene
from codance.media.canvas import Size
from codance.media.masks import read_mask
from codance.media.pictures import list_pictures, read_picture
from codance.pose.files import read_poses, write_poses


def synth(out, options):
    main(["synth", "--out", str(out), *options.split()])
    return out


def test_a_case_depends_on_its_seed_and_number_alone(tmp_path):
    options = ("--count 1", "--count 2", "--count 1 --seed 1")
    first, more, other = (synth(tmp_path / str(n), f"--frames 2 {each}") / "00000" for n, each in enumerate(options))
    assert fingerprint(first) == fingerprint(more) != fingerprint(other)


def test_subjects_are_where_their_poses_say_and_bystanders_stay_still(tmp_path):
    for case in synth(tmp_path, "--count 5 --subjects 2 --bystanders 1 --frames 9 --width 320").iterdir():
        reference, mask = read_picture(case / "reference.png"), read_mask(case / "mask.png")
        x, y = np.moveaxis(read_poses(case / "reference_pose.json").joints[0, ..., :2].astype(int), -1, 0)
        assert (mask[y.clip(0, 95), x.clip(0, 319)] == [[1], [2]]).mean() > 0.9
        changed = (np.stack([read_picture(file) for file in list_pictures(case / "target")]) != reference).any((0, 3))
        assert changed[read_mask(case / "bystanders.png") > 0].mean() < 0.1 < 0.5 < changed[mask > 0].mean()


def test_a_figures_feet_stay_around_where_the_reference_shows_them(tmp_path):
    for case in synth(tmp_path, "--count 4 --subjects 3 --frames 20").iterdir():
        still, moving = (
            read_poses(case / name).joints[:, :, [10, 13], :2] for name in ("reference_pose.json", "poses.json")
        )
        assert np.abs(moving.mean(2) - still.mean(2)).max() < 0.01 < 3 < np.abs(moving - still).max()


def test_a_lone_subjects_name_fits_no_bystander():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        scene = draw_scene(rng, Dance.random(rng, 1, 16), Size(32, 64), subjects=1, bystanders=1)
        ours, theirs = ({figure.colour_name, figure.kind} for figure in scene.figures)
        said = set(scene.prompt.split()[1:-2]) - {"character"}
        assert said and said <= ours and (ours == theirs or said - theirs)


def test_other_actions_are_captioned(tmp_path):
    prompts = {file.read_text().split()[-1] for file in synth(tmp_path, "--frames 1 --other-actions").glob("*/*.txt")}
    assert prompts == {"waving", "flapping", "kicking", "jumping", "squatting"}


def test_figures_perform_a_given_motion(tmp_path, footage):
    file = footage / "poses/solo_lakeside_hiphop.openpose18.json"
    drawn = read_poses(synth(tmp_path, f"--count 1 --frames 20 --motion {file} --motion-fps 16") / "00000/poses.json")
    given = read_poses(file)[:20]
    ours, theirs = ((poses.joints[:, 0, 4] - poses.joints[:, 0, 3])[:, :2] @ [1, 1j] for poses in (drawn, given))
    assert np.abs(np.angle(ours / theirs))[given.visible[:, 0, 3:5].all(1)].max() < 0.01


def test_a_motion_without_a_rate_needs_one(tmp_path, cases, refusal):
    write_poses(file := tmp_path / "dance.json", replace(read_poses(cases / "wide/00000/poses.json")[:10], fps=None))
    assert "--motion-fps" in refusal("synth", "--motion", file, "--out", tmp_path / "out")
    drawn = synth(tmp_path / "out", f"--count 1 --motion {file} --motion-fps 32")
    assert len(read_poses(drawn / "00000/poses.json")) == 5


def test_birds_are_drawn_only_on_request(tmp_path, refusal):
    assert {Figure.random(np.random.default_rng(seed)).kind for seed in range(99)} == {
        "person",
        "robot",
        "blob",
        "bear",
    }
    birds = synth(tmp_path / "birds", "--count 1 --frames 1 --subjects 2 --kind Bird")
    assert (birds / "00000/prompt.txt").read_text() == "Two birds are dancing\n"
    assert "only person, robot, blob, bear, bird" in refusal("synth", "--kind", "cat", "--out", tmp_path / "cats")
