"""Train the rigger on procedural figures. Run again, it continues from its last checkpoint.

python train/rigger/fit.py runs/rigger && cp runs/rigger/rigger.onnx codance/weights/
"""

import argparse
import copy
import time
from collections import deque
from pathlib import Path

import numpy as np
import torch
from network import CELLS, RiggerNet
from samples import Sample, random_sample
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import binary_cross_entropy_with_logits

from codance.pose.keypoints import MIRRORED
from codance.pose.rigger import ARMS, MIRRORED_PARTS, RIG_JOINTS

BATCH_SIZE, LEARNING_RATE, WARM_UP = 32, 3e-3, 100
# Painting a figure costs about as much as learning from it, so each is used several times, in other colours.
NEW_PER_STEP, REPLAY = 8, 12_000
CHECKPOINT_EVERY = 500


def random_batch(recent: deque[Sample], rng: np.random.Generator) -> list[Tensor]:
    """The fields of some recent samples, mirrored and recoloured at random."""
    chosen = [recent[index] for index in rng.integers(len(recent), size=BATCH_SIZE)]
    crops, parts, body, joints, log_sizes = (np.stack(field) for field in zip(*chosen, strict=True))
    half = BATCH_SIZE // 2
    crops[:half], body[:half] = crops[:half, ..., ::-1], body[:half, :, ::-1]
    parts[:half] = parts[:half, MIRRORED_PARTS, :, ::-1]
    joints[:half] = joints[:half, MIRRORED[:RIG_JOINTS]] * [-1, 1]
    crops[::3, :3] = crops[::3, rng.permutation(3)]
    return [torch.from_numpy(field) for field in (crops, parts, body, joints, log_sizes)]


@torch.compile
def losses(net: RiggerNet, batch: list[Tensor]) -> dict[str, Tensor]:
    crops, parts, body, joints, log_sizes = batch
    # The parts follow joints that a network found or a user placed, so those are never exact.
    given = joints + torch.randn_like(joints) * 0.025 * torch.rand(len(joints), 1, 1)
    with torch.autocast("cpu", torch.bfloat16), sdpa_kernel(SDPBackend.MATH):  # the quickest at this size
        found_joints, found_sizes, logits, heat = net(
            crops.to(torch.bfloat16, memory_format=torch.channels_last) / 255, given
        )

    # A close-up's far-off feet must not outweigh the rest.
    is_inside = (joints.abs() < 0.5).all(-1)
    distance = (found_joints - joints).norm(dim=-1) * torch.where(is_inside, 1, 0.15)
    offsets = (net.cells.flatten(1) - joints.clamp(-0.5, 0.5)[..., None]) * CELLS
    true_heat = (-offsets.square().sum(2)).softmax(-1)

    parts, body = parts / 255, body / 255
    subject, arms = parts.sum(1), parts[:, [part - 1 for part in ARMS]].sum(1)
    body_error = binary_cross_entropy_with_logits(logits[:, -1], body / subject.clamp(min=1e-3), arms, reduction="sum")
    return {
        "joints": 15 * distance.mean(),
        "heat": 0.25 * -((true_heat * heat).sum(-1) * is_inside).mean(),
        "sizes": 3 * ((found_sizes - log_sizes).abs() * torch.tensor([2, 0.8, 0.8, 1, 0.4])).mean(),
        "parts": 3 * -(parts * logits[:, :-1].log_softmax(1)).sum() / subject.sum(),
        "body": 0.5 * body_error / arms.sum(),
    }


def as_matrix(weight: Tensor) -> Tensor:
    """A view [outputs, inputs] of a layer's weight, or of its gradient."""
    return weight.movedim(1, -1).flatten(1)


def main(folder: Path, steps: int) -> None:
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    net = RiggerNet().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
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
        start, *states = torch.load(checkpoint, weights_only=True)
        for owner, state in zip(stateful, states, strict=True):
            owner.load_state_dict(state)

    rng, began = np.random.default_rng(start), time.monotonic()
    recent = deque((random_sample(2**40 + seed) for seed in range(start, start + 1000)), REPLAY)
    for step in range(start + 1, steps + 1):
        recent.extend(random_sample(step * NEW_PER_STEP + index) for index in range(NEW_PER_STEP))
        terms = losses(net, random_batch(recent, rng))
        net.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 2)
        for weight, matrix in matrices.items():
            assert weight.grad is not None
            matrix.grad = as_matrix(weight.grad)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(step / WARM_UP, 1, 1.5 * (1 - step / steps) + 0.01)
            optimizer.step()
        if step % 100 == 0:
            report = ", ".join(f"{name} {term.item():.3f}" for name, term in terms.items())
            print(f"step {step}, {time.monotonic() - began:.0f} s: {report}", flush=True)
        if step % CHECKPOINT_EVERY == 0 or step == steps:
            torch.save([step, *(owner.state_dict() for owner in stateful)], folder / "saving.pt")
            (folder / "saving.pt").replace(checkpoint)
            copy.deepcopy(net).export(folder / "rigger.onnx")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=14_000)
    main(**vars(parser.parse_args()))
