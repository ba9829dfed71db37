"""Pretrain a nano backbone on drawn dancers: Wan's own VAE, umT5 and image-to-video DiT, small enough for a CPU.

    python train/nano_backbone.py runs/nano-backbone

Running it again carries on where it stopped. The result is the folder `backbone/` in there, in diffusers' format.
"""

import string
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import typer
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanImageToVideoPipeline, WanTransformer3DModel
from einops import rearrange
from torch import Tensor, nn
from tqdm import trange
from transformers import T5Tokenizer, UMT5Config, UMT5EncoderModel

from codance.core.files import atomic
from codance.data.drawn.dance import ACTIONS, Dance
from codance.data.drawn.figures import COLOURS, KINDS
from codance.data.drawn.scenes import FPS, Scene, draw_scene
from codance.media.canvas import Size
from codance.model.flow import flow_loss, shifted
from codance.model.frozen import Codec
from codance.model.padding import accept_folded_text
from codance.subjects.prompt import NUMBERS

FRAMES = 9
SIZES = (Size(96, 160), Size(160, 96), Size(128, 128))
# (batch, frames, side): small crops are cheap, and large ones teach what lies far from a border.
VAE_CROPS = ((8, 5, 32), (8, 5, 32), (3, 9, 40), (1, 9, 80))
BATCH = 8
SHIFT = 3.0


class Stage(NamedTuple):
    starts_on_picture: float  # the share of scenes; in the rest, the picture shows the figures in other poses
    scenes: int
    steps: int
    rate: float


# The first teaches what a figure looks like in another pose. The last is Wan's own task, so that an adapter meets
# here what it meets on the real model: a backbone that expects the video to start on its picture.
STAGES = (Stage(0.25, 4200, 9000, 3e-3), Stage(1.0, 2100, 2000, 1.5e-3))
VAE_STEPS = 7000


def random_scene(rng: np.random.Generator, size: Size) -> Scene:
    subjects = int(rng.choice([1, 1, 2, 2, 3, 4, 5][: size.width // 22]))
    dance = (Dance.other_action if rng.random() < 0.1 else Dance.random)(rng, FRAMES, FPS)
    return draw_scene(rng, dance, size, subjects, bystanders=int(subjects < 3 and rng.random() < 0.45))


def fit(model: nn.Module, loss: Callable[[np.random.Generator], Tensor], steps: int, rate: float, file: Path) -> None:
    """Muon for matrices and convolutions and AdamW for the rest, saved to `file` as it goes."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            module.weight.data = module.weight.data.movedim(1, -1).contiguous().movedim(-1, 1)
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
        with torch.autocast("cpu", torch.bfloat16):
            value = loss(np.random.default_rng([1, step]))
        value.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for weight, matrix in matrices.items():
            matrix.grad = None if weight.grad is None else weight.grad.movedim(1, -1).reshape_as(matrix)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min(step / 100, 1, 2 * (1 - step / steps))
            optimiser.step()
        progress.set_postfix(loss=value.item(), refresh=False)
        if step % 200 == 0 or step == steps:
            with atomic(file) as unfinished:
                torch.save([step, *(part.state_dict() for part in parts)], unfinished)


def pretrain_vae(work: Path) -> AutoencoderKLWan:
    torch.manual_seed(0)
    vae = AutoencoderKLWan(
        base_dim=24, dim_mult=[1, 2, 2], num_res_blocks=1, temperal_downsample=[True, True],
        patch_size=2, in_channels=12, out_channels=12,
    )  # fmt: skip
    for half in (vae.encoder, vae.decoder):
        # Attention learnt on crops would not carry over to whole frames.
        attention = half.mid_block.attentions[0].requires_grad_(False)
        nn.init.zeros_(attention.proj.weight)
        nn.init.zeros_(attention.proj.bias)

    def crop(rng: np.random.Generator, frames: int, side: int) -> np.ndarray:
        scene = random_scene(rng, SIZES[0])
        joint = rng.choice(scene.poses.joints[0, :, :, 1::-1].reshape(-1, 2))
        top, left = np.clip(joint - rng.uniform(0, side, 2), 0, np.array(SIZES[0]) - side).astype(int)
        return scene.frames[:frames, top : top + side, left : left + side][..., rng.permutation(3)]

    def pixels(clips: list[np.ndarray]) -> Tensor:
        return rearrange(torch.from_numpy(np.stack(clips)), "b t h w c -> b c t h w") / 127.5 - 1

    def loss(rng: np.random.Generator) -> Tensor:
        batch, frames, side = VAE_CROPS[rng.integers(len(VAE_CROPS))]
        video = pixels([crop(rng, frames, side) for _ in range(batch)])
        posterior = vae.encode(video).latent_dist
        error = vae.decode(posterior.sample()).sample.float() - video
        return error.square().mean() * 4 + error.abs().mean() + 2e-3 * posterior.kl().sum() / posterior.mean.numel()

    fit(vae, loss, VAE_STEPS, 3e-3, work / "vae.pt")
    with torch.no_grad():
        clips = [random_scene(np.random.default_rng([2, index]), SIZES[0]).frames for index in range(32)]
        latents = rearrange(vae.encode(pixels(clips)).latent_dist.mode(), "b c t h w -> c (b t h w)")
    # A channel that the decoder ignores barely varies, and must not be blown up into something to learn.
    vae.register_to_config(latents_mean=latents.mean(1).tolist(), latents_std=latents.std(1).clamp(min=0.5).tolist())
    return vae.eval().requires_grad_(False)


def build_tokenizer() -> T5Tokenizer:
    """The words of the drawn scenes' prompts, and single letters for anything else."""
    words = [*NUMBERS, *map(str.lower, NUMBERS), *COLOURS, *KINDS, *KINDS.values(), "character", "characters"]
    pieces = [f"▁{word}" for word in (*words, *ACTIONS, "is", "are", "dancing", "")] + list(string.ascii_letters + ",.")
    return T5Tokenizer([(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", *pieces)], extra_ids=0)


def encode_scenes(codec: Codec, size: Size, stage: int, work: Path) -> dict:
    file = work / f"scenes-{stage}-{size}.pt"
    if not file.exists():
        latents, references, prompts = [], [], []
        for index in trange(STAGES[stage].scenes // len(SIZES), desc=file.stem, mininterval=10):
            rng = np.random.default_rng([3 + stage, *size, index])
            scene = random_scene(rng, size)
            picture = scene.frames[0] if rng.random() < STAGES[stage].starts_on_picture else scene.reference
            latents.append(codec.encode(scene.frames))
            references.append(codec.encode_reference(picture, FRAMES).latents)
            prompts.append(scene.prompt)
        with atomic(file) as unfinished:
            torch.save(
                {"latents": torch.stack(latents), "references": torch.stack(references), "prompts": prompts}, unfinished
            )
    return torch.load(file, weights_only=True)


def pretrain_transformer(work: Path, vae: AutoencoderKLWan) -> WanImageToVideoPipeline:
    torch.manual_seed(0)
    tokenizer = build_tokenizer()
    text_encoder = UMT5EncoderModel(
        UMT5Config(vocab_size=len(tokenizer), d_model=32, d_kv=16, d_ff=64, num_layers=1, num_heads=2, dropout_rate=0)
    )
    transformer = WanTransformer3DModel(
        num_layers=4, num_attention_heads=4, attention_head_dim=48, ffn_dim=512,
        in_channels=36, text_dim=32, freq_dim=64,
    )  # fmt: skip
    accept_folded_text(transformer)

    def loss(buckets: list[dict], rng: np.random.Generator) -> Tensor:
        bucket = buckets[rng.integers(len(buckets))]
        chosen = rng.integers(len(bucket["prompts"]), size=BATCH)
        prompts = [bucket["prompts"][index] if rng.random() > 0.1 else "" for index in chosen]
        tokens = tokenizer(prompts, padding=True, return_tensors="pt")
        text = (
            text_encoder(tokens.input_ids, tokens.attention_mask).last_hidden_state * tokens.attention_mask[..., None]
        )
        text = nn.functional.pad(text, (0, 0, 0, 1))
        latents = bucket["latents"][chosen]
        references = bucket["references"][chosen] * (torch.rand(BATCH, 1, 1, 1, 1) > 0.05)

        def velocity(noisy: Tensor, timesteps: Tensor) -> Tensor:
            return transformer(torch.cat([noisy, references], dim=1), timesteps, text).sample.float()

        sigmas = shifted((torch.arange(BATCH) + torch.rand(BATCH)) / BATCH, SHIFT)
        return flow_loss(velocity, latents, torch.randn_like(latents), sigmas).mean()

    models = nn.ModuleList([transformer, text_encoder])
    for number, stage in enumerate(STAGES):
        buckets = [encode_scenes(Codec(vae, image_to_video=True), size, number, work) for size in SIZES]
        fit(models, partial(loss, buckets), stage.steps, stage.rate, work / f"transformer-{number}.pt")
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=SHIFT)
    return WanImageToVideoPipeline(tokenizer, text_encoder, vae, scheduler, transformer=transformer)


def main(work: Path) -> None:
    pipeline = pretrain_transformer(work, pretrain_vae(work))
    for model in (pipeline.vae, pipeline.text_encoder, pipeline.transformer):
        for parameter in model.parameters():
            parameter.data = parameter.data.half().contiguous()
    with atomic(work / "backbone") as unfinished:
        pipeline.save_pretrained(unfinished)


if __name__ == "__main__":
    typer.run(main)
