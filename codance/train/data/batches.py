"""From sampled windows to batches of tensors."""

import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, Self, get_args

import numpy as np
import torch
from torch import Tensor

from codance.data.dataset import Task
from codance.distributed.devices import to_device
from codance.model.conditioning import Conditioner, Conditioning, Region
from codance.model.config import Condition
from codance.train.data.config import DropoutConfig
from codance.train.data.regions import load_region
from codance.train.data.sampler import SampleSpec

FIRST_DROPOUTS = ("pose", "mask", "reference", "text")  # drawn from a sample's main generator; any other has its own


@dataclass(frozen=True)
class Batch:
    """One micro-batch of B samples of one size. [C, T, H, W] is a video's latents."""

    latents: Tensor  # [B, C, T, H, W], float32: the clean video, which on VACE is led by a frame for the picture
    noise: Tensor  # [B, C, T, H, W], standard normal
    quantiles: Tensor  # [B], uniform from 0 to 1, from which the objective makes the noise levels
    conditioning: Conditioning
    weights: Tensor  # [B], of each sample in the step's mean loss
    tasks: list[Task]  # "animation" or "text"
    clips: list[str]  # the folders that the samples come from
    seeds: list[int]

    def __len__(self) -> int:
        return len(self.latents)

    def to(self, device: torch.device) -> Self:
        """A copy whose tensors are on `device`."""
        moved: dict[str, Any] = {
            name: to_device(value, device) for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return replace(self, conditioning=self.conditioning.to(device), **moved)

    def rngs(self, stream: str) -> list[np.random.Generator]:
        """A generator for each sample, for a random draw of your own that you name `stream`.

        It depends only on the run's seed, the step, the sample's place in it and that name. So the run still resumes
        exactly and on any number of ranks, and no other draw changes.
        """
        return [stream_rng(seed, stream) for seed in self.seeds]


def stream_rng(seed: int, stream: str) -> np.random.Generator:
    """The generator for one kind of draw about the sample that has this seed. Every new kind takes a new name."""
    return np.random.default_rng([seed, zlib.crc32(stream.encode())])


class BatchMaker:
    """Loads samples from the cache. Conditions are dropped and unbound only if the conditioner is in training mode."""

    def __init__(self, conditioner: Conditioner, dropout: DropoutConfig) -> None:
        self.conditioner, self.dropout = conditioner, dropout

    def make(self, specs: list[SampleSpec]) -> Batch:
        """Load and collate samples of one size, on the host."""
        latents, noise, conditioning = zip(*map(self._load, specs), strict=True)
        return Batch(
            latents=torch.stack(latents),
            noise=torch.stack(noise),
            quantiles=torch.tensor([spec.quantile for spec in specs], dtype=torch.float32),
            conditioning=Conditioning.collate(conditioning),
            weights=torch.tensor([spec.weight for spec in specs], dtype=torch.float32),
            tasks=[spec.clip.windows.task for spec in specs],
            clips=[str(spec.clip.windows.clip.folder) for spec in specs],
            seeds=[spec.seed for spec in specs],
        )

    def stream(
        self, orders: Iterable[tuple[int, list[SampleSpec]]], workers: int
    ) -> Iterator[tuple[int, Iterator[Batch]]]:
        """From each micro-batch's step and samples, yield each step with its batches. `workers` threads load ahead."""
        for step, pending in groupby(self._prefetch(orders, workers), key=itemgetter(0)):
            yield step, (collect() for _, collect in pending)

    def _prefetch(
        self, orders: Iterable[tuple[int, list[SampleSpec]]], workers: int
    ) -> Iterator[tuple[int, Callable[[], Batch]]]:
        # Threads, since the signal that stops a job would kill worker processes while it is still saving.
        with ThreadPoolExecutor(workers or 1) as pool:
            ahead: deque[tuple[int, Callable[[], Batch]]] = deque()
            for step, specs in orders:
                collect = pool.submit(self.make, specs).result if workers else partial(self.make, specs)
                ahead.append((step, collect))
                if len(ahead) > workers:
                    yield ahead.popleft()
            yield from ahead

    def _load(self, spec: SampleSpec) -> tuple[Tensor, Tensor, Conditioning]:
        """One sample's latents, noise and conditions. Stored runs rely on these draws' order; see `stream_rng`."""
        rng, clip = np.random.default_rng(spec.seed), spec.clip
        is_dropped = {}
        for name, chance in self.dropout:
            draw = (rng if name in FIRST_DROPOUTS else stream_rng(spec.seed, f"dropout.{name}")).random()
            is_dropped[name] = self.conditioner.training and draw < chance
        drop: list[Condition] = [name for name in get_args(Condition) if is_dropped[name]]
        if clip.windows.task == "text":
            drop += ["pose", "mask"]
            reference_number = spec.window  # its own first frame
        else:
            reference_number = int(rng.integers(clip.windows.references))
        latents, reference, poses, mask = clip.load(spec.window, reference_number)
        text = clip.load_text("caption" if self.conditioner.config.text and not is_dropped["text"] else "empty")
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        region = None
        if spec.token_budget:
            region = Region(load_region(clip, spec.window, reference_number), spec.token_budget)
        controls = clip.load_controls(spec.window, reference)
        conditioning = self.conditioner(text, reference, poses, mask, drop, rng, region, controls)
        if controls is not None:  # VACE generates the picture too, as a frame before the video
            latents = torch.cat([conditioning.reference[0], latents], dim=1)
        return latents, torch.randn(latents.shape, generator=generator), conditioning
