"""Reading, comparing and damaging the files of a run."""

import json
import math
import shutil

import pytest
import torch
from safetensors.torch import load_file

from codance.cli import main
from codance.model.adapter import Adapter
from codance.train.data.entries import write_entry


def read_log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


def learnt(row, *ignored):
    """Less what depends on the machine."""
    left_out = ("peak_memory_gb", "samples_per_second", "data_wait", *ignored)
    return {key: value for key, value in row.items() if key not in left_out}


def assert_same_run(run, expected, tolerance, ignored=()):
    for row, wanted in zip(read_log(run), read_log(expected), strict=True):
        assert learnt(row, *ignored) == pytest.approx(learnt(wanted, *ignored), rel=tolerance, abs=0)
    weights, wanted = Adapter.read(run).weights, Adapter.read(expected).weights
    torch.testing.assert_close(weights, wanted, atol=tolerance, rtol=0)


def interrupt(run, after):
    """Leaves a finished run as if it had been killed before its next checkpoint."""
    shutil.rmtree(run / "adapter")
    for checkpoint in (run / "checkpoints").iterdir():
        if int(checkpoint.name.removeprefix("step-")) > after:
            shutil.rmtree(checkpoint)
    return run


def poison_cache(dataset):
    for file in dataset.glob("cache/clip-*"):
        write_entry(file, {key: t * math.nan if "latents" in key else t for key, t in load_file(file).items()})


def flip_bit(file, at=-1):
    content = bytearray(file.read_bytes())
    content[at] ^= 1
    file.write_bytes(content)


def region_settings(folder):
    """The arguments that make a small run train on regions, of clips in which the dancers leave room."""
    if not (folder / "data").exists():
        for name, count, subjects in (("solo", 3, 1), ("duo", 1, 2)):
            size = f"--frames 9 --height 48 --width 192 --subjects {subjects}"
            main(f"synth --out {folder}/cases/{name} --count {count} {size}".split())
        main(f"prepare {folder}/cases --out {folder}/data".split())
    window = ["data.height=48", "data.width=192", "data.held_out=0"]
    return [f"data.animation={folder}/data", "data.p_region=0.8", "data.p_animation=0.8", *window]


def train_on_regions(train, folder, *arguments):
    return train(*region_settings(folder), *arguments)
