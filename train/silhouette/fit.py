"""Train the network that reads a body's size and place from its mask. It takes about 25 minutes on one CPU core.

python train/silhouette/fit.py codance/weights/silhouette.onnx
"""

import argparse
from pathlib import Path

import torch
from figures import Dice, random_figures, signed_distance
from network import SilhouetteNet
from torch import Tensor
from torch.nn.functional import interpolate

from codance.pose.silhouette import CROP_MARGIN, CROP_SIDE

BATCH_SIZE, LEARNING_RATE = 128, 3e-3
# Drawing a batch costs more than a step, so steps are taken on any of the recent ones.
STEPS_PER_BATCH, REPLAY_BATCHES = 4, 400
SEARCH_SIDE, SEARCH_CENTRE = 1.7, 0.2j  # the square, in body heights, that holds any figure


def grid(centre: Tensor, side: Tensor) -> Tensor:
    """The centres of a square crop's pixels, as [B, 64, 64] complex points. centre, side: [B]."""
    steps = (torch.arange(CROP_SIDE, device=side.device) + 0.5) / CROP_SIDE - 0.5
    return centre[:, None, None] + side[:, None, None] * (steps + 1j * steps[:, None])


def random_batch(dice: Dice) -> tuple[Tensor, Tensor, Tensor]:
    """Figures that are cut off or hidden at random: the network's input, and the two outputs that it should give."""
    figures, neighbours = random_figures(dice), random_figures(dice)

    def per_pixel(values: Tensor) -> Tensor:
        return values[:, None, None]

    def sometimes(probability: float, low: float, high: float) -> Tensor:
        """A distance at which something lies, or else one so great that it is out of sight."""
        return per_pixel(torch.where(dice.chance(probability), dice.between(low, high), 99))

    soles = per_pixel(figures.landmarks[:, 2].imag)
    bottom = torch.minimum(sometimes(0.3, 0.06, 0.8), soles + sometimes(0.4, 0.02, 0.2))
    top = torch.minimum(sometimes(0.06, 0, 0.16), sometimes(0.3, 0.16, 0.35))  # through the head, or above it
    left, right = sometimes(0.25, 0.03, 0.6), sometimes(0.25, 0.03, 0.6)
    # Another figure or a piece of furniture stands in front, and is usually a subject too.
    place = torch.complex(dice.between(-0.3, 0.3) + sometimes(0.35, 0, 0)[:, 0, 0], dice.between(0.25, 0.85))
    is_beside = dice.chance(0.35)
    place = torch.where(is_beside, place.real + torch.complex(0.3 * place.real.sign(), dice.between(-0.2, 0.2)), place)
    scale, is_behind = per_pixel(dice.between(0.85, 1.4)), per_pixel(is_beside & dice.chance(0.5))
    desk_top, desk_width = sometimes(0.1, 0.15, 0.65), per_pixel(dice.between(0.2, 1))
    is_labelled = per_pixel(dice.chance(0.85))

    def draw(points: Tensor, pixel: Tensor) -> Tensor:
        def covered(distance: Tensor) -> Tensor:
            return (0.5 - distance / per_pixel(pixel)).clamp(0, 1)

        # Folds of cloth and a segmenter's errors.
        noise = torch.randn(dice.count, 2, 12, 12, device=dice.device) * dice.between(0, 0.008)[:, None, None, None]
        wobble = torch.complex(*interpolate(noise, CROP_SIDE, mode="bilinear").unbind(1))
        body = covered(signed_distance(figures.strokes, points + wobble))
        neighbour = covered(signed_distance(neighbours.strokes, (points - per_pixel(place)) / scale) * scale)
        desk = covered(torch.maximum(desk_top - points.imag, points.real.abs() - desk_width))
        edges = [points.imag - bottom, -points.imag - top, -points.real - left, points.real - right]
        inside = covered(torch.stack(edges).amax(0))
        subject = body * (1 - neighbour * ~is_behind) * (1 - desk) * inside
        others = torch.maximum(neighbour, desk) * (1 - subject) * inside * is_labelled
        return torch.stack([subject, others, 1 - inside], dim=1)

    # Once to find the bounding box of what shows, and again in the crop around that.
    side = dice.between(SEARCH_SIDE, SEARCH_SIDE)
    points = grid(0 * side + SEARCH_CENTRE, side)
    shows = draw(points, side / CROP_SIDE)[:, 0] > 0.3
    coordinates = torch.view_as_real(points)
    low = coordinates.masked_fill(~shows[..., None], 9).amin((1, 2))
    high = coordinates.masked_fill(~shows[..., None], -9).amax((1, 2))
    centre = torch.view_as_complex((low + high) / 2)
    side = CROP_MARGIN * ((high - low).amax(1) + SEARCH_SIDE / CROP_SIDE / 2).clamp(min=0.1)
    crops = draw(grid(centre, side), side / CROP_SIDE * dice.between(1, 1.5))

    landmarks = torch.view_as_real((figures.landmarks - centre[:, None]) / side[:, None])
    return crops.half(), landmarks, (figures.sizes / side[:, None]).log()


def main(out: Path, steps: int) -> None:
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    net, dice = SilhouetteNet().to(device).to(memory_format=torch.channels_last), Dice(BATCH_SIZE, device)
    optimizer = torch.optim.AdamW(net.parameters(), LEARNING_RATE, weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=steps, pct_start=0.05)
    recent: list[tuple[Tensor, Tensor, Tensor]] = []
    for step in range(steps):
        if step % STEPS_PER_BATCH == 0:
            recent = [*recent[-REPLAY_BATCHES:], random_batch(dice)]
        crops, landmarks, log_sizes = recent[int(torch.randint(len(recent), ()))]
        with torch.autocast(device.type, torch.bfloat16):
            found_landmarks, found_log_sizes = net(crops.to(torch.float32, memory_format=torch.channels_last))
        # Distances count in body heights, so that a close-up's far-off feet do not outweigh the rest.
        height = log_sizes[:, :1, None].exp()
        place_error = ((found_landmarks - landmarks) / height).abs().mean()
        size_error = (found_log_sizes - log_sizes).abs().mean()
        optimizer.zero_grad()
        (2 * place_error + size_error).backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
        optimizer.step()
        schedule.step()
        if step % 250 == 0 or step == steps - 1:
            print(f"step {step}: place {place_error.item():.4f}, size {size_error.item():.4f}", flush=True)
    net.export(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=12_000)
    main(**vars(parser.parse_args()))
