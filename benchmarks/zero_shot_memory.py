"""The peak memory of a fitting iteration and of a guided step, at a real model's size with random weights.

python benchmarks/zero_shot_memory.py SD_CONFIGS CONTROLNET_CONFIGS
"""

import tempfile
import time
from pathlib import Path

import torch
import typer
from diffusers import AutoencoderKL, ControlNetModel, DDIMScheduler, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer
from zero_shot_ablation import write_scene

from codance.distributed.devices import local_device, peak_memory
from codance.infer import MultiDanceZeroPipeline, Scene, ZeroShotSettings


def main(configs: Path, controlnet: Path, batch_size: int = 1) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, dtype = Path(scratch), torch.float16 if torch.cuda.is_available() else torch.float32
        parts = {"unet": UNet2DConditionModel, "vae": AutoencoderKL, "controlnet": ControlNetModel}
        for name, kind in parts.items():
            config = kind.load_config(controlnet if name == "controlnet" else configs / name)
            kind.from_config(config).to(dtype).save_pretrained(folder / name)
        CLIPTextModel(CLIPTextConfig.from_pretrained(configs / "text_encoder")).save_pretrained(folder / "text_encoder")
        CLIPTokenizer(model_max_length=77).save_pretrained(folder / "tokenizer")
        DDIMScheduler.from_pretrained(configs / "scheduler").save_pretrained(folder / "scheduler")
        write_scene(folder, seed=0, people=2, frames=1)

        scene = Scene.read(folder / "scene.yaml").model_copy(update={"height": 512, "width": 512})
        pipeline = MultiDanceZeroPipeline.from_pretrained(folder, torch_dtype=dtype).to(local_device())
        once = f"fit.steps=1 fit.null_iterations=0 fit.iterations=1 fit.variants=1 {batch_size=}"
        settings, began = ZeroShotSettings.from_arguments(once.split()), time.perf_counter()
        fitted = pipeline.fit(scene, settings)
        print(f"Fitting: {peak_memory() / 1e9:.1f} GB, after {time.perf_counter() - began:.0f} s", flush=True)
        (frames,) = pipeline.render(fitted, fitted.reference.poses[[0] * batch_size], settings)
        assert frames.shape == (batch_size, 3, 512, 512) and frames.isfinite().all()
        print(f"And a guided step: {peak_memory() / 1e9:.1f} GB, after {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    typer.run(main)
