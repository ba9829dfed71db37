"""The demo: an illustration that dances as puppets, and then CoDance on simple figures.

That second part is a fine-tune that teaches nano a new kind of figure, and a group that is led by one skeleton.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps

from codance.core.ownership import OutputFolder, claim_folder
from codance.data.cases import write_case
from codance.data.prepare.datasets import prepare
from codance.data.prepare.footage import Settings
from codance.data.prepare.sources import find_sources
from codance.data.synthetic.cases import synthesise
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import FPS, Scene, draw_scene
from codance.distributed.devices import local_device
from codance.distributed.ranks import Ranks
from codance.evaluate.pixels import error_ratio
from codance.example.files import write_example
from codance.infer import CoDancePipeline, PuppetPipeline
from codance.media.canvas import Size
from codance.media.panels import side_by_side, write_gif
from codance.media.video import write_video
from codance.model.unbind import misplace
from codance.pose.draw import draw_poses
from codance.pose.files import write_poses
from codance.pose.keypoints import Poses
from codance.subjects.masks import Segmenter
from codance.train.config import TrainConfig
from codance.train.run import Run
from codance.train.trainer import train

SIZE = Size(176, 288)
SEED = 16  # its figures show against their background
NEW_KIND = "bird"  # which nano has never seen
CLIPS, CLIP_FRAMES = 240, 1  # single frames hold the most different poses for their cost
# There are few steps, so they all go to the birds' looks: no unbinding, nearly pure noise, and a high learning rate.
FINE_TUNING = [
    "steps=360", "batch_size=4", "data.frames=1", "data.held_out=0", "sample_every=0", "checkpoint_every=180",
    "unbind.probability=0", "loss.shift=50", "optimizer.lr=1.5e-3",
]  # fmt: skip
BIRD_FRAMES, GROUP_FRAMES = 25, 49
EXAMPLE, LESSON, BIRDS, GROUP, SKELETON = "example", "lesson.mp4", "birds", "group", "skeleton.json"
GIF_SCALE = 2 / 3


class Lesson(NamedTuple):
    """The error ratios on two birds that training did not see. 0 is the truth, and 1 is holding still."""

    before: float
    after: float


def show_puppets(video: Path) -> None:
    """Make the example's characters dance, as `video` and a GIF beside it. Their inputs go to a folder there too."""
    folder, gif = video.parent, video.with_suffix(".gif")
    with claim_folder(folder) as output:
        output.check_replaceable(video, gif, folder / EXAMPLE, folder / LESSON, folder / GROUP, folder / SKELETON)
        with output.writing(folder / EXAMPLE) as path:
            picture, mask, dance = write_example(path)
            result = PuppetPipeline()(picture, dance, mask, output_type="pil")
        frames = result.frames[0]
        with output.writing(video) as path:
            write_video(path, frames, result.fps)
        with output.writing(gif) as path:
            write_gif(path, [ImageOps.scale(frame, GIF_SCALE) for frame in frames], result.fps)


def teach_nano(folder: Path) -> Lesson:
    """Fine-tune nano, and show it at work in `folder / LESSON`. Running it again reuses the clips and the adapter."""
    with claim_folder(folder) as output:
        tuned = _fine_tune(output)
        nano = CoDancePipeline.from_pretrained("nano").to(local_device())
        bird_frames, lesson = _compare(nano, CoDancePipeline.from_pretrained(tuned).to(local_device()))
        frames = [*bird_frames, *_group_dance(nano, output)]
        with output.writing(folder / LESSON) as path:
            write_video(path, frames, FPS)
    return lesson


def _fine_tune(output: OutputFolder) -> Path:
    """Draw birds, prepare them and train on them, as far as that is not yet done. Returns the adapter's folder."""
    birds = output.folder / BIRDS
    cases, dataset, run = birds / "cases", birds / "dataset", Run(birds / "run")
    if not output.has_record(cases):
        output.check_absent(birds)
    if run.is_finished():
        return run.adapter
    if not cases.exists():
        with output.writing(cases) as path:
            synthesise(path, CLIPS, SIZE, subjects=2, frames=CLIP_FRAMES, seed=SEED, kind=NEW_KIND)
    settings = Settings("animation", FPS, FPS, min_frames=CLIP_FRAMES, max_short_side=SIZE.height, references=1)
    prepare(find_sources(cases), dataset, settings, Segmenter(), None, Ranks())
    arguments = ["nano-finetune", *FINE_TUNING, f"data.animation={dataset}", f"output={run.folder}"]
    return train(TrainConfig.from_arguments(arguments))


def _compare(nano: CoDancePipeline, tuned: CoDancePipeline) -> tuple[list[Image.Image], Lesson]:
    """Animate two new birds with both adapters. Returns frames that show the results beside the truth."""
    scene, skeleton = _draw_case(BIRD_FRAMES, subjects=2, kind=NEW_KIND)
    before, after = _animate(nano, scene, skeleton), _animate(tuned, scene, skeleton)
    frames = side_by_side({"before fine-tuning": before, "after": after, "truth": scene.frames})
    return frames, Lesson(*(error_ratio(video, scene.frames, scene.reference) for video in (before, after)))


def _group_dance(nano: CoDancePipeline, output: OutputFolder) -> list[Image.Image]:
    """Animate three figures and a bystander, and save their inputs. Returns frames that show both."""
    scene, skeleton = _draw_case(GROUP_FRAMES, subjects=3, bystanders=1)
    with output.writing(output.folder / GROUP) as path:
        write_case(path, scene)
    with output.writing(output.folder / SKELETON) as path:
        write_poses(path, skeleton)
    videos = {
        "picture (three are chosen)": np.broadcast_to(scene.reference, scene.frames.shape),
        "one skeleton": draw_poses(skeleton, nano.config.model.drawing),
        "result": _animate(nano, scene, skeleton),
    }
    return side_by_side(videos)


def _draw_case(frames: int, subjects: int, bystanders: int = 0, kind: str | None = None) -> tuple[Scene, Poses]:
    """A scene, and one skeleton of its dance at a random place and scale."""
    rng = np.random.default_rng(SEED)
    scene = draw_scene(rng, Dance.random(rng, frames, FPS), SIZE, subjects, bystanders, kind)
    return scene, misplace(scene.poses.track(0), rng, min_scale=1.2, max_scale=1.5)


def _animate(pipeline: CoDancePipeline, scene: Scene, skeleton: Poses) -> np.ndarray:
    """The result, as uint8 [T, H, W, 3]."""
    output = pipeline(scene.reference, skeleton, scene.mask, generator=torch.Generator().manual_seed(SEED))
    return (output.frames[0] * 255).round().astype(np.uint8)
