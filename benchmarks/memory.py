"""`codance plan`'s memory against a run's measured peak, on a few blocks of real width with random weights.

python benchmarks/memory.py runs/memory --wan 14b --layers 2
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

import torch
import typer
from wide import WIDTHS, write_wide_backbone

from codance import cli
from codance.distributed.devices import local_device
from codance.train.config import RUN_LOG, TrainConfig
from codance.train.plan import plan_run

# The name of each run, by its number of ranks and its setting.
RUNS = {(1, "fp8=false"): "one process", (1, "fp8=true"): "with fp8"}
RUNS |= {(2, f"zero_stage={stage}"): f"ZeRO-{stage} on two ranks" for stage in (2, 3)}


def main(
    folder: Path,
    wan: Literal["1.3b", "14b"] = "14b",
    layers: int = 2,
    precision: Literal["float32", "bfloat16"] = "bfloat16",
    height: int = 192,
    width: int = 320,
) -> None:
    """Train for two steps in each configuration, and print the planned and the measured peak memory."""
    backbone, data, output = folder / f"backbone-{wan}-{layers}", folder / "data", folder / "run"
    if not backbone.exists():
        write_wide_backbone(backbone, local_device(), **WIDTHS[wan], num_layers=layers)
    if not data.exists():
        cli.main(["synth", "--out", str(folder / "cases"), "--count", "2", "--frames", "9"])
        cli.main(["prepare", str(folder / "cases"), "--out", str(data)])

    print("| run | planned, GB | measured, GB | difference |\n|---|---|---|---|")
    for (ranks, setting), name in RUNS.items():
        shutil.rmtree(output, ignore_errors=True)
        arguments = [
            "wan2.1-i2v-14b", f"backbone={backbone}", f"data.animation={data}", f"output={output}", setting,
            "data.frames=9", f"data.height={height}", f"data.width={width}", "data.held_out=0", "sample_every=0",
            "steps=2", f"batch_size={ranks}", f"precision={precision}",
        ]  # fmt: skip
        if 0 < torch.cuda.device_count() < ranks:
            continue
        launcher = ["-m", "torch.distributed.run", f"--nproc_per_node={ranks}"] if ranks > 1 else []
        subprocess.run([sys.executable, *launcher, "-m", "codance.train", *arguments], check=True, stdout=sys.stderr)
        measured = json.loads((output / RUN_LOG).read_text().splitlines()[-1])["peak_memory_gb"]
        planned = sum(plan_run(TrainConfig.from_arguments(arguments), ranks).memory.values()) / 1e9
        print(f"| {name} | {planned:.2f} | {measured:.2f} | {planned / measured - 1:+.0%} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
