"""Train the rigger on procedural figures. Run again, it continues from its last checkpoint.

python train/rigger/fit.py runs/rigger && cp runs/rigger/rigger.onnx codance/weights/

It takes about 100 minutes on one CPU core with bfloat16, and uses a GPU if there is one.
"""

import argparse
import copy
import os
import time
from pathlib import Path

import cv2
import torch
from network import CELLS, RiggerNet
from samples import Sample, random_sample
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader, Dataset

from codance.pose.keypoints import MIRRORED
from codance.pose.rigger import ARMS, MIRRORED_PARTS, RIG_JOINTS

LEARNING_RATE, WARM_UP = 3e-3, 100
# Painting a figure costs more than learning from it, so each is used several times, in other colours.
USES, REPLAY_STEPS = 4, 1500  # a figure stays in use for so many steps
CHECKPOINT_EVERY = 1000


class Figures(Dataset[Sample]):
    """As many samples as are asked for. Each is a function of its number."""

    def __getitem__(self, number: int) -> Sample:
        return random_sample(number)


class Replay:
    """The fields of the latest samples, on the device that trains."""

    def __init__(self, first: list[Tensor], capacity: int, device: torch.device) -> None:
        self.fields = [field.new_empty(capacity, *field.shape[1:], device=device) for field in first]
        self.capacity, self.count = capacity, 0
        self.add(first)

    def add(self, samples: list[Tensor]) -> None:
        """Put new samples in place of the oldest. Their number divides the capacity."""
        start = self.count % self.capacity
        for field, new in zip(self.fields, samples, strict=True):
            field[start : start + len(new)].copy_(new, non_blocking=True)
        self.count += len(samples[0])

    def draw(self, size: int) -> list[Tensor]:
        """A batch, of which half is mirrored, and a third has its colour channels in another order."""
        chosen = torch.randint(min(self.count, self.capacity), (size,), device=self.fields[0].device)
        crops, parts, body, joints, log_sizes = (field[chosen] for field in self.fields)
        half = size // 2
        crops[:half], body[:half] = crops[:half].flip(-1), body[:half].flip(-1)
        parts[:half] = parts[:half, MIRRORED_PARTS].flip(-1)
        joints[:half] = joints[:half, MIRRORED[:RIG_JOINTS]]
        joints[:half, :, 0] *= -1
        crops[::3, :3] = crops[::3, torch.randperm(3)]
        return [crops, parts, body, joints, log_sizes]


def losses(net: RiggerNet, batch: list[Tensor]) -> dict[str, Tensor]:
    crops, parts, body, joints, log_sizes = batch
    # The parts follow joints that a network found or a user placed, so those are never exact.
    given = joints + torch.randn_like(joints) * 0.025 * torch.rand_like(joints[:, :1, :1])
    with torch.autocast(crops.device.type, torch.bfloat16), sdpa_kernel(SDPBackend.MATH):  # the quickest at this size
        pixels = crops.to(torch.bfloat16, memory_format=torch.channels_last) / 255
        found_joints, found_sizes, logits, heat = net(pixels, given)

    # A close-up's far-off feet must not outweigh the rest.
    is_inside = (joints.abs() < 0.5).all(-1)
    distance = (found_joints - joints).norm(dim=-1) * (0.15 + 0.85 * is_inside)
    offsets = (net.cells.flatten(1) - joints.clamp(-0.5, 0.5)[..., None]) * CELLS
    true_heat = (-offsets.square().sum(2)).softmax(-1)

    parts, body = parts / 255, body / 255
    subject, arms = parts.sum(1), parts[:, ARMS[0] - 1] + parts[:, ARMS[1] - 1]
    body_error = binary_cross_entropy_with_logits(logits[:, -1], body / subject.clamp(min=1e-3), reduction="none")
    size_errors = (found_sizes - log_sizes).abs()
    return {
        "joints": 15 * distance.mean(),
        "heat": 0.25 * -((true_heat * heat).sum(-1) * is_inside).mean(),
        "sizes": 2 * size_errors.mean() + size_errors[:, 0].mean(),  # the trunk's sets a dance's scale
        "parts": 4 * -(parts * logits[:, :-1].log_softmax(1)).sum() / subject.sum(),
        "body": 0.5 * (body_error * arms).sum() / arms.sum(),
    }


def as_matrix(weight: Tensor) -> Tensor:
    """A view [outputs, inputs] of a layer's weight, or of its gradient."""
    return weight.movedim(1, -1).flatten(1)


def main(folder: Path, steps: int, batch_size: int) -> None:
    torch.manual_seed(0)
    cv2.setNumThreads(1)
    torch.backends.cudnn.benchmark = True
    folder.mkdir(parents=True, exist_ok=True)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    net = RiggerNet().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    # Muon trains the hidden matrices in far fewer steps than AdamW.
    hidden = {weight for name, weight in net.named_parameters() if weight.ndim > 1 and "_out" not in name}
    matrices = {weight: as_matrix(weight.data) for weight in net.parameters() if weight in hidden}
    optimizers = [
        torch.optim.Muon(list(matrices.values()), weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([weight for weight in net.parameters() if weight not in hidden], weight_decay=0, fused=True),
    ]
    stateful: list[torch.nn.Module | torch.optim.Optimizer] = [net, *optimizers]
    checkpoint, start = folder / "checkpoint.pt", 0
    if checkpoint.exists():
        start, *states = torch.load(checkpoint, device, weights_only=True)
        for owner, state in zip(stateful, states, strict=True):
            owner.load_state_dict(state)

    new, painters = batch_size // USES, len(os.sched_getaffinity(0)) - 1
    numbers = range(start * new, (steps + 1) * new)
    painted = iter(DataLoader(Figures(), new, sampler=numbers, num_workers=painters))
    replay, began = Replay(next(painted), new * REPLAY_STEPS, device), time.monotonic()
    for step, samples in enumerate(painted, start + 1):
        replay.add(samples)
        terms = losses(net, replay.draw(batch_size))
        net.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 2)
        for weight, matrix in matrices.items():
            assert weight.grad is not None
            matrix.grad = as_matrix(weight.grad)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(step / WARM_UP, 1, 1.5 * (1 - step / steps) + 0.01)
            optimizer.step()
        if step % 250 == 0:
            report = ", ".join(f"{name} {term.item():.3f}" for name, term in terms.items())
            print(f"step {step}, {time.monotonic() - began:.0f} s: {report}", flush=True)
        if step % CHECKPOINT_EVERY == 0 or step == steps:
            torch.save([step, *(owner.state_dict() for owner in stateful)], folder / "saving.pt")
            (folder / "saving.pt").replace(checkpoint)
            copy.deepcopy(net).cpu().export(folder / "rigger.onnx")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=14_000)
    parser.add_argument("--batch-size", type=int, default=32)
    main(**vars(parser.parse_args()))
