"""A job's options are declared once, and a finished result's fingerprint follows all that shapes it."""

import inspect

import numpy as np
from support.mannequins import dance

from codance import write_video
from codance.cli import main
from codance.infer import CoDancePipeline
from codance.infer.options import VideoOptions
from codance.jobs.files import input_files
from codance.jobs.job import Job
from codance.pose.files import write_poses

DIFFUSERS_NAMES = {
    "box": "boxes", "point": "points", "frames": "num_frames", "steps": "num_inference_steps",
    "guidance": "guidance_scale", "seed": "generator",
}  # fmt: skip


def test_every_option_is_a_flag_and_a_keyword(capsys):
    main(["animate", "--help"])
    flags = capsys.readouterr().out
    assert all(f"--{name.replace('_', '-')}" in flags for name in Job.model_fields)
    keywords = inspect.signature(CoDancePipeline.__call__).parameters
    assert all(DIFFUSERS_NAMES.get(name, name) in keywords for name in VideoOptions.model_fields.keys() - {"sound"})


def test_the_description_that_stored_results_were_fingerprinted_with_does_not_change():
    job = Job.parse({"image": "a.png", "motion": "b.json", "steps": 3, "assign": "1=c.json#2", "mirror": 1}, "test")
    expected = {"image": True, "motion": True, "steps": 3, "seed": 0, "by_prompt": False, "mirror": [1]}
    assert job.describe() == expected | {"assign": {1: (2, True)}}


def test_the_video_that_gives_the_keypoints_their_rate_is_an_input(tmp_path):
    write_video(tmp_path / "b.mp4", np.zeros((2, 16, 16, 3), np.uint8), 24, generated=False)
    job = Job(image=tmp_path / "a.png", motion=tmp_path / "b.json")
    for fps in (None, 16):
        write_poses(job.motion, dance(1).with_fps(fps))
        assert (tmp_path / "b.mp4" in input_files(job)) == (fps is None)
