"""The error of each thing that is not exact: 8 bits, the VAE in bfloat16, decoding a box alone, and interpolation.

python benchmarks/approximations.py nano

On a GPU it has 8-bit attention too, if its extra is installed.
"""

import importlib.util
from typing import Any

import numpy as np
import torch
import typer
from trials import Row, draw_cases

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import draw_scene
from codance.distributed.devices import local_device
from codance.evaluate.frames import mean_squared_error
from codance.evaluate.pixels import error_ratio, mean_psnr
from codance.finishing.interpolation import interpolate
from codance.infer import CoDancePipeline
from codance.infer.options import VideoOptions
from codance.media.canvas import Size
from codance.wan.vae import to_frames


def model_errors(model: str, cases: int) -> None:
    """Print each variant's error ratio on one dancer, whose box is small, and its PSNR against float32."""

    def load(**options: Any) -> CoDancePipeline:
        pipeline = CoDancePipeline.from_pretrained(model, device=local_device(), **options)
        pipeline.set_progress_bar_config(disable=True)
        return pipeline

    plain, half = load(), load(torch_dtype=torch.bfloat16)
    half_vae = load()
    half_vae.vae.autoencoder = half.vae.autoencoder
    variants = {"float32": plain, "The VAE in bfloat16": half_vae, "All in bfloat16": half, "`--int8`": load(int8=True)}
    if local_device().type == "cuda" and importlib.util.find_spec("comfy_kitchen"):
        variants["`--int8-attention`, in bfloat16"] = load(torch_dtype=torch.bfloat16, int8_attention=True)

    videos: dict[str, list[np.ndarray]] = {name: [] for name in (*variants, "Whole frames decoded, not the box")}
    scenes, options = [], VideoOptions(background="keep")
    for _, (scene, _, skeleton, _) in zip(range(cases), draw_cases(Row(1), seed=5), strict=False):
        scenes.append(scene)
        prepared = plain.preprocess(scene.reference, skeleton, scene.mask, options)
        for name, pipeline in variants.items():
            result = pipeline.render(
                prepared, options, generator=torch.Generator().manual_seed(0), output_type="stream"
            )
            videos[name].append(np.stack(list(result.frames[0])))
        latents = plain.render(prepared, options, generator=torch.Generator().manual_seed(0), output_type="latent")
        whole = prepared.finish(to_frames(plain.vae.decode(latents.frames)))
        videos["Whole frames decoded, not the box"].append(np.stack(list(whole)))

    print("| | error ratio | against float32, dB |\n|---|---|---|")
    for name, made in videos.items():
        ratios = [error_ratio(video, scene.frames, scene.reference) for video, scene in zip(made, scenes, strict=True)]
        errors = list(map(mean_squared_error, made, videos["float32"]))
        print(f"| {name} | {np.mean(ratios):.4f} | {mean_psnr([float(np.mean(errors))]):.1f} |", flush=True)


def interpolation_errors() -> None:
    """Print the MSE of the frames that are made up when every other one of a drawn dance at 32 fps is left out."""
    print("| size | interpolated | cross-faded | repeated |\n|---|---|---|---|")
    for size in (Size(176, 288), Size(480, 832)):
        errors = []
        for rng in map(np.random.default_rng, range(2)):
            truth = draw_scene(rng, Dance.random(rng, 17, 32), size, 3).frames
            given = truth[::2]
            made = np.stack([frame for _, frame in zip(truth, interpolate(given, 16, 32), strict=False)])
            guesses = made[1::2], given[:-1] / 2 + given[1:] / 2, given[:-1]
            errors.append([mean_squared_error(guess, truth[1::2]) for guess in guesses])
        print(f"| {size} | {' | '.join(f'{error:.0f}' for error in np.mean(errors, axis=0))} |")


def main(model: str = typer.Argument("nano"), cases: int = 8) -> None:
    """Print two Markdown tables."""
    model_errors(model, cases)
    interpolation_errors()


if __name__ == "__main__":
    typer.run(main)
