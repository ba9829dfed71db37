"""What `fast` saves of a whole video's time, and what it costs in error, on small drawn cases of three dancers.

python benchmarks/fast.py nano-2
"""

import time
from itertools import islice
from typing import Annotated

import numpy as np
import torch
import typer
from trials import SMALL, Row, draw_cases, error_ratio, mean_and_error

from codance.distributed.devices import local_device
from codance.infer import CoDancePipeline

# Changes to the adapter's sampling settings: none, the Wan presets' settings, and those without guidance.
SAMPLING: list[dict] = [{}, {"steps": 50, "guidance_scale": 1.5}, {"steps": 50, "guidance_scale": 1}]


def main(model: str, cases: Annotated[int, typer.Option(min=2)] = 24) -> None:
    """Print the time and the error with and without `fast`, for each of the sampling settings."""
    pipeline = CoDancePipeline.from_pretrained(model).to(local_device())
    pipeline.set_progress_bar_config(disable=True)
    print("| sampling | seconds | fast | speed | error ratio | fast | change |\n" + "|---" * 7 + "|")
    for sampling in [pipeline.config.sampling.model_copy(update=changes) for changes in SAMPLING]:
        pipeline.config = pipeline.config.model_copy(update={"sampling": sampling})
        seconds: dict[bool, list[float]] = {False: [], True: []}  # by `fast`
        errors: dict[bool, list[float]] = {False: [], True: []}
        for number, (scene, _, skeleton, prompt) in enumerate(islice(draw_cases(Row(3, size=SMALL), seed=0), cases)):
            for fast in (False, True):
                began, generator = time.perf_counter(), torch.Generator().manual_seed(number)
                output = pipeline(scene.reference, skeleton, scene.mask, prompt, generator=generator, fast=fast)
                seconds[fast].append(time.perf_counter() - began)
                errors[fast].append(error_ratio(output.frames[0] * 255, scene))
        plain, quick = np.median(seconds[False]), np.median(seconds[True])
        times = f"{plain:.2f} | {quick:.2f} | {plain / quick:.2f}"
        change = np.sum(errors[True]) / np.sum(errors[False]) - 1
        scores = f"{mean_and_error(errors[False])} | {mean_and_error(errors[True])} | {change:+.0%}"
        print(f"| {sampling.steps} steps at guidance {sampling.guidance_scale:g} | {times} | {scores} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
