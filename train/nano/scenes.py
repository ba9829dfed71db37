"""The drawn scenes that nano is pretrained on, encoded once and kept on disk.

    python train/nano/scenes.py runs/nano

[H, W] is a canvas in pixels, [h, w] its latent grid, and F the number of frames kept of each scene.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import typer
from einops import rearrange, reduce
from tqdm import tqdm
from vae import FrameVAE, pretrain_vae

from codance.core.files import atomic
from codance.data.synthetic.dance import ARMS, HEAD, LEGS, SHOULDERS, TORSO, Dance
from codance.data.synthetic.scenes import FPS, Scene, draw_scene
from codance.media.canvas import Size
from codance.pose.keypoints import Poses
from codance.pose.retarget import retarget
from codance.pose.rigger import Cutout

FRAMES = 3
TOKEN_SIDE = 16
SCENES_PER_FILE = 200


class Layout(NamedTuple):
    """A canvas and the number of figures on it. A batch is of one layout."""

    size: Size
    figures: int


# How many files each layout has. On a canvas 176 high, figures are 103 to 150 pixels tall.
FILES = {
    Layout(Size(176, 160), 1): 40,
    Layout(Size(176, 288), 1): 28,
    Layout(Size(176, 192), 2): 28,
    Layout(Size(176, 288), 2): 32,
    Layout(Size(176, 288), 3): 28,
    Layout(Size(176, 352), 4): 8,
    Layout(Size(176, 432), 5): 10,
    Layout(Size(128, 208), 3): 6,
    Layout(Size(288, 176), 1): 4,
    Layout(Size(288, 176), 2): 2,
}


def varied_dance(rng: np.random.Generator, frames: int) -> Dance:
    """A random dance. One in four has what real dancers add: turning sideways or away, and limbs at any angle."""
    dance = Dance.random(rng, frames, FPS)
    if rng.random() > 0.25:
        return dance
    turns = dance.turns.copy()
    turns[:, SHOULDERS] *= rng.choice([1, rng.uniform(-1, 1)]) * np.exp(1j * rng.normal(0, 0.15))
    for limbs, spread in ((ARMS, 0.7), (LEGS, 0.25), (TORSO, 0.1)):
        turns[:, limbs] *= np.exp(1j * rng.normal(0, spread, len(limbs))) * rng.uniform(0.8, 1.15, len(limbs))
    turns[:, HEAD] *= np.exp(1j * rng.normal(0, 0.2)) * rng.uniform(0.6, 1.2)
    return Dance(turns)


def draw_cast(rng: np.random.Generator, figures: int) -> tuple[list[Dance], int]:
    """Divide so many figures into subjects and bystanders. Returns each subject's dance, and the bystanders' count."""
    bystanders = 1 if figures > 1 and rng.random() < (0.5 if figures == 2 else 0.12) else 0
    subjects, frames = figures - bystanders, int(rng.integers(9, 26))
    if subjects == 1 or rng.random() < 0.8:
        return [varied_dance(rng, frames)] * subjects, bystanders
    return [varied_dance(rng, frames) for _ in range(subjects)], bystanders


def retargeted(scene: Scene, dances: list[Dance]) -> Poses:
    """Each subject's dance as `codance animate` would lay it on that subject, by the rigger.

    These skeletons are off by a few percent of a figure's height, which the model has to learn to correct.
    """
    size, tracks = scene.poses.size, []
    for index, dance in enumerate(dances):
        points = 100 * dance.performed_by(scene.figures[0].limbs)[:, None]
        joints = np.stack([points.real, points.imag, np.ones(points.shape)], axis=-1).astype(np.float32)
        body = Cutout.of(scene.reference, scene.mask, index + 1).rig().body
        tracks.append(retarget(Poses(joints, size, (index,), FPS), body, size))
    return Poses.join(tracks)


def encode_scene(vae: FrameVAE, layout: Layout, rng: np.random.Generator) -> tuple[dict[str, np.ndarray], str]:
    """Draw one scene, and return its arrays and its prompt. `Scenes` describes them."""
    dances, bystanders = draw_cast(rng, layout.figures)
    frames = np.sort(rng.choice(len(dances[0]), FRAMES, replace=False))
    excerpts = [Dance(dance.turns[frames]) for dance in dances]
    scene = draw_scene(rng, excerpts, layout.size, len(dances), bystanders)

    pictures = np.concatenate([scene.reference[None], scene.frames])
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        latents = rearrange(vae.encode(pictures), "f c 1 h w -> c f h w").half().numpy()
    is_figure = pictures != scene.background
    is_near = reduce(is_figure | is_figure[0], "f (h i) (w j) c -> f h w", "any", i=TOKEN_SIDE, j=TOKEN_SIDE)
    no_tracks = ((0, 0), (0, bystanders), (0, 0), (0, 0))
    arrays = {
        "reference": latents[:, :1],
        "latents": latents[:, 1:],
        "mask": np.packbits(scene.mask > 0, axis=-1),
        "is_near": is_near[1:],
        "joints": np.pad(scene.poses.joints, no_tracks),
        "retargeted": np.pad(retargeted(scene, dances).joints[frames], no_tracks),
        "turns": np.pad(np.stack([each.turns for each in excerpts], axis=1), no_tracks[:3]).astype(np.complex64),
        "spots": np.array([spot for spot, _ in scene.places], np.complex64),
        "heights": np.array([height for _, height in scene.places], np.float32),
        "subjects": np.array(len(dances)),
        "in_unison": np.array(dances[0] is dances[-1]),
    }
    return arrays, scene.prompt


class Scenes(NamedTuple):
    """N scenes of one layout with P figures each, of which the subjects come first."""

    reference: np.ndarray  # [N, C, 1, h, w], the picture's latents
    latents: np.ndarray  # [N, C, F, h, w], the true frames'
    mask: np.ndarray  # [N, H, W / 8], the subjects in the picture, as packed bits
    is_near: np.ndarray  # [N, F, h / 2, w / 2], the tokens that show a figure in the picture or in that frame
    joints: np.ndarray  # [N, F, P, 18, 3], the true skeletons
    retargeted: np.ndarray  # [N, F, P, 18, 3]
    turns: np.ndarray  # [N, F, P, 17], as in `Dance`
    spots: np.ndarray  # [N, P], between each figure's ankles, as x + iy
    heights: np.ndarray  # [N, P], in pixels
    subjects: np.ndarray  # [N], how many dance
    in_unison: np.ndarray  # [N]
    prompts: np.ndarray  # [N]

    @classmethod
    def read(cls, work: Path, layout: Layout) -> "Scenes":
        """Read all of a layout's files."""
        files = [np.load(_file(work, layout, number)) for number in range(FILES[layout])]
        return cls(*(np.concatenate([file[name] for file in files]) for name in cls._fields))


def write_scenes(vae: FrameVAE, work: Path, layout: Layout, number: int) -> None:
    """Draw and encode one file's scenes."""
    torch.set_num_threads(1)
    rng = np.random.default_rng([3, *layout.size, layout.figures, number])
    rows, prompts = zip(*(encode_scene(vae, layout, rng) for _ in range(SCENES_PER_FILE)), strict=True)
    with atomic(_file(work, layout, number)) as unfinished, unfinished.open("wb") as file:
        arrays = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        np.savez(file, allow_pickle=False, prompts=prompts, **arrays)


def _file(work: Path, layout: Layout, number: int) -> Path:
    return work / "scenes" / f"{layout.size}-{layout.figures}-{number}.npz"


def main(work: Path) -> None:
    """Write the files that the folder `work` lacks, on all cores."""
    jobs = [(layout, number) for layout, count in FILES.items() for number in range(count)]
    missing = [job for job in jobs if not _file(work, *job).exists()]
    if not missing:
        return
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        written = pool.map(partial(write_scenes, pretrain_vae(work), work), *zip(*missing, strict=True))
        list(tqdm(written, "scenes", len(missing), mininterval=10))


if __name__ == "__main__":
    typer.run(main)
