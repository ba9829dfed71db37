"""Teach the VAE's decoder to draw sharp shapes from the DiT's hedged latents. The encoder stays as it is.

The DiT is unsure of a figure's place by a pixel or two, and in few steps it gives the mean over those places. So the
decoder is shown the mean latents of a few shifted copies of a picture, and has to draw the copy in the middle.
"""

from pathlib import Path

import numpy as np
import torch
from fitting import fit
from torch import Tensor
from vae import FrameVAE, draw_picture, pretrain_vae, to_patches

from codance.data.synthetic.figures import EYES

STEPS, LR = 2400, 1.5e-3
BATCH, CROP = 16, 48
PICTURES, CROPS_PER_PICTURE = 900, 8
MAX_SPREAD, SHIFTED_PAIRS = 2.2, 3  # the deviation of the shifts, in pixels; each comes with its opposite
EYE_EMPHASIS = 3
MARGIN = 8  # around a crop, for its shifts


def hedged_crops(vae: FrameVAE, number: int) -> tuple[Tensor, Tensor]:
    """Mean latents [N, C, 1, h, w] of crops of one picture, half of them on a face, and their uint8 pixels."""
    rng = np.random.default_rng([5, number])
    picture, joints = draw_picture(number)
    faces = joints.reshape(-1, 18, 2)[:, EYES[0]]
    padded, latents, crops = np.pad(picture, ((MARGIN,), (MARGIN,), (0,)), "edge"), [], []
    for index in range(CROPS_PER_PICTURE):
        corner = rng.choice(faces if index % 2 else joints) - rng.uniform(8, CROP - 8, 2)
        corner = np.clip(corner, 0, np.array(picture.shape[:2]) - CROP).astype(int) + MARGIN
        spread = max(0.0, rng.uniform(-0.25, 1)) * MAX_SPREAD
        shifts = rng.normal(0, spread, (SHIFTED_PAIRS, 2)).round().clip(-MARGIN, MARGIN).astype(int)
        copies = np.stack(
            [padded[y : y + CROP, x : x + CROP] for y, x in corner + np.vstack([(0, 0), shifts, -shifts])]
        )
        latents.append(vae.encode(copies).mean(0))
        crops.append(torch.from_numpy(copies[0]))
    return torch.stack(latents), torch.stack(crops)


def tune_decoder(work: Path) -> FrameVAE:
    """Fine-tune the decoder of the VAE in `work`, or resume that."""
    vae = pretrain_vae(work)
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        latents, crops = map(torch.cat, zip(*(hedged_crops(vae, number) for number in range(PICTURES)), strict=True))
    decoder = torch.nn.Sequential(vae.vae.post_quant_conv, vae.vae.decoder).requires_grad_(True)
    compiled = torch.compile(decoder)

    def loss(rng: np.random.Generator, _progress: float) -> dict[str, Tensor]:
        chosen = rng.integers(len(crops), size=BATCH)
        pictures = crops[chosen].numpy()
        noisy = latents[chosen] + 0.2 * torch.rand(BATCH, 1, 1, 1, 1).square() * torch.randn_like(latents[chosen])
        error = compiled(noisy * vae.std + vae.mean).float() - to_patches(pictures)
        is_eye = to_patches(np.repeat(pictures.max(-1, keepdims=True) < 16, 3, -1) * np.uint8(255)) > 0
        return {"decoder": ((4 * error.square() + error.abs()) * (1 + (EYE_EMPHASIS - 1) * is_eye)).mean()}

    fit(decoder, loss, STEPS, LR, work / "decoder.pt")
    return vae.requires_grad_(False)
