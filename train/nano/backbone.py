"""Pretrain a nano backbone on drawn dancers: Wan's own VAE, umT5 and image-to-video DiT, small enough for a CPU.

    python train/nano/backbone.py runs/nano

Running it again carries on where it stopped. The result is the folder `backbone/` in there, in diffusers' format.

Wan can find a body, and draw it in any pose, before it meets an adapter. To learn as much in an hour, this DiT has
two aids that are then thrown away: an embedding of the limbs' angles, and an auxiliary loss, in which a probe reads
from its middle blocks where each token is on the nearest figure. It never sees a skeleton or a mask.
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
STEPS = 17000
LR = 4e-3
PIXELS_PER_BATCH = 14 * FULL_SIZE.area
# Only near pure noise must a pose be drawn, not merely cleaned up.
TRAINING_SHIFT, SAMPLING_SHIFT = 20.0, 8.0
P_NO_ANGLES = 0.1  # plain image-to-video: a scene has no angles, and starts on its picture
EMBEDDED_LIMBS = HEAD[0] + 1  # the head turns as one
PROBED_BLOCKS, PROBE_WEIGHT = (1, 2), 0.15
PROMPT_TOKENS, TIME_STRIDE, TOKEN_SIDE = 7, 4, 16


def build_tokenizer() -> T5Tokenizer:
    """Build a tokenizer with the words of the drawn scenes' prompts, and single letters for anything else."""
    words = [*NUMBERS, *map(str.lower, NUMBERS), *COLOURS, *KINDS, *KINDS.values(), "character", "characters", "The"]
    pieces = [f"▁{word}" for word in (*words, *ACTIONS, "is", "are", "dancing", "")] + list(string.ascii_letters + ",.")
    return T5Tokenizer([(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", *pieces)], extra_ids=0)


def limb_angles(dance: Dance) -> Tensor:
    """Return the limbs' turns as [channels, latent frames]. A constant channel tells a pose at rest from no pose."""
    turns = dance.turns[np.maximum(np.arange(1 - TIME_STRIDE, FRAMES), 0), :EMBEDDED_LIMBS]
    values = np.concatenate([turns.real - 1, turns.imag, np.ones((len(turns), 1))], axis=1)
    return rearrange(torch.tensor(values, dtype=torch.float32), "(t frame) c -> (frame c) t", frame=TIME_STRIDE)


def token_places(scene: Scene) -> Tensor:
    """Return [tokens, 3]: x and y from the nearest figure's middle, in thirds of its height, and its log size."""
    rows, columns = (np.indices(np.array(scene.mask.shape) // TOKEN_SIDE).reshape(2, -1, 1) + 0.5) * TOKEN_SIDE
    spots, heights = map(np.array, zip(*scene.places, strict=True))
    offsets = 3 * ((columns + 1j * rows - spots) / heights + 0.45j)
    nearest = np.abs(offsets.real).argmin(1)
    offset = offsets[np.arange(len(nearest)), nearest]
    return torch.tensor(np.stack([offset.real, offset.imag, 4 * np.log(heights[nearest] / 50)], axis=1))


def encode_scenes(vae: VideoVAE, size: Size, count: int, work: Path) -> dict:
    """Draw and encode `count` scenes of one size, or read them from `work` if that has been done."""
    file = work / f"scenes-{size}.pt"
    if not file.exists():
        rows: list[tuple] = []
        for start in trange(0, count, 4, desc=file.stem, mininterval=10):
            rng = np.random.default_rng([3, *size, start])
            scenes, dances = zip(*(random_scene(rng, size) for _ in range(4)), strict=True)
            has_angles = rng.random(4) > P_NO_ANGLES
            pictures = [
                scene.reference if given else scene.frames[0] for scene, given in zip(scenes, has_angles, strict=True)
            ]
            with torch.autocast("cpu", torch.bfloat16):
                latents = vae.encode_all(scene.frames for scene in scenes)
                references = [reference.latents for reference in vae.encode_references(pictures, FRAMES)]
            angles = [limb_angles(dance) * given for dance, given in zip(dances, has_angles, strict=True)]
            prompts = [scene.prompt for scene in scenes]
            rows += zip(latents, references, angles, map(token_places, scenes), prompts, strict=True)
        *tensors, texts = zip(*rows, strict=True)
        with atomic(file) as unfinished:
            torch.save({"tensors": [torch.stack(column).half() for column in tensors], "prompts": texts}, unfinished)
    return torch.load(file, weights_only=True)


def pretrain(work: Path) -> WanImageToVideoPipeline:
    """Train the VAE, and then the text encoder and the DiT together. Progress is kept in `work`."""
    vae = VideoVAE(pretrain_vae(work), image_to_video=True)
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
    angle_embedding = nn.Linear(TIME_STRIDE * (2 * EMBEDDED_LIMBS + 1), width, bias=False)
    probe = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3))
    buckets = {size: encode_scenes(vae, size, count, work) for size, count in SCENES.items()}
    bucket_weights = np.array([count * size.area**0.5 for size, count in SCENES.items()])

    def loss(rng: np.random.Generator) -> Tensor:
        size = list(SCENES)[rng.choice(len(SCENES), p=bucket_weights / bucket_weights.sum())]
        bucket, batch = buckets[size], PIXELS_PER_BATCH // size.area
        chosen = rng.integers(SCENES[size], size=batch)
        latents, references, angles, places = (column[chosen].float() for column in bucket["tensors"])
        prompts = [bucket["prompts"][index] if rng.random() > 0.05 else "" for index in chosen]
        tokens = tokenizer(prompts, padding="max_length", max_length=PROMPT_TOKENS, return_tensors="pt")
        text = text_encoder(**tokens).last_hidden_state * tokens.attention_mask[..., None]
        embedded_angles = rearrange(angle_embedding(angles.mT), "b t c -> b c t 1 1")

        sigmas = shift_sigmas((torch.arange(batch) + torch.rand(batch)) / batch, TRAINING_SHIFT)
        noise = torch.randn_like(latents)
        inputs = torch.cat([add_noise(latents, noise, sigmas), references], dim=1)
        block_inputs: list[Tensor] = []
        with transformer.before_each_block(block_inputs.append):
            velocity = transformer(inputs, TIMESTEPS * sigmas, text, extra_embeddings=[embedded_angles]).float()
        flow_loss = nn.functional.mse_loss(velocity, noise - latents)

        # A block's output is the next block's input. Only tokens on or near a figure count.
        hidden = torch.stack([block_inputs[number + 1] for number in PROBED_BLOCKS])
        predicted_places = rearrange(4 * probe(hidden).float(), "k b (t n) c -> k t b n c", n=places.shape[1])
        is_near = (places[..., :2].abs() < 2).all(-1)
        probe_loss = (predicted_places - places)[:, :, is_near].square().mean((1, 2)).sum()
        return flow_loss + PROBE_WEIGHT * probe_loss

    fit(nn.ModuleList([transformer, text_encoder, angle_embedding, probe]), loss, STEPS, LR, work / "transformer.pt")
    scheduler = UniPCMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=SAMPLING_SHIFT
    )
    # Saved as diffusers' own class, so that the folder loads without codance.
    stock = WanTransformer3DModel.from_config(transformer.config)
    stock.load_state_dict(transformer.state_dict())
    return WanImageToVideoPipeline(tokenizer, text_encoder, vae.autoencoder, scheduler, transformer=stock)


def main(work: Path) -> None:
    """Pretrain the backbone in the folder `work`, and save it there in half precision."""
    pipeline = pretrain(work)
    for model in (pipeline.vae, pipeline.text_encoder, pipeline.transformer):
        for parameter in model.parameters():
            parameter.data = parameter.data.half().contiguous()
    discard(work / "backbone")
    with atomic(work / "backbone") as unfinished:
        pipeline.save_pretrained(unfinished)


if __name__ == "__main__":
    typer.run(main)
