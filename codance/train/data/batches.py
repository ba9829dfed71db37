"""From picked windows to tensors."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Self

import numpy as np
import torch
from torch import Tensor

from codance.distributed.ranks import send
from codance.model.conditioning import Conditioner, Conditioning
from codance.model.config import Condition
from codance.train.data.config import DropoutConfig
from codance.train.data.sampler import SampleSpec


@dataclass(frozen=True)
class Batch:
    specs: list[SampleSpec]
    latents: Tensor
    noise: Tensor
    conditioning: Conditioning

    def to(self, device: torch.device) -> Self:
        latents, noise = send(self.latents, device), send(self.noise, device)
        return replace(self, latents=latents, noise=noise, conditioning=self.conditioning.to(device))


class BatchMaker:
    """Conditions are dropped, and skeletons unbound, only while the conditioner is in training mode."""

    def __init__(self, conditioner: Conditioner, dropout: DropoutConfig) -> None:
        self.conditioner, self.dropout = conditioner, dropout

    def make(self, specs: list[SampleSpec]) -> Batch:
        latents, noise, conditioning = zip(*map(self._sample, specs), strict=True)
        return Batch(specs, torch.stack(latents), torch.stack(noise), Conditioning.join(conditioning))

    def stream(
        self, steps: Iterable[tuple[int, list[SampleSpec]]], workers: int
    ) -> Iterator[tuple[int, Iterator[Batch]]]:
        """Each step with its micro-batches, which `workers` threads make ahead of time."""
        for step, orders in groupby(self._order(steps, workers), key=itemgetter(0)):
            yield step, (collect() for _, collect in orders)

    def _order(
        self, steps: Iterable[tuple[int, list[SampleSpec]]], workers: int
    ) -> Iterator[tuple[int, Callable[[], Batch]]]:
        # Threads, since the signal that stops a job would kill worker processes while it is still saving.
        with ThreadPoolExecutor(workers or 1) as pool:
            ahead = deque[tuple[int, Callable[[], Batch]]]()
            for step, specs in steps:
                ahead.append((step, pool.submit(self.make, specs).result if workers else partial(self.make, specs)))
                if len(ahead) > workers:
                    yield ahead.popleft()
            yield from ahead

    def _sample(self, spec: SampleSpec) -> tuple[Tensor, Tensor, Conditioning]:
        rng, clip = np.random.default_rng(spec.seed), spec.clip
        dropped = {name: rng.random() < share and self.conditioner.training for name, share in self.dropout}
        is_text = clip.cut.task == "text"
        absent: dict[Condition, bool] = {"pose": is_text, "mask": is_text, "reference": False}
        drop = [name for name in absent if absent[name] or dropped[name]]
        reference_number = spec.window if is_text else int(rng.integers(clip.cut.references))
        latents, reference, poses, mask = clip.load(spec.window, reference_number)
        text = clip.load_text("caption" if self.conditioner.config.text and not dropped["text"] else "empty")
        noise = torch.randn(latents.shape, generator=torch.Generator().manual_seed(int(rng.integers(2**63))))
        return latents, noise, self.conditioner(text, reference, poses, mask, drop, rng)
