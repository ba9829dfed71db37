"""A training step and a sampling step in codance and its peers, in alternation, at Wan's widths with random weights.

python benchmarks/speed.py --json
"""

import ctypes
import gc
import importlib.util
import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import contenders
import psutil
import torch
import typer
from contenders import Contender, Task
from dancers import Dancers
from wide import DEPTHS, WIDTHS, write_wide_backbone

from codance.distributed.devices import local_device, peak_memory
from codance.media.canvas import Size
from codance.train.config import TrainConfig
from codance.wan.backbone import CLIP_TOKENS, TEXT_LENGTH, Backbone

PRESETS = {"1.3b": "wan2.1-t2v-1.3b", "14b": "wan2.1-i2v-14b"}
INPUTS = {"1.3b": {"in_channels": 16}, "14b": {"in_channels": 36, "image_dim": 1280, "added_kv_proj_dim": 5120}}
LAYERS = {"cuda": ["1.3b=30", "14b=12"], "cpu": ["1.3b=4"]}
ON_A_CPU = ["precision=float32", "data.frames=13", "data.height=512", "data.width=512"]  # 4,096 tokens
PEERS = ("diffusers", "DiffSynth")
WHOLE, KEEP, UNBOUND = "codance", "codance, keep", "codance, keep, with room to unbind"
RECOMMENDED = "wan2.1-i2v-14b-recommended"


def main(
    settings: Annotated[list[str] | None, typer.Argument(help="key=value, as for `codance train`.")] = None,
    wan: Annotated[list[str] | None, typer.Option(metavar="SIZE=LAYERS", help="1.3b or 14b; repeat for more.")] = None,
    rounds: Annotated[int | None, typer.Option(min=1, help="After one to warm up. [default: 3, or 1 on a CPU]")] = None,
    clip: Annotated[
        tuple[Path, Path, float] | None,
        typer.Option(metavar="MASK KEYPOINTS FPS", help="A real clip's dancers, in place of three drawn ones."),
    ] = None,
    only: Annotated[Literal["train", "sample"] | None, typer.Option(help="One kind of step.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="End with the first model's ratios.")] = False,
) -> None:
    device, ratios, kinds = local_device(), [], [only] if only else ["train", "sample"]
    machine = torch.cuda.get_device_name() if device.type == "cuda" else f"a CPU (threads: {torch.get_num_threads()})"
    for size, _, layers in (each.partition("=") for each in wan or LAYERS[device.type]):
        config = TrainConfig.from_arguments([PRESETS[size], *ON_A_CPU * (device.type == "cpu"), *(settings or [])])
        data = config.data
        dancers = Dancers.read(*clip, data.frames, Size(data.height, data.width)) if clip else None
        task = draw_task(size, int(layers), config, device, dancers)
        # Blocks share their compiled code, so a CPU is spared most of the warming up.
        warming = draw_task(size, 1, config, device, task.dancers) if device.type == "cpu" else None
        rate = matrix_rate(task)
        print(f"\n{size}, {layers} layers, {data.frames} x {data.height} x {data.width}, {config.precision}", end="")
        print(f", torch {torch.__version__}, on {machine}, at {rate / 1e12:.3g} TFLOP/s in a large product")
        found = {"tokens": round(token_share(task, unbinds=False), 3)}
        print(f"keep runs {found['tokens']:.1%} of the tokens, or {token_share(task, True):.1%} with room to unbind")
        for kind in kinds:
            speeds = race(task, warming, kind == "train", rounds or (3 if device.type == "cuda" else 1), rate)
            found |= {kind: speeds[WHOLE], f"{kind}_keep": speeds[KEEP]}
        ratios.append(found)
        del task
    if as_json:
        print(json.dumps(ratios[0]))


def draw_task(
    size: str, layers: int, config: TrainConfig, device: torch.device, dancers: Dancers | None = None
) -> Task:
    # As large a share of the layers keeps its attention as in the whole model.
    config = config.model_copy(update={"kept_attention_gb": config.kept_attention_gb * layers / DEPTHS[size]})
    shape: dict[str, Any] = WIDTHS[size] | INPUTS[size] | {"num_layers": layers, "text_dim": 4096}
    with tempfile.TemporaryDirectory() as scratch:
        backbone = Backbone(write_wide_backbone(Path(scratch, "wan"), torch.device("meta"), **shape))
    return Task.draw(backbone, config, device, dancers)


def token_share(task: Task, unbinds: bool) -> float:
    geometry, data = task.backbone.geometry, task.config.data
    return task.dancers.region(geometry, unbinds).token_budget / geometry.tokens(data.frames, data.height, data.width)


def line_up(task: Task, trains: bool) -> dict[str, Contender]:
    makers: dict[str, Callable] = {"diffusers": contenders.diffusers}
    makers |= {"DiffSynth": contenders.diffsynth} if importlib.util.find_spec("diffsynth") else {}
    makers |= {"diffusers, compiled": partial(contenders.diffusers, compiled=True), WHOLE: contenders.codance}
    field = {name: make(task, trains) for name, make in makers.items()}
    for name in (KEEP, UNBOUND) if trains else (KEEP,):
        region = task.dancers.region(task.backbone.geometry, unbinds=name == UNBOUND)
        field[name] = contenders.codance(task.on_region(region), trains)
    return field


def race(task: Task, warming: Task | None, trains: bool, rounds: int, rate: float) -> dict[str, float]:
    """Prints a table, and returns the faster uncompiled peer's time over each row's."""
    gc.collect()
    torch.compiler.reset()
    field, seconds, memory = line_up(task, trains), defaultdict(list), {}
    # A video has one number of tokens, and so is compiled for that alone. A run of training has several.
    with torch._dynamo.config.patch(automatic_dynamic_shapes=trains):
        warmed = {name: each.step() for name, each in (line_up(warming, trains) if warming else field).items()}
    for _ in range(rounds):
        for name, each in field.items():
            taken, passing = measure(each.step, task.device)
            shared = measure(each.once_a_video, task.device)[0] / task.config.sampling.steps if each.once_a_video else 0
            seconds[name].append(taken + shared)
            memory[name] = passing + sum(tensor.nbytes for tensor in each.held())
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    best, expected = min(medians[name] for name in PEERS if name in medians), warmed["diffusers"].cpu()
    print(
        f"\n| {'training' if trains else 'sampling'} step | seconds | range | speed | peak GB | of the rate | off by |"
    )
    print("|---" * 7 + "|")
    for name, median in medians.items():
        off = (warmed[name].cpu() - expected).norm() / expected.norm()
        cells = f"{median:.3f} | {min(seconds[name]):.3f} to {max(seconds[name]):.3f} | {best / median:.2f}"
        share = operations(task, trains) / median / rate
        same_work = " | " if name in (KEEP, UNBOUND) else f"{share:.0%} | {off:.0e}"
        print(f"| {name} | {cells} | {memory[name] / 1e9:.1f} | {same_work} |", flush=True)
    if trains:
        p_region = TrainConfig.from_arguments([RECOMMENDED]).data.p_region
        mixed = p_region * medians[UNBOUND] + (1 - p_region) * medians[WHOLE]
        print(f"| The mean over {RECOMMENDED}'s steps | {mixed:.3f} | | {best / mixed:.2f} | | | |")
    return {name: round(best / median, 3) for name, median in medians.items()}


def measure(work: Callable[[], object], device: torch.device) -> tuple[float, int]:
    """Seconds, and the most bytes that it takes beyond what was held before."""
    if device.type == "cuda":
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        before, began = torch.cuda.memory_allocated(), time.perf_counter()
        work()
        torch.cuda.synchronize()
        return time.perf_counter() - began, torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the peak so far
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    work()
    return time.perf_counter() - began, peak_memory() - before


def matrix_rate(task: Task) -> float:
    side = 8192 if task.device.type == "cuda" else 2048
    left, right = torch.randn(2, side, side, device=task.device, dtype=task.dtype)
    products = [measure(lambda: [left @ right for _ in range(10)], task.device)[0] for _ in range(4)]
    return 20 * side**3 / min(products)


def operations(task: Task, trains: bool) -> float:
    """That the frozen blocks need, with nothing recomputed."""
    data, dit, width = task.config.data, task.backbone.transformer_config, task.backbone.width
    tokens = task.backbone.geometry.tokens(data.frames, data.height, data.width)
    linear = 2 * tokens * width * (6 * width + 2 * dit["ffn_dim"])
    attention = 4 * tokens * width * (tokens + TEXT_LENGTH + CLIP_TOKENS * task.backbone.has_image_encoder)
    return dit["num_layers"] * (2 * linear + (3 if trains else 2) * attention)


if __name__ == "__main__":
    typer.run(main)
