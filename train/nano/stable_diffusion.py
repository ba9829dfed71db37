"""Train a nano Stable Diffusion and its OpenPose ControlNet on drawn figures, as diffusers' own classes.

    python train/nano/stable_diffusion.py runs/nano-sd

Running it again carries on where it stopped. The result is the folder `model/` in there.

MultiDance-Zero fits text embeddings to a picture, so they must be able to say more than a few captions do. Most scenes
therefore come with the exact colours and places added to their embedding, by a layer that is then thrown away.
"""

from pathlib import Path

import numpy as np
import torch
import typer
from diffusers import AutoencoderKL, ControlNetModel, DDIMScheduler, UNet2DConditionModel
from einops import rearrange
from fitting import fit
from torch import Tensor, nn
from tqdm import trange
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from codance.core.files import atomic, discard
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.figures import COLOURS, KINDS
from codance.data.synthetic.scenes import FPS, Scene, draw_scene
from codance.media.canvas import Size
from codance.pose.draw import draw_poses
from codance.pose.style import DrawingStyle

SIZE, MOST_FIGURES, TOKENS, TEXT_WIDTH, FACTS = Size(64, 96), 3, 16, 48, 24
SCENES, VAE_STEPS, BATCH = 16_000, 2500, 16
NO_TEXT, TOLD, NO_POSE = 0.1, 0.7, 0.15  # fractions of the samples


def random_scene(rng: np.random.Generator) -> Scene:
    count = int(rng.integers(MOST_FIGURES)) + 1
    return draw_scene(rng, Dance.random(rng, 1, FPS), SIZE, count)


def pixels(pictures: list[np.ndarray]) -> Tensor:
    return rearrange(torch.from_numpy(np.stack(pictures)), "b h w c -> b c h w") / 127.5 - 1


def train_vae(work: Path) -> AutoencoderKL:
    torch.manual_seed(0)
    vae = AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 3, up_block_types=["UpDecoderBlock2D"] * 3,
        block_out_channels=[12, 24, 32], norm_num_groups=2, mid_block_add_attention=False, sample_size=SIZE.height,
    )  # fmt: skip

    def loss(rng: np.random.Generator, _progress: float) -> dict[str, Tensor]:
        pictures = pixels([random_scene(rng).reference for _ in range(3)])
        posterior = vae.encode(pictures).latent_dist
        error = vae.decode(posterior.sample()).sample.float() - pictures
        kl = posterior.kl().sum() / posterior.mean.numel()
        return {"vae": error.square().mean() * 4 + error.abs().mean() + 1e-3 * kl}

    fit(vae, loss, VAE_STEPS, 5e-3, work / "vae.pt")
    return vae.eval().requires_grad_(False)


def facts(scene: Scene) -> np.ndarray:
    """token x fact: a token for each figure from the left, and one for the background's colours."""
    told = np.zeros((MOST_FIGURES + 1, FACTS), np.float32)
    for row, number in zip(told, left_to_right(scene), strict=False):
        figure, across = scene.figures[number], scene.places[number][0].real / SIZE.width
        kind = [figure.kind == each for each in KINDS]
        row[:13] = *(figure.colour / 80 - 1.6), *(figure.skin / 80 - 1.6), *kind, 4 * across - 2, 1, 10 * figure.girth
    bands = np.split(np.where(scene.mask[..., None], np.nan, scene.reference), [24, 48])
    told[-1, 14:] = *np.concatenate([np.nanmean(band, (0, 1)) for band in bands]) / 60 - 2, 1
    return told


def left_to_right(scene: Scene) -> list[int]:
    return np.argsort([spot.real for spot, _ in scene.places]).tolist()


def encode_scenes(vae: AutoencoderKL, tokenizer: CLIPTokenizer, file: Path) -> list[Tensor]:
    if not file.exists():
        parts = []
        for start in trange(0, SCENES, 8, desc="Encoding", mininterval=10):
            scenes = [random_scene(np.random.default_rng([2, start + n])) for n in range(8)]
            captions = [" and ".join(s.figures[n].names[2] for n in left_to_right(s)) for s in scenes]
            parts.append((
                vae.encode(pixels([scene.reference for scene in scenes])).latent_dist.mode(),
                torch.tensor(np.concatenate([draw_poses(scene.reference_pose, DrawingStyle()) for scene in scenes])),
                tokenizer(captions, padding="max_length", return_tensors="pt").input_ids,
                torch.tensor(np.stack(list(map(facts, scenes)))),
            ))  # fmt: skip
        with atomic(file) as partial:
            torch.save(list(map(torch.cat, zip(*parts, strict=True))), partial)
    return torch.load(file, weights_only=True)


def main(work: Path, steps: int = 6000) -> None:
    work.mkdir(parents=True, exist_ok=True)
    if not (work / "tokenizer").exists():
        words = [f"{colour} {kind} and" for colour in COLOURS for kind in KINDS]
        with atomic(work / "tokenizer") as partial:
            CLIPTokenizer(model_max_length=TOKENS).train_new_from_iterator(words, 600).save_pretrained(partial)
    tokenizer, vae = CLIPTokenizer.from_pretrained(work / "tokenizer"), train_vae(work)
    latents, skeletons, captions, told = encode_scenes(vae, tokenizer, work / "scenes.pt")
    vae.register_to_config(scaling_factor=1 / latents.std().item())
    empty = tokenizer("", padding="max_length", return_tensors="pt").input_ids

    torch.manual_seed(0)
    # So small a network learns to draw far sooner from the velocity than from the noise.
    scheduler = DDIMScheduler(1000, 0.00085, 0.012, "scaled_linear", prediction_type="v_prediction")
    text = CLIPTextModel(CLIPTextConfig(
        vocab_size=len(tokenizer), hidden_size=TEXT_WIDTH, intermediate_size=TEXT_WIDTH, num_hidden_layers=1,
        num_attention_heads=2, max_position_embeddings=TOKENS, bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id, pad_token_id=tokenizer.pad_token_id,
    ))  # fmt: skip
    unet = UNet2DConditionModel(
        sample_size=(16, 24), block_out_channels=(24, 48, 64), layers_per_block=1, norm_num_groups=4,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"), cross_attention_dim=TEXT_WIDTH,
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"), attention_head_dim=2,
    )  # fmt: skip
    controlnet = ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=(4, 12, 24))
    for layer in controlnet.controlnet_cond_embedding.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)  # there is no pretrained UNet for it to disturb
    teller = nn.Linear(FACTS, TEXT_WIDTH, bias=False)

    def loss(rng: np.random.Generator, _progress: float) -> dict[str, Tensor]:
        indices, draws = rng.integers(SCENES, size=BATCH), torch.rand(BATCH, 1)
        embedding = text(torch.where(draws < NO_TEXT, empty, captions[indices])).last_hidden_state
        extra = teller(told[indices]) * (draws > 1 - TOLD)[..., None]
        embedding = embedding + nn.functional.pad(extra, (0, 0, TOKENS - extra.shape[1], 0))
        clean, timesteps = latents[indices] * vae.config.scaling_factor, (1000 * torch.rand(BATCH) ** 0.6).long()
        noisy = scheduler.add_noise(clean, noise := torch.randn_like(clean), timesteps)
        skeleton = rearrange(skeletons[indices], "b h w c -> b c h w") / 255
        down, middle = controlnet(noisy, timesteps, embedding, skeleton, return_dict=False)
        has_pose = torch.rand(BATCH, 1, 1, 1) > NO_POSE
        velocity = unet(
            noisy, timesteps, embedding, down_block_additional_residuals=[each * has_pose for each in down],
            mid_block_additional_residual=middle * has_pose,
        ).sample  # fmt: skip
        return {"velocity": nn.functional.mse_loss(velocity.float(), scheduler.get_velocity(clean, noise, timesteps))}

    fit(nn.ModuleList([text, unet, controlnet, teller]), loss, steps, 5e-3, work / "unet.pt")
    discard(work / "model")
    with atomic(work / "model") as folder:
        for name, model in {"vae": vae, "text_encoder": text, "unet": unet, "controlnet": controlnet}.items():
            model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / "tokenizer")
        scheduler.save_pretrained(folder / "scheduler")


if __name__ == "__main__":
    typer.run(main)
