"""A rehearsal of `--model vace-1.3b` with random weights: the whole DiT and the real VAE, in each layout.

python benchmarks/rehearsal.py runs/rehearsal

Each layout animates a few small frames in a process of its own, which reports its memory. The files take 13 GB. Wan's
own names for the tensors come from DiffSynth, which `make install` adds. umT5 has its real width, but one layer.
"""

import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
import typer
from diffsynth.models.wan_video_dit import WanModel
from diffsynth.models.wan_video_text_encoder import WanTextEncoder
from diffsynth.models.wan_video_vace import VaceWanModel
from diffsynth.models.wan_video_vae import VideoVAE_
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers, convert_wan_vae_to_diffusers
from safetensors.torch import save_file
from torch import Tensor

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS, draw_scene
from codance.distributed.devices import peak_memory
from codance.infer import CoDancePipeline
from codance.media.canvas import Size
from codance.wan.backbone import Backbone

SIZE, FRAMES = Size(32, 64), 5
MODELS = {
    "diffusers": "diffusers",
    "Wan's original": "original",
    "ComfyUI": "comfy/diffusion_models/wan2.1_vace_1.3B_bf16.safetensors",
}


def write_layouts(folder: Path) -> None:
    """Write one set of random weights in all three layouts."""
    torch.manual_seed(0)
    with torch.device("meta"):
        shapes = WanModel(1536, 16, 8960, 16, 4096, 256, 1e-6, (1, 2, 2), 12, 30, False).state_dict()
        shapes |= VaceWanModel().state_dict()
    dit = {key: _random(key, like.shape) for key, like in shapes.items()}
    vae, umt5 = VideoVAE_().state_dict(), WanTextEncoder(200, dim_attn=128, dim_ffn=64, num_heads=2, num_layers=1)

    original, tokenizer = folder / "original", Backbone("nano-2").folder / "tokenizer"
    _save(dit, original / "diffusion_pytorch_model.safetensors")
    torch.save(vae, original / "Wan2.1_VAE.pth")
    torch.save(umt5.state_dict(), original / "models_t5_umt5-xxl-enc-bf16.pth")
    shutil.copytree(tokenizer, original / "google/umt5-xxl")
    layout = Backbone(original).layout
    text = {key: tensor.read(torch.float32) for key, tensor in layout.tensors("text_encoder").items()}

    _save({f"model.diffusion_model.{key}": weight for key, weight in dit.items()}, folder / MODELS["ComfyUI"])
    _save(vae, folder / "comfy/vae/wan_2.1_vae.safetensors")
    _save(text, folder / "comfy/text_encoders/umt5_xxl.safetensors")
    shutil.copytree(tokenizer, folder / "comfy/diffusion_models/google/umt5-xxl")

    pipeline = folder / "diffusers"
    _save(convert_wan_transformer_to_diffusers(dit), pipeline / "transformer/diffusion_pytorch_model.safetensors")
    _save(convert_wan_vae_to_diffusers(vae), pipeline / "vae/diffusion_pytorch_model.safetensors")
    _save(text, pipeline / "text_encoder/model.safetensors")
    shutil.copytree(tokenizer, pipeline / "tokenizer")
    (pipeline / "scheduler").mkdir()
    configs = {f"{part}/config.json": layout.config(part) for part in ("transformer", "vae", "text_encoder")}
    configs |= {"scheduler/scheduler_config.json": layout.config("scheduler"), "model_index.json": {}}
    for name, config in configs.items():
        (pipeline / name).write_text(json.dumps(config))


def animate(model: Path) -> tuple[np.ndarray, int, int]:
    """Return the frames, the bytes of all weights, and how far loading raised this process's peak memory."""
    before = psutil.Process().memory_info().rss
    pipeline = CoDancePipeline.from_pretrained(model, torch_dtype=torch.bfloat16, compile=False)
    parts = pipeline.model, pipeline.vae, pipeline.text_encoder  # the last loads here
    loading_peak = peak_memory() - before
    weights = sum(p.nbytes for part in parts for p in part.parameters())
    rng = np.random.default_rng(0)
    scene = draw_scene(rng, Dance.random(rng, FRAMES, FPS), SIZE, subjects=2)
    options: dict[str, Any] = {
        "num_inference_steps": 2,
        "generator": torch.Generator().manual_seed(0),
        **SIZE._asdict(),
    }
    return pipeline(scene.reference, scene.poses, scene.mask, **options).frames[0], weights, loading_peak


def main(folder: Path) -> None:
    """Print a Markdown table. `folder` keeps the weights for the next run."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        if not (folder / "diffusers/model_index.json").exists():
            pool.submit(write_layouts, folder).result()
        results = list(pool.map(animate, [folder / model for model in MODELS.values()]))
    print("| layout | weights, GB | peak of loading | the frames' deviation | difference from the first |")
    print("|---" * 5 + "|")
    for name, (frames, weights, peak) in zip(MODELS, results, strict=True):
        difference = np.abs(frames - results[0][0]).max()
        print(f"| {name} | {weights / 1e9:.2f} | {peak / weights:.2f} times | {frames.std():.3f} | {difference:g} |")


def _random(key: str, shape: torch.Size) -> Tensor:
    if "norm" in key and key.endswith("weight"):
        return torch.ones(shape, dtype=torch.bfloat16)
    return torch.randint(-127, 128, shape, dtype=torch.int8).bfloat16() / 2**12


def _save(weights: dict[str, Tensor], file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    save_file(weights, file)


if __name__ == "__main__":
    typer.run(main)
