"""`codance train` and then a whole video, plain and fast, on the 1.3B's blocks with random weights.

python benchmarks/whole_run.py runs/whole
"""

import json
import statistics
import time
from pathlib import Path
from typing import Annotated

import torch
import typer
from diffusers import AutoencoderKLWan
from wide import DEPTHS, WIDTHS, write_wide_backbone

from codance import cli
from codance.data.cases import Case
from codance.distributed.devices import local_device
from codance.infer import CoDancePipeline
from codance.train.config import RUN_LOG, TrainConfig
from codance.train.plan import plan_run

STEPS = 6
WARMUP_STEPS = 2  # not timed


def main(
    folder: Annotated[Path, typer.Argument(help="A new one.")],
    settings: Annotated[list[str] | None, typer.Argument(help="key=value, as for `codance train`.")] = None,
    layers: int = DEPTHS["1.3b"],
    video: Annotated[bool, typer.Option(help="Whether to sample too. If not, nano-2's VAE will do.")] = True,
) -> None:
    """Train for a few steps and sample a video, and print the speed and the memory."""
    arguments = [
        "wan2.1-t2v-1.3b", f"backbone={folder}/wan", f"data.animation={folder}/data", f"output={folder}/run",
        f"steps={STEPS}", "batch_size=1", "data.held_out=0", "sample_every=0", *(settings or []),
    ]  # fmt: skip
    config = TrainConfig.from_arguments(arguments)
    write_wide_backbone(folder / "wan", local_device(), **WIDTHS["1.3b"], num_layers=layers)
    if video:
        AutoencoderKLWan().save_pretrained(folder / "wan/vae")  # its defaults are the real one's sizes
    size = ["--frames", config.data.frames, "--height", config.data.height, "--width", config.data.width]
    cli.main(list(map(str, ["synth", "--out", folder / "cases", "--count", 1, "--subjects", 3, *size])))
    cli.main(
        ["prepare", str(folder / "cases"), "--out", str(folder / "data"), "--references", "1", "--min-frames", "1"]
    )
    planned = sum(plan_run(config, gpus=1).memory.values()) / 1e9
    cli.main(["train", *arguments])

    rows = [json.loads(line) for line in (folder / "run" / RUN_LOG).read_text().splitlines()][WARMUP_STEPS:]
    print(f"Seconds a sample: {statistics.median(1 / row['samples_per_second'] for row in rows):.2f}")
    print(f"The longest wait for data: {max(row['data_wait'] for row in rows):.2%} of a step")
    print(f"Memory: {rows[-1]['peak_memory_gb']:.1f} GB at the peak, and {planned:.1f} planned", flush=True)
    if not video:
        return

    pipeline = CoDancePipeline.from_pretrained(folder / "run", torch_dtype=getattr(torch, config.precision))
    pipeline.to(local_device()).set_progress_bar_config(disable=True)
    case = Case(folder / "cases/00000")
    given = case.reference, case.poses, case.mask
    pipeline(*given, num_inference_steps=1, output_type="latent")  # to warm up
    for fast in (False, True):
        began = time.perf_counter()
        pipeline(*given, fast=fast)
        print(f"A video, {'fast' if fast else 'by default'}: {time.perf_counter() - began:.1f} s", flush=True)


if __name__ == "__main__":
    typer.run(main)
