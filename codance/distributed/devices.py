"""This process's device, and its memory."""

import os
import sys
from pathlib import Path

import psutil
import torch


def local_device() -> torch.device:
    """This rank's GPU, or with none the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


def has_slow_bfloat16(device: torch.device) -> bool:
    """Whether it is a GPU from before Ampere, whose attention in bfloat16 is not fused and needs quadratic memory."""
    return device.type == "cuda" and torch.version.hip is None and torch.cuda.get_device_capability(device)[0] < 8


def sampling_dtype(device: torch.device) -> torch.dtype:
    """The DiT's precision in the commands: bfloat16 on a GPU, float16 on an old one, and float32 on a CPU."""
    if device.type != "cuda":
        return torch.float32
    return torch.float16 if has_slow_bfloat16(device) else torch.bfloat16


def training_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The dtype called `precision`, or on an old GPU float32, since gradients in float16 would need scaling."""
    return torch.float32 if has_slow_bfloat16(device) else getattr(torch, precision)


def to_device(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor from the host, without waiting for the work that is queued on a GPU."""
    if device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def peak_memory() -> int:
    """The most bytes that this process has held: on its GPU, or without one on the host."""
    if torch.cuda.is_available():
        return torch.cuda.max_memory_reserved(local_device())
    if sys.platform == "linux":  # where getrusage would count the peak of whatever started the process
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
