"""From a picture to a file, against diffusers' `WanVACEPipeline`: three dancers, a kept background, the same steps.

python benchmarks/whole_video.py runs/whole-video --frames 13 --height 160 --width 288

Each contender is a new process, timed with its imports and loading. The weights are random: VACE 1.3B's whole DiT, the
real VAE, and two of umT5's 24 layers. The peer is handed its skeletons already drawn.
"""

import multiprocessing
import os
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import typer

PROMPT = "Three people are dancing"
STEPS = 4
VACE_1_3B = {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 30, "vace_layers": list(range(0, 30, 2))}
UMT5 = {"d_model": 4096, "d_kv": 64, "d_ff": 10240, "num_heads": 64, "num_layers": 2, "feed_forward_proj": "gated-gelu"}


def write_inputs(folder: Path, frames: int, height: int, width: int) -> None:
    """Write the backbone, an adapter that was trained on regions, and the picture, mask and dance."""
    import numpy as np
    import torch
    from dancers import Dancers
    from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanVACEPipeline, WanVACETransformer3DModel
    from transformers import UMT5Config, UMT5EncoderModel

    from codance.media.canvas import Size
    from codance.media.pictures import write_picture
    from codance.model.adapter import Adapter
    from codance.model.adapter_config import AdapterConfig
    from codance.pose.draw_vace import draw_vace_poses
    from codance.pose.files import write_poses
    from codance.subjects.labels import coloured
    from codance.train.config import TrainConfig
    from codance.wan.backbone import Backbone

    if not (folder / "wan").exists():
        with torch.device("meta"):
            dit, umt5 = WanVACETransformer3DModel(**VACE_1_3B), UMT5EncoderModel(UMT5Config(vocab_size=1000, **UMT5))
        for model in (dit, umt5):
            for weight in model.bfloat16().to_empty(device="cpu").parameters():
                weight.data.copy_(torch.randint(-127, 128, weight.shape, dtype=torch.int8)).div_(2**12)
        umt5.tie_weights()
        scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3)
        tokenizer = Backbone("nano-2").layout.tokenizer()
        WanVACEPipeline(tokenizer, umt5, AutoencoderKLWan(), scheduler, dit).save_pretrained(folder / "wan")

    backbone, preset = Backbone(folder / "wan"), TrainConfig.from_arguments(["wan2.1-vace-1.3b"])
    window: dict[str, Any] = {"fps": 16, "frames": frames, "height": height, "width": width}
    config = AdapterConfig(
        backbone=backbone.id, model=preset.model, sampling=preset.sampling, drops_tokens=True, **window
    )
    weights = {key: torch.randn(like.shape) / 100 for key, like in Adapter(config, {}).places(backbone).items()}
    shutil.rmtree(folder / "adapter", ignore_errors=True)
    Adapter(config, weights).write(folder / "adapter")

    dancers = Dancers.draw(frames, Size(height, width), backbone.geometry)
    write_picture(folder / "mask.png", dancers.labels)
    write_picture(folder / "picture.png", coloured(dancers.labels) // 2 + 60)
    write_poses(folder / "poses.json", dancers.poses)
    np.save(folder / "skeletons.npy", draw_vace_poses(dancers.poses))


def ours(folder: Path) -> None:
    """codance, with the settings that its commands use on a GPU."""
    import torch

    from codance import write_video
    from codance.infer import CoDancePipeline

    device = "cuda" if torch.cuda.is_available() else "cpu"
    pipeline = CoDancePipeline.from_pretrained(
        folder / "adapter", torch_dtype=torch.bfloat16, compile=False, device=device
    )
    inputs = folder / "picture.png", folder / "poses.json", folder / "mask.png", PROMPT
    video = pipeline(*inputs, num_inference_steps=STEPS, guidance_scale=1, background="keep", output_type="stream")
    write_video(folder / "codance.mp4", video.frames[0], 16)


def peer(folder: Path, vae_dtype: str) -> None:
    """diffusers, whose documentation keeps the VAE in float32."""
    import numpy as np
    import torch
    from diffusers import AutoencoderKLWan, WanVACEPipeline
    from PIL import Image

    from codance import write_video

    vae = AutoencoderKLWan.from_pretrained(folder / "wan/vae", torch_dtype=getattr(torch, vae_dtype))
    pipeline = WanVACEPipeline.from_pretrained(folder / "wan", vae=vae, torch_dtype=torch.bfloat16)
    pipeline.to("cuda" if torch.cuda.is_available() else "cpu")
    skeletons = list(map(Image.fromarray, np.load(folder / "skeletons.npy")))
    width, height = skeletons[0].size
    inputs = {"video": skeletons, "reference_images": [Image.open(folder / "picture.png")], "prompt": PROMPT}
    size = {"height": height, "width": width, "num_frames": len(skeletons)}
    frames = pipeline(**inputs, **size, num_inference_steps=STEPS, guidance_scale=1).frames[0]
    write_video(folder / "diffusers.mp4", frames, 16)


def main(folder: Path, frames: int = 81, height: int = 480, width: int = 832) -> None:
    """Print a Markdown table. `folder` keeps the weights for the next run."""
    shutil.rmtree(folder / "encodings", ignore_errors=True)
    os.environ["HF_ASSETS_CACHE"] = str(folder / "encodings")
    contenders: dict[str, tuple] = {
        "diffusers": (peer, folder, "float32"),
        "diffusers, with its VAE in bfloat16": (peer, folder, "bfloat16"),
        "codance, the first time": (ours, folder),
        "codance, with a prompt and a size that it has seen": (ours, folder),
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        pool.submit(write_inputs, folder, frames, height, width).result()
        print("| | seconds | speed |\n|---|---|---|")
        seconds = []
        for name, call in contenders.items():
            began = time.perf_counter()
            pool.submit(*call).result()
            seconds.append(time.perf_counter() - began)
            print(f"| {name} | {seconds[-1]:.1f} | {seconds[0] / seconds[-1]:.2f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
