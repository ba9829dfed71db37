"""Pretrain a nano backbone on drawn dancers: Wan's own VAE, umT5 and image-to-video DiT, small enough for a CPU.

    python train/nano/backbone.py runs/nano

Running it again carries on where it stopped. The result is the folder `backbone/` in there, in diffusers' format.

Wan can find a body, and draw it in any pose, before it meets an adapter. To learn as much in an hour, this DiT has
two aids that are then thrown away. One layer tells it the angles of the limbs, and another asks its middle blocks
where each token is on the nearest figure. It never sees a skeleton or a mask.
"""

import string
from pathlib import Path

import numpy as np
import torch
import typer
from diffusers import UniPCMultistepScheduler, WanImageToVideoPipeline, WanTransformer3DModel
from einops import rearrange
from fitting import FRAMES, FULL_SIZE, fit, random_scene
from torch import Tensor, nn
from tqdm import trange
from transformers import T5Tokenizer, UMT5Config, UMT5EncoderModel
from vae import pretrain_vae

from codance.core.files import atomic, discard
from codance.data.synthetic.dance import ACTIONS, HEAD, Dance
from codance.data.synthetic.figures import COLOURS, KINDS
from codance.data.synthetic.scenes import Scene
from codance.media.canvas import Size
from codance.model.flow import TIMESTEPS, add_noise, shift_sigmas
from codance.subjects.prompt import NUMBERS
from codance.wan.dit import WanDiT
from codance.wan.speed.optimize import Optimizations, optimize
from codance.wan.vae import VideoVAE

# Small canvases hold figures of the same sizes in fewer tokens.
SCENES = {Size(64, 96): 7000, Size(96, 64): 7000, FULL_SIZE: 6000, Size(160, 96): 1000}
STEPS, RATE, PIXELS_PER_BATCH = 17000, 4e-3, 14 * FULL_SIZE.area
# Only near pure noise must a pose be drawn, not merely cleaned up.
TRAINING_SHIFT, SAMPLING_SHIFT = 20.0, 8.0
WANS_OWN_TASK = 0.1  # the share of scenes that come with no angles, and start on their picture
TOLD_LIMBS = HEAD[0] + 1  # the head turns as one
ASKED_BLOCKS, ASKED_WEIGHT = (1, 2), 0.15
PROMPT_TOKENS, TIME_STRIDE, TOKEN_SIDE = 7, 4, 16


def build_tokenizer() -> T5Tokenizer:
    """The words of the drawn scenes' prompts, and single letters for anything else."""
    words = [*NUMBERS, *map(str.lower, NUMBERS), *COLOURS, *KINDS, *KINDS.values(), "character", "characters", "The"]
    pieces = [f"▁{word}" for word in (*words, *ACTIONS, "is", "are", "dancing", "")] + list(string.ascii_letters + ",.")
    return T5Tokenizer([(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", *pieces)], extra_ids=0)


def limb_angles(dance: Dance) -> Tensor:
    """channel x latent frame. A constant among the channels tells them from none."""
    turns = dance.turns[np.maximum(np.arange(1 - TIME_STRIDE, FRAMES), 0), :TOLD_LIMBS]
    values = np.concatenate([turns.real - 1, turns.imag, np.ones((len(turns), 1))], axis=1)
    return rearrange(torch.tensor(values, dtype=torch.float32), "(t frame) c -> (frame c) t", frame=TIME_STRIDE)


def token_places(scene: Scene) -> Tensor:
    """token x (across, down, size): each token's place from the nearest figure's middle, in thirds of its height."""
    rows, columns = (np.indices(np.array(scene.mask.shape) // TOKEN_SIDE).reshape(2, -1, 1) + 0.5) * TOKEN_SIDE
    spots, heights = map(np.array, zip(*scene.places, strict=True))
    offsets = 3 * ((columns + 1j * rows - spots) / heights + 0.45j)
    nearest = np.abs(offsets.real).argmin(1)
    offset = offsets[np.arange(len(nearest)), nearest]
    return torch.tensor(np.stack([offset.real, offset.imag, 4 * np.log(heights[nearest] / 50)], axis=1))


def encode_scenes(codec: VideoVAE, size: Size, count: int, work: Path) -> dict:
    file = work / f"scenes-{size}.pt"
    if not file.exists():
        rows: list[tuple] = []
        for start in trange(0, count, 4, desc=file.stem, mininterval=10):
            rng = np.random.default_rng([3, *size, start])
            scenes, dances = zip(*(random_scene(rng, size) for _ in range(4)), strict=True)
            told = rng.random(4) > WANS_OWN_TASK
            pictures = [s.reference if is_told else s.frames[0] for s, is_told in zip(scenes, told, strict=True)]
            with torch.autocast("cpu", torch.bfloat16):
                latents = codec.encode_all(scene.frames for scene in scenes)
                references = [reference.latents for reference in codec.encode_references(pictures, FRAMES)]
            angles = [limb_angles(dance) * is_told for dance, is_told in zip(dances, told, strict=True)]
            prompts = [scene.prompt for scene in scenes]
            rows += zip(latents, references, angles, map(token_places, scenes), prompts, strict=True)
        *tensors, texts = zip(*rows, strict=True)
        with atomic(file) as unfinished:
            torch.save({"tensors": [torch.stack(column).half() for column in tensors], "prompts": texts}, unfinished)
    return torch.load(file, weights_only=True)


def pretrain(work: Path) -> WanImageToVideoPipeline:
    codec = VideoVAE(pretrain_vae(work), image_to_video=True)
    torch.manual_seed(0)
    tokenizer = build_tokenizer()
    text_encoder = UMT5EncoderModel(
        UMT5Config(vocab_size=len(tokenizer), d_model=32, d_kv=16, d_ff=64, num_layers=1, num_heads=2, dropout_rate=0)
    )
    transformer = WanDiT(
        num_layers=5, num_attention_heads=4, attention_head_dim=48, ffn_dim=640,
        in_channels=36, text_dim=32, freq_dim=64,
    )  # fmt: skip
    optimize(transformer, Optimizations(compile=True))
    width = transformer.proj_out.in_features
    telling = nn.Linear(TIME_STRIDE * (2 * TOLD_LIMBS + 1), width, bias=False)
    asking = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3))
    buckets = {size: encode_scenes(codec, size, count, work) for size, count in SCENES.items()}
    shares = np.array([count * size.area**0.5 for size, count in SCENES.items()])

    def loss(rng: np.random.Generator) -> Tensor:
        size = list(SCENES)[rng.choice(len(SCENES), p=shares / shares.sum())]
        bucket, batch = buckets[size], PIXELS_PER_BATCH // size.area
        chosen = rng.integers(SCENES[size], size=batch)
        latents, references, angles, places = (column[chosen].float() for column in bucket["tensors"])
        prompts = [bucket["prompts"][index] if rng.random() > 0.05 else "" for index in chosen]
        tokens = tokenizer(prompts, padding="max_length", max_length=PROMPT_TOKENS, return_tensors="pt")
        text = text_encoder(**tokens).last_hidden_state * tokens.attention_mask[..., None]
        told = rearrange(telling(angles.mT), "b t c -> b c t 1 1")

        sigmas = shift_sigmas((torch.arange(batch) + torch.rand(batch)) / batch, TRAINING_SHIFT)
        noise = torch.randn_like(latents)
        inputs = torch.cat([add_noise(latents, noise, sigmas), references], dim=1)
        block_inputs: list[Tensor] = []
        with transformer.before_each_block(block_inputs.append):
            velocity = transformer(inputs, TIMESTEPS * sigmas, text, extra_embeddings=[told]).float()
        drawing = nn.functional.mse_loss(velocity, noise - latents)
        hidden = torch.stack([block_inputs[number + 1] for number in ASKED_BLOCKS])
        answers = rearrange(4 * asking(hidden).float(), "k b (t n) c -> k t b n c", n=places.shape[1])
        within_reach = (places[..., :2].abs() < 2).all(-1)
        return drawing + ASKED_WEIGHT * (answers - places)[:, :, within_reach].square().mean((1, 2)).sum()

    fit(nn.ModuleList([transformer, text_encoder, telling, asking]), loss, STEPS, RATE, work / "transformer.pt")
    scheduler = UniPCMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=SAMPLING_SHIFT
    )
    stock = WanTransformer3DModel.from_config(transformer.config)
    stock.load_state_dict(transformer.state_dict())
    return WanImageToVideoPipeline(tokenizer, text_encoder, codec.autoencoder, scheduler, transformer=stock)


def main(work: Path) -> None:
    pipeline = pretrain(work)
    for model in (pipeline.vae, pipeline.text_encoder, pipeline.transformer):
        for parameter in model.parameters():
            parameter.data = parameter.data.half().contiguous()
    discard(work / "backbone")
    with atomic(work / "backbone") as unfinished:
        pipeline.save_pretrained(unfinished)


if __name__ == "__main__":
    typer.run(main)
