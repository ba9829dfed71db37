"""Checks of the machine: what it has, and whether its ranks can work together."""

import platform
import time
from importlib.metadata import version

import torch
import torch.distributed as dist

from codance.check.findings import NotChecked
from codance.core.errors import CodanceError, first_line
from codance.core.memory import describe_size, host_memory
from codance.distributed.devices import local_device
from codance.distributed.ranks import Ranks

PACKAGES = ("codance", "torch", "diffusers", "transformers", "peft")
TIMED_VALUES = 2**23  # in float32


def describe_machine() -> str:
    """The system, the device, the memory and the versions."""
    device, name = local_device(), f"no GPU, {torch.get_num_threads()} threads"
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        name = f"{card.name} with {describe_size(card.total_memory)}, CUDA {torch.version.cuda}"
    versions = ", ".join(f"{package} {version(package)}" for package in PACKAGES)
    system = f"{platform.system()} {platform.machine()} with {describe_size(host_memory())}"
    return f"{system}; {name}; Python {platform.python_version()}, {versions}"


def check_collectives(ranks: Ranks) -> str:
    """Run the collectives that training and sampling use, on values whose results are known, and time one."""
    if not ranks.launched:
        raise NotChecked("there is one process; start this with torchrun to try several")
    device, count = local_device(), ranks.world_size
    own, everyone = torch.tensor([float(ranks.rank)], device=device), torch.arange(float(count), device=device)
    total, first = own.clone(), own + 1
    gathered, exchanged = torch.empty_like(everyone), torch.empty_like(everyone)
    large = torch.ones(TIMED_VALUES, device=device)
    try:
        dist.all_reduce(total)
        dist.broadcast(first, 0)
        dist.all_gather(list(gathered.split(1)), own)
        dist.all_to_all_single(exchanged, own.repeat(count))
        began = time.perf_counter()
        dist.all_reduce(large)
        is_summed = bool((large == count).all())
        seconds = time.perf_counter() - began
    except RuntimeError as error:
        raise CodanceError(f"a rank has died or cannot be reached ({first_line(error)})") from error
    are_right = {
        "all-reduce": is_summed and total == everyone.sum(),
        "broadcast": first == 1,
        "all-gather": gathered.equal(everyone),
        "all-to-all": exchanged.equal(everyone),
    }
    if wrong := [name for name, is_right in are_right.items() if not is_right]:
        raise CodanceError(f"{wrong[0]} gave a wrong result")
    speed = f"{describe_size(large.nbytes / seconds)}/s"
    return f"{', '.join(are_right)} on {count} ranks over {dist.get_backend()}; an all-reduce moves {speed}"
