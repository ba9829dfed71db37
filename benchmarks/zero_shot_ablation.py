"""MultiDance-Zero's ablation on drawn scenes of one to three people, against their true video.

python benchmarks/zero_shot_ablation.py runs/zero-shot
python benchmarks/zero_shot_ablation.py runs/zero-shot --scenes 1 --frames 16 --arm "" --arm paper
"""

import json
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
from ablation import labelled
from trials import error_ratio, mean_and_error

from codance.core.files import write_text
from codance.core.fingerprint import fingerprint
from codance.data.synthetic import scenes as drawn
from codance.data.synthetic.dance import Dance
from codance.distributed.devices import local_device
from codance.infer import MultiDanceZeroPipeline, Scene, ZeroShotSettings
from codance.media.canvas import Size
from codance.media.pictures import write_picture
from codance.pose.files import write_poses

ARMS = ["ddim", "null-text", "stage-2", "stages-2-3", ""]
SIZE = Size(64, 96)


def write_scene(folder: Path, seed: int, people: int, frames: int, every: int = 1) -> drawn.Scene:
    """Draw a scene, write it in `folder` as `scene.yaml` and its files, and return it with its true video.

    Only one frame in `every` is kept, so that a few frames cover a whole dance.
    """
    rng = np.random.default_rng([8, seed, people])
    dances = [Dance(Dance.random(rng, frames * every, drawn.FPS).turns[::every]) for _ in range(people)]
    scene, entries = drawn.draw_scene(rng, dances, SIZE, people), []
    write_picture(folder / "background.png", scene.background)
    for index in range(people):
        mask, name = (scene.mask == index + 1).astype(np.uint8), f"person-{index + 1}"
        write_picture(folder / f"{name}.png", np.dstack([scene.reference * mask[..., None], 255 * mask]))
        write_poses(folder / f"{name}.json", scene.reference_pose.track(index))
        write_poses(folder / f"dance-{index + 1}.json", scene.poses.track(index))
        left, top, width, height = cv2.boundingRect(mask)
        entries.append({
            "image": f"{name}.png", "pose": f"{name}.json", "motion": f"dance-{index + 1}.json",
            "at": [(left + width // 2) / SIZE.width, (top + height) / SIZE.height], "height": height / SIZE.height,
        })  # fmt: skip
    names = [scene.figures[index].names[2] for index in np.argsort([entry["at"][0] for entry in entries])]
    content = {"background": "background.png", "prompt": " and ".join(names), "people": entries, **SIZE._asdict()}
    write_text(folder / "scene.yaml", json.dumps(content))
    return scene


def main(
    out: Path,
    model: str = "nano",
    scenes: Annotated[int, typer.Option(min=1)] = 10,
    frames: Annotated[int, typer.Option(min=1)] = 4,
    seed: Annotated[int, typer.Option(min=0, help="Of the first scene.")] = 0,
    arm: Annotated[list[str] | None, typer.Option(help="Presets and keys; repeat for more.")] = None,
) -> None:
    pipeline = MultiDanceZeroPipeline.from_pretrained(model).to(local_device())
    pipeline.set_progress_bar_config(disable=True)
    numbers, passes = range(seed, seed + scenes), []
    truths = {
        n: write_scene(out / f"scene-{n}-{frames}", n, 1 + (n + 1) % 3, frames, max(1, 16 // frames)) for n in numbers
    }
    # A pass with gradients is one forwards and one backwards.
    pipeline.networks.unet.register_forward_hook(
        lambda _, __, y: passes.append(len(y.sample) * (1 + y.sample.requires_grad))
    )

    print("| arm | error ratio | the reference again, dB | passes, less a stored fit's |\n|---|---|---|---|")
    stills = {"reference": [truth.reference for truth in truths.values()]}
    for name in arm or ARMS:
        settings, rows = ZeroShotSettings.from_arguments(["batch_size=17", *name.split()]), []
        for number, truth in truths.items():
            scene = Scene.read((folder := out / f"scene-{number}-{frames}") / "scene.yaml")
            file = folder / f"{fingerprint(pipeline.files.fingerprint, settings.fit.flat())}.safetensors"
            passes.clear()
            video = pipeline(scene, settings, fitted=file).frames[0] * 255
            count, fitted = sum(passes), pipeline.fit(scene, settings, file)
            (again,) = pipeline.render(fitted, fitted.reference.poses, settings)
            rows.append(
                (error_ratio(video, truth), decibels(again[0].movedim(0, -1).numpy(), fitted.reference.picture), count)
            )
            stills.setdefault(name or "full", []).append(video[frames // 2].round().astype(np.uint8))
        ratios, decibel, counts = np.array(rows).T
        ratio = mean_and_error(ratios) if scenes > 1 else f"{ratios[0]:.3f}"
        print(f"| {name or 'full'} | {ratio} | {decibel.mean():.1f} | {counts.max():,.0f} |", flush=True)

    networks, pictures = (
        pipeline.networks,
        [pipeline.compose(Scene.read(out / f"scene-{n}-{frames}/scene.yaml")).paste().picture for n in numbers],
    )
    round_trips = networks.decode(networks.encode(np.stack(pictures))).movedim(1, -1).cpu().numpy()
    print(f"| the VAE alone | | {np.mean(list(map(decibels, round_trips, pictures))):.1f} | |")
    stills["truth"] = [truth.frames[frames // 2] for truth in truths.values()]
    labelled({name: np.stack(row) for name, row in stills.items()}).save(out / "zero-shot.png")


def decibels(picture: np.ndarray, truth: np.ndarray) -> float:
    """The PSNR of `picture`, from 0 to 1, against the uint8 `truth`. Both are [H, W, 3]."""
    return -10 * np.log10(np.square(picture.clip(0, 1) - truth / 255).mean())


if __name__ == "__main__":
    typer.run(main)
