"""From picked windows to tensors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from codance.core.errors import CodanceError
from codance.data.config import DropoutConfig
from codance.data.sampler import Pick
from codance.model.conditioning import Conditioner, Conditioning
from codance.model.config import Condition


@dataclass(frozen=True)
class Batch:
    picks: list[Pick]
    latents: Tensor
    noise: Tensor
    conditioning: Conditioning

    def to(self, device: torch.device) -> Self:
        moved = {name: getattr(self, name).to(device) for name in ("latents", "noise", "conditioning")}
        return replace(self, **moved)


class BatchMaker(Dataset):
    """Conditions are dropped, and skeletons unbound, only while the conditioner is in training mode."""

    def __init__(self, conditioner: Conditioner, dropout: DropoutConfig) -> None:
        self.conditioner, self.dropout = conditioner, dropout

    def make(self, picks: list[Pick]) -> Batch:
        latents, noise, conditioning = zip(*map(self._sample, picks), strict=True)
        return Batch(picks, torch.stack(latents), torch.stack(noise), Conditioning.join(conditioning))

    def stream(self, steps: Iterable[tuple[int, list[Pick]]], workers: int) -> Iterator[tuple[int, Iterator[Batch]]]:
        """Each step with its micro-batches, which `workers` processes make ahead of time."""
        loader = DataLoader(self, batch_size=None, sampler=steps, num_workers=workers, collate_fn=tuple)
        for step, made in groupby(loader, key=itemgetter(0)):
            yield step, (_unless_error(batch) for _, batch in made)

    def __getitem__(self, order: tuple[int, list[Pick]]) -> tuple[int, Batch | CodanceError]:
        step, picks = order
        try:
            return step, self.make(picks)
        except CodanceError as error:
            return step, error  # raised in a worker, its message would gain a traceback

    def _sample(self, pick: Pick) -> tuple[Tensor, Tensor, Conditioning]:
        rng, clip = np.random.default_rng(pick.seed), pick.clip
        dropped = {name: rng.random() < share and self.conditioner.training for name, share in self.dropout}
        is_text = not clip.cut.references
        absent: dict[Condition, bool] = {"pose": is_text, "mask": is_text, "reference": False}
        drop = [name for name in absent if absent[name] or dropped[name]]
        reference_number = pick.window if is_text else int(rng.integers(clip.cut.references))
        latents, reference, poses, mask = clip.load(pick.window, reference_number)
        text = clip.load_text(captioned=self.conditioner.config.text and not dropped["text"])
        noise = torch.randn(latents.shape, generator=torch.Generator().manual_seed(int(rng.integers(2**63))))
        return latents, noise, self.conditioner(text, reference, poses, mask, drop, rng)


def _unless_error(batch: Batch | CodanceError) -> Batch:
    if isinstance(batch, CodanceError):
        raise batch
    return batch
