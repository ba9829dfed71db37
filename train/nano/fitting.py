"""What the nano backbone's parts are trained with: random scenes, and a loop that resumes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn
from tqdm import trange

from codance.core.files import atomic
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS, Scene, draw_scene
from codance.media.canvas import Size
from codance.wan.speed.convolutions import channels_last

FRAMES = 9
FULL_SIZE = Size(96, 160)
FIGURE_WIDTH = 32


def random_scene(rng: np.random.Generator, size: Size) -> tuple[Scene, Dance]:
    """Draw a scene with a random number of figures, and return it with its dance."""
    figures = int(rng.integers(size.width // FIGURE_WIDTH)) + 1
    p_bystander = 0.6 if figures == 2 else 0.1
    bystanders = 1 if figures > 1 and rng.random() < p_bystander else 0
    invent_dance = Dance.other_action if rng.random() < 0.05 else Dance.random
    dance = invent_dance(rng, FRAMES, FPS)
    return draw_scene(rng, dance, size, figures - bystanders, bystanders), dance


def pixels(clips: list[np.ndarray]) -> Tensor:
    """Stack uint8 clips [T, H, W, 3] into the VAE's input [B, 3, T, H, W], from -1 to 1."""
    return rearrange(torch.from_numpy(np.stack(clips)), "b t h w c -> b c t h w") / 127.5 - 1


def fit(model: nn.Module, loss: Callable[[np.random.Generator], Tensor], steps: int, lr: float, file: Path) -> None:
    """Minimise `loss`, with Muon for matrices and convolutions and AdamW for the rest. It resumes from `file`."""
    channels_last(model)
    layers = [module.weight for module in model.modules() if isinstance(module, nn.Linear | nn.Conv2d | nn.Conv3d)]
    # Muon takes only matrices, so it updates views of the channels-last weights.
    matrices = {w: w.detach().movedim(1, -1).view(len(w), -1) for w in layers if w.requires_grad}
    optimisers = [
        torch.optim.Muon(matrices.values(), weight_decay=0.01, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([p for p in model.parameters() if p not in matrices], betas=(0.9, 0.99), weight_decay=0),
    ]
    parts: list[nn.Module | torch.optim.Optimizer] = [model, *optimisers]
    done = 0
    if file.exists():
        done, *states = torch.load(file, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    progress = trange(done + 1, steps + 1, desc=file.stem, mininterval=10)
    for step in progress:
        torch.manual_seed(step)
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            value = loss(np.random.default_rng([1, step]))
        value.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for weight, matrix in matrices.items():
            matrix.grad = None if weight.grad is None else weight.grad.movedim(1, -1).reshape_as(matrix)
        warmup, decay = step / 100, 2 * (1 - step / steps)  # the decay is linear, over the second half
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = lr * min(warmup, 1, decay)
            optimiser.step()
        progress.set_postfix(loss=value.item(), refresh=False)
        if step % 200 == 0 or step == steps:
            with atomic(file) as unfinished:
                torch.save([step, *(part.state_dict() for part in parts)], unfinished)
