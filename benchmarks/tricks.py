"""What each speed trick is worth alone: the time of a step without it, over the time with all of them.

python benchmarks/tricks.py nano-2
python benchmarks/tricks.py 1.3b=2 --only "folded padding"

The product has no switch for most of them, so this script patches each out while it builds and times a model.
"""

import contextlib
import gc
import statistics
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple
from unittest.mock import patch

import contenders
import numpy as np
import torch
import typer
from contenders import Contender, Task
from diffusers.models.transformers.transformer_wan import WanAttnProcessor
from speed import ON_A_CPU, PRESETS, draw_task, measure
from torch import nn

from codance.distributed.devices import local_device
from codance.train.config import TrainConfig
from codance.wan.backbone import Backbone
from codance.wan.speed import blocks
from codance.wan.vae import VideoVAE

SPEED = "codance.wan.speed"


class Trick(NamedTuple):
    """What to patch in order to do without a trick, and where it applies."""

    target: str
    replacement: Any
    steps: tuple[str, ...] = ("train", "sample")
    devices: tuple[str, ...] = ("cpu", "cuda")


def _stock_cross_attention(attn: Any, tokens: torch.Tensor, text: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return WanAttnProcessor()(attn, tokens, text, bias)


def _unfused(proj: nn.Module) -> nn.Module:
    return nn.Sequential(proj, nn.GELU("tanh"))


TRICKS = {
    "compiled blocks": Trick(f"{SPEED}.blocks._compiled", lambda run: run),
    "kept attention": Trick(
        f"{SPEED}.blocks._run_checkpointed_keeping_attention", blocks._run_checkpointed, ("train",)
    ),
    "chunked feed-forward": Trick(f"{SPEED}.optimize.ChunkedFeedForward", lambda layers: layers, ("train",)),
    "own self-attention": Trick(f"{SPEED}.optimize.SelfAttentionProcessor", lambda _: WanAttnProcessor()),
    "folded padding": Trick("codance.wan.dit.fold_padding", lambda text, *_: text),
    "projected values": Trick(
        f"{SPEED}.text_padding._attend_to_projected_values", _stock_cross_attention, devices=("cpu",)
    ),
    "merged LoRA": Trick(f"{SPEED}.lora_merge.MERGE_TOLERANCE", -1, ("sample",), ("cpu",)),
    "uncast LoRA input": Trick(f"{SPEED}.optimize.LoraLayer", nn.Identity, ("train",)),
    "skipped blank lines": Trick("codance.model.network.skip_blank_lines", lambda f, video, *_: f(video), ("train",)),
    "packed convolutions": Trick(
        f"{SPEED}.convolutions.PackedConv3d.forward", nn.Conv3d.forward, ("train",), ("cuda",)
    ),
    "whole key tiles": Trick(f"{SPEED}.attention.MAX_FILLED_FRACTION", 0, devices=("cuda",)),
    "fused GELU": Trick(f"{SPEED}.optimize.FusedLinearGelu", _unfused, ("sample",), ("cuda",)),
    "tuned kernels": Trick(f"{SPEED}.blocks._compiled", torch.compile, ("sample",), ("cuda",)),
    "channels-last VAE": Trick("codance.wan.vae.channels_last", lambda _: None, ("encode",)),
    "batched VAE": Trick("codance.wan.vae.VALUES_PER_BATCH", 0, ("encode",)),
}


def main(
    model: Annotated[str, typer.Argument(metavar="nano-2|SIZE=LAYERS", help="The size is 1.3b or 14b.")],
    settings: Annotated[list[str] | None, typer.Argument(help="key=value, as for `codance train`.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="A trick's name; repeat for more.")] = None,
    step: Annotated[list[str] | None, typer.Option(help="train, sample or encode (nano-2's VAE).")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="After one to warm up.")] = 5,
) -> None:
    device, (size, _, layers) = local_device(), model.partition("=")
    if layers:
        reduced = ON_A_CPU if device.type == "cpu" else []
        task = draw_task(
            size, int(layers), TrainConfig.from_arguments([PRESETS[size], *reduced, *(settings or [])]), device
        )
    else:
        defaults = ["nano-adapter", "precision=float32", "compile=false", "sampling.guidance_scale=1.5"]
        task = Task.draw(Backbone(size), TrainConfig.from_arguments([*defaults, *(settings or [])]), device)
    makers: dict[str, Callable[[], Contender]] = {
        "train": lambda: contenders.codance(task, trains=True),
        "sample": lambda: contenders.codance(task, trains=False),
        "encode": lambda: _encoding(device),
    }
    print("| trick | step | seconds | without it | slower by | peak GB | without it |\n" + "|---" * 7 + "|")
    for kind in step or ["train", "sample"]:
        for name, trick in TRICKS.items():
            if name in (only or TRICKS) and kind in trick.steps and device.type in trick.devices:
                (seconds, peak), (slower, other_peak) = compare(makers[kind], trick, rounds, device)
                times = f"{seconds:.4f} | {slower:.4f} | {slower / seconds - 1:+.1%}"
                print(f"| {name} | {kind} | {times} | {peak / 1e9:.2f} | {other_peak / 1e9:.2f} |", flush=True)


def compare(make: Callable[[], Contender], trick: Trick, rounds: int, device: torch.device) -> list[tuple[float, int]]:
    """The median seconds and the peak bytes of a step, with the trick and then without it, taken in alternation."""
    gc.collect()
    contexts: list[Callable] = [contextlib.nullcontext, lambda: patch(trick.target, trick.replacement)]
    steps, results = [], [list[tuple[float, int]]() for _ in contexts]
    with torch._dynamo.config.patch(recompile_limit=64):
        for context in contexts:
            with context():
                steps.append(make().step)
                steps[-1]()
        for _ in range(rounds):
            for context, work, taken in zip(contexts, steps, results, strict=True):
                with context():
                    taken.append(measure(work, device))
    return [(statistics.median(seconds for seconds, _ in taken), taken[-1][1]) for taken in results]


def _encoding(device: torch.device) -> Contender:
    vae, videos = VideoVAE.load(Backbone("nano-2")).to(device), np.zeros((8, 9, 96, 160, 3), np.uint8)
    return Contender(lambda: vae.encode_all(videos)[0], list)


if __name__ == "__main__":
    typer.run(main)
